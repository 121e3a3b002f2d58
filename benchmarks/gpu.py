"""SAI beside Transformers on an NVIDIA GPU: same weights and output lengths, interleaved.

python benchmarks/gpu.py
"""

import argparse
from statistics import median

import torch
from workloads import WORKLOADS, random_model, seconds

from sai.export.llama import to_llama


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--precisions", nargs="+", default=["float32", "bfloat16"])
    arguments = parser.parse_args()
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    for precision in arguments.precisions:
        model = random_model("35M")
        engines = {"SAI": model, "Transformers": to_llama(model)}
        for engine in engines.values():
            engine.to("cuda", getattr(torch, precision))
        for name in arguments.workloads:
            # The first round is reported apart, since the libraries plan each new shape in it.
            first, *rounds = (
                [seconds(engine, WORKLOADS[name]) for engine in engines.values()]
                for _ in range(1 + arguments.rounds)
            )
            ours, theirs = map(median, zip(*rounds, strict=True))
            print(
                f"{precision} {name}: SAI {ours:.2f} s, Transformers {theirs:.2f} s "
                f"({theirs / ours:.1f}x); first call {first[0]:.2f} s and {first[1]:.2f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
