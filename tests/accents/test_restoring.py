import io
import itertools
import math
import random
import re
import shlex
import sys
import unicodedata
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from models import tiny_model

import sai
from sai.accents import Restorer, lanes, restore_accents, restorer, search, strip_accents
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


def marked(text):
    return unicodedata.normalize("NFD", text).replace("đ", "d-").replace("Đ", "D-")


@torch.no_grad()
def log_probabilities(model, ids):
    return model(torch.tensor([ids], device=model.device)).logits[0].log_softmax(-1)


def total(model, ids):
    return log_probabilities(model, ids)[range(len(ids) - 1), ids[1:]].sum().item()


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=20).map("".join))
def test_only_accents_change(tiny, text):
    [restored] = tiny.restore([text])
    assert strip_accents(restored) == strip_accents(text)
    assert (Counter(marked(text)) - Counter(marked(restored))).total() == 0  # no accent is lost


@pytest.mark.parametrize("words", ["khuyu oap nghieng", "giuong quyt (oap"])
def test_an_unpruned_search_finds_the_likeliest_of_all_spellings(
    tokenizer, monkeypatch, words, device
):
    monkeypatch.setattr(search, "MARGINS", (math.inf,))
    monkeypatch.setattr(restorer, "MAX_BEAMS", 1000)
    monkeypatch.setattr(lanes, "FIRST_SLOTS", 1)  # so that the buffer has to grow
    model = tiny_model().to(device)
    parts = re.split(r"(\W+)", words)
    forms = [{part, *syllables().get(part, ())} for part in parts]
    texts = ["".join(choice) for choice in itertools.product(*forms)]
    rows = [tokenizer.encode(text) for text in texts]
    assert len(set(map(len, rows))) > 2  # so some spellings take more tokens than others
    best = max(zip(rows, texts, strict=True), key=lambda pair: total(model, pair[0]))[1]
    assert Restorer(model, tokenizer, beam_size=250).restore([words]) == [best]


@pytest.mark.parametrize("kernels", [True, False])
def test_searches_that_share_lanes_get_a_plain_pass_s_probabilities(monkeypatch, kernels, device):
    monkeypatch.setattr(lanes, "FIRST_SLOTS", 1)
    model, rng, seen = tiny_model().to(device), random.Random(0), []
    if not kernels:
        model.norm.register_forward_hook(lambda *_: None)  # a hook needs PyTorch's own pass

    def wander(rounds):
        """Grow a random tree of texts, of which some rest for a round and some are dropped."""
        live = [(0, [])]
        for _ in range(rounds):
            asked = [(*rng.choice(live), rng.randrange(99)) for _ in range(rng.choice([1, 2, 11]))]
            resting = rng.choice(live)
            questions = [lanes.Question(past, token, np.arange(3)) for past, _, token in asked]
            answers = yield lanes.Round(questions, resting[0])
            live = [resting]
            for (_, ids, token), answer in zip(asked, answers, strict=True):
                live.append((answer.past, [*ids, token]))
            seen.append((live[-1][1], answers[-1].log_probabilities))

    rounds = [90, 1, 30, 5, 2, 17, 40, 3, 3, 12, 25]
    list(lanes.run_searches(model, map(wander, rounds), lanes=4))
    assert len(seen) == sum(rounds)
    for ids, found in seen:
        assert found == pytest.approx(log_probabilities(model, ids)[-1, :3].tolist(), abs=1e-3)


def test_invisible_marks_and_decomposed_accents_change_no_choice(tiny):
    text = "toi đến truong hoc thanh pho duơc di ve nha an com"
    [clean] = tiny.restore([text])
    assert tiny.restore(["\ufeff" + text]) == ["\ufeff" + clean]
    assert tiny.restore([text.replace(" ", " \u200b")]) == [clean.replace(" ", " \u200b")]
    [decomposed] = tiny.restore([unicodedata.normalize("NFD", text)])
    assert unicodedata.normalize("NFC", decomposed) == clean != decomposed


def test_the_usual_spacing_is_read_whatever_was_typed(tiny):
    texts = ["toi di hoc, ban o nha. sao vay?", "toi di hoc ,ban o nha . sao vay ?"]
    usual, odd = (re.findall(r"\w+", text) for text in tiny.restore(texts))
    assert usual == odd


def test_lines_are_the_same_alone_and_in_a_batch(tiny):
    lines = [" ".join(["toi di hoc o truong"] * count) for count in (3, 0, 1, 40, 2, 9)]
    alone = [tiny.restore([line])[0] for line in lines]
    assert tiny.restore(lines) == alone
    assert tiny.restore(["\r\n".join(lines)]) == ["\r\n".join(alone)]


def test_the_lines_of_a_cue_are_read_as_one(tiny):
    layout = "1\n0:0:1,0 --> 0:0:2,0\n{}\n\n2\n0:0:3,0 --> 0:0:4,0\n{}\n"
    cues = ["toi di hoc o truong, ban o nha", "<i>sao vay, em noi di</i>"]

    def subtitles(cues):
        return layout.format(*(cue.replace(", ", ",\n") for cue in cues))

    assert tiny.restore([subtitles(cues)]) == [subtitles(tiny.restore(cues))]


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

    assert steps("toi di " * 320) < 2.4 * steps("toi di " * 160)
    assert steps("toi " + "x." * 200_000 + "vn " + "中" * 200_000 + " " * 200_000) < 40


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


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--input none.txt", "none.txt"),
        ("toi --input -", "not both"),
        ("t.csv --column ten", "put --input before it"),
        ("toi --column ten", "needs a file"),
        ("--input t.csv", "`ten`, `ma`; choose those to restore with --column"),
        ("--input t.csv --column ten --column que", "--column asks for `ten`, `que`"),
        ("--input t.csv --column ten", "line 3: more cells"),
        ("--input t.csv --column ten --out t.csv", "--overwrite"),
        ("--input t.csv --column ten --out t.csv --overwrite", "line 3: more cells"),
        ("--input t.csv --column ten --out thesis.docx --overwrite", "must end in .csv"),
        ("--input t.xlsx --column ten", "add --out"),
    ],
)
def test_the_command_s_refusals_lose_nothing(arguments, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text(table := "ten,ma\nan,1\nba,2,3\n")
    assert main(["accents", *arguments.split()]) == 1
    out, error = capsys.readouterr()
    assert not out and error.startswith("sai: error:") and cause in error
    assert [path.read_text() for path in tmp_path.iterdir()] == [table]


def test_the_manual_s_examples(tmp_path, monkeypatch, capsys):
    page = (sai.STARTER / "docs/accents.md").read_text(encoding="utf-8")
    commands, code = re.findall("```(?:sh|python)\n(.*?)```", page, re.DOTALL)[:2]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my-model").symlink_to(sai.STARTER)
    typed = "Ha Noi la thu do cua Viet Nam\n"
    files = {"bare.txt": typed, "film.srt": typed, "orders.csv": "name,address\nAn,Ha Noi\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for line in commands.splitlines():
        arguments = shlex.split(line.partition(">")[0], comments=True)[1:]
        assert main(arguments) == 0
        printed = capsys.readouterr().out or (tmp_path / arguments[-1]).read_text(encoding="utf-8")
        assert strip_accents(printed) in files.values() and printed not in files.values()
    exec(code, {})
