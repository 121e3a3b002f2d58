"""The beam search, the slow and obvious way: no cache, no batch, one candidate at a time."""

import math
import re

import torch

STOP_IDS = (2, 4)
NEVER_IDS = (0, 1, 3)


def exempt_ids(tokenizer):
    """Digit pieces, and byte pieces of 0x80 or more."""
    pieces = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
    return {
        token
        for token, piece in enumerate(pieces)
        if (
            int(piece[3:5], 16) >= 0x80 or chr(int(piece[3:5], 16)).isdigit()
            if re.fullmatch("<0x..>", piece)
            else any(letter.isdigit() for letter in piece)
        )
    }


def repeats(ids, n):
    """Whether the last n ids occur earlier too."""
    return len(ids) > n and any(ids[i : i + n] == ids[-n:] for i in range(len(ids) - n))


def is_banned(ids, n, exempt):
    if n == 0:
        return False
    return repeats(ids, 4 * n) or (repeats(ids, n) and not exempt.intersection(ids[-n:]))


def next_logits(model):
    def logits_after(ids):
        with torch.no_grad():
            return model(torch.tensor([ids])).logits[0, -1].double()

    return logits_after


def beam_search(
    logits_after,
    prompt,
    context=2048,
    exempt=frozenset(),
    stop_ids=STOP_IDS,
    never_ids=NEVER_IDS,
    max_new_tokens=200,
    beam_size=5,
    penalty=1.2,
    no_repeat_ngram=3,
    early_stop=False,
    patience=30,
    min_new_tokens=0,
    length_penalty=1.0,
    frequency_penalty=0.0,
    presence_penalty=0.0,
):
    """The best (generated ids, score)."""

    def score(hypothesis):
        ids, total = hypothesis
        return total / len(ids) ** length_penalty if ids else 0.0

    def offers(ids, total):
        logits = logits_after(prompt + ids).clone()
        for token in set(ids):
            logits[token] = (
                logits[token] / penalty if logits[token] > 0 else logits[token] * penalty
            )
            logits[token] -= ids.count(token) * frequency_penalty + presence_penalty
        log_probabilities = logits.log_softmax(dim=0)
        found = []
        for token in log_probabilities.argsort(descending=True, stable=True).tolist():
            too_soon = token in stop_ids and len(ids) < min_new_tokens
            if token in never_ids or too_soon or is_banned([*ids, token], no_repeat_ngram, exempt):
                continue
            if len(found) == beam_size or log_probabilities[token] == -math.inf:
                break
            found.append(([*ids, token], total + log_probabilities[token].item()))
        return found

    live, finished, streak = [([], 0.0)], [], 0
    for _ in range(max_new_tokens):
        others = []
        for ids, total in [candidate for each in live for candidate in offers(*each)]:
            ends = ids[-1] in stop_ids or len(prompt + ids) == context
            (finished if ends else others).append((ids, total))
        if not others:
            break
        live = sorted(others, key=score, reverse=True)[:beam_size]
        leads = len(finished) >= beam_size and max(map(score, finished)) >= score(live[0])
        streak = streak + 1 if leads else 0
        if streak >= (1 if early_stop else patience):
            break
    best = max(finished or live, key=score)
    return best[0], score(best)
