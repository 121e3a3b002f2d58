"""The tables of a model card."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any


def describe_shape(model: Any) -> str:
    config = model.config
    facts = {
        "Parameters": model.num_parameters(),
        "Layers": config.num_hidden_layers,
        "Width": config.hidden_size,
        "Heads": config.num_attention_heads,
        "Vocabulary": config.vocab_size,
        "Context": config.max_position_embeddings,
        "Weights": str(model.dtype).removeprefix("torch."),
    }
    return _table(list(facts), [list(facts.values())])


def describe_training(record: Path) -> str:
    return ""


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(value: Any) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.4g}"
    return "" if value is None else " ".join(str(value).split()).replace("|", r"\|")
