"""A taught bot is published whole, or not at all."""

import pytest

import sai
from sai.cli import main
from sai.faq import Row
from sai.teaching import teach_rows

ROWS = [Row(("Mã giảm giá là gì?",), "ChaoBan50K, giảm 50.000đ."), Row(("Ở đâu?",), "Hà Nội.")]


@pytest.fixture(scope="module")
def bot(checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bot")
    teach_rows(ROWS, model=checkpoint, steps=0, device="cpu").save_pretrained(folder)
    return folder


@pytest.mark.parametrize(("kind", "name"), [("llama", "out"), ("gguf", "out.gguf")])
def test_formats_that_hold_only_a_network_are_refused(bot, tmp_path, refused, kind, name):
    error = refused("export", "--model", bot, "--format", kind, "--out", tmp_path / name)
    assert "a taught bot cannot be exported" in error
    assert not list(tmp_path.iterdir())


def test_an_export_answers_exactly_and_can_be_repeated(bot, tmp_path):
    words = ["export", "--model", str(bot), "--out", str(tmp_path / "out"), "--overwrite"]
    assert main(words) == main(words) == 0
    model, tokenizer = sai.load(tmp_path / "out", "cpu")
    assert model.generate(ROWS[0].questions[0], tokenizer) == ROWS[0].answer


def test_a_push_holds_the_faq_and_says_so(bot, hub):
    assert main(["push", "lan/bot", "--model", str(bot)]) == 0
    files = hub.repositories["lan/bot"].files
    assert {file.name for file in bot.iterdir()} <= files.keys()
    assert files["faq.json"] == (bot / "faq.json").read_bytes()
    assert b"It holds its whole FAQ (2 answers" in files["README.md"]
