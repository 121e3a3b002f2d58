"""Speed away from the four main workloads.

python benchmarks/breadth.py [sizes models interfaces plain busy compiling memory]
"""

import os
import subprocess
import sys
import tempfile
import time
from statistics import median
from timeit import timeit
from unittest.mock import patch

import torch
from workloads import WORKLOADS, Workload, least_seconds, random_model, seconds

import sai
from sai.export.llama import to_llama

CHAT = WORKLOADS["chat"]
SHORT = CHAT._replace(new_tokens=60)


def interleaved(runs, rounds=3):
    times = [[run() for run in runs.values()] for _ in range(rounds)]
    return dict(zip(runs, map(median, zip(*times, strict=True)), strict=True))


def against_the_limit(name, model, work, **options):
    seconds(model, work._replace(length=20, new_tokens=2))
    least = least_seconds(model, work)
    time.sleep(0.3)  # for torch's threads to stop spinning
    taken = min(seconds(model, work, **options) for _ in range(2))
    print(f"{name}: {taken:.2f} s, {least / taken:.0%} of the limit", flush=True)


def sizes():
    """60 new tokens on the 35M shape."""
    model = random_model("35M")
    for beams in (1, 2, 3, 5, 6, 8, 11, 16):
        against_the_limit(f"{beams} beams", model, SHORT._replace(beams=beams))
    for prompts in (2, 7, 32):
        against_the_limit(f"{prompts} greedy prompts", model, Workload(prompts, 20, 1, 60))
    for length in (200, 1987):
        against_the_limit(f"a prompt of {length}", model, SHORT._replace(length=length))
    lengths = torch.tensor([[3], [40], [300], [120], [9], [70]])
    ragged, even = Workload(6, 300, 2, 60), Workload(6, int(lengths.float().mean()), 2, 60)
    mask = torch.arange(300) >= 300 - lengths
    times = interleaved(
        {
            "ragged": lambda: seconds(model, ragged, attention_mask=mask),
            "even": lambda: seconds(model, even),
        }
    )
    print(f"a ragged batch: {times['ragged'] / times['even']:.2f} times one of the mean length")


def models():
    """5 beams and 60 new tokens."""
    odd = {"d_model": 518, "num_heads": 7, "num_kv_heads": 7, "ff_dim": 2003, "vocab_size": 10_007}
    against_the_limit("the starter", sai.load(device="cpu")[0], SHORT)
    against_the_limit("odd dimensions", random_model("35M", **odd), SHORT)
    for dtype in (torch.float16, torch.bfloat16):
        with tempfile.TemporaryDirectory() as folder:
            random_model("35M").to(dtype).save_pretrained(folder)
            against_the_limit(f"35M in {dtype}", sai.SAIForCausalLM.from_pretrained(folder), SHORT)
    for preset in ("100M", "500M"):
        against_the_limit(preset, random_model(preset), SHORT)


def interfaces():
    """Text, streaming and sampling, as multiples of the time that tensors take."""
    model, tokenizer = random_model("35M"), sai.SAITokenizer.from_pretrained(sai.STARTER)

    def text(method, **options):
        question = "Hướng dẫn tôi cách nấu cháo gà thật ngon"
        options |= {"max_new_tokens": 200, "min_new_tokens": 200}
        return lambda: timeit(lambda: "".join(method(question, tokenizer, **options)), number=1)

    for precision in ("fp32", "int8"):
        seconds(model.quantize("int8") if precision == "int8" else model, SHORT)
        beams = {
            "tensors": lambda: seconds(model, CHAT),
            "text": text(model.generate),
            "stream": text(model.stream),
        }
        single = {
            "tensors": lambda: seconds(model, WORKLOADS["greedy"]),
            "greedy stream": text(model.stream, beam_size=1),
            "temperature": text(model.generate, temperature=0.8),
            "top_k": text(model.generate, top_k=50),
            "top_p": text(model.generate, top_p=0.9),
        }
        for times in (interleaved(beams, 5), interleaved(single, 5)):
            base = times.pop("tensors")
            print(precision, ", ".join(f"{name} {t / base:.2f}" for name, t in times.items()))


def plain():
    """The chat workload without Numba."""
    model = random_model("35M")
    llama = to_llama(model)
    with patch.dict(sys.modules, {"sai.cpu_runner": None}):
        times = interleaved(
            {"SAI": lambda: seconds(model, CHAT), "Transformers": lambda: seconds(llama, CHAT)}, 5
        )
    print(f"{times['SAI']:.2f} s, {times['Transformers'] / times['SAI']:.2f}x Transformers")


def busy():
    """The chat workload beside a process that keeps one core busy."""
    model = random_model("35M")
    seconds(model, SHORT)

    def disturbed():
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
            try:
                return seconds(model, CHAT)
            finally:
                neighbour.kill()

    times = interleaved({"idle": lambda: seconds(model, CHAT), "busy": disturbed})
    print(f"{times['busy'] / times['idle']:.2f} times as long")


def in_a_new_process(code, **environment):
    start = f"from workloads import *; SHORT = {SHORT!r}\n"
    subprocess.run(
        [sys.executable, "-c", start + code],
        cwd=sai.STARTER / "benchmarks",
        env=os.environ | environment,
        check=True,
    )


def compiling():
    """What a process's first call takes over its second: ever, and with the cache filled."""
    code = """
model = random_model("35M")
print(f"{seconds(model, SHORT) - seconds(model, SHORT):.1f} s")
"""
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(2):
            in_a_new_process(code, HF_ASSETS_CACHE=cache)


def memory():
    """Resident memory that a loaded 100M model adds once it has answered (Linux)."""
    code = """
import os, pathlib
def resident():
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
seconds(sai.load(device="cpu")[0].quantize("int8"), SHORT)
seconds(sai.load(device="cpu")[0], SHORT)
before, model = resident(), sai.SAIForCausalLM.from_pretrained(os.environ["FOLDER"])
print(f"the fp32 weights are {model.num_parameters() * 4 / 1e6:.0f} MB")
for precision in ("fp32", "int8"):
    seconds(model.quantize("int8") if precision == "int8" else model, SHORT)
    print(f"{precision}: {(resident() - before) / 1e6:.0f} MB")
"""
    with tempfile.TemporaryDirectory() as folder:
        random_model("100M").save_pretrained(folder)
        in_a_new_process(code, FOLDER=folder)


if __name__ == "__main__":
    parts = {f.__name__: f for f in (sizes, models, interfaces, plain, busy, compiling, memory)}
    for name in sys.argv[1:] or parts:
        print(f"\n{name}: {parts[name].__doc__}", flush=True)
        parts[name]()
