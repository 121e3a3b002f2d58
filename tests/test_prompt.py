"""Checking prompts, and fitting long chats into the context."""

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from sai.generate_prompt import build_input, read_messages


def user(text):
    return {"role": "user", "content": text}


SYSTEM = {"role": "system", "content": "trả lời ngắn"}
TURNS = [
    [user(f"câu hỏi số {number}"), {"role": "model", "content": "một câu trả lời " * number}]
    for number in range(6)
]
QUESTION = user("còn gì nữa không?")


def chat_from(turn):
    return [SYSTEM, *(message for pair in TURNS[turn:] for message in pair), QUESTION]


def test_a_string_is_a_chat_of_one_question():
    assert read_messages("a", system=SYSTEM["content"]) == [SYSTEM, user("a")]
    assert read_messages("a", system=" ") == [user("a")]
    assert read_messages([{"role": " Model", "content": "a"}])[0]["role"] == "assistant"


def test_content_may_be_a_list_of_text_parts():
    parts = [{"type": "text", "text": "a"}, {"type": "input_text", "text": "b"}]
    chat = [{"role": "developer", "content": SYSTEM["content"]}, user(parts)]
    assert read_messages(chat) == [SYSTEM, user("a\nb")]


@pytest.mark.parametrize(
    ("prompt", "system", "cause"),
    [
        ("", None, "empty"),
        (" \n", None, "empty"),
        ("\u200b\xa0", None, "empty"),
        ([], None, "no messages"),
        (None, None, "not NoneType"),
        (user("a"), None, "not dict"),
        ("a\ud800", None, r"surrogate \(U\+D800\)"),
        ("a", "\udc00", "surrogate"),
        ("a\0", None, "NUL"),
        ("a", 3, "system must be a string"),
        ([SYSTEM, QUESTION], "b", "given twice"),
        ([QUESTION, "b"], None, "message 2 must be an object"),
        ([{"role": "tool", "content": "a"}], None, "role 'tool'"),
        ([{"role": ["user"], "content": "a"}], None, "has the role"),
        ([user(None)], None, "message 1 must be a string"),
        ([user([{"type": "image_url"}])], None, r"a part that is not text \(image_url\)"),
        (TURNS[1], None, "must end with a message of role user"),
        ([QUESTION] * 10_001, None, "10,001 messages"),
    ],
)
def test_a_bad_prompt_is_named(tokenizer, prompt, system, cause):
    with pytest.raises(ValueError, match=cause):
        build_input(prompt, tokenizer, system)


def test_a_huge_prompt_is_refused_before_it_is_encoded():
    with pytest.raises(ValueError, match="50,000,000 characters; the limit is 1,000,000"):
        build_input("a" * 50_000_000, tokenizer=None)


@pytest.mark.parametrize("room", [0, 1, 20])
def test_the_oldest_whole_turns_go_first(tokenizer, room):
    choices = [build_input(chat_from(turn), tokenizer) for turn in range(len(TURNS) + 1)]
    for context in range(len(choices[-1]) + 1, len(choices[0]) + 25):
        fitting = [ids for ids in choices if len(ids) + max(room, 1) <= context]
        expected = fitting[0] if fitting else choices[-1]
        assert build_input(chat_from(0), tokenizer, context=context, room=room) == expected


def test_a_question_is_never_cut(tokenizer):
    size = len(build_input([SYSTEM, QUESTION], tokenizer))
    with pytest.raises(ValueError, match=f"takes {size} tokens.* context of {size};"):
        build_input(chat_from(0), tokenizer, context=size)


def test_another_tokenizer_is_used_through_its_own_template():
    words = ["?", "user", "assistant", "a", "b", "c"]
    backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "?"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "{% for m in messages %}{{ m.role }} {{ m.content }} {% endfor %}assistant"
    other = PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template)
    chat = [user("a"), {"role": "model", "content": "b"}, user("c")]
    assert build_input(chat, other) == [1, 3, 2, 4, 1, 5, 2]
    assert build_input(chat, other, context=8, room=2) == [1, 5, 2]
    assert build_input(chat[:2], other, continue_text=True) == [1, 3, 2, 4]
    other.chat_template = None
    assert build_input("a b", other, continue_text=True) == [3, 4]
    with pytest.raises(ValueError, match="can only continue plain text"):
        build_input("a b", other)


def test_a_special_token_spelled_to_another_tokenizer_stays_text():
    letters = {letter: number for number, letter in enumerate("<end>ab")}
    template = "{% for m in messages %}{{ m.content }}<end>{% endfor %}"
    backend = Tokenizer(models.BPE(letters, []))
    other = PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=template, eos_token="<end>"
    )
    tokens = other.convert_ids_to_tokens(build_input("a<end><end>b", other))
    assert tokens == [*"a<end><end>b", "<end>"]
