"""CPU kernels for the experts. A pair is one token with one of the experts chosen for it."""

import math

from numpy import float32
from numpy import ndarray as Array

from ..cpu_compile import kernel
from ..cpu_product import linear, linear_int8
from ..cpu_rows import share, times_sigmoid

TAKEN = float32(-math.inf)


@kernel
def take_best(values: Array) -> int:
    """The place of the largest value, which is then marked as taken. A NaN wins, as in `topk`."""
    best = 0
    for place in range(1, len(values)):
        best = place if values[place] > values[best] or math.isnan(values[place]) else best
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
    scores, biased_scores = scratch[task, 0], scratch[task, 1]
    group_scores = scratch[task, 2, :groups]
    for token in share(task, tasks, len(logits)):
        for expert in range(len(bias)):
            scores[expert] = times_sigmoid(float32(1), logits[token, expert])
            biased_scores[expert] = scores[expert] + bias[expert]
        if groups:
            keep_best_groups(biased_scores, group_scores, kept_groups)
        total = float32(1e-20)
        for place in range(chosen.shape[1]):
            chosen[token, place] = take_best(biased_scores)
            total += scores[chosen[token, place]]
        for place in range(chosen.shape[1]):
            shares[token, place] = scores[chosen[token, place]] * (
                factor / total if normalize else factor
            )


@kernel
def keep_best_groups(biased_scores: Array, group_scores: Array, kept: int) -> None:
    """A group scores the sum of its two best experts. Those in the other groups get 0."""
    size = len(biased_scores) // len(group_scores)
    for group in range(len(group_scores)):
        first, second = TAKEN, TAKEN
        for expert in range(group * size, (group + 1) * size):
            score = biased_scores[expert]
            first, second = max(first, score), max(second, min(first, score))
        group_scores[group] = first + second
    for _ in range(kept):
        take_best(group_scores)
    for expert in range(len(biased_scores)):
        if group_scores[expert // size] != TAKEN:
            biased_scores[expert] *= 0


@kernel
def sort_pairs(task: int, tasks: int, chosen: Array, free: Array, runs: Array, rows: Array) -> None:
    """Give each pair a row, so that an expert's rows form one run: (expert, first row, end row).

    `free` first counts each expert's pairs, and then holds its next free row.
    """
    tokens, each = chosen.shape
    for expert in range(len(free)):
        free[expert] = 0
    for pair in range(tokens * each):
        expert = chosen[pair // each, pair % each]
        if not 0 <= expert < len(free):
            raise IndexError("a chosen expert does not exist")
        free[expert] += 1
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
    pieces = max(1, tasks // len(runs))  # with few experts, the tasks divide the columns as well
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
