"""The model's own log-probability of each token, in the two shapes that OpenAI's API has."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ..generate_tokens import UNFINISHED_CHARACTER, spell
from ..protocols import LanguageModel, Tokenizer
from ..scoring_ids import score_ids


class Token(NamedTuple):
    name: str  # its text or, if it has none of its own, its name in the vocabulary
    data: bytes | None  # what it adds to the text: nothing if it is special, None if not known


class ScoredToken(NamedTuple):
    token: Token
    logprob: float | None  # A text's first token has none.
    top: list[tuple[Token, float]]  # the likeliest tokens in its place, best first


class Scorer:
    def __init__(self, model: LanguageModel, tokenizer: Tokenizer) -> None:
        self.model, self.tokenizer = model, tokenizer
        self.token = cache(self._describe)

    def score(self, ids: list[int], start: int, top: int) -> list[ScoredToken]:
        """Score `ids[start:]`, each given all the ids before it."""
        [scores] = score_ids(self.model, [ids], top, [np.arange(len(ids)) >= start])
        found = zip(ids[max(start, 1) :], scores.log_probabilities, scores.top, strict=True)
        tokens = [
            ScoredToken(self.token(own), logprob, [(self.token(i), p) for i, p in likeliest])
            for own, logprob, likeliest in found
        ]
        return tokens if start else [ScoredToken(self.token(ids[0]), None, []), *tokens]

    def _describe(self, token_id: int) -> Token:
        text = spell(self.tokenizer, [token_id])
        if text and UNFINISHED_CHARACTER not in text:
            return Token(text, text.encode())
        known = token_id < len(self.tokenizer)  # The model's vocabulary may be padded.
        name = self.tokenizer.convert_ids_to_tokens(token_id) if known else f"<{token_id}>"
        if byte := re.fullmatch("<0x([0-9A-F]{2})>", name):
            return Token(name, bytes.fromhex(byte[1]))
        return Token(name, None if text else b"")


def chat_logprobs(tokens: Sequence[ScoredToken]) -> dict[str, Any]:
    def entry(token: Token, logprob: float | None) -> dict[str, Any]:
        data = None if token.data is None else list(token.data)
        return {"token": token.name, "logprob": logprob, "bytes": data}

    content = [
        entry(token, logprob) | {"top_logprobs": [entry(*other) for other in top]}
        for token, logprob, top in tokens
        if token.data != b""  # The stop token is no part of a message.
    ]
    return {"content": content, "refusal": None}


def text_logprobs(tokens: Sequence[ScoredToken], text: str) -> dict[str, Any]:
    """The stop token is listed, since lm-eval takes the last entry for the one new token."""
    pieces = [each.token.data or b"" for each in tokens]
    # A tokenizer may put a space before the first word, which an echoed prompt does not have.
    added = b"".join(pieces).startswith(b" ") and not text.startswith(" ")
    offsets = accumulate(map(_count_characters, pieces[:-1]), initial=-added)
    return {
        "tokens": [each.token.name for each in tokens],
        "token_logprobs": [each.logprob for each in tokens],
        "top_logprobs": [_by_name(each) for each in tokens],
        "text_offset": [max(offset, 0) for offset in offsets],
    }


def _by_name(scored: ScoredToken) -> dict[str, float] | None:
    """The likeliest tokens and the actual one. Of two with the same text, the likelier stays."""
    if scored.logprob is None:
        return None
    named: dict[str, float] = {}
    for token, logprob in (*scored.top, (scored.token, scored.logprob)):
        named.setdefault(token.name, logprob)
    return named


def _count_characters(data: bytes) -> int:
    """A character that is spelt in several byte tokens counts at its first byte."""
    return sum(not 0x80 <= byte < 0xC0 for byte in data)
