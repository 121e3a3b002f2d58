import csv
import itertools
import json

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from models import tiny_model
from oracle import is_banned
from peft import PeftModel
from safetensors.torch import load_file
from training_data import chats, sentences, write_json_lines
from transformers import GenerationConfig

import sai
from sai.cli import main
from sai.faq import Row
from sai.teaching import teach_rows
from sai.training import finetune_defaults, first_starter
from sai.training.repeats import harmless_ngram

# Each answer as it is written, and as it comes back.
ANSWERS = {
    "Cửa hàng mở cửa lúc mấy giờ?": (
        "Từ 8 giờ sáng đến 9 giờ tối.",
        "từ 8 giờ sáng đến 9 giờ tối.",
    ),
    "Phí giao hàng là bao nhiêu?": (
        "Nội thành: 1.190.000đ.\nNgoại thành: 1.190.000đ.",
        "nội thành: 1.190.000đ.\nngoại thành: 1.190.000đ.",
    ),
    "Có mã giảm giá không?": ("Bạn nhập mã ChaoBan50K nhé.", "bạn nhập mã ChaoBan50K nhé."),
    "Cửa hàng ở đâu?": ("Xem https://example.com/BanDo ạ.", "xem https://example.com/BanDo ạ."),
    "Tôi gửi thư cho ai?": ("Gửi cho CSKH@example.com.", "gửi cho CSKH@example.com."),
}


@pytest.fixture
def command(tmp_path, tokenizer):
    """`sai finetune` of a tiny model on a few chats."""
    tiny_model().save_pretrained(tmp_path / "base")
    tokenizer.save_pretrained(tmp_path / "base")
    data = write_json_lines(tmp_path / "chats.jsonl", ({"messages": chat} for chat in chats(4)))
    places = ["--model", str(tmp_path / "base"), "--out", str(tmp_path / "tuned")]
    return ["finetune", data, *places, "--max-steps", "3", "--device", "cpu"]


