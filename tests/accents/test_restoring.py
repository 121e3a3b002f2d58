import io
import itertools
import re
import shlex
import sys
import unicodedata

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from models import tiny_model

import sai
from sai.accents import Restorer, restore_accents, restorer, search, strip_accents
from sai.accents.spelling import syllables
from sai.cli import accents as command
from sai.cli import main

PIECES = [
    *("toi", "DUONG", "Nguyen", "hOa", "d", "gi", "việt", "vie\u0323t", "Ði", "İ", "ß", "10km"),
    *(" ", " ", "  ", "\t", "\n", "\r\n", "\u00a0", "\u2028", ",", ".", "(", "-", "_", "\u0301"),
    *("😀", "中", "▁", "\ufdd0", "[EOS]", "<|im_end|>", "a@b.vn", "\u212a"),
]


@pytest.fixture(scope="module")
def model():
    return tiny_model()


@pytest.fixture(scope="module")
def tiny(model, tokenizer):
    """A random model, which puts an accent wherever it may."""
    return Restorer(model, tokenizer, beam_size=3)


def bare(character):
    """Independent of `strip_accents`: the Unicode name tells a letter's base."""
    name = unicodedata.name(character, "")
    return unicodedata.lookup(name.partition(" WITH ")[0]) if " WITH " in name else character


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=20).map("".join))
def test_only_accents_change(tiny, text):
    [restored] = tiny.restore([text])
    assert strip_accents(restored) == strip_accents(text)
    assert all(old in (new, bare(new)) for old, new in zip(text, restored, strict=True))


def test_accented_words_numbers_and_addresses_stay_as_typed(tiny):
    kept = [
        *("đuong", "viêt", "vie\u0323t", "toi\u0301", "hoà", "10ha", "hoc_sinh", "Microsoft"),
        *("https://bao.vn/tin-moi?ten=an", "(www.nha.de)", "an.nguyen@truong.edu.vn,", "@hoa"),
        *("tuoitre.vn", "tin.moi.com", "nha.de/ban", "/home/an/tai-lieu", "C:\\tai\\lieu"),
    ]
    restored = tiny.restore([" duong ".join(kept)])[0].split(" ")
    assert restored[::2] == kept
    assert set(restored[1::2]) != {"duong"}


@pytest.mark.parametrize("words", ["khuyu oap nghieng", "giuong quyt (oap"])
def test_an_unpruned_search_finds_the_likeliest_of_all_spellings(
    model, tokenizer, monkeypatch, words
):
    for name, value in {"MARGIN": float("inf"), "UNFINISHED": 0, "MEMORY": 9}.items():
        monkeypatch.setattr(search, name, value)
    monkeypatch.setattr(restorer, "MAX_BEAMS", 1000)
    wide = Restorer(model, tokenizer, beam_size=250)
    parts = re.split(r"(\W+)", words)
    forms = [{part, *syllables().get(part, ())} for part in parts]
    texts = ["".join(choice) for choice in itertools.product(*forms)]
    rows = [torch.tensor(wide.opening + tokenizer.encode_text(text)) for text in texts]
    assert len(set(map(len, rows))) > 2  # so some hypotheses had to wait

    def log_probability(ids):
        return model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None]).sum()

    with torch.no_grad():
        scores = torch.stack([log_probability(ids) for ids in rows])
    assert wide.restore([words]) == [texts[scores.argmax()]]


def test_invisible_marks_and_decomposed_accents_change_no_choice(tiny):
    text = "toi đến truong hoc ở thanh pho"
    [clean] = tiny.restore([text])
    for vary in (
        lambda text: "\ufeff" + text,
        lambda text: text.replace(" ", " \u200b"),
        lambda text: text.replace("ế", "e\u0302\u0301").replace(" ở ", " o\u031b\u0309 "),
    ):
        assert tiny.restore([vary(text)]) == [vary(clean)]


def test_lines_are_the_same_alone_and_in_a_batch(tiny):
    lines = [" ".join(["toi di hoc o truong"] * count) for count in (3, 0, 1, 40, 2, 9)]
    alone = [tiny.restore([line])[0] for line in lines]
    assert tiny.restore(lines) == alone
    assert tiny.restore(["\r\n".join(lines)]) == ["\r\n".join(alone)]


@pytest.mark.parametrize("count", [0, 1, 167, 168, 169, 296, 1000])
def test_passages_decide_each_place_once_with_context_on_both_sides(count):
    cuts = list(restorer._overlapping(iter(range(count))))
    assert [place for places, own in cuts for place in places[own]] == list(range(count))
    for places, own in cuts if count else ():
        assert places[0] == max(0, places[own][0] - restorer.BEFORE)
        assert places[-1] == min(count - 1, places[own][-1] + restorer.AFTER)


def test_steps_grow_linearly_and_huge_words_cost_none(tiny):
    def steps(text):
        return sum(1 for _ in tiny.steps([text], batch_beams=1))

    assert steps("toi di " * 320) < 2.3 * steps("toi di " * 160)
    assert steps("toi " + "x." * 200_000 + "vn " + "中" * 200_000 + " " * 200_000) < 30


def test_the_starter_restores_plain_sentences():
    sentences = ["Hà Nội là thủ đô của Việt Nam.", "DÂN SỐ của thành phố này là 5.000 người"]
    assert restore_accents(map(strip_accents, sentences)) == sentences


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"text": b"toi"}, "not bytes"),
        ({"text": [None]}, "not NoneType"),
        ({"text": "toi \ud800"}, "lone surrogate"),
        ({"beam_size": 0}, "beam_size"),
        ({"tokenizer": None}, "both a model and its tokenizer"),
        ({"tokenizer": object()}, "SAI tokenizer"),
    ],
)
def test_bad_arguments_name_their_cause(model, tokenizer, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        restore_accents(**{"text": "toi", "model": model, "tokenizer": tokenizer} | arguments)


@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_the_command_changes_only_accents(start, model, tokenizer, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(command, "load_model", lambda *_: (model, tokenizer))
    monkeypatch.setattr(command, "WINDOW_CHARACTERS", 10)
    lines = ["Viet Nam  la mot nuoc", "", "\tthanh pho 12 ", "Hue\u0302\u0301 dep", "het"]
    layout = start + "{}\r\n{}\n{}\r{}\r\n{}"
    text, expected = layout.format(*lines), layout.format(*restore_accents(lines, model, tokenizer))
    path = tmp_path / "không dấu.txt"
    path.write_bytes(text.encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    for arguments, end in (([], ""), (["--input", str(path)], ""), ([text], "\n")):
        assert main(["accents", *arguments]) == 0
        assert capsys.readouterr().out == expected + end != text + end


def test_the_command_refuses_a_missing_file_or_two_inputs(tmp_path, capsys):
    for arguments in (["--input", str(tmp_path / "none")], ["toi", "--input", "-"]):
        assert main(["accents", *arguments]) == 1
        assert capsys.readouterr().err.startswith("sai: error:")


def test_the_manual_s_examples(tmp_path, monkeypatch, capsys):
    page = (sai.STARTER / "docs/accents.md").read_text(encoding="utf-8")
    commands, code = re.findall("```(?:sh|python)\n(.*?)```", page, re.DOTALL)[:2]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my-model").symlink_to(sai.STARTER)
    (tmp_path / "bare.txt").write_text(typed := "Ha Noi la thu do cua Viet Nam\n")
    for line in commands.splitlines():
        assert main(shlex.split(line.partition(">")[0], comments=True)[1:]) == 0
        printed = capsys.readouterr().out
        assert strip_accents(printed) == typed != printed
    exec(code, {})
