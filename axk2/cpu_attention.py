"""CPU kernels for sparse attention: score the keys, choose the best, and read only those."""

import numpy as np
from numpy import float32
from numpy import ndarray as Array

from ..cpu_attention import softmax, visible_end
from ..cpu_compile import kernel
from ..cpu_product import mix, multiply
from ..cpu_rows import share
from .indexer import POSITION_BITS, UNSEEN


@kernel
def store_positions(task: int, tasks: int, stored: Array, slots: Array, positions: Array) -> None:
    for prompt in range(len(slots)):
        for token in range(slots.shape[1]):
            if not 0 <= slots[prompt, token] < stored.shape[1]:
                raise IndexError("a slot is outside the KV buffer")
            stored[prompt, slots[prompt, token]] = positions[prompt, token]


@kernel
def score_keys(
    task: int,
    tasks: int,
    queries: Array,  # [prompts, tokens * heads, width]
    weights: Array,  # [prompts, tokens, heads]
    keys: Array,  # [prompts, slots, width]
    visible: Array,  # [prompts, tokens, slots]
    top_k: int,
    products: Array,  # scratch: [tasks, a block of tokens * heads, a stretch of slots]
    scores: Array,  # [prompts, tokens, slots]
) -> None:
    prompts, tokens, heads = weights.shape
    block, stretch = products.shape[1] // heads, products.shape[2]
    blocks = (tokens + block - 1) // block
    # With few tokens, the tasks divide the slots between them as well.
    pieces = (tasks + prompts * blocks - 1) // (prompts * blocks)
    for unit in range(task, prompts * blocks * pieces, tasks):
        p, top = unit // pieces // blocks, unit // pieces % blocks * block
        bottom, end = min(top + block, tokens), 0
        for token in range(top, bottom):
            end = max(end, visible_end(visible[p, token]))
        if end <= top_k:  # every key will be chosen
            continue
        for left in range(unit % pieces * stretch, end, pieces * stretch):
            count = min(stretch, end - left)
            own = queries[p, top * heads : bottom * heads]
            multiply(own, keys[p, left : left + count], products[task], 0, count)
            for token in range(top, bottom):
                first = (token - top) * heads
                out = scores[p, token, left : left + count]
                weigh_heads(products[task, first : first + heads], weights[p, token], out)


@kernel
def weigh_heads(products: Array, weights: Array, out: Array) -> None:
    for slot in range(len(out)):
        out[slot] = 0
    for head in range(len(weights)):
        weight, row = weights[head], products[head]
        for slot in range(len(out)):
            out[slot] += weight * max(row[slot], float32(0))


@kernel
def choose_keys(
    task: int,
    tasks: int,
    scores: Array,  # [prompts, tokens, slots]; read only where there is a choice
    visible: Array,
    positions: Array,  # [prompts, slots]
    scratch: Array,  # [tasks, slots]
    chosen: Array,  # [prompts * tokens, top_k + 1]: the slots, and last their count
) -> None:
    tokens, top_k = visible.shape[1], chosen.shape[1] - 1
    for row in range(task, len(chosen), tasks):
        p, token = row // tokens, row % tokens
        seen = visible[p, token, : visible_end(visible[p, token])]
        priorities, least = scratch[task, : len(seen)], UNSEEN + 1
        if len(seen) > top_k:
            prioritize(scores[p, token], positions[p], seen, priorities)
            least = threshold(priorities, top_k)
        else:
            for slot in range(len(seen)):
                priorities[slot] = 0 if seen[slot] else UNSEEN
        slots, count = chosen[row], np.uint64(0)
        # Every slot is written and only chosen ones are counted, so no branch is mispredicted.
        for slot in range(len(seen)):
            slots[count] = slot
            count = min(count + np.uint64(priorities[slot] >= least), np.uint64(top_k))
        slots[top_k] = count


@kernel
def prioritize(scores: Array, positions: Array, seen: Array, out: Array) -> None:
    """The same integers as `indexer.priorities` makes."""
    for slot in range(len(out)):
        bits = np.int64(float32(scores[slot]).view(np.int32))
        ordered = -(bits & 0x7FFFFFFF) if bits < 0 else bits
        priority = (ordered << POSITION_BITS) - positions[slot]
        out[slot] = priority if seen[slot] else UNSEEN


@kernel
def threshold(priorities: Array, wanted: int) -> int:
    """A value that exactly `wanted` priorities reach. Bisection is quick: counting vectorises."""
    low, high = UNSEEN + 1, -(UNSEEN + 1)
    while high - low > 1:
        middle, reaching = low + (high - low) // 2, 0
        for slot in range(len(priorities)):
            reaching += priorities[slot] >= middle
        if reaching == wanted:
            return middle
        low, high = (middle, high) if reaching > wanted else (low, middle)
    return low


@kernel
def attend_chosen(
    task: int,
    tasks: int,
    query: Array,  # [prompts * tokens, heads, width]
    latents: Array,  # [prompts, slots, width]
    chosen: Array,
    factor: float32,
    all_visible: Array,  # [top_k], all true
    gathered: Array,  # scratch: [tasks, top_k, width]
    scores: Array,  # scratch: [tasks, heads, top_k]
    out: Array,  # [prompts * tokens, heads, rank]
) -> None:
    rows, heads, width = query.shape
    pieces = max(1, tasks // rows)  # with few tokens, the tasks divide the heads as well
    for unit in range(task, rows * pieces, tasks):
        row, own = unit // pieces, share(unit % pieces, pieces, heads)
        count, prompt = chosen[row, -1], latents[row // (rows // len(latents))]
        keys, shares = gathered[task, :count], scores[task, : len(own)]
        for place in range(count):
            source, target = prompt[chosen[row, place]], keys[place]
            for i in range(width):
                target[i] = source[i]
        multiply(query[row, own.start : own.stop], keys, shares, 0, count)
        for head in range(len(shares)):
            softmax(shares[head], all_visible[:count], factor)
        mix(shares, keys[:, : out.shape[2]], out[row, own.start : own.stop])
