"""Fine-tuning with no recipe: one stage, whose settings follow from the data's size."""

import math
import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import STARTER
from ..files.output import new_folder
from .corpus import Corpus
from .hardware import is_first_process, process_count
from .models import load_for_training
from .pipeline import run_recipe
from .recipe import Recipe, checked_recipe
from .repeats import allow_taught_repeats
from .run_folder import RunFolder
from .sources import check_outside

STAGE = "finetune"
EPOCHS = 3
FEWEST_STEPS = 60  # a handful of examples needs many epochs
BATCH_TOKENS = 4096
SHORTEST_ROW, DOCUMENT_ROW = 256, 1024
FULL = {"optimizer": "muon", "learning_rate": 2e-3}
LORA = {"optimizer": "adamw", "learning_rate": 3e-3, "lora_rank": 16}


@dataclass(frozen=True)
class FinetuneOptions:
    model: str | None = None
    lora: bool = False
    max_steps: int | None = None
    learning_rate: float | None = None
    held_out: int = 0  # none by default: a model taught a list of answers should learn them all
    device: str = "auto"
    overwrite: bool = False


def finetune(
    locations: Sequence[str], out: str | Path, options: FinetuneOptions | None = None
) -> None:
    """Write a fine-tuned model to `out`. Until it is done, the work lies in `out`.partial."""
    options = options or FinetuneOptions()
    check_outside(locations, out)
    out = Path(out).expanduser().resolve()
    run = RunFolder(out.with_name(out.name + ".partial"))
    with new_folder(out, options.overwrite) if is_first_process() else nullcontext() as draft:
        run.check_unused()
        try:
            recipe, corpora = _plan(locations, options, run)
            result = run_recipe(recipe, run.path)
        except (ValueError, OSError):
            if is_first_process() and not run.has_begun(STAGE):
                shutil.rmtree(run.path, ignore_errors=True)
            raise
        if draft:
            shutil.copytree(result, draft, dirs_exist_ok=True)
            allow_taught_repeats(draft, corpora)
    if is_first_process():
        shutil.rmtree(run.path)


def _plan(
    locations: Sequence[str], options: FinetuneOptions, run: RunFolder
) -> tuple[Recipe, list[Corpus]]:
    if options.held_out < 0:
        raise ValueError("held_out cannot be negative")
    start_from = options.model or str(STARTER)
    model, tokenizer = load_for_training(start_from)
    # Numbered, not named after the files: the names go into the model's training.json.
    data = {f"data{number}": location for number, location in enumerate(locations, 1)}
    corpora = [
        Corpus.prepare(where, tokenizer, run.tokens, options.held_out) for where in locations
    ]
    stage: dict[str, Any] = {
        "name": STAGE,
        "mix": list(data),
        "weight_decay": 0,
        "decay_share": 0.8,
        "join_chats": 0.5,  # or single turns would teach only the first answer of a conversation
    }
    stage |= (LORA if options.lora else FULL) | _sizes(
        corpora, model.config.max_position_embeddings
    )
    if options.max_steps is not None:
        stage["steps"] = options.max_steps
    if options.learning_rate is not None:
        stage["learning_rate"] = options.learning_rate
    table = {
        "start_from": start_from,
        "data": data,
        "stages": [stage | {"warmup_steps": max(0, stage["steps"]) // 20}],
        "held_out": options.held_out,
        "run": {"device": options.device, "save_every": 100, "validate_every": 100},
    }
    return checked_recipe(table, "finetune"), corpora


def _sizes(corpora: list[Corpus], context: int) -> dict[str, Any]:
    """Rows just long enough for the longest chat, and a batch no larger than the data."""
    tokens = sum(int(corpus.lengths[corpus.training].sum()) for corpus in corpora)
    needed = SHORTEST_ROW
    for corpus in corpora:
        fitting = corpus.lengths[corpus.lengths <= context + 1]
        if corpus.chats:
            needed = max(needed, int(fitting.max(initial=0)) or context)
        else:
            needed = max(needed, min(DOCUMENT_ROW, int(corpus.lengths.max())))
    row_length = min(context, math.ceil(needed / 64) * 64)
    rows = math.ceil(min(tokens, BATCH_TOKENS) / row_length / process_count()) * process_count()
    steps = max(FEWEST_STEPS, math.ceil(EPOCHS * tokens / (rows * row_length)))
    return {"row_length": row_length, "batch_tokens": rows * row_length, "steps": steps}
