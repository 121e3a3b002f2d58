"""Made-up documents, chats and a tiny recipe, for the training tests."""

import json
import random

WORDS = "hà nội là thủ đô của việt nam sông núi người học sinh đi chợ mua cá rau năm".split()  # noqa: SIM905

RECIPE = """
credits = ["Made up: CC0"]

[model]
d_model = 32
num_heads = 2
num_kv_heads = 1
num_layers = 1
ff_dim = 32
max_seq_len = 64
dropout = 0.1

[data]
text = "text.jsonl"
chats = "chats.jsonl"

[run]
device = "cpu"
precision = "fp32"
save_every = 2
log_every = 1
validation_tokens = 128

[[stages]]
name = "pretrain"
mix = ["text"]
row_length = 16
batch_tokens = 64
steps = 5
learning_rate = 0.02

[[stages]]
name = "sft"
mix = { chats = 3, text = 1 }
row_length = 64
batch_tokens = 256
steps = 3
learning_rate = 0.01
"""


def sentences(count, seed=0, longest=30):
    chance = random.Random(seed)
    return [" ".join(chance.choices(WORDS, k=chance.randint(4, longest))) for _ in range(count)]


def chats(count, seed=0):
    questions, answers = sentences(count, seed, 6), sentences(count, seed + 1, 20)
    return [
        [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        for question, answer in zip(questions, answers, strict=True)
    ]


def write_json_lines(path, records):
    lines = [json.dumps(record, ensure_ascii=False) + "\n" for record in records]
    path.write_text("".join(lines), encoding="utf-8")
    return str(path)


def write_run(folder, *changes):
    """Write the data and the recipe, with (old, new) changes; return the arguments of `sai`."""
    if not (folder / "text.jsonl").exists():
        write_json_lines(folder / "text.jsonl", ({"text": text} for text in sentences(60)))
        write_json_lines(folder / "chats.jsonl", ({"messages": chat} for chat in chats(60)))
    recipe = RECIPE
    for old, new in changes:
        assert old in recipe
        recipe = recipe.replace(old, new)
    (folder / "recipe.toml").write_text(recipe, encoding="utf-8")
    out = folder / "run"
    return ["train", str(folder / "recipe.toml"), "--data", str(folder), "--out", str(out)]
