"""`model.score` against the loop that one would write with Transformers, on the same weights.

    python benchmarks/scoring.py SENTENCES [--model FOLDER] [--count 2000]

The file is anything that `sai score --input` reads. Each side's time includes tokenising.
"""

import argparse
import time
from functools import partial
from itertools import islice
from statistics import median

import torch

import sai
from sai.export.llama import to_llama
from sai.files.prompts import read_texts


@torch.inference_mode()
def padded_loop(llama, tokenizer, texts, batch_size, by_length):
    order = list(range(len(texts)))
    if by_length:
        order.sort(key=lambda index: len(texts[index]))
    totals = torch.empty(len(texts))
    for start in range(0, len(texts), batch_size):
        rows = order[start : start + batch_size]
        batch = [texts[row] for row in rows]
        inputs = tokenizer(batch, padding=True, padding_side="right", return_tensors="pt")
        logits = llama(**inputs, use_cache=False).logits[:, :-1]
        values = logits.log_softmax(-1).gather(2, inputs.input_ids[:, 1:, None])[:, :, 0]
        totals[rows] = (values * inputs.attention_mask[:, 1:]).sum(1)
    return totals


def ours(model, tokenizer, texts):
    return torch.tensor([score.log_probability for score in model.score(texts, tokenizer)])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sentences")
    parser.add_argument("--model")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not idle")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    texts = [text for _, text, _ in islice(read_texts(arguments.sentences), arguments.count)]
    model, tokenizer = sai.load(arguments.model, "cpu")
    loop = partial(padded_loop, to_llama(model.float()), tokenizer)
    ways = {
        "SAI": partial(ours, model, tokenizer),
        "SAI, int8": partial(ours, sai.load(arguments.model, "cpu")[0].quantize("int8"), tokenizer),
        "Transformers, batches of 8": partial(loop, batch_size=8, by_length=False),
        "Transformers, batches of 32": partial(loop, batch_size=32, by_length=False),
        "Transformers, sorted, 32": partial(loop, batch_size=32, by_length=True),
    }
    seconds, totals = {name: [] for name in ways}, {}
    for way in ways.values():
        way(texts[:32])  # compiles the kernels, if they are not cached
    for _ in range(arguments.runs):
        for name, way in ways.items():
            start = clock()
            totals[name] = way(texts)
            seconds[name].append(clock() - start)

    print(f"{len(texts):,} sentences, {torch.get_num_threads()} threads")
    print(f"{'':28}{'seconds':>8}{'times SAI':>11}{'largest difference':>20}")
    for name in ways:
        taken, gap = median(seconds[name]), (totals[name] - totals["SAI"]).abs().max()
        print(f"{name:28}{taken:8.2f}{taken / median(seconds['SAI']):11.2f}{gap:20.4f}")


if __name__ == "__main__":
    main()
