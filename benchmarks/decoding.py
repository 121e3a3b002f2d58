"""SAI beside the other CPU engines: same weights, threads and output lengths, interleaved.

    python benchmarks/decoding.py [--peers PYTHON] [--chart docs/speed.png]

PYTHON belongs to an environment with peers.txt installed; without it only Transformers runs.
"""

import argparse
import copy
import json
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import torch
from workloads import WORKLOADS, least_seconds, random_model, seconds

from sai.export.llama import to_llama

PRECISIONS = ("fp32", "int8")
NAMES = {"openvino": "OpenVINO GenAI", "ctranslate2": "CTranslate2", "llama.cpp": "llama.cpp"}


class Peer:
    """One engine with one choice of its settings, in a worker process."""

    def __init__(self, command, stack):
        self.process = stack.enter_context(
            subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
        )

    def ask(self, command, **request):
        self.process.stdin.write(json.dumps({"command": command, **request}).encode() + b"\n")
        self.process.stdin.flush()
        reply = json.loads(self.process.stdout.readline())
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply

    def __call__(self, work):
        prompts = work.prompt_ids().tolist()
        reply = self.ask("run", prompts=prompts, beams=work.beams, new_tokens=work.new_tokens)
        if reply["lengths"] != [work.new_tokens] * work.prompts:
            raise RuntimeError(f"asked for {work.new_tokens} tokens, got {reply['lengths']}")
        return reply["seconds"]


def best_peers(command, precision, workloads, stack):
    """For each workload and engine, the settings that are fastest on a shorter run."""
    best = {name: {} for name in workloads}
    for engine, precisions in Peer(command, stack).ask("variants").items():
        peers = {variant: Peer(command, stack) for variant in precisions[precision]}
        for variant, peer in peers.items():
            settings = {"engine": engine, "precision": precision, "variant": variant}
            version = peer.ask("load", **settings, threads=torch.get_num_threads())["version"]
            peer(WORKLOADS["greedy"]._replace(new_tokens=2))
        for name, work in workloads.items():
            if work.beams > 1 and engine == "llama.cpp":  # it has no beam search
                continue
            short = work._replace(new_tokens=work.new_tokens // 8)
            variant = min(peers, key=lambda variant: peers[variant](short))
            best[name][NAMES[engine]] = peers[variant]
            print(f"{precision} {name}: {NAMES[engine]} {version}, {variant}", flush=True)
    return best


def compare(engines, model, work, rounds):
    """Median seconds for each engine, and SAI's median share of the machine's limit."""
    times, shares = {name: [] for name in engines}, []
    for run in engines.values():
        run(work._replace(new_tokens=2))
    for _ in range(rounds):
        least = least_seconds(model, work)
        for name, run in engines.items():
            time.sleep(0.3)  # for the last engine's threads to stop spinning
            times[name].append(run(work))
        shares.append(least / times["SAI"][-1])
    return {name: median(values) for name, values in times.items()}, median(shares)


def draw(results, path):
    from matplotlib import pyplot

    rows, columns = (list(dict.fromkeys(key[axis] for key in results)) for axis in (0, 1))
    size = (3 * len(columns), 1.9 * len(rows))
    figure, axes = pyplot.subplots(
        len(rows), len(columns), figsize=size, squeeze=False, layout="constrained"
    )
    for (precision, workload), times in results.items():
        plot = axes[rows.index(precision), columns.index(workload)]
        colors = ["#c8102e" if name == "SAI" else "#9aa0a6" for name in times]
        plot.bar_label(plot.barh(list(times), times.values(), color=colors), fmt=" %.2f s")
        plot.set(title=f"{workload}, {precision}", xticks=[], xlim=(0, 1.5 * max(times.values())))
        plot.invert_yaxis()
        plot.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peers", metavar="PYTHON")
    parser.add_argument("--cache", type=Path, help="keeps the peers' converted models")
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    arguments = parser.parse_args()
    workloads = {name: WORKLOADS[name] for name in arguments.workloads}

    exact = random_model("35M")
    llama, results = to_llama(exact), {}
    for precision in arguments.precisions:
        model = exact if precision == "fp32" else copy.deepcopy(exact).quantize("int8")
        with ExitStack() as stack:
            peers = {}
            if arguments.peers:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                llama.save_pretrained(folder / "llama")
                worker = Path(__file__).with_name("peers.py")
                command = [arguments.peers, worker, folder / "llama", arguments.cache or folder]
                peers = best_peers(command, precision, workloads, stack)
            for name, work in workloads.items():
                engines = {"SAI": lambda work, model=model: seconds(model, work)}
                engines |= peers.get(name, {})
                if precision == "fp32":
                    engines["Transformers"] = lambda work: seconds(llama, work)
                times, share = compare(engines, model, work, arguments.rounds)
                results[precision, name] = times
                others = (
                    f"{n} {t:.2f} s ({t / times['SAI']:.2f}x)"
                    for n, t in times.items()
                    if n != "SAI"
                )
                ours = f"SAI {times['SAI']:.2f} s ({share:.0%} of the limit)"
                print(f"{precision} {name}:", ", ".join([ours, *others]), flush=True)
    if arguments.chart:
        draw(results, arguments.chart)


if __name__ == "__main__":
    main()
