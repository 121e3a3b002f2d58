"""An example as marked ids: a token that is only context, and is not learned, is stored as ~id."""

import numpy as np

from ..generate_prompt import Message, encode_by_template, encode_plain, is_sai
from ..modeling_loss import IGNORE
from ..protocols import Tokenizer
from ..tokenization_sai import BOS, EOS, IM_END, IM_START
from ..tokenization_text import PLAIN, TextRules, normalize
from .sources import Example


def encode_example(example: Example, tokenizer: Tokenizer, rules: TextRules = PLAIN) -> np.ndarray:
    """`[BOS] text [EOS]`, or a chat and [EOS], of which the answers are learned."""
    if not is_sai(tokenizer):
        return _encode_with_another_tokenizer(example, tokenizer)
    if isinstance(example.content, str):
        return np.array([~BOS, *tokenizer.encode_text(example.content, rules.learned), EOS])
    ids, learned = tokenizer.encode_chat(example.content, rules=rules)
    tokens = np.array([*ids, EOS])
    return np.where([*learned, learned[-1]], tokens, ~tokens)


def decode_document(marked: np.ndarray, tokenizer: Tokenizer) -> str:
    return tokenizer.decode(split_marks(marked)[0].tolist(), skip_special_tokens=True).strip()


def decode_chat(marked: np.ndarray, tokenizer: Tokenizer) -> list[Message]:
    """A chat's messages as the model reads them, up to the last answer that is learned."""
    ids, labels = split_marks(marked)
    ids = ids[: np.flatnonzero(labels == IM_END).max(initial=0)]
    messages = []
    for turn in np.split(ids, np.flatnonzero(ids == IM_START))[1:]:
        role, _, content = decode_document(turn, tokenizer).partition("\n")
        messages.append({"role": role, "content": content})
    return messages


def split_marks(marked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From marked ids to (ids, labels)."""
    marked = marked.astype(np.int64)
    return np.where(marked < 0, ~marked, marked), np.where(marked < 0, IGNORE, marked)


def _encode_with_another_tokenizer(example: Example, tokenizer: Tokenizer) -> np.ndarray:
    """For evaluation. Text is lower-cased here too, so that bits per byte compare."""
    if isinstance(example.content, str):
        ids, end = encode_plain(normalize(example.content), tokenizer), tokenizer.eos_token_id
        if end is None:
            raise ValueError("this model's tokenizer has no token that ends a document")
        start = end if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        return np.array([~start, *ids, end])

    chat = example.content

    def encode(count: int, ask: bool = False) -> list[int]:
        return encode_by_template(chat[:count], tokenizer, add_generation_prompt=ask)

    whole = encode(len(chat))
    marked = ~np.array(whole)
    for index, message in enumerate(chat):
        if index and message["role"] == "assistant" and message.get("weight", 1):
            answered = encode(index + 1)
            if answered != whole[: len(answered)]:
                raise ValueError(
                    f"{example.where}: this model's chat template rewrites earlier turns, "
                    "so only chats of one turn can be scored"
                )
            first = len(encode(index, ask=True))
            marked[first : len(answered)] = answered[first:]
    return marked
