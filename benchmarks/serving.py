"""Throughput and memory of `sai serve`, which this starts on a free loopback port.

    python benchmarks/serving.py speed    # random weights in the 35M shape: 1 client, then 8
    python benchmarks/serving.py memory   # the starter: good, bad and abandoned requests
    python benchmarks/serving.py peak     # the 35M shape: 62 short prompts, then also a long one

Each client sends its next request as soon as the last is answered. Answer lengths are forced.
"""

import argparse
import http.client
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

CHAT = "/v1/chat/completions"
WORKLOADS = {
    "5 beams, 100 tokens": ({}, (100, 100)),
    "5 beams, 25 to 175 tokens, streamed": ({"stream": True}, (25, 175)),
    "greedy, 25 to 175 tokens, streamed": ({"stream": True, "beam_size": 1}, (25, 175)),
}


@contextmanager
def server(*arguments):
    command = [sys.executable, "-c", "from sai.cli import main; main()", "serve", "--port", "0"]
    with subprocess.Popen([*command, *arguments], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield int(re.search(r":(\d+)/", process.stdout.readline())[1]), process.pid
        finally:
            process.terminate()


def send(port, path, body):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    connection.request("POST", path, data, {"Content-Type": "application/json"})
    return closing(connection)


def call(port, path, body, status=200):
    with send(port, path, body) as connection:
        response = connection.getresponse()
        text = response.read().decode()
    if response.status != status:
        raise RuntimeError(f"expected {status}, got {response.status}: {text}")
    return text


def chat(tokens, question="Thành phố Hà Nội nằm ở đâu?", **options):
    messages = [{"role": "user", "content": question}]
    return {"messages": messages, "max_tokens": tokens, "min_new_tokens": tokens, **options}


def tokens_a_second(port, clients, requests, options, lengths):
    def ask(seed):
        body = chat(random.Random(seed).randint(*lengths), **options)
        text = call(port, CHAT, body | {"stream_options": {"include_usage": True}})
        return int(re.search(r'"completion_tokens":(\d+)', text)[1])

    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        return sum(pool.map(ask, range(requests))) / (time.perf_counter() - start)


@contextmanager
def random_model():
    import torch

    import sai

    with tempfile.TemporaryDirectory() as folder:
        torch.manual_seed(0)
        sai.SAIForCausalLM(sai.SAIConfig()).save_pretrained(folder)
        sai.SAITokenizer.from_pretrained(sai.STARTER).save_pretrained(folder)
        yield folder


def speed():
    with random_model() as folder, server("--model", folder) as (port, _):
        call(port, CHAT, chat(5))
        print("| Requests | 1 client | 8 clients | Ratio |\n|---|--:|--:|--:|")
        for name, workload in WORKLOADS.items():
            # One client both before and after, so that a drift in the machine's speed cancels.
            runs = [tokens_a_second(port, *size, *workload) for size in ((1, 4), (8, 48), (1, 4))]
            one, eight = (runs[0] + runs[2]) / 2, runs[1]
            print(f"| {name} | {one:.0f} | {eight:.0f} | {eight / one:.1f} |", flush=True)


def mixed_request(port, seed):
    rng = random.Random(seed)
    options = {"stream": rng.random() < 0.5, "beam_size": rng.choice([1, 2, 5])}
    question = "xin chào " * rng.randint(1, 40)
    match seed % 8:
        case 0 | 1 | 2:
            call(port, CHAT, chat(rng.randint(1, 30), question, **options))
        case 3:
            call(port, "/accents", {"text": "toi di hoc " * rng.randint(1, 5)})
        case 4:
            call(port, CHAT, rng.choice([b"{", chat(5, beam_size=99), chat(5, "a " * 9999)]), 400)
        case 5:
            call(port, CHAT, b" " * 1_000_001, 413)
        case _:
            with send(port, CHAT, chat(1500, question, **options)):
                time.sleep(rng.uniform(0, 0.05))


def memory():
    with server() as (port, pid), ThreadPoolExecutor(8) as pool:
        for start in range(0, 1000, 200):
            list(pool.map(lambda seed: mixed_request(port, seed), range(start, start + 200)))
            call(port, CHAT, chat(5))
            megabytes = psutil.Process(pid).memory_info().rss / 1e6
            print(f"after {start + 200:,} requests: {megabytes:.0f} MB resident", flush=True)


def peak():
    short, long = [chat(40, beam_size=1)] * 62, chat(100, "xin " * 1900, beam_size=1)
    with random_model() as folder, server("--model", folder) as (port, pid):
        for name, bodies in {"62 short": short, "1 long and 62 short": [long, *short]}.items():
            with ThreadPoolExecutor(len(bodies)) as pool:
                list(pool.map(lambda body: call(port, CHAT, body), bodies))
            status = Path(f"/proc/{pid}/status").read_text()  # Linux keeps the peak there.
            kibibytes = int(re.search(r"VmHWM:\s*(\d+)", status)[1])
            print(f"{name}: a peak of {kibibytes * 1024 / 1e6:.0f} MB resident", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=["speed", "memory", "peak"])
    {"speed": speed, "memory": memory, "peak": peak}[parser.parse_args().measure]()
