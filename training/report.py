"""`training.json` and `loss.png`: how a model was trained, with no path from the machine."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from ..checkpoint import read_settings
from ..files.model_source import locate
from .corpus import Corpus
from .trainer import StageTrainer

REPORT_FORMAT = 1
CURVE_POINTS = 100


def describe_stage(trainer: StageTrainer, corpora: Mapping[str, Corpus]) -> dict[str, Any]:
    stage, history, args = trainer.stage, trainer.state.log_history, trainer.args
    rows, curves = trainer.rows, loss_curves(history, stage.batch_tokens)
    training, validation = curves["training_curve"], curves["validation_curve"]
    return {
        "name": stage.name,
        "steps": args.max_steps,
        "tokens": args.max_steps * stage.batch_tokens,
        "row_length": stage.row_length,
        "optimizer": stage.optimizer,
        "learning_rate": stage.learning_rate,
        "lora_rank": stage.lora_rank,
        "precision": "bf16" if args.bf16 else "fp16" if args.fp16 else "fp32",
        "device": args.device.type,
        "processes": args.world_size,
        "seconds": round(sum(entry["seconds"] for entry in history)),
        "cpu_seconds": round(sum(entry["cpu_seconds"] for entry in history)),
        "sources": {
            name: {
                "kind": "chats" if corpora[name].chats else "documents",
                "tokens": rows.counts[name] * stage.row_length,
                "examples": len(corpora[name].training),
                "held_out": len(corpora[name].held_out),
                "empty": corpora[name].empty,
                "too_long": rows.sources[name].too_long,
            }
            for name in stage.mix
        },
        "training_loss": training[-1][1],
        "validation_loss": validation[-1][1] if validation else None,
        **curves,
    }


def loss_curves(history: list[dict[str, Any]], batch_tokens: int) -> dict[str, list[list[float]]]:
    return {
        "training_curve": _curve(history, "loss", batch_tokens),
        "validation_curve": _curve(history, "eval_loss", batch_tokens),
    }


def write_report(
    folder: Path,
    history: dict[str, Any],
    parameters: int,
    stage: dict[str, Any],
    credits: tuple[str, ...],
) -> None:
    """Add a stage to `history`, the report of the model that it started from."""
    stages = [*history.get("stages", []), stage]
    report = {
        "format": REPORT_FORMAT,
        "parameters": parameters,
        **{
            key: sum(stage[key] for stage in stages) for key in ("tokens", "seconds", "cpu_seconds")
        },
        "credits": list(dict.fromkeys([*history.get("credits", []), *credits])),
        "stages": stages,
    }
    text = json.dumps(report, ensure_ascii=False, indent=1)
    text = re.sub(r"\[\n\s+(\d+),\n\s+(\S+)\n\s+\]", r"[\1, \2]", text)  # a point a line
    (folder / "training.json").write_text(text + "\n", encoding="utf-8")
    plot_losses(stages, folder / "loss.png")


def read_report(model: str | Path | None) -> dict[str, Any]:
    """Empty unless the folder or Hub model has a report that this version understands."""
    path = locate(model).file("training.json") if model else None
    try:
        report = read_settings(path) if path else {}
    except ValueError:  # another tool's file of that name
        return {}
    return report if report.get("format") == REPORT_FORMAT else {}


def plot_losses(stages: list[dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    before = 0
    for number, stage in enumerate(stages):
        for key, style in (("training_curve", "-"), ("validation_curve", "o")):
            tokens = [(before + seen) / 1e6 for seen, _ in stage[key]]
            losses = [loss for _, loss in stage[key]]
            label = stage["name"] if style == "-" else None
            axes.plot(tokens, losses, style, color=f"C{number}", label=label, markersize=4)
        before += stage["tokens"]
    axes.set(xlabel="million tokens", ylabel="loss", title="Training (lines), validation (dots)")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=100)


def _curve(history: list[dict[str, Any]], key: str, batch_tokens: int) -> list[list[float]]:
    """[tokens seen, loss], averaged over neighbours if there are many."""
    entries = [entry for entry in history if key in entry]
    size = max(1, math.ceil(len(entries) / CURVE_POINTS))
    groups = [entries[start : start + size] for start in range(0, len(entries), size)]
    return [
        [group[-1]["step"] * batch_tokens, round(sum(e[key] for e in group) / len(group), 5)]
        for group in groups
    ]
