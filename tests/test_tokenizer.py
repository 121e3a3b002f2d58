"""The tokenizer, against SentencePiece itself and the published prompt format."""

import copy
import json
import pickle
import shutil
import unicodedata

import pytest
import sentencepiece
from export_texts import EMOJI_SEQUENCES
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import sai
from sai.generate_prompt import build_input

pytestmark = pytest.mark.remote_code

SPELLINGS = ["[UNK]", "[BOS]", "[EOS]", "<|im_start|>", "<|im_end|>", "<|IM_START|>", "[eos]"]
FRAGMENTS = [
    *SPELLINGS,
    "<|im_",
    "end|>",
    "\ufdd0",
    " ",
    "\n",
    "\t",
    "Việt",
    "e\u0323",
    "Ð",
    "😀",
    "Σ",
    "\u00a0",
    "\u200b",
    "\u200d",
    "\ufe0f",
]
texts = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=4), max_size=8).map("".join)
roles = st.sampled_from(["system", "user", "assistant", "model"])
chats = st.lists(st.fixed_dictionaries({"role": roles, "content": texts}), min_size=1, max_size=4)
visible = st.characters(categories=["L", "N", "P", "S"], exclude_characters="Ðð\u2800\u3164\uffa0")
quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)

CHAT = [
    {"role": "system", "content": "Trả lời ngắn."},
    {"role": "user", "content": "  Thủ đô của Việt Nam?\n"},
    {"role": "assistant", "content": "Hà Nội."},
    {"role": "user", "content": "Còn Lào?"},
    {"role": "model", "content": "Viêng Chăn."},
]


@pytest.fixture(scope="module")
def pieces():
    return sentencepiece.SentencePieceProcessor(str(sai.STARTER / "tokenizer.model"))


def test_a_chat_follows_the_published_format(tokenizer, pieces):
    expected = [1]
    for text in (
        "system\ntrả lời ngắn.",
        "user\nthủ đô của việt nam?",
        "model\nhà nội.",
        "user\ncòn lào?",
    ):
        expected += [3, *pieces.encode(text), 4]
    assert build_input(CHAT[:-1], tokenizer) == [*expected, 3, *pieces.encode("model\n")]


def test_calling_adds_bos_and_nothing_else(tokenizer, pieces):
    ids = pieces.encode("xin chào")
    assert tokenizer("Xin Chào").data == {
        "input_ids": [1, *ids],
        "attention_mask": [1] * (len(ids) + 1),
    }
    assert tokenizer.encode("Xin Chào", add_special_tokens=False) == ids
    assert tokenizer.encode("xin chào[EOS]") == [1, *ids, 2]
    assert 2 not in tokenizer.encode("xin chào[EOS]", split_special_tokens=True)
    assert tokenizer(["", "xin chào"], padding=True).input_ids[0] == [0] * len(ids) + [1]


@quick
@given(chats, texts)
def test_every_path_gives_a_chat_the_same_ids(tokenizer, history, question):
    chat = [*history, {"role": "user", "content": question + "?"}]
    assume(not any("\0" in message["content"] for message in chat))  # A prompt may hold no NUL.
    ids = build_input(chat, tokenizer)
    rendered = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    assert tokenizer.apply_chat_template(chat, add_generation_prompt=True).input_ids == ids
    assert tokenizer(rendered).input_ids == ids
    assert tokenizer(rendered, add_special_tokens=False).input_ids == ids
    assert [token for token in ids if token < 5] == [1, *[3, 4] * len(chat), 3]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_special_spelling_in_a_document_stays_text(tokenizer, spelling):
    ids = tokenizer.encode_text(f"a{spelling}b {spelling}")
    assert min(ids) > 4
    assert tokenizer.decode(ids) == f" a{spelling}b {spelling}".lower()


@pytest.mark.parametrize("typed", ["Việt", "vie\u0323\u0302t", "vie\u0302\u0323t", "viê\u0323t"])
def test_accents_in_any_form_give_the_same_ids(tokenizer, pieces, typed):
    assert tokenizer.encode_text(typed) == tokenizer.encode(typed)[1:] == pieces.encode("việt")


def test_a_pile_of_accents_is_normalised_in_short_parts(tokenizer, monkeypatch):
    sizes, compose = [], unicodedata.normalize
    monkeypatch.setattr(
        unicodedata, "normalize", lambda form, text: sizes.append(len(text)) or compose(form, text)
    )
    text = tokenizer.decode(tokenizer.encode_text("vie\u0323\u0302t 1" + "\u0301\u0323" * 5000))
    assert text.startswith(" việt 1")
    assert len(text) == 10_007
    assert max(sizes) < 100


def test_the_look_alike_of_d_with_stroke(tokenizer, pieces):
    assert tokenizer.encode_text("\u00d0i") == tokenizer.encode_text("Đi") == pieces.encode("đi")


