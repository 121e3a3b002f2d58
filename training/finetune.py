"""Fine-tuning with no recipe: one stage, whose settings follow from the data's size."""

import shlex
import shutil
import textwrap
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from ..checkpoint import MODEL_FILE, read_settings
from ..files.fields import USUAL_COLUMNS, Columns
from ..files.output import new_folder
from ..files.output_kinds import OutputKind
from .corpus import Corpus
from .finetune_defaults import default_settings
from .first_starter import starter_of
from .hardware import is_first_process
from .models import load_for_training
from .pipeline import run_recipe
from .progress import say
from .recall import Recall, store_options_and_recall
from .recipe import Recipe, Stage, checked_recipe
from .run_folder import RunFolder
from .sources import check_outside
from .text_rules import KEEP_CODES

STAGE = "finetune"
FEWEST_SAVES, MOST_STEPS_UNSAVED = 6, 100
LARGEST_FAQ = 5000  # rows
MISSES_SHOWN = 3


def _is_finetuned(folder: Path) -> bool:
    return read_settings(folder / "training.json")["stages"][-1]["name"] == STAGE


FINETUNED = OutputKind(
    "a model from `sai finetune`",
    _is_finetuned,
    rf"{MODEL_FILE.pattern}|training\.json|loss\.png"
    r"|adapter/(adapter_config\.json|adapter_model\.safetensors|README\.md)",
)


@dataclass(frozen=True)
class FinetuneOptions:
    model: str | None = None
    lora: bool = False
    max_steps: int | None = None
    learning_rate: float | None = None
    held_out: int = 0  # A model that is taught a list of answers should learn them all.
    device: str = "auto"
    overwrite: bool = False
    columns: Columns = USUAL_COLUMNS


def finetune(
    locations: Sequence[str], out: str | Path, options: FinetuneOptions | None = None
) -> None:
    """Write a fine-tuned model to `out`. Until it is done, the work lies in `out`.partial."""
    options = options or FinetuneOptions()
    check_outside(locations, out)
    out = Path(out).expanduser().resolve()
    run = RunFolder(out.with_name(out.name + ".partial"))
    output = new_folder(out, options.overwrite, FINETUNED) if is_first_process() else nullcontext()
    with output as draft:
        run.check_unused()
        try:
            recipe, corpora = _plan(locations, options, run)
            result = run_recipe(recipe, run.path, rules=KEEP_CODES)
        except ValueError, OSError:
            if is_first_process() and not run.begun_stages():
                run.remove()
            raise
        if draft is None:
            return
        shutil.copytree(result, draft, dirs_exist_ok=True)
        device = "cpu" if options.device == "cpu" else None
        recalls = store_options_and_recall(draft, corpora, device)
    run.remove()
    for location, recall in zip(locations, recalls, strict=True):
        _report_recall(location, recall, recipe.stages[0])
    if all(map(_looks_like_faq, corpora, recalls, strict=True)):
        say(
            "This data looks like an FAQ. A fine-tuned model mixes up or invents answers when a "
            "question is worded otherwise. For a bot that gives only your exact answers, or says "
            f"that it does not know, run: sai teach {shlex.join(locations)} --out my-bot"
        )


def _report_recall(location: str, recall: Recall, stage: Stage) -> None:
    if not recall.asked:
        return
    say(
        f"{location}: {recall.returned} of {len(recall.asked)} sampled answers come back word for "
        "word (prose in lower case)"
    )
    for chat, _ in recall.missed[:MISSES_SHOWN]:
        say(f"  another answer comes for: {textwrap.shorten(chat[-1]['content'], 80)}")
    if recall.missed:
        longer = f"train longer (--max-steps {3 * (stage.steps or 0)})"
        remedy = f"leave out --lora or {longer}" if stage.lora_rank else longer
        say(f"  To learn them by heart, {remedy}, and give each question only one answer.")


def _looks_like_faq(corpus: Corpus, recall: Recall) -> bool:
    is_one_turn = all(len(chat) == 1 for chat, _ in recall.asked)
    return bool(recall.asked) and is_one_turn and len(corpus.lengths) <= LARGEST_FAQ


def _plan(
    locations: Sequence[str], options: FinetuneOptions, run: RunFolder
) -> tuple[Recipe, list[Corpus]]:
    if options.held_out < 0:
        raise ValueError("held_out cannot be negative")
    start_from = options.model or str(starter_of(run))
    model, tokenizer = load_for_training(start_from)
    # The sources are numbered, because their names are published in the model's training.json.
    data = {f"data{number}": location for number, location in enumerate(locations, 1)}
    rules = run.text_rules(KEEP_CODES)
    corpora = [
        Corpus.prepare(location, tokenizer, run.tokens, options.held_out, rules, options.columns)
        for location in locations
    ]
    stage = default_settings(corpora, model.config.max_position_embeddings, options.lora)
    for begun in run.begun_stages():  # It goes on as it began, even if the defaults have changed.
        if bool(begun["lora_rank"]) == options.lora:
            stage = {key: begun[key] for key in stage}
    stage |= {"name": STAGE, "mix": list(data)}
    if options.max_steps is not None:
        stage["steps"] = options.max_steps
    if options.learning_rate is not None:
        stage["learning_rate"] = options.learning_rate
    interval = max(1, min(MOST_STEPS_UNSAVED, stage["steps"] // FEWEST_SAVES))
    table = {
        "start_from": start_from,
        "data": data,
        "stages": [stage | {"warmup_steps": max(0, stage["steps"]) // 20}],
        "held_out": options.held_out,
        "columns": options.columns,
        "run": {"device": options.device, "save_every": interval, "validate_every": interval},
    }
    return checked_recipe(table, "finetune"), corpora
