"""CPU kernels for the experts. A pair is one token with one of the experts chosen for it."""

from numpy import float32
from numpy import ndarray as Array

from ..cpu_kernels import exp, linear, linear_int8, share
from ..cpu_native import kernel

TAKEN = float32(-1e30)


@kernel
def take_best(values: Array) -> int:
    """The place of the largest value, which the next call will pass over."""
    best = 0
    for place in range(1, len(values)):
        best = place if values[place] > values[best] else best
    values[best] = TAKEN
    return best


@kernel
def route(
    task: int,
    tasks: int,
    logits: Array,  # [tokens, experts]
    bias: Array,
    groups: int,  # 0 for none
    kept_groups: int,
    normalize: int,
    factor: float32,
    scratch: Array,  # [tasks, 3, experts]
    chosen: Array,  # [tokens, experts a token]
    shares: Array,
) -> None:
    scores, appeal, merit = scratch[task, 0], scratch[task, 1], scratch[task, 2, :groups]
    for token in share(task, tasks, len(logits)):
        for expert in range(len(bias)):
            scores[expert] = float32(1) / (float32(1) + exp(-logits[token, expert]))
            appeal[expert] = scores[expert] + bias[expert]
        if groups:
            keep_best_groups(appeal, merit, kept_groups)
        total = float32(1e-20)
        for place in range(chosen.shape[1]):
            chosen[token, place] = take_best(appeal)
            total += scores[chosen[token, place]]
        for place in range(chosen.shape[1]):
            shares[token, place] = scores[chosen[token, place]] * (
                factor / total if normalize else factor
            )


@kernel
def keep_best_groups(appeal: Array, merit: Array, kept: int) -> None:
    """A group's merit is the sum of its two best. The experts of the other groups get 0."""
    size = len(appeal) // len(merit)
    for group in range(len(merit)):
        first, second = TAKEN, TAKEN
        for expert in range(group * size, (group + 1) * size):
            first, second = max(first, appeal[expert]), max(second, min(first, appeal[expert]))
        merit[group] = first + second
    for _ in range(kept):
        take_best(merit)
    for expert in range(len(appeal)):
        if merit[expert // size] != TAKEN:
            appeal[expert] = 0


@kernel
def sort_pairs(task: int, tasks: int, chosen: Array, free: Array, runs: Array, rows: Array) -> None:
    """Give each pair a row, each expert's together. A run is (expert, first row, end row)."""
    tokens, each = chosen.shape
    for expert in range(len(free)):
        free[expert] = 0
    for pair in range(tokens * each):
        free[chosen[pair // each, pair % each]] += 1
    run, start = 0, 0
    for expert in range(len(free)):
        count, free[expert] = free[expert], start
        if count:
            runs[run, 0], runs[run, 1], runs[run, 2] = expert, start, start + count
            run, start = run + 1, start + count
    for unused in range(run, len(runs)):
        runs[unused, 0] = runs[unused, 1] = runs[unused, 2] = 0
    for pair in range(tokens * each):
        expert = chosen[pair // each, pair % each]
        rows[pair // each, pair % each] = free[expert]
        free[expert] += 1


@kernel
def spread(task: int, tasks: int, x: Array, rows: Array, out: Array) -> None:
    for token in share(task, tasks, len(x)):
        for place in range(rows.shape[1]):
            target = out[rows[token, place]]
            for i in range(len(target)):
                target[i] = x[token, i]


@kernel
def project(task: int, tasks: int, x: Array, runs: Array, weights: Array, out: Array) -> None:
    pieces = max(1, tasks // len(runs))  # few experts: share their columns
    for unit in range(task, len(runs) * pieces, tasks):
        run = runs[unit // pieces]
        own = slice(run[1], run[2])
        linear(unit % pieces, pieces, x[own], weights[run[0]], out[own])


@kernel
def project_int8(
    task: int,
    tasks: int,
    x: Array,
    x_scales: Array,
    runs: Array,
    weights: Array,
    scales: Array,
    out: Array,
) -> None:
    pieces = max(1, tasks // len(runs))
    for unit in range(task, len(runs) * pieces, tasks):
        run = runs[unit // pieces]
        expert, own = run[0], slice(run[1], run[2])
        linear_int8(
            unit % pieces, pieces, x[own], x_scales[own], weights[expert], scales[expert], out[own]
        )


@kernel
def combine(task: int, tasks: int, outputs: Array, rows: Array, shares: Array, out: Array) -> None:
    for token in share(task, tasks, len(out)):
        total = out[token]
        for i in range(len(total)):
            total[i] = 0
        for place in range(rows.shape[1]):
            output, weight = outputs[rows[token, place]], shares[token, place]
            for i in range(len(total)):
                total[i] += weight * output[i]