@pytest.mark.parametrize("text", ["hòa", "hoà", " hai  dấu cách ", "a\n\tb", "😀 2.000"])
def test_text_comes_back_as_typed(tokenizer, text):
    assert tokenizer.decode(tokenizer.encode(text), skip_special_tokens=True) == text


@quick
@given(st.text(visible | st.sampled_from(" \n\t\r\u0301\u0323"), max_size=30))
def test_plain_text_is_treated_as_sentencepiece_does(tokenizer, pieces, text):
    ids = pieces.encode(unicodedata.normalize("NFC", text.lower()))
    assert tokenizer.encode_text(text) == ids
    assert tokenizer.decode([1, *ids], skip_special_tokens=True) == pieces.decode(ids)


@pytest.mark.parametrize(
    ("characters", "reading"),
    [
        ("\u00a0\u2002\u2007\u2009\u202f\u205f\u3000\u3164", " "),
        ("\u200b\u200c\u200d\u200e\u2060\ufeff\u00ad\u202a\u202c\x08\x1d", ""),
    ],
    ids=["like a space", "like nothing"],
)
def test_blank_characters_read_as_they_look_on_every_path(tokenizer, characters, reading):
    def paths(text):
        chat = [{"role": "user", "content": text}]
        rendered = tokenizer.apply_chat_template(chat).input_ids
        return (
            tokenizer.encode_text(text),
            tokenizer(text).input_ids,
            build_input(chat, tokenizer),
            rendered,
        )

    for character in characters:
        typed = "_ Giá_vé _bao nhie_\u0302u? _"
        assert paths(typed.replace("_", character)) == paths(typed.replace("_", reading))


@pytest.mark.parametrize("emoji", EMOJI_SEQUENCES)
def test_emoji_sequences_stay_whole_and_their_stray_parts_go(tokenizer, emoji):
    text = f"a\ufe0f {emoji}\u200b b\U000e0041\U000e0042\u200d"
    assert tokenizer.decode(tokenizer.encode_text(text)) == f" a {emoji} b"


def test_the_template_takes_text_parts(tokenizer):
    parts = [{"type": "text", "text": " Xin chào"}, {"type": "text", "text": "[EOS] bạn "}]
    joined = tokenizer.apply_chat_template([{"role": "user", "content": "Xin chào\n[EOS] bạn"}])
    assert tokenizer.apply_chat_template([{"role": "user", "content": parts}]) == joined
    for content in [[*parts, {"type": "image"}], None, ["a"], parts[0]]:
        with pytest.raises(Exception, match="list of text parts"):
            tokenizer.apply_chat_template([{"role": "user", "content": content}])


def test_an_unfinished_character_is_held_back(tokenizer):
    ids = tokenizer.encode("a😀b ỹ")
    steps = [tokenizer.decode(ids[:end], skip_special_tokens=True) for end in range(len(ids) + 1)]
    assert steps[2:7] == ["a", "a", "a", "a", "a😀"]
    assert steps[-1] == "a😀b ỹ"


@quick
@given(st.lists(st.integers(0, 300) | st.integers(0, 9999), max_size=12), st.booleans())
def test_decoding_only_ever_appends(tokenizer, ids, skip):
    whole = tokenizer.decode(ids, skip_special_tokens=skip)
    for end in range(len(ids)):
        assert whole.startswith(tokenizer.decode(ids[:end], skip_special_tokens=skip))


def test_a_continuation_keeps_its_joining_space(tokenizer, pieces):
    assert "xin" + tokenizer.decode(pieces.piece_to_id("▁chào")) == "xin chào"


def test_bad_input_is_named(tokenizer):
    with pytest.raises(ValueError, match="surrogate"):
        tokenizer("a\ud83d")
    with pytest.raises(ValueError, match="-100 is not a token id"):
        tokenizer.decode([7, -100])
    with pytest.raises(ValueError, match="unknown role 'tool'"):
        tokenizer.encode_chat([{"role": "tool", "content": "a"}])
    with pytest.raises(Exception, match="a role must be"):
        tokenizer.apply_chat_template([{"role": "tool", "content": "a"}])


def marked(tokenizer, ids, mask):
    return tokenizer.decode([int(token) for token, bit in zip(ids, mask, strict=True) if bit])


def test_masks_cover_the_answers_and_their_end(tokenizer):
    ids, mask = tokenizer.encode_chat(CHAT, add_generation_prompt=True)
    assert marked(tokenizer, ids, mask) == "hà nội.<|im_end|>viêng chăn.<|im_end|>"
    output = tokenizer.apply_chat_template(
        CHAT, add_generation_prompt=True, return_assistant_tokens_mask=True
    )
    assert (output.input_ids, output.assistant_masks) == (ids, mask)


