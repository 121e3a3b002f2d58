"""`sai teach`, and `sai eval` on a bot."""

import json
import unicodedata

import pytest
import torch

import sai
from sai.cli import main
from sai.faq import Row
from sai.teaching import rows, teach_rows

HEADER = "question,answer\n"


@pytest.fixture
def teach(tmp_path, tiny_folder, monkeypatch):
    """Run `sai teach` on a table, to the folder `bot`."""
    monkeypatch.chdir(tmp_path)

    def run(table, *options, model=tiny_folder):
        (tmp_path / "faq.csv").write_text(table, encoding="utf-8", newline="")
        fixed = ["--out", "bot", "--model", str(model), "--steps", "2"]
        return main(["teach", "faq.csv", *fixed, *options])

    return run


def test_rows_with_one_answer_become_one_row(teach, capsys):
    table = (
        'Ý;Đáp lại\r\nGiá áo?;"Áo: 5đ\nMã Ab1"\r\n\r\nÁo bao nhiêu?;"Áo: 5đ\nMã Ab1 "\r\n'
        'GIÁ ÁO;"Áo: 5đ\nMã Ab1"\r\nỞ đâu?;007\r\n'
    )
    columns = ["--question-column", "Ý", "--answer-column", "Đáp lại"]
    options = [*columns, "--fallback", "Gọi 1900.", "--threshold", "0.9"]
    assert teach("\ufeff" + unicodedata.normalize("NFD", table), *options) == 0
    printed = capsys.readouterr()
    assert printed.out == "bot\n"
    assert "3 questions and 2 answers" in printed.err
    bot, _ = sai.load("bot")
    expected = (Row(("Giá áo?", "Áo bao nhiêu?"), "Áo: 5đ\nMã Ab1"), Row(("Ở đâu?",), "007"))
    assert (bot.faq.rows, bot.faq.threshold) == (expected, 0.9)
    assert bot.reply("thời tiết Paris").text == "Gọi 1900."


def test_rows_that_the_bot_confuses_are_named(teach, capsys):
    assert teach(HEADER + "Giá dứa?,5đ\nCửa hàng ở đâu?,Huế\nGiá dừa?,9đ\n") == 0
    report = capsys.readouterr().err
    assert 'line 2: "Giá dứa?" is confused with "Giá dừa?"' in report
    assert "line 3" not in report


@pytest.mark.parametrize(
    ("table", "options", "parts"),
    [
        (
            HEADER + "Giá áo?,5đ\nỞ đâu?,Huế\ngiá  áo,6đ\n",
            [],
            ["two different", "line 2", "line 4"],
        ),
        (HEADER + "Giá áo?,5đ\nỞ đâu?,\n", [], ["line 3", "answer is empty"]),
        ("text\nMột bài văn.\n", [], ["line 2", "document"]),
        (HEADER + "a" * 2001 + ",5đ\n", [], ["line 2", "limit is 2,000"]),
        (HEADER + "a,1\nb,2\nc,3\nd,4\n", [], ["at most 3"]),
        (HEADER + "Giá áo?,5đ\n", ["--threshold", "70"], ["from 0 to 1"]),
        (HEADER + "Giá áo?,5đ\n", ["--fallback", " "], ["fallback"]),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(
    teach, table, options, parts, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(rows, "MOST_ANSWERS", 3)
    assert teach(table, *options) == 1
    error = capsys.readouterr().err
    assert all(part in error for part in parts), error
    assert [path.name for path in tmp_path.iterdir()] == ["faq.csv"]


def test_only_a_bot_is_replaced_and_only_when_asked(teach, tmp_path):
    assert teach(HEADER + "Giá áo?,5đ\n") == 0
    assert teach(HEADER + "Giá áo?,6đ\n") == 1
    assert teach(HEADER + "Giá áo?,7đ\n", "--overwrite") == 0
    (tmp_path / "bot" / "notes.txt").write_text("mine")
    assert teach(HEADER + "Giá áo?,8đ\n", "--overwrite") == 1
    assert sai.load("bot")[0].reply("áo giá bao nhiêu vậy").text == "7đ"


def test_a_bot_is_not_taught_again_on_top_of_its_old_rows(teach, bot_folder, capsys):
    assert teach(HEADER + "Giá áo?,5đ\n", model=bot_folder) == 1
    assert "already a bot" in capsys.readouterr().err


def test_tuning_teaches_the_network_and_is_repeatable(bot, tiny_folder, device):
    faq = bot.faq.rows
    asked = [f"cho mình hỏi {row.answer}" for row in faq]

    def right(taught):
        return sum(found.argmax() == row for row, (_, found) in enumerate(taught.read(asked)))

    assert right(bot) >= right(teach_rows(faq, tiny_folder, steps=0, device=device)) + 3
    first, second = (teach_rows(faq, tiny_folder, steps=3, device=device) for _ in range(2))
    torch.testing.assert_close(first.answer_vectors, second.answer_vectors)


def test_rows_that_are_alike_raise_the_threshold(tiny_folder):
    def threshold(questions):
        faq = [Row((question,), f"A{number}") for number, question in enumerate(questions)]
        return teach_rows(faq, tiny_folder, steps=0).faq.threshold

    things = ["vé xe đi Huế", "áo len cổ lọ", "phòng đôi hướng biển"]
    prices = [f"Giá {thing}?" for thing in things]
    assert threshold([*prices, *(f"Mua {thing}?" for thing in things)]) > threshold(prices)


def test_eval_counts_each_outcome_and_lists_the_misses(bot_folder, example, tmp_path, capsys):
    hours, cake = example["Tiệm mở cửa lúc mấy giờ?"], example["Bánh kem giá bao nhiêu?"]
    file = tmp_path / "questions.csv"
    file.write_text(
        f"{HEADER}tiem mo cua luc may gio,{hours}\nĐịa chỉ tiệm ở đâu?,{hours}\n"
        f"gia banh kem,{cake}\nThủ đô nước Pháp,{hours}\nThủ đô nước Ý,\n"
        "Tiệm có giao hàng không,\n",
        encoding="utf-8",
    )
    command = ["eval", str(file), "--model", str(bot_folder), "--threshold", "1"]
    assert main([*command, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["covered"] == {"right": 1, "wrong": 1, "suggested": 1, "declined": 1}
    assert report["uncovered"] == {"right": 0, "wrong": 1, "suggested": 0, "declined": 1}
    assert report["right_suggestion"] == 1
    assert [miss["where"][-1] for miss in report["misses"]] == ["3", "4", "5", "7"]

    assert main(command) == 0
    text = capsys.readouterr().out
    assert "suggested: gia banh kem" in text
    assert ["covered", "4", "1", "1", "1", "1"] in map(str.split, text.splitlines())


def test_eval_refuses_an_answer_that_was_never_taught(bot_folder, tmp_path, capsys):
    (tmp_path / "questions.csv").write_text(HEADER + "Giá áo?,5đ\n", encoding="utf-8")
    assert main(["eval", str(tmp_path / "questions.csv"), "--model", str(bot_folder)]) == 1
    assert "line 2: the bot was not taught this answer" in capsys.readouterr().err
