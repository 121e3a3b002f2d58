"""Asking a fine-tuned model what it was taught, and storing the options that keep that whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from transformers import GenerationConfig

from .. import load
from ..checkpoint import read_settings
from ..generate_prompt import Message
from ..generate_tokens import numbers_and_bytes
from ..protocols import LanguageModel, Tokenizer
from ..search_options import DEFAULT_NEW_TOKENS, DEFAULT_NGRAM, DEFAULT_PENALTY
from .corpus import Corpus
from .encoding import decode_chat
from .repeats import harmless_ngram

SAMPLE_SIZE = 50  # chats from each source
# A model recites if its training loss is this low, or if this share of a source's sample comes
# back. Any other model improvises, and needs the penalty and the ban against loops.
BY_HEART_LOSS, BY_HEART_SHARE = 1.0, 0.5
USUAL_OPTIONS: dict[str, Any] = {"penalty": DEFAULT_PENALTY, "no_repeat_ngram": DEFAULT_NGRAM}

type Question = tuple[list[Message], str]  # a chat that ends with a question, and the taught answer


@dataclass(frozen=True)
class Recall:
    """How a sample of one source's chats came back. A source of documents has an empty one."""

    asked: list[Question]
    missed: list[Question]

    @property
    def returned(self) -> int:
        return len(self.asked) - len(self.missed)


def store_options_and_recall(
    folder: Path, corpora: Sequence[Corpus], device: str | None
) -> list[Recall]:
    """Set the model's default options, and return how each source comes back with them."""
    stage = read_settings(folder / "training.json")["stages"][-1]
    model, tokenizer = load(folder, device)
    taught = [_taught_chats(corpus, stage["row_length"]) for corpus in corpora]
    samples = []
    for corpus, examples in zip(corpora, taught, strict=True):
        chosen = np.sort(np.random.default_rng(0).permutation(examples)[:SAMPLE_SIZE])
        samples.append(list(sample_questions(corpus, chosen, tokenizer, stage["row_length"] + 1)))

    def ask(options: dict[str, Any]) -> list[Recall]:
        return [_ask(model, tokenizer, sample, options) for sample in samples]

    def answers() -> Iterator[list[int]]:
        for corpus, examples in zip(corpora, taught, strict=True):
            for example in examples:
                runs = groupby(corpus.read(example).tolist(), key=lambda marked: marked >= 0)
                yield from (list(run) for learned, run in runs if learned)

    options = USUAL_OPTIONS
    if longest := max(map(len, answers()), default=0):
        ngram = harmless_ngram(answers(), numbers_and_bytes(tokenizer))
        exact = {"penalty": 1.0, "no_repeat_ngram": ngram}
        needed = exact | {"max_new_tokens": longest}
        if stage["training_loss"] <= BY_HEART_LOSS or any(map(_is_recited, ask(needed))):
            allowed = model.generation_config.max_new_tokens or DEFAULT_NEW_TOKENS
            options = needed if longest > allowed else exact
    _store(folder, options)
    return ask(options)


def sample_questions(
    corpus: Corpus, examples: np.ndarray, tokenizer: Tokenizer, most_tokens: int
) -> Iterator[Question]:
    """The last taught turn of each chat that is short enough, and that has a question there."""
    for example in examples[corpus.lengths[examples] <= most_tokens]:
        chat = decode_chat(corpus.read(example), tokenizer)
        if len(chat) > 1 and chat[-2]["role"] == "user" and chat[-2]["content"]:
            yield chat[:-1], chat[-1]["content"]


def _is_recited(recall: Recall) -> bool:
    return recall.returned >= max(1, BY_HEART_SHARE * len(recall.asked))


def _taught_chats(corpus: Corpus, row_length: int) -> np.ndarray:
    fits = corpus.lengths[corpus.training] <= row_length + 1
    return corpus.training[fits & corpus.chats]


def _ask(
    model: LanguageModel, tokenizer: Tokenizer, sample: list[Question], options: dict[str, Any]
) -> Recall:
    replies = model.generate([chat for chat, _ in sample], tokenizer, **options) if sample else []
    pairs = zip(sample, replies, strict=True)
    return Recall(sample, [question for question, reply in pairs if reply != question[1]])


def _store(folder: Path, options: dict[str, Any]) -> None:
    config = GenerationConfig.from_pretrained(folder)
    for name, value in options.items():
        setattr(config, name, value)
    config._from_model_config = None  # Otherwise Transformers would drop our keys on loading.
    config.save_pretrained(folder)
