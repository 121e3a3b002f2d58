"""The weighing of evidence, on a model that knows only the texts that a test gives it."""

import pytest

from sai.accents import lanes, strip_accents
from sai.accents.markup import Markup
from sai.accents.passage import PassageReader
from sai.accents.restorer import _passages

UNKNOWN = -30.0


@pytest.fixture
def restore(tokenizer):
    def restore(line, costs):
        """Each text in `costs` has that cost, paid at the first token that sets it apart."""
        texts = {tuple(tokenizer.encode(text)): cost for text, cost in costs.items()}

        def value(ids):
            fitting = (-cost for text, cost in texts.items() if text[: len(ids)] == ids)
            return max(fitting, default=UNKNOWN * len(ids))

        def answer(question):
            ids = (*pasts[question.past], question.token)
            pasts.append(ids)
            gains = [value((*ids, token)) - value(ids) for token in question.next_tokens]
            return lanes.Answer(len(pasts) - 1, gains)

        [passage], pasts = _passages(line, Markup()), [()]
        search, answers = PassageReader(tokenizer, 8).spellings(passage), None
        try:
            while True:
                answers = [answer(question) for question in search.send(answers).questions]
        except StopIteration as end:
            return " ".join(end.value)

    return restore


def test_correct_text_stays_although_the_model_prefers_another_word(restore):
    right, liked = "em nộp đơn ở văn phòng khoa", "em nộp đơn ở văn phòng khóa"
    assert restore(right, {right: 4, liked: 0}) == right
    assert restore(strip_accents(right), {right: 1, liked: 0}) == liked


def test_the_more_accents_a_line_has_the_surer_the_model_must_be(restore):
    for opening, expected in (("", "khóa"), ("tôi đã nói là " * 20, "khoa")):
        typed = opening + "ở phòng khoa"
        assert restore(typed, {typed: 11, opening + "ở phòng khóa": 0}).endswith(expected)


def test_a_partly_accented_line_and_its_half_typed_words_are_completed(restore):
    right = "tôi muốn đổi cái này có được không"
    for typed in ("tôi muốn đổi cai nay co duoc khong", "toi muon đoi cai nay co duơc khong"):
        assert restore(typed, {right: 0}) == right


def test_a_typed_accent_is_never_replaced(restore):
    assert restore("toi muon dòi", {"tôi muốn đổi": 0, "tôi muốn đòi": 2}) == "tôi muốn đòi"


def test_a_capital_inside_a_sentence_speaks_for_a_name(restore):
    costs = {"gặp anh tuấn": 1, "gặp anh tuần": 0}
    assert restore("Gap anh Tuan", costs) == "gặp anh tuấn"
    assert restore("Gap anh tuan", costs) == restore("GAP anh TUAN", costs) == "gặp anh tuần"
    assert restore("Gap anh<br>Tuan", costs) == "gặp anh tuần"  # it may start a sentence


def test_a_capitalised_line_is_a_name_or_a_heading_as_the_model_finds_likelier(restore):
    costs = {"tô văn đông": 9, "tố vận động": 7, "tên: tô văn đông": 6, "áo thun nam": 0}
    assert restore("To Van Dong", costs) == restore("TO VAN DONG", costs) == "tô văn đông"
    assert restore("to van dong", costs) == "tố vận động"
    assert restore("Ao Thun Nam", costs | {"tên: ao thun nam": 20}) == "áo thun nam"
