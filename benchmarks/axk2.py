"""Our A.X-K2 against Transformers', on one random 50M checkpoint: python benchmarks/axk2.py

Each engine has its own process, so its peak memory is its own, and they take turns. Both run
`generate` on the same ids. Prefill is the time to the first new token; a step is the mean of the
rest. Each figure is the best of the rounds.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from tempfile import TemporaryDirectory

SHAPE = {
    "vocab_size": 10_000,
    "hidden_size": 512,
    "intermediate_size": 1280,
    "num_hidden_layers": 6,
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "n_routed_experts": 32,
    "moe_intermediate_size": 128,
    "num_experts_per_tok": 4,
    "q_lora_rank": 96,
    "index_topk": 256,
    "index_n_heads": 4,
    "bos_token_id": None,
    "eos_token_id": None,  # so that every answer has its full length
}
WORKLOADS = [(32, 1), (32, 5), (1024, 1), (4096, 1)]  # context, beams
NEW_TOKENS = 64
loaded = {}  # in a worker


def save_checkpoint(folder):
    import transformers

    transformers.set_seed(0)
    model = transformers.AXK2ForCausalLM(transformers.AXK2Config(**SHAPE))
    model.save_pretrained(folder)
    return model.num_parameters()


def load(engine, folder):
    if engine == "Transformers":
        from transformers import AXK2ForCausalLM
    else:
        from sai.axk2 import AXK2ForCausalLM
    loaded["model"] = AXK2ForCausalLM.from_pretrained(folder)
    if engine == "SAI int8":
        loaded["model"].quantize("int8")
    run(SHAPE["index_topk"] + 1, 1, 2)  # compiles or loads every kernel


def run(context, beams, new_tokens=NEW_TOKENS):
    """Seconds of prefill, and seconds a step."""
    import torch
    from transformers import StoppingCriteriaList

    def note_the_time(ids, _, **__):
        times.append(time.perf_counter())
        return torch.zeros(len(ids), dtype=torch.bool)

    ids = torch.randint(10_000, (1, context), generator=torch.Generator().manual_seed(context))
    times = [time.perf_counter()]
    output = loaded["model"].generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=new_tokens,
        num_beams=beams,
        do_sample=False,
        stopping_criteria=StoppingCriteriaList([note_the_time]),
    )
    step = (time.perf_counter() - times[1]) / (new_tokens - 1)
    if output.shape[1] != context + new_tokens:
        raise RuntimeError(f"{output.shape[1] - context} new tokens instead of {new_tokens}")
    return times[1] - times[0], step


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def compare(workers, context, beams, rounds):
    """Print a row an engine. The first engine is the baseline."""
    runs = {engine: [] for engine in workers}
    for _ in range(rounds):
        for engine, worker in workers.items():
            runs[engine].append(worker.submit(run, context, beams).result())
    baseline = None
    for engine, results in runs.items():
        prefill, step = map(min, zip(*results, strict=True))
        baseline = baseline or (prefill, step)
        peak = workers[engine].submit(peak_megabytes).result()
        print(
            f"| {context} | {beams} | {engine} | {prefill:.3f} ({baseline[0] / prefill:.1f}x) "
            f"| {1000 * step:.1f} ({baseline[1] / step:.1f}x) | {peak:.0f} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--engines", nargs="+", default=["Transformers", "SAI", "SAI int8"])
    arguments = parser.parse_args()
    workers = {name: ProcessPoolExecutor(1, get_context("spawn")) for name in arguments.engines}
    with TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1, get_context("spawn")) as maker:
            print(f"{maker.submit(save_checkpoint, folder).result():,} parameters")
            for engine in workers.keys() - {"Transformers"}:  # only a first run ever compiles
                maker.submit(load, engine, folder).result()
        for engine, worker in workers.items():
            worker.submit(load, engine, folder).result()
        print("| Context | Beams | Engine | Prefill, s | Step, ms | Peak so far, MB |")
        print("|--:|--:|---|--:|--:|--:|")
        for context, beams in WORKLOADS:
            compare(workers, context, beams, arguments.rounds)
        for worker in workers.values():
            worker.shutdown()


if __name__ == "__main__":
    main()
