"""The decoding workloads that the benchmarks share."""

import time
from timeit import timeit
from typing import NamedTuple

import numpy as np
import torch

import sai


class Workload(NamedTuple):
    prompts: int
    length: int
    beams: int
    new_tokens: int

    def prompt_ids(self):
        generator = torch.Generator().manual_seed(0)
        return torch.randint(5, 10_000, (self.prompts, self.length), generator=generator)


WORKLOADS = {
    "chat": Workload(prompts=1, length=20, beams=5, new_tokens=200),
    "greedy": Workload(prompts=1, length=20, beams=1, new_tokens=200),
    "long": Workload(prompts=1, length=1024, beams=5, new_tokens=200),
    "batch": Workload(prompts=8, length=20, beams=5, new_tokens=100),
}


def random_model(preset, **shape):
    torch.manual_seed(0)
    model = sai.SAIForCausalLM(sai.SAIConfig.preset(preset, **shape)).eval()
    with torch.no_grad():
        model.embed.weight[2] = 0  # some engines end a beam at [EOS] whatever they are told
    model.generation_config.eos_token_id = 2
    return model


def seconds(model, work, **options):
    """One whole `generate` call, for SAI or Transformers, with the output's length forced."""
    ids = work.prompt_ids().to(model.device)
    options = {"attention_mask": torch.ones_like(ids), "num_beams": work.beams} | options
    lengths = {"max_new_tokens": work.new_tokens, "min_new_tokens": work.new_tokens}
    start = time.perf_counter()
    out = model.generate(ids, repetition_penalty=1.2, no_repeat_ngram_size=3, **lengths, **options)
    out = out.cpu()  # waits for a GPU to finish
    elapsed = time.perf_counter() - start
    if out.shape[1] != work.length + work.new_tokens:
        raise RuntimeError(f"asked for {work.new_tokens} tokens, got {out.shape[1] - work.length}")
    return elapsed


def fastest(run, budget=0.4):
    times = []
    while sum(times) < budget or len(times) < 3:
        times.append(timeit(run, number=1))
    return min(times)


def least_seconds(model, work):
    """The machine's limit, measured now: reading weights and cache, or else the products."""
    config, size = model.config, model.embed.weight.element_size()
    weights = sum(m.weight.numel() for m in model.blocks.modules() if hasattr(m, "weight"))
    head = model.embed.weight.numel()
    per_token = 2 * config.num_layers * config.num_kv_heads * config.d_model // config.num_heads
    cached = per_token * work.prompts * (work.length + work.new_tokens // 2)
    step_bytes = (weights + head) * size + cached * (2 if size == 1 else 4)
    read = fastest(torch.from_numpy(np.ones(step_bytes // 4, np.float32)).sum)
    square = torch.ones(1024, 1024).to_mkldnn()
    product = fastest(lambda: torch.nn.functional.linear(square, square)) / 1024**3
    product /= 2 if size == 1 else 1  # a register holds twice as many 16-bit integers
    step = max(read, (weights + head) * work.prompts * work.beams * product)
    return weights * work.prompts * work.length * product + work.new_tokens * step
