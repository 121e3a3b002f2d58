"""The rules by which the starter's sentences and wordings are chosen."""

import pytest
from scripted import reciting

from sai.recipes.starter_data.chats import REFUSAL
from sai.recipes.starter_data.reading import wordings, written_blocks
from sai.recipes.starter_data.topics import survives_ban, usable_sentence

REPEATING = "Sông Cái là một con sông lớn ở miền Bắc, cũng là một con sông lớn ở châu Á."


def comes_back(text, tokenizer):
    return reciting(text, tokenizer).generate("?", tokenizer) == text.lower()


def test_a_sentence_that_repeats_itself_is_cut_until_the_search_can_write_it(tokenizer):
    cut = usable_sentence("Sông Cái", REPEATING)
    assert cut == "Sông Cái là một con sông lớn ở miền Bắc."
    assert comes_back(cut, tokenizer)
    assert not comes_back(REPEATING, tokenizer)


@pytest.mark.parametrize(
    "sentence", ["Sông Cái, còn gọi là Nhị Hà.", "Sông Cái (tiếng Anh là một con sông."]
)
def test_a_sentence_that_is_broken_or_says_nothing_is_dropped(sentence):
    assert usable_sentence("Sông Cái", sentence) is None


def test_the_refusal_and_the_small_talk_repeat_nothing_that_is_banned():
    answers = [REFUSAL, *(answer for answer, *_ in written_blocks("small_talk.txt"))]
    assert [answer for answer in answers if not survives_ban(answer)] == []


def test_about_a_fifth_of_the_wordings_are_never_trained_on():
    trained, tested = (wordings("asks.txt", held_out) for held_out in (False, True))
    assert 0.15 < len(tested) / (len(trained) + len(tested)) < 0.25
    assert not {text for line in trained for text in line} & {t for line in tested for t in line}
