"""The model card of an exported folder."""

import json
import re
import shutil
import zlib
from pathlib import Path
from typing import Any

from huggingface_hub import CardData, ModelCard, ModelCardData
from yaml import YAMLError

from .. import STARTER
from ..configuration_sai import SAIConfig
from ..faq import FAQ_FILE, is_bot
from ..files.model_source import locate
from ..generate_prompt import is_sai
from ..protocols import LanguageModel, Tokenizer
from ..search_options import DEFAULT_NEW_TOKENS
from . import card_texts
from .card_facts import describe_shape, describe_training

MARK = (
    "<!-- From `sai export`. Edit freely: later exports and pushes keep a card with this line. -->"
)
_CHECKSUM = re.compile(r"\n<!-- checksum \w+ -->")
INHERITED = ("language", "license", "license_name", "license_link", "datasets")


def write_card(
    folder: Path,
    model: LanguageModel,
    tokenizer: Tokenizer,
    model_id: str,
    license_id: str | None = None,
) -> None:
    """Add a README to the export of a model from `sai.load`, with what its source says of it."""
    source = locate(model.name_or_path)
    training = ""
    if record := source.file("training.json"):
        training = describe_training(record)
        # It names no path, and a model tuned from this one inherits its history and credits.
        shutil.copyfile(record, folder / record.name)
    earlier = _read_card(source.file("README.md"))
    if MARK in earlier.text:
        metadata = earlier.data
        text = re.sub(r"(?m)^model_id = .*", lambda _: _model_id_line(model_id), earlier.text)
    else:
        metadata = _metadata(model, tokenizer, earlier.data)
        text = _text(model, tokenizer, model_id, example(folder, model_id), training)
    if license_id:
        metadata["license"] = license_id.lower()  # the Hub refuses "MIT"
    card = _CHECKSUM.sub("", f"---\n{metadata.to_yaml()}\n---\n\n{text.strip()}\n")
    card = card.replace(MARK, MARK + _checksum(card), 1)
    (folder / "README.md").write_text(card, encoding="utf-8")


def is_edited(card: str) -> bool:
    """Whether a card has changed since it was exported, as far as its checksum tells."""
    found = _CHECKSUM.search(card)
    return bool(found and found[0] != _checksum(_CHECKSUM.sub("", card)))


def _checksum(card: str) -> str:
    return f"\n<!-- checksum {zlib.crc32(card.encode()):08x} -->"


def example(folder: Path, model_id: str, new_tokens: int | None = None) -> str:
    """A script that loads an exported folder with Transformers alone, and prints an answer."""
    has_faq = (folder / FAQ_FILE).exists()
    tokenizer_has_code = (folder / "tokenization_sai.py").exists()
    has_runtime = (folder / "modeling_sai.py").exists()
    has_template = (folder / "chat_template.jinja").exists()
    return (card_texts.SAI_EXAMPLE if has_runtime else card_texts.NATIVE_EXAMPLE).format(
        model_id_line=_model_id_line(model_id),
        tokenizer_code=", trust_remote_code=True" if tokenizer_has_code else "",
        inputs=card_texts.CHAT_INPUTS if has_template else card_texts.PLAIN_INPUTS,
        new_tokens=new_tokens or DEFAULT_NEW_TOKENS,
        question="model.faq.rows[0].questions[0]" if has_faq else '"Hà Nội là gì?"',
        options=f", max_new_tokens={new_tokens}" if new_tokens else "",
    )


def _model_id_line(model_id: str) -> str:
    return f"model_id = {json.dumps(model_id, ensure_ascii=False)}  # a Hub id or a folder"


def _metadata(model: LanguageModel, tokenizer: Tokenizer, earlier: CardData) -> ModelCardData:
    fields: dict[str, Any] = {"language": ["vi"]} if is_sai(tokenizer) else {}
    fields |= {key: earlier.get(key) for key in INHERITED if earlier.get(key)}
    tags = [model.config.model_type.lower(), "causal-lm"]
    return ModelCardData(
        **fields, library_name="transformers", pipeline_tag="text-generation", tags=tags
    )


def _text(
    model: LanguageModel, tokenizer: Tokenizer, model_id: str, script: str, training: str
) -> str:
    has_runtime = isinstance(model.config, SAIConfig)
    is_starter = Path(model.name_or_path).resolve() == STARTER
    sections = [
        MARK,
        f"# {model_id.rpartition('/')[2]}",
        card_texts.BOT_INTRODUCTION.format(answers=len(model.faq.rows)) if is_bot(model) else "",
        card_texts.SAI_INTRODUCTION if has_runtime else card_texts.AXK2_INTRODUCTION,
        card_texts.STARTER_INTRODUCTION if is_starter else "",
        "## Use",
        f"```bash\npip install torch transformers sentencepiece{' numba' * has_runtime}\n```",
        f"```python\n{script}```",
        describe_shape(model),
        training,
        "## Limits",
        _limits(model, tokenizer),
    ]
    return "\n\n".join(filter(None, sections))


def _limits(model: LanguageModel, tokenizer: Tokenizer) -> str:
    if is_bot(model):
        return (
            "The bot writes no text of its own, but it can take a question for another one and "
            "give that one's answer. It can also decline a question that the FAQ covers."
        )
    case = " It ignores the letter case of a question, and writes prose in lower case."
    return (
        "A small model often states wrong facts, and repeats the biases of its training data."
        + (case if is_sai(tokenizer) else "")
    )


def _read_card(path: Path | None) -> ModelCard:
    if path is None:
        return ModelCard("---\n{}\n---\n")
    try:
        text = path.read_text(encoding="utf-8-sig")
        return ModelCard(text if text.lstrip().startswith("---") else f"---\n{{}}\n---\n{text}")
    except (ValueError, YAMLError) as error:
        raise ValueError(f"{path} is not UTF-8 with valid front matter: {error}") from error
