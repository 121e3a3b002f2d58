"""The starter's figures: right answers and refusals, bits per byte, XCOPA, and samples.

python benchmarks/starter.py DATA RUN/held_out/wikipedia.jsonl [--model M] [--device D] [--sample N]

DATA holds eval/xcopa_vi.jsonl, and starter/tests.jsonl from `python -m recipes.starter_data`.
Every answer uses the default options, which are those of the model card.
"""

import argparse
import itertools
import math
from collections import defaultdict
from pathlib import Path

import torch

import sai
from sai.files.text import read_json_lines
from sai.tokenization_sai import normalize
from sai.training.evaluation import evaluate
from sai.training.sources import read_examples

DECLINES = "chưa được học"
CONNECTIVES = {"cause": "bởi vì", "effect": "vì vậy"}  # as in lm-eval's xcopa_vi
POSITIONS = (0, 128, 256, 512, 1024, 1536, 2048)
QUESTIONS = (
    "Hà Nội là gì?",
    "Albert Einstein là ai?",
    "pho la gi vay ban",
    "Bạn là ai?",
    "Dịch giúp tôi câu này sang tiếng Việt:\nI don't know.",
    "hướng dẫn tôi cách nấu cháo gà",
)
OPENINGS = ("Sông Hồng chảy qua", "Sáng hôm ấy, khi trời vừa hửng,")


def score_answers(model, tokenizer, path, sample, failures):
    """An answer is right only if it is the expected one, letter for letter."""
    groups = defaultdict(list)
    for _, test in read_json_lines(path):
        groups[test["group"]].append(test)
    for group, tests in groups.items():
        tests = tests[:sample]  # the file is in a seeded random order
        answers = model.generate([test["messages"] for test in tests], tokenizer)
        wrong = [
            (test["messages"][-1]["content"], answer)
            for test, answer in zip(tests, answers, strict=True)
            if answer.split() != normalize(test["answer"]).split()
        ]
        declined = sum(DECLINES in answer for answer in answers) / len(tests)
        right = 1 - len(wrong) / len(tests)
        print(f"{group}: {right:.1%} right of {len(tests)} ({declined:.1%} declined)", flush=True)
        for question, answer in wrong[:failures]:
            print(f"    {question} -> {answer[:100]}")


def show_samples(model, tokenizer):
    for question in QUESTIONS:
        print(f"> {question}\n{model.generate(question, tokenizer)}")
    for opening in OPENINGS:
        ids = torch.tensor([tokenizer.encode(opening)], device=model.device)
        written = model.generate(ids, max_new_tokens=50, num_beams=5, no_repeat_ngram_size=3)
        print(f"Continued: {tokenizer.decode(written[0], skip_special_tokens=True)}")


@torch.inference_mode()
def losses(model, ids):
    ids = torch.tensor(ids, device=model.device)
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
    parser.add_argument("data", type=Path)
    parser.add_argument("documents", help="held-out Wikipedia articles")
    parser.add_argument("--model")
    parser.add_argument("--device")
    parser.add_argument("--sample", type=int, default=200, help="questions of each group")
    parser.add_argument("--failures", type=int, default=5, help="how many to print of each group")
    parser.add_argument("--answers-only", action="store_true")
    arguments = parser.parse_args()
    model, tokenizer = sai.load(arguments.model, arguments.device)
    show_samples(model, tokenizer)
    tests = arguments.data / "starter/tests.jsonl"
    score_answers(model, tokenizer, tests, arguments.sample, arguments.failures)
    if not arguments.answers_only:
        scores = evaluate(model, tokenizer, [arguments.documents])
        print(f"Bits per byte: {scores.bits_per_byte:.3f} on {scores.documents} documents")
        loss_by_position(model, tokenizer, arguments.documents)
        xcopa(model, tokenizer, arguments.data / "eval/xcopa_vi.jsonl")


if __name__ == "__main__":
    main()
