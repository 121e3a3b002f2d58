"""What the search needs to know of a tokenizer's ids: their text, and which ones end an answer."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from .generate_prompt import is_sai
from .protocols import LanguageModel, Tokenizer
from .tokenization_sai import BOS, EOS, IM_END, IM_START, UNK

UNFINISHED_CHARACTER = "\ufffd"


def decode(tokenizer: Tokenizer, ids: list[int]) -> str:
    """The text that `ids` add to what came before them, without any unfinished last character."""
    return spell(tokenizer, ids).rstrip(UNFINISHED_CHARACTER)


def spell(tokenizer: Tokenizer, ids: list[int]) -> str:
    text = tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    if is_sai(tokenizer) or not ids or text.startswith(" "):
        return text
    # A Llama's tokenizer takes the ids for a whole text, and drops the space that starts them.
    first_piece = tokenizer.convert_ids_to_tokens(ids[0]) or ""
    return f" {text}" if first_piece.startswith("▁") else text


def stops_as_written(tokenizer: Tokenizer, stops: Sequence[str]) -> list[str]:
    """The stop strings, and each as SAI would write it in prose: in lower case, and composed."""
    if not is_sai(tokenizer):
        return list(stops)
    encoded = (tokenizer.encode_text(stop.lower()) for stop in stops)
    written = [decode(tokenizer, ids).removeprefix(" ") for ids in encoded]
    return [stop for stop in dict.fromkeys([*stops, *written]) if stop]


def stop_detector(
    tokenizer: Tokenizer, stops: Sequence[str]
) -> Callable[[list[int], list[int]], list[bool]] | None:
    """A function that tells which of the `offers` would complete a stop string after `history`."""
    if not stops:
        return None
    reach = max(len(stop.encode()) for stop in stops) + 1  # a token holds at least a byte

    def completes_stop(history: list[int], offers: list[int]) -> list[bool]:
        tail = history[-reach:]
        known = len(decode(tokenizer, tail))
        texts = (decode(tokenizer, [*tail, offer]) for offer in offers)
        return [any(s in text[max(0, known - len(s) + 1) :] for s in stops) for text in texts]

    return completes_stop


def special_ids(model: LanguageModel, tokenizer: Tokenizer) -> tuple[list[int], list[int]]:
    """The ids that end an answer, and those that never appear in one."""
    size = model.config.vocab_size
    if is_sai(tokenizer):
        return [EOS, IM_END], [UNK, BOS, IM_START, *range(len(tokenizer), size)]
    configured = model.generation_config.eos_token_id
    stop_ids = [*(configured if isinstance(configured, list) else [configured])]
    return [token for token in (*stop_ids, tokenizer.eos_token_id) if token is not None], []


def numbers_and_bytes(tokenizer: Tokenizer) -> Callable[[np.ndarray], np.ndarray]:
    """A function that marks the ids which the n-gram ban lets repeat.

    Years share digits and emoji share bytes, so a strict ban would change them.
    """

    @cache
    def is_exempt(token: int) -> bool:
        text = decode(tokenizer, [int(token)])  # part of a character decodes to nothing
        return not text or UNFINISHED_CHARACTER in text or any(map(str.isdigit, text))

    return np.vectorize(is_exempt, otypes=[bool])
