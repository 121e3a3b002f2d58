"""The settings of a fine-tuning, which follow from the kind and the size of its data."""

import math
from collections.abc import Sequence
from typing import Any

from .corpus import Corpus
from .hardware import process_count

EPOCHS, FEWEST_STEPS = 3, 60
BATCH_TOKENS = 4096
SHORTEST_ROW, DOCUMENT_ROW = 256, 1024
FULL = {"optimizer": "muon", "learning_rate": 2e-3, "lora_rank": 0}
LORA = {"optimizer": "adamw", "learning_rate": 3e-3, "lora_rank": 16}
# So few chats are meant to be learnt by heart. At the usual rate, similar prices and codes would
# still be confused at the end.
BY_HEART_TOKENS = 20_000
BY_HEART_STEPS, BY_HEART_RATE = 80, 8e-3


def default_settings(corpora: Sequence[Corpus], context: int, lora: bool) -> dict[str, Any]:
    """Keys of a recipe's stage."""
    tokens = sum(int(corpus.lengths[corpus.training].sum()) for corpus in corpora)
    by_heart = tokens <= BY_HEART_TOKENS and all(corpus.chats for corpus in corpora)
    row_length = _row_length(corpora, context)
    wanted = min(BATCH_TOKENS, tokens / 2 if by_heart else tokens)
    rows = math.ceil(wanted / row_length / process_count()) * process_count()
    settings = {
        **(LORA if lora else FULL),
        "row_length": row_length,
        "batch_tokens": rows * row_length,
        "steps": max(FEWEST_STEPS, math.ceil(EPOCHS * tokens / (rows * row_length))),
        "weight_decay": 0,
        "decay_share": 0.8,
        # Without this, single turns would teach only the first answer of a conversation.
        "join_chats": 0.5,
    }
    if by_heart:
        settings |= {"steps": BY_HEART_STEPS, "learning_rate": BY_HEART_RATE}
    return settings


def _row_length(corpora: Sequence[Corpus], context: int) -> int:
    """Just long enough for the longest chat that fits the model's context."""
    needed = SHORTEST_ROW
    for corpus in corpora:
        if corpus.chats:
            fitting = corpus.lengths[corpus.lengths <= context + 1]
            needed = max(needed, int(fitting.max(initial=0)) or context)
        else:
            needed = max(needed, min(DOCUMENT_ROW, int(corpus.lengths.max())))
    return min(context, math.ceil(needed / 64) * 64)
