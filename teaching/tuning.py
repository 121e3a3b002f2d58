"""Tuning the network to tell an FAQ's rows apart."""

from collections.abc import Iterator
from itertools import batched
from random import Random

import torch
from torch.nn import functional as F
from tqdm import tqdm

from ..modeling_faq import TEXTS_AT_ONCE, SAIForFAQ
from .variants import Variants

BATCH = 32
FEWEST_STEPS, MOST_STEPS = 200, 900
VARIANTS_PER_WORDING = 20
NETWORK_RATE = 0.08  # divided by the network's width
VECTOR_RATE = 2e-3
SCALE = 7  # from a cosine to a logit
NONE_COSINE = 0.3  # a question that is no closer to any row belongs to none
NONE_SHARE = 0.1
BATCHES_SORTED_AT_ONCE = 8

type Batch = list[tuple[list[str], int]]  # each text with its row; one past the last means none


def default_steps(wordings: int) -> int:
    return min(max(FEWEST_STEPS, VARIANTS_PER_WORDING * wordings // BATCH), MOST_STEPS)


def tune(bot: SAIForFAQ, steps: int) -> None:
    _start_from_wordings(bot)
    # Frozen embeddings keep the FAQ's words beside the similar ones that it does not use.
    weights = [*bot.blocks.parameters(), *bot.norm.parameters()]
    bot.requires_grad_(False)
    for parameter in (*weights, bot.answer_vectors):
        parameter.requires_grad_()
    groups = [
        {"params": weights, "lr": NETWORK_RATE / bot.config.d_model},
        {"params": [bot.answer_vectors], "lr": VECTOR_RATE},
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 10, 1 - step / max(steps, 1))
    )
    batches = _batches(bot, Random(0))
    with torch.enable_grad():
        for _ in tqdm(range(steps), "teaching", unit=" steps", leave=False, disable=None):
            texts, rows = zip(*next(batches), strict=True)
            logits = SCALE * F.pad(bot.similarities(texts), (0, 1), value=NONE_COSINE)
            F.cross_entropy(logits, torch.tensor(rows, device=bot.device)).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()


@torch.no_grad()
def _start_from_wordings(bot: SAIForFAQ) -> None:
    """Start each answer's vector at the mean of its wordings, as the network reads them now."""
    wordings = bot.matcher.wordings
    variants = Variants(bot.matcher, bot.own_tokenizer, Random(0))
    texts = [each.words for row in wordings for each in row]
    texts += [variants.of_nothing() for _ in range(BATCH)]  # or a lone row would be the mean itself
    states = torch.cat([*map(bot.mean_states, batched(texts, TEXTS_AT_ONCE, strict=False))])
    bot.mean_state.copy_(states.mean(dim=0))
    means = [part.mean(dim=0) for part in states[:-BATCH].split([len(row) for row in wordings])]
    bot.answer_vectors.copy_(F.normalize(torch.stack(means) - bot.mean_state, dim=-1))


def _batches(bot: SAIForFAQ, random: Random) -> Iterator[Batch]:
    """Every row has its turn equally often. A batch has texts of one length, to spare padding."""
    variants = Variants(bot.matcher, bot.own_tokenizer, random)
    none = len(bot.faq.rows)
    waiting: Batch = []
    while True:
        for row in random.sample(range(none), none):
            waiting.append((variants.of_row(row), row))
            if random.random() < NONE_SHARE:
                waiting.append((variants.of_nothing(), none))
            if len(waiting) >= BATCH * BATCHES_SORTED_AT_ONCE:
                waiting.sort(key=lambda example: len(bot.encode(example[0])))
                for number in random.sample(range(BATCHES_SORTED_AT_ONCE), BATCHES_SORTED_AT_ONCE):
                    yield waiting[number * BATCH : (number + 1) * BATCH]
                waiting = []
