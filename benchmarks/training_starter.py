"""The starter's figures that `sai eval` does not give: XCOPA, loss by position, and samples.

python benchmarks/training_starter.py XCOPA.jsonl HELD_OUT.jsonl [--model M]
"""

import argparse
import itertools
import math

import torch

import sai
from sai.files.text import read_json_lines
from sai.training.sources import read_examples

CONNECTIVES = {"cause": "bởi vì", "effect": "vì vậy"}  # as in lm-eval's xcopa_vi
POSITIONS = (0, 128, 256, 512, 1024, 1536, 2048)
QUESTIONS = (
    "Hà Nội là gì?",
    "Albert Einstein là ai?",
    "Dịch giúp tôi câu này sang tiếng Việt:\nI don't know.",
    "hướng dẫn tôi cách nấu cháo gà",
)


@torch.inference_mode()
def losses(model, ids):
    ids = torch.tensor(ids)
    logits = model(ids[None, :-1]).logits[0]
    return torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")


def xcopa(model, tokenizer, path):
    items = [item for _, item in read_json_lines(path) if item.get("split", "test") == "test"]
    right = 0
    for item in items:
        start = tokenizer.encode(f"{item['premise'].rstrip('.')} {CONNECTIVES[item['question']]}")
        costs = [
            losses(model, start + tokenizer.encode_text(item[choice]))[len(start) - 1 :].sum()
            for choice in ("choice1", "choice2")
        ]
        right += int(costs[1] < costs[0]) == item["label"]
    margin = 1.96 * math.sqrt(0.25 / len(items))
    print(f"XCOPA: {right / len(items):.1%} of {len(items)}; chance is 50% ± {margin:.1%}")


def loss_by_position(model, tokenizer, path):
    documents = (tokenizer.encode(example.content) for example in read_examples(path))
    rows = [
        losses(model, ids[: POSITIONS[-1] + 1]) for ids in documents if len(ids) > POSITIONS[-1]
    ]
    print(f"Loss by position, in {len(rows)} documents that fill the context:")
    for start, end in itertools.pairwise(POSITIONS):
        print(f"  {start:4} to {end:4}: {torch.stack(rows)[:, start:end].mean():.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("xcopa", help="XCOPA's Vietnamese test set")
    parser.add_argument("documents", help="held-out documents")
    parser.add_argument("--model")
    arguments = parser.parse_args()
    model, tokenizer = sai.load(arguments.model, "cpu")
    for question in QUESTIONS:
        print(f"> {question}\n{model.generate(question, tokenizer)}\n")
    xcopa(model, tokenizer, arguments.xcopa)
    loss_by_position(model, tokenizer, arguments.documents)


if __name__ == "__main__":
    main()
