"""The log-probabilities of given token ids. `model.score`, `sai eval` and the server share this."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from numbers import Integral
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .decoder_kv_buffer import KVBuffer
from .decoder_runner import Runner, choose_runner
from .decoder_safety import inference
from .decoder_torch import TorchRunner
from .protocols import LanguageModel
from .search_options import check_range
from .search_rules import NOT_FINITE

# Tokens in one pass. The kernels are fastest while a pass stays in the processor's cache.
KERNEL_TOKENS = 320
TORCH_TOKENS = 2048
HEAD_ROWS = 256  # positions whose logits PyTorch holds at once

# Logits [n, vocab], with the row and the column in the batch that each belongs to.
type Logits = Iterator[tuple[Tensor, np.ndarray, np.ndarray]]
# From the tokens of a batch and the places to score, both [rows, length], to their logits.
type Reader = Callable[[np.ndarray, np.ndarray], Logits]


@dataclass(frozen=True)
class TokenScores:
    """An entry for each scored id of a row."""

    log_probabilities: list[float] = field(default_factory=list)
    # The likeliest ids in each one's place, best first, with their log-probabilities.
    top: list[list[tuple[int, float]]] = field(default_factory=list)


class Stretch(NamedTuple):
    """A part of a row that fits the window."""

    row: int
    start: int
    ids: np.ndarray  # [length + 1]; the last is predicted, but never read
    scored: np.ndarray  # [length], for ids[1:]


def score_ids(
    model: LanguageModel,
    rows: Sequence[Sequence[int] | np.ndarray],
    top: int = 0,
    masks: Sequence[np.ndarray] | None = None,
    window: int | None = None,
) -> list[TokenScores]:
    """The log-probability of each id of each row but its first, and the `top` ids in its place.

    `masks` mark the ids to score, if not all. A row longer than `window`, which defaults to the
    model's context, is read in windows that overlap by half.
    """
    size = model.config.vocab_size
    check_range("top", top, Integral, 0, size)
    window = window or model.config.max_position_embeddings
    stretches: list[Stretch] = []
    for number, row in enumerate(rows):
        if len(row) and not 0 <= min(row) <= max(row) < size:
            raise ValueError(f"there is an id outside the model's vocabulary of {size:,}")
        mask = np.ones(len(row), bool) if masks is None else masks[number]
        stretches += _stretches(number, np.asarray(row, np.int64), mask[1:], window)

    found: dict[tuple[int, int], TokenScores] = {}
    with closing(choose_runner(model, keeps_replays=True)) as runner:
        if isinstance(runner, TorchRunner):
            read, tokens = partial(_torch_logits, model), TORCH_TOKENS
        else:
            # Batches of one shape share a buffer, so the kernels record their pass only once.
            buffer_for = lru_cache(maxsize=1)(model.init_cache)
            read, tokens = partial(_kernel_logits, runner, buffer_for), KERNEL_TOKENS
        for batch in _batches(stretches, tokens):
            places = [(stretch.row, stretch.start) for stretch in batch]
            found |= zip(places, _score_batch(model, read, batch, top), strict=True)
    results = [TokenScores() for _ in rows]
    for (number, _), part in sorted(found.items()):
        results[number].log_probabilities.extend(part.log_probabilities)
        results[number].top.extend(part.top)
    return results


def _stretches(row: int, ids: np.ndarray, scored: np.ndarray, window: int) -> Iterator[Stretch]:
    done = 0
    while done < len(scored):
        end = min(len(scored), max(window, done + max(1, window // 2)))
        start = max(0, end - window)
        new = scored[start:end].copy()
        new[: done - start] = False
        if new.any():  # a window may lie wholly within a long context or question
            yield Stretch(row, start, ids[start : end + 1], new)
        done = end


def _batches(stretches: list[Stretch], tokens: int) -> Iterator[list[Stretch]]:
    """Stretches of like length together, so that little is padding. A batch's longest is last."""
    waiting = sorted(stretches, key=lambda stretch: len(stretch.scored))
    while waiting:
        count = max(1, tokens // len(waiting[-1].scored))
        yield waiting[-count:]
        del waiting[-count:]


@inference
def _score_batch(
    model: LanguageModel,
    read: Reader,
    batch: list[Stretch],
    top: int,
) -> list[TokenScores]:
    # Padding comes last, where causal attention hides it without a mask.
    scored = np.zeros((len(batch), len(batch[-1].scored)), bool)
    tokens, targets = np.zeros((2, *scored.shape), np.int64)
    for row, (_, _, ids, wanted) in enumerate(batch):
        own = row, slice(len(wanted))
        tokens[own], targets[own], scored[own] = ids[:-1], ids[1:], wanted

    # At each place come the `top` likeliest ids, and then the target.
    chosen = np.zeros((*scored.shape, top + 1), np.int64)
    values = np.zeros(chosen.shape, np.float32)
    with _evaluating(model):
        for logits, rows, columns in read(tokens, scored):
            picks = torch.from_numpy(targets[rows, columns, None]).to(logits.device)
            if top:
                picks = torch.cat([logits.topk(top).indices, picks], dim=1)
            chosen[rows, columns] = picks.cpu().numpy()
            values[rows, columns] = logits.log_softmax(dim=1).gather(1, picks).cpu().numpy()
    if not np.isfinite(values).all():
        raise ValueError(NOT_FINITE)

    results = []
    for row, wanted in enumerate(scored):
        top_ids, top_values = chosen[row, wanted, :top].tolist(), values[row, wanted, :top].tolist()
        pairs = [list(zip(*place, strict=True)) for place in zip(top_ids, top_values, strict=True)]
        results.append(TokenScores(values[row, wanted, top].tolist(), pairs))
    return results


def _kernel_logits(
    runner: Runner, buffer_for: Callable[..., KVBuffer], tokens: np.ndarray, scored: np.ndarray
) -> Logits:
    """Read the rows as the decoder reads prompts, but through `decode_step`, which has the head."""
    count, length = tokens.shape
    buffer = buffer_for(count, length, runner.cache_dtype)
    first, width = int(scored.any(axis=0).argmax()), KERNEL_TOKENS // count
    starts = [*range(0, first, width), *range(first, length, width)]
    for start, stop in zip(starts, [*starts[1:], length], strict=True):
        inputs = buffer, tokens[:, start:stop], buffer.place_prompts(count, start, stop)
        if not scored[:, start:stop].any():
            runner.prefill(*inputs)
            continue
        # Copying out only the scored logits would cost more than the padding's softmax does.
        rows, columns = np.indices((count, stop - start)).reshape(2, -1)
        yield torch.from_numpy(runner.decode_step(*inputs)).flatten(0, 1), rows, start + columns


def _torch_logits(model: LanguageModel, tokens: np.ndarray, scored: np.ndarray) -> Logits:
    """One plain forward pass, whose logits stay on the model's device."""
    hidden = model.forward_features(torch.from_numpy(tokens).to(model.device))
    places = np.argwhere(scored)
    for start in range(0, len(places), HEAD_ROWS):
        rows, columns = places[start : start + HEAD_ROWS].T
        yield model.lm_head(hidden[rows, columns]).float(), rows, columns


@contextmanager
def _evaluating(model: LanguageModel) -> Iterator[None]:
    """Turn dropout off for the length of the block."""
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True
