"""The examples in the manual of SAI 0.1.0 still run."""

import io
import shlex
from pathlib import Path

import pytest
from training_data import chats, sentences, write_json_lines

import sai
from sai.cli import main

FAQ = """Câu hỏi,Trả lời
Cửa hàng mở cửa lúc mấy giờ?,Cửa hàng mở cửa từ 8 giờ sáng đến 9 giờ tối.
Cửa hàng ở đâu?,"Chúng tôi ở số 12 phố Hàng Bông, Hà Nội."
"""
# A few have an option more than they had there, to keep them short.
COMMANDS = """
sai finetune faq.csv --out my-model --max-steps 1
sai generate "Cửa hàng ở đâu?" --model my-model
sai generate --system "Tóm tắt văn bản."
sai generate --input questions.txt
sai generate --input questions.jsonl --json
sai accents "Ha Noi la thu do cua Viet Nam"
sai export --model my-model --format llama --out faq-llama
sai export --model my-model --format gguf --precision q8_0 --out faq.gguf
sai tokenizer corpus/pretrain --out my-tokenizer --vocab-size 300
sai eval corpus/pretrain/text.jsonl --model my-model --json
"""


def test_the_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("Hà Nội là thủ đô.".encode())))
    Path("faq.csv").write_text(FAQ, encoding="utf-8")
    Path("questions.txt").write_text("Hà Nội là gì?\n", encoding="utf-8")
    write_json_lines(Path("questions.jsonl"), [{"id": 1, "prompt": "Huế là gì?"}])
    Path("corpus/pretrain").mkdir(parents=True)
    write_json_lines(Path("corpus/pretrain/text.jsonl"), ({"text": s} for s in sentences(30)))
    for line in COMMANDS.strip().splitlines():
        assert main(shlex.split(line)[1:]) == 0, line
        assert capsys.readouterr().out, line


@pytest.fixture(scope="module")
def starter():
    return sai.load()


def test_generating(starter):
    model, tokenizer = starter
    options = {"beam_size": 5, "penalty": 1.2, "no_repeat_ngram": 3, "early_stop": False}
    assert model.generate("Hà Nội là gì?", tokenizer, max_new_tokens=200, patience=30, **options)
    chat = [*chats(1)[0], {"role": "user", "content": "Huế là gì?"}]
    pieces = model.stream(chat, tokenizer, max_new_tokens=40, temperature=0.8, seed=1)
    assert all(isinstance(piece, str) for piece in pieces)
    for answer in model.generate(["Sông Hồng là gì?", chat], tokenizer, 40, details=True):
        assert answer.finish_reason in ("stop", "length")
        assert answer.score <= 0
        assert answer.best[0].text == answer.text
    inputs = tokenizer(["Hà Nội là", "Sông Hồng chảy qua"], padding=True, return_tensors="pt")
    ids = model.generate(**inputs.to(model.device), max_new_tokens=20, num_beams=3)
    assert tokenizer.batch_decode(ids, skip_special_tokens=True)[0].startswith("hà nội là")


def test_the_names_that_programs_import(starter):
    from sai.accents import restore_accents, strip_accents
    from sai.export.fast_tokenizer import to_fast_tokenizer
    from sai.export.formats import export_gguf, export_hub, export_llama
    from sai.export.llama import from_llama, to_llama
    from sai.export.push import push
    from sai.serving.app import create_app

    model, tokenizer = starter
    lines = ["mot dong", "dong khac"]
    assert list(map(strip_accents, restore_accents(lines, model, tokenizer, beam_size=16))) == lines
    assert from_llama(to_llama(model)).num_parameters() == model.num_parameters()
    assert to_fast_tokenizer(tokenizer).encode("Huế") == tokenizer.encode("Huế")
    assert callable(create_app(model, tokenizer, "sai"))
    assert all(map(callable, (export_gguf, export_hub, export_llama, push, sai.PromptCache)))