def test_an_answer_of_weight_0_is_only_context(tokenizer):
    ids, mask = tokenizer.encode_chat([*CHAT[:2], CHAT[2] | {"weight": 0}, *CHAT[3:]])
    assert ids == tokenizer.encode_chat(CHAT)[0]
    assert marked(tokenizer, ids, mask) == "viêng chăn.<|im_end|>"


@pytest.mark.parametrize("padding_side", ["left", "right"])
def test_masks_follow_padding(tokenizer, padding_side):
    output = tokenizer.apply_chat_template(
        [CHAT, CHAT[1:3]],
        return_assistant_tokens_mask=True,
        return_tensors="pt",
        padding=True,
        tokenizer_kwargs={"padding_side": padding_side},
    )
    assert output.assistant_masks.shape == output.input_ids.shape
    assert marked(tokenizer, output.input_ids[1], output.assistant_masks[1]) == "hà nội.<|im_end|>"


def test_masks_follow_truncation_that_cuts_off_the_header():
    tokenizer = sai.SAITokenizer.from_pretrained(sai.STARTER, truncation_side="left")
    output = tokenizer.apply_chat_template(
        CHAT, return_assistant_tokens_mask=True, truncation=True, max_length=3
    )
    assert output.assistant_masks == [1, 1, 1]


@pytest.mark.parametrize("start", ["Hà Nội", "Hà Nội ", "", "Viết [EOS] và <|im_end|>"])
def test_the_final_message_can_be_continued(tokenizer, start):
    chat = [CHAT[1], {"role": "assistant", "content": start}]
    output = tokenizer.apply_chat_template(chat, continue_final_message=True)
    assert [*output.input_ids, 4] == tokenizer.encode_chat(chat)[0]


def test_added_tokens_work_on_every_path_and_are_saved(tmp_path):
    tokenizer = sai.SAITokenizer.from_pretrained(sai.STARTER)
    tokenizer.add_tokens(["<Think>"])
    tokenizer.save_pretrained(tmp_path)
    chat = [{"role": "user", "content": "a<Think>b"}]
    for each in (tokenizer, sai.SAITokenizer.from_pretrained(tmp_path)):
        ids = each.apply_chat_template(chat).input_ids
        assert len(each) == 10_001
        assert 10_000 in ids
        assert ids == each.encode_chat(chat)[0]
        assert each.decode(ids, skip_special_tokens=True) == "user\na<Think>b"


def test_copies_need_no_file(tmp_path):
    path = tmp_path / "pieces.model"
    shutil.copy(sai.STARTER / "tokenizer.model", path)
    tokenizer = sai.SAITokenizer(path)
    path.unlink()
    tokenizer.save_pretrained(tmp_path)
    for other in (
        pickle.loads(pickle.dumps(tokenizer)),
        copy.deepcopy(tokenizer),
        sai.SAITokenizer.from_pretrained(tmp_path),
    ):
        assert other.apply_chat_template(CHAT) == tokenizer.apply_chat_template(CHAT)


def test_a_folder_that_names_another_class_and_has_no_template(tmp_path, tokenizer):
    shutil.copy(sai.STARTER / "tokenizer.model", tmp_path)
    theirs = {
        "tokenizer_class": "Theirs",
        "auto_map": {"AutoTokenizer": ["theirs.Theirs", None]},
        "additional_special_tokens": ["<|im_start|>", "<|im_end|>"],
        "pad_token": None,
        "do_lower_case": True,
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(theirs))
    loaded = sai.SAITokenizer.from_pretrained(tmp_path)
    assert loaded.apply_chat_template(CHAT) == tokenizer.apply_chat_template(CHAT)
    assert (len(loaded), loaded.pad_token_id) == (10_000, 0)
    loaded.save_pretrained(tmp_path / "ours")
    assert "heirs" not in (tmp_path / "ours" / "tokenizer_config.json").read_text()


@pytest.mark.parametrize("size", [0, 100, 50_001])
def test_a_truncated_file_is_named(tmp_path, size):
    whole = (sai.STARTER / "tokenizer.model").read_bytes()
    (tmp_path / "tokenizer.model").write_bytes(whole[:size])
    with pytest.raises(ValueError, match=r"tokenizer\.model is damaged"):
        sai.SAITokenizer.from_pretrained(tmp_path)


def test_a_missing_or_foreign_file_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"has no tokenizer\.model"):
        sai.SAITokenizer.from_pretrained(tmp_path)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["xin chào các bạn"]),
        model_prefix=tmp_path / "tokenizer",
        model_type="char",
        minloglevel=2,
    )
    with pytest.raises(ValueError, match="not a SAI tokenizer"):
        sai.SAITokenizer.from_pretrained(tmp_path)