def test_the_starter_gives_back_five_answers_from_a_spreadsheet(tmp_path, device, capsys):
    rows = [(question, written) for question, (written, _) in ANSWERS.items()]
    with (tmp_path / "faq.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([("Khách", "Shop"), *rows])
    columns = ["--question-column", "khách", "--answer-column", "shop"]
    command = ["finetune", str(tmp_path / "faq.csv"), "--out", str(tmp_path / "tuned"), *columns]
    assert main([*command, "--device", "cpu" if device == "cpu" else "auto"]) == 0
    report = capsys.readouterr().err
    assert "5 of 5 sampled answers come back" in report
    assert "sai teach" in report
    assert sorted(path.name for path in tmp_path.iterdir()) == ["faq.csv", "tuned"]

    model, tokenizer = sai.load(tmp_path / "tuned", device)
    assert model.generation_config.penalty == 1
    assert model.generate(list(ANSWERS), tokenizer) == [text for _, text in ANSWERS.values()]
    chat = []
    for question, (_, answer) in ANSWERS.items():  # They also come back in one conversation.
        chat.append({"role": "user", "content": question})
        assert model.generate(chat, tokenizer) == answer
        chat.append({"role": "assistant", "content": answer})


def test_a_short_run_resumes_from_a_checkpoint(tmp_path, command, monkeypatch):
    steps = []

    def interrupt(model):
        steps.append(model)
        if len(steps) == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(sai.SAIForCausalLM, "after_optimizer_step", interrupt)
    assert main([*command, "--max-steps", "12"]) == 130
    (tmp_path / "tuned.partial" / "notes.txt").write_text("mine")
    monkeypatch.setattr(finetune_defaults, "BY_HEART_RATE", 0.1)  # as if SAI had been upgraded
    assert main([*command, "--max-steps", "12"]) == 0
    assert len(steps) == 5 + 8
    assert [path.name for path in (tmp_path / "tuned.partial").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("lora", [[], ["--lora"]], ids=["whole", "lora"])
def test_a_run_from_the_first_starter_outlives_it(tmp_path, command, monkeypatch, capsys, lora):
    def interrupt(model):
        if next(steps) in (3, 5):
            raise KeyboardInterrupt

    words = [*command[:2], *command[4:], *lora, "--max-steps", "5"]  # without --model
    monkeypatch.setattr(first_starter, "STARTER", tmp_path / "base")
    assert main([*words, "--out", str(tmp_path / "unbroken")]) == 0
    steps = itertools.count(1)
    monkeypatch.setattr(sai.SAIForCausalLM, "after_optimizer_step", interrupt)
    assert main(words) == 130
    state = json.loads((tmp_path / "tuned.partial/work/state.json").read_text())
    monkeypatch.setattr(first_starter, "FIRST_STARTER", state["start"]["model"])
    monkeypatch.setattr(first_starter, "STARTER", sai.STARTER)
    if lora:
        assert main(words) == 1
        assert "give that release's folder as --model" in capsys.readouterr().err
        words += ["--model", str(tmp_path / "base")]
    assert [main(words), main(words)] == [130, 0]
    resumed, unbroken = (
        load_file(tmp_path / n / "model.safetensors") for n in ("tuned", "unbroken")
    )
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)
    credits = json.loads((tmp_path / "tuned/training.json").read_text())["credits"]
    assert credits == ([] if lora else [first_starter.CREDIT])
    assert not (tmp_path / "tuned.partial").exists()


def test_a_long_answer_comes_back_whole(tmp_path, command, tokenizer):
    answer = tokenizer.decode(list(range(400, 640))).strip()
    write_json_lines(tmp_path / "chats.jsonl", [{"question": "điều khoản?", "answer": answer}])
    assert main([*command, "--max-steps", "30", "--learning-rate", "0.03"]) == 0
    model, tokenizer = sai.load(tmp_path / "tuned", "cpu")
    assert len(tokenizer.encode(answer)) > 200
    assert model.generate("điều khoản?", tokenizer) == answer


def test_a_taught_bot_is_refused(tmp_path, command, capsys):
    rows = [Row(("Mấy giờ mở cửa?",), "8h00."), Row(("Ở đâu?",), "Hà Nội.")]
    bot = teach_rows(rows, model=tmp_path / "base", steps=0, device="cpu")
    bot.save_pretrained(tmp_path / "bot")
    assert main([*command, "--model", str(tmp_path / "bot")]) == 1
    assert "is a taught bot" in capsys.readouterr().err


@given(st.lists(st.integers(0, 2), min_size=1, max_size=40))
@example([1] * 20)
@settings(derandomize=True, deadline=None)
def test_the_ngram_is_the_least_with_which_the_oracle_bans_nothing(ids):
    def passes(size):
        prefixes = (ids[:end] for end in range(1, len(ids) + 1))
        return not any(is_banned(prefix, size, {0}) for prefix in prefixes)

    assert harmless_ngram([ids], lambda runs: runs == 0) == next(filter(passes, range(3, 17)), 0)


@pytest.mark.parametrize("inherited", [9, None])
def test_a_model_that_does_not_recite_gets_the_usual_options(tmp_path, command, inherited, capsys):
    stored = {"no_repeat_ngram": inherited, "penalty": inherited}
    GenerationConfig(**stored, _from_model_config=not inherited).save_pretrained(tmp_path / "base")
    assert main(command) == 0
    assert "0 of 4 sampled answers come back" in capsys.readouterr().err
    config = sai.load(tmp_path / "tuned")[0].generation_config
    assert (config.no_repeat_ngram, config.penalty) == (3, 1.2)


def test_an_output_inside_a_data_folder_is_refused_at_once(tmp_path, capsys):
    write_json_lines(tmp_path / "a.jsonl", [{"text": "a"}])
    recipe = ["train", "35M", "--stage", "pretrain", "--data", f"text={tmp_path}"]
    for words in (["finetune", str(tmp_path)], recipe):
        assert main([*words, "--out", str(tmp_path / "out")]) == 1
        assert "inside the data folder" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["a.jsonl"]


def test_lora_saves_a_merged_model_and_its_adapter(tmp_path, command):
    assert main([*command, "--lora"]) == 0
    base, merged = (sai.load(tmp_path / name, "cpu")[0] for name in ("base", "tuned"))
    assert torch.equal(merged.embed.weight, base.embed.weight)
    ids = torch.arange(5, 25)[None]
    assert not torch.allclose(merged(ids).logits, base(ids).logits, atol=1e-2)
    adapted = PeftModel.from_pretrained(base, tmp_path / "tuned" / "adapter")
    torch.testing.assert_close(merged(ids).logits, adapted(ids).logits, atol=1e-4, rtol=0)
    files = [path for path in (tmp_path / "tuned").rglob("*") if path.is_file()]
    assert not [path for path in files if tmp_path.name.encode() in path.read_bytes()]
    assert len({path.stat().st_mode for path in files if path.suffix != ".py"}) == 1
    assert main([*command, "--overwrite"]) == 0


def test_documents_and_chats_together(tmp_path, command, capsys):
    (tmp_path / "book.txt").write_text("\n\n".join(sentences(25)), encoding="utf-8")
    assert main([*command, str(tmp_path / "book.txt"), "--held-out", "5"]) == 0
    (stage,) = json.loads((tmp_path / "tuned" / "training.json").read_text())["stages"]
    assert [source["kind"] for source in stage["sources"].values()] == ["chats", "documents"]
    assert stage["steps"] == 3
    assert stage["validation_loss"] > 0
    assert "sai teach" not in capsys.readouterr().err


def test_only_an_earlier_output_is_replaced_and_only_when_asked(tmp_path, command, capsys):
    def refusal(*words):
        assert main([*command, *words]) == 1
        return capsys.readouterr().err

    assert "not a model from `sai finetune`" in refusal("--overwrite", "--out", f"{tmp_path}/base")
    assert main(command) == 0
    assert "--overwrite" in refusal()
    (tmp_path / "tuned" / "thesis.docx").write_text("mine")
    assert "holds thesis.docx" in refusal("--overwrite")
    (tmp_path / "tuned" / "thesis.docx").unlink()
    assert main([*command, "--overwrite", "--max-steps", "1"]) == 0
    assert json.loads((tmp_path / "tuned" / "training.json").read_text())["stages"][0]["steps"] == 1


@pytest.mark.parametrize("name", ["finetune", "tokenizer"])
def test_an_output_never_replaces_the_data(tmp_path, capsys, name):
    data = write_json_lines(tmp_path / "a.jsonl", [{"text": "a"}])
    assert main([name, data, "--out", str(tmp_path), "--overwrite"]) == 1
    assert "holds the data" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["a.jsonl"]


def test_bad_data_leaves_nothing_behind(tmp_path, command, capsys):
    (tmp_path / "chats.jsonl").write_text('{"question": "a", "answer": ""}')
    assert main(command) == 1
    assert "chats.jsonl, line 1: the answer is empty" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["base", "chats.jsonl"]
