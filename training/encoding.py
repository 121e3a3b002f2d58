"""An example as token ids. One that is only context, and is not learned, is written as ~id."""

from typing import Any

import numpy as np

from ..generate_prompt import is_sai
from ..modeling_loss import IGNORE
from ..tokenization_sai import BOS, EOS, normalize
from .sources import Example


def encode_example(example: Example, tokenizer: Any) -> np.ndarray:
    """`[BOS] text [EOS]`, or a chat and [EOS], of which the answers are learned."""
    if not is_sai(tokenizer):
        return _encode_with_another_tokenizer(example, tokenizer)
    if isinstance(example.content, str):
        return np.array([~BOS, *tokenizer.encode_text(example.content), EOS])
    ids, learned = tokenizer.encode_chat(example.content, add_generation_prompt=False)
    tokens = np.array([*ids, EOS])
    return np.where([*learned, learned[-1]], tokens, ~tokens)


def split_marks(marked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From marked ids to (ids, labels)."""
    marked = marked.astype(np.int64)
    return np.where(marked < 0, ~marked, marked), np.where(marked < 0, IGNORE, marked)


def _encode_with_another_tokenizer(example: Example, tokenizer: Any) -> np.ndarray:
    """For evaluation. Text is lower-cased here too, so that bits per byte compare."""
    if isinstance(example.content, str):
        text, end = normalize(example.content), tokenizer.eos_token_id
        ids = tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        start = end if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        return np.array([~start, *ids, end])

    def encode(count: int, ask: bool = False) -> list[int]:
        messages = example.content[:count]
        return tokenizer.apply_chat_template(messages, add_generation_prompt=ask, return_dict=False)

    whole = encode(len(example.content))
    marked = ~np.array(whole)
    for index, message in enumerate(example.content):
        if index and message["role"] == "assistant":
            answered = encode(index + 1)
            if answered != whole[: len(answered)]:
                raise ValueError(
                    f"{example.where}: this model's chat template rewrites earlier turns, "
                    "so only chats of one turn can be scored"
                )
            first = len(encode(index, ask=True))
            marked[first : len(answered)] = answered[first:]
    return marked
