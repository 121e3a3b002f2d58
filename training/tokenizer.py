"""Training a SentencePiece tokenizer in SAI's format."""

import io
import random
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import sentencepiece

from ..checkpoint import MODEL_FILE
from ..files.fields import USUAL_COLUMNS, Columns
from ..files.output import new_folder
from ..files.output_kinds import OutputKind
from ..tokenization_sai import BOS, EOS, IM_START, SPECIAL_TOKENS, UNK, SAITokenizer
from ..tokenization_text import normalize
from .sources import check_outside, read_examples

SAMPLE_LINES = 200_000
LINE_CHARACTERS = 2_000  # longer lines are cut into several, since SentencePiece would skip them
SAI_FORMAT: dict[str, Any] = {
    "model_type": "unigram",
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "add_dummy_prefix": True,
    "byte_fallback": True,
    "split_digits": True,
    "max_sentencepiece_length": 8,
    "character_coverage": 0.9999,
    "unk_piece": SPECIAL_TOKENS[UNK],
    "bos_piece": SPECIAL_TOKENS[BOS],
    "eos_piece": SPECIAL_TOKENS[EOS],
    "user_defined_symbols": list(SPECIAL_TOKENS[IM_START:]),
}


def _is_tokenizer_alone(folder: Path) -> bool:
    has_model = (folder / "config.json").exists() or any(folder.glob("*.safetensors"))
    return (folder / "tokenizer.model").exists() and not has_model


TOKENIZER = OutputKind("a tokenizer from `sai tokenizer`", _is_tokenizer_alone, MODEL_FILE.pattern)


def train_tokenizer(
    locations: Sequence[str],
    out: str | Path,
    vocab_size: int = 10_000,
    sample_lines: int = SAMPLE_LINES,
    overwrite: bool = False,
    columns: Columns = USUAL_COLUMNS,
) -> None:
    """Learn a tokenizer from documents or chats, and save it as a folder."""
    check_outside(locations, out)
    with new_folder(out, overwrite, TOKENIZER) as draft:
        model = draft / "tokenizer.model"
        model.write_bytes(_learn_pieces(_lines(locations, columns), vocab_size, sample_lines))
        SAITokenizer(model).save_pretrained(draft)


def _learn_pieces(lines: Iterator[str], vocab_size: int, sample_lines: int) -> bytes:
    """The bytes of a `tokenizer.model`, learned from a seeded sample of the data's lines."""
    if vocab_size < 300 or sample_lines < 1:
        raise ValueError("the vocabulary needs at least 300 pieces, and the sample at least 1 line")
    sample = _sample(lines, sample_lines)
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sample),
            model_writer=model,
            vocab_size=vocab_size,
            max_sentence_length=8 * LINE_CHARACTERS,
            minloglevel=2,
            **SAI_FORMAT,
        )
    except (RuntimeError, ValueError) as error:
        cause = re.sub(r"^.*\] ", "", str(error))  # without the C++ file and condition
        raise ValueError(f"cannot learn {vocab_size:,} pieces from this data: {cause}") from error
    return model.getvalue()


def _lines(locations: Sequence[str], columns: Columns) -> Iterator[str]:
    for location in locations:
        for example in read_examples(location, columns):
            for line in "\n".join(example.texts).split("\n"):
                for start in range(0, len(line), LINE_CHARACTERS):
                    yield line[start : start + LINE_CHARACTERS]


def _sample(lines: Iterator[str], size: int) -> list[str]:
    """Reservoir sampling: memory depends on the sample's size, not on the corpus's."""
    chooser = random.Random(0)
    kept: list[str] = []
    for seen, line in enumerate(lines):
        if seen < size:
            kept.append(line)
        elif (slot := chooser.randrange(seen + 1)) < size:
            kept[slot] = line
    return [normalize(line) for line in kept]
