"""Write 0.1.0.tar.xz: what SAI 0.1.0 stored, and what it made of that.

Run it with that release importable as `sai`. The archive is never rewritten for a later one.
"""

import json
import os
import random
import tarfile
import tempfile
from pathlib import Path

import torch

import sai
from sai.cli import main

RECIPE = """
tokenizer = "tokenizer"

[model]
d_model = 16
num_heads = 2
num_kv_heads = 1
num_layers = 2
ff_dim = 16
max_seq_len = 128
dropout = 0.0

[data]
text = "text.jsonl"
chats = "chats.jsonl"

[run]
device = "cpu"
precision = "fp32"
save_every = 2
log_every = 1

[[stages]]
name = "finished"
mix = ["text"]
row_length = 32
batch_tokens = 128
steps = 20
learning_rate = 0.02

[[stages]]
name = "interrupted"
mix = { chats = 3, text = 1 }
row_length = 128
batch_tokens = 512
steps = 5
learning_rate = 0.01
join_chats = 0.5

[[stages]]
name = "unbegun"
mix = ["chats", "text"]
row_length = 96
batch_tokens = 192
steps = 2
learning_rate = 0.01
"""
WORDS = ["Hà Nội", "sông", "núi", "học sinh", "đi chợ", "mua cá", "thủ đô", "Việt Nam"]
WORDS += ["SALE20", "5\u00a0kg", "r\u200bau"]  # Later releases may tokenise these in another way.
PROMPT = "Học sinh Hà Nội đi chợ"
TRAIN = ["train", "recipe.toml", "--out"]


def write_data():
    chance = random.Random(0)

    def words(count):
        return " ".join(chance.choices(WORDS, k=count))

    def turn(weight):
        answer = {"role": "assistant", "content": words(3), "weight": weight}
        return [{"role": "user", "content": words(2)}, answer]

    documents = [{"text": words(120)} for _ in range(10)]
    chats = [{"messages": (turn(0) if number % 4 == 0 else []) + turn(1)} for number in range(40)]
    for name, records in (("text", documents), ("chats", chats)):
        Path(f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    Path("recipe.toml").write_text(RECIPE)


def interrupt(model):
    if Path("run/work/checkpoints/interrupted/checkpoint-2/sealed").exists():
        raise KeyboardInterrupt


def expectations():
    model, tokenizer = sai.load("run/finished", "cpu")
    ids = tokenizer.encode(PROMPT)
    with torch.no_grad():
        logits = model(torch.tensor([ids])).logits[0, -1].tolist()
    stages = json.loads(Path("unbroken/unbegun/training.json").read_text())["stages"]
    return {
        "prompt": PROMPT,
        "ids": ids,
        "logits": logits,
        "answer": model.generate(PROMPT, tokenizer, max_new_tokens=8),
        "curves": [stage["training_curve"] + stage["validation_curve"] for stage in stages],
    }


def anonymous(entry):
    entry.uid = entry.gid = entry.mtime = 0
    entry.uname = entry.gname = ""
    return entry


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name("0.1.0.tar.xz")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # With relative paths, no file can name this machine's folders.
        write_data()
        assert main(["tokenizer", "text.jsonl", "--vocab-size", "300", "--out", "tokenizer"]) == 0
        assert main([*TRAIN, "unbroken"]) == 0
        sai.SAIForCausalLM.after_optimizer_step = interrupt
        assert main([*TRAIN, "run"]) == 130
        Path("expected.json").write_text(json.dumps(expectations()))
        Path("unbroken/unbegun/model.safetensors").rename("expected.safetensors")
        with tarfile.open(archive, "w:xz") as tar:
            for path in sorted(set(Path().iterdir()) - {Path("unbroken")}):
                tar.add(path, filter=anonymous)
