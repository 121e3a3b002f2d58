"""The tables of a model card."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..protocols import LanguageModel


def describe_shape(model: LanguageModel) -> str:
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
    return f"## Shape\n\n{_table(list(facts), [list(facts.values())])}"


def describe_training(record: Path) -> str:
    """The sections that a `training.json` supports."""
    try:
        return "\n\n".join(_training_sections(json.loads(record.read_bytes())))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{record} is not as `sai train` writes it ({error!r}); repair or remove it"
        ) from error


def _training_sections(record: dict[str, Any]) -> Iterator[str]:
    stages = record["stages"]
    yield "## Training"
    yield _table(
        ["Stage", "Data", "Tokens", "Steps", "Device", "Minutes", "Validation loss"],
        (
            [
                stage["name"],
                ", ".join(
                    f"{name} ({source['examples']:,} {source['kind']})"
                    for name, source in stage["sources"].items()
                ),
                stage["tokens"],
                stage["steps"],
                stage["device"],
                stage["seconds"] / 60,
                stage["validation_loss"],
            ]
            for stage in stages
        ),
    )
    if record.get("credits"):
        yield "### Data"
        yield "\n".join(f"- {_cell(credit)}" for credit in record["credits"])
    if record.get("evaluation"):
        yield "## Evaluation"
        yield _table(["Measure", "Value"], record["evaluation"].items())


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(value: Any) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:,.0f}"
    return "" if value is None else " ".join(str(value).split()).replace("|", r"\|")
