import csv
import json

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from models import tiny_model
from oracle import is_banned
from peft import PeftModel
from training_data import chats, sentences, write_json_lines
from transformers import GenerationConfig

import sai
from sai.cli import main
from sai.training.repeats import harmless_ngram

ANSWERS = {
    "Cửa hàng mở cửa lúc mấy giờ?": "Cửa hàng mở cửa từ 8 giờ sáng đến 9 giờ tối.",
    "Phí giao hàng là bao nhiêu?": "Nội thành: 20.000 đồng.\nNgoại thành: 30.000 đồng.",
    "Tôi có thể đổi trả không?": "Bạn được đổi trả trong vòng 30 ngày.",
    "Cửa hàng ở đâu?": "Chúng tôi ở số 12 phố Hàng Bông, Hà Nội.",
    "Có thanh toán bằng thẻ được không?": "Có, chúng tôi nhận thẻ và chuyển khoản.",
}


@pytest.fixture
def command(tmp_path, tokenizer):
    """`sai finetune` of a tiny model on a few chats."""
    tiny_model().save_pretrained(tmp_path / "base")
    tokenizer.save_pretrained(tmp_path / "base")
    data = write_json_lines(tmp_path / "chats.jsonl", ({"messages": chat} for chat in chats(4)))
    places = ["--model", str(tmp_path / "base"), "--out", str(tmp_path / "tuned")]
    return ["finetune", data, *places, "--max-steps", "3", "--device", "cpu"]


def test_the_starter_gives_back_five_answers_from_a_spreadsheet(tmp_path):
    with (tmp_path / "faq.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([("Câu hỏi", "Trả lời"), *ANSWERS.items()])
    assert main(["finetune", str(tmp_path / "faq.csv"), "--out", str(tmp_path / "tuned")]) == 0
    model, tokenizer = sai.load(tmp_path / "tuned", "cpu")
    assert model.generate(list(ANSWERS), tokenizer) == [text.lower() for text in ANSWERS.values()]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["faq.csv", "tuned"]
    chat = []
    for question, answer in ANSWERS.items():  # and in one conversation
        chat.append({"role": "user", "content": question})
        assert model.generate(chat, tokenizer) == answer.lower()
        chat.append({"role": "assistant", "content": answer})


@given(st.lists(st.integers(0, 2), min_size=1, max_size=40))
@example([1] * 20)
@settings(derandomize=True, deadline=None)
def test_the_ngram_is_the_least_with_which_the_oracle_bans_nothing(ids):
    def passes(size):
        prefixes = (ids[:end] for end in range(1, len(ids) + 1))
        return not any(is_banned(prefix, size, {0}) for prefix in prefixes)

    assert harmless_ngram([ids], lambda runs: runs == 0) == next(filter(passes, range(3, 17)), 0)


@pytest.mark.parametrize("inherited", [9, None])
def test_a_model_that_does_not_recite_gets_the_usual_ban(tmp_path, command, inherited):
    GenerationConfig(no_repeat_ngram=inherited, _from_model_config=not inherited).save_pretrained(
        tmp_path / "base"
    )
    assert main(command) == 0
    assert sai.load(tmp_path / "tuned")[0].generation_config.no_repeat_ngram == 3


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


def test_documents_and_chats_together(tmp_path, command):
    (tmp_path / "book.txt").write_text("\n\n".join(sentences(25)), encoding="utf-8")
    assert main([*command, str(tmp_path / "book.txt"), "--held-out", "5"]) == 0
    (stage,) = json.loads((tmp_path / "tuned" / "training.json").read_text())["stages"]
    assert [source["kind"] for source in stage["sources"].values()] == ["chats", "documents"]
    assert stage["steps"] == 3
    assert stage["validation_loss"] > 0


def test_an_output_is_replaced_only_when_asked(tmp_path, command, capsys):
    (tmp_path / "tuned").mkdir()
    (tmp_path / "tuned" / "notes.txt").write_text("mine")
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert (tmp_path / "tuned" / "notes.txt").exists()
    assert main([*command, "--overwrite"]) == 0
    assert (tmp_path / "tuned" / "model.safetensors").exists()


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
