"""Running a recipe: each stage starts from the folder that the one before it wrote."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

from .. import load
from ..files.output import new_folder
from .checkpoints import flush, last_checkpoint
from .corpus import Corpus
from .hardware import is_first_process, micro_batch_rows, training_arguments
from .models import first_model, prepare_for_stage, save_model
from .progress import say
from .recipe import Recipe, Stage
from .report import describe_stage, write_report
from .rows import Mixture, training_rows, validation_rows
from .run_folder import RunFolder, stage_identity, start_identity
from .sources import check_outside, find_files
from .trainer import StageTrainer


def run_recipe(recipe: Recipe, out: str | Path, only: Sequence[str] = ()) -> Path:
    """Run, or resume, the recipe's stages (or `only` some). Return the last one's model folder."""
    run = RunFolder(out)
    stages = _choose_stages(recipe, run, only)
    model, tokenizer = first_model(recipe)
    _check_before_starting(recipe, stages, model.config.max_position_embeddings)
    check_outside([recipe.data[name] for stage in stages for name in stage.mix], out)
    run.check_unused()
    with run.claim() if is_first_process() else nullcontext():
        start = start_identity(recipe, model, tokenizer)
        corpora = {
            name: Corpus.prepare(recipe.data[name], tokenizer, run.tokens, recipe.held_out)
            for name in dict.fromkeys(name for stage in stages for name in stage.mix)
        }
        identities = [stage_identity(stage, corpora) for stage in stages]
        run.check(start, identities)
        plans = _plan(recipe, stages, corpora)
        if is_first_process():
            run.record(start, identities)
            for name, corpus in corpora.items():
                run.keep_held_out(name, corpus)

        previous: str | Path | None = recipe.start_from
        for stage, rows in zip(stages, plans, strict=True):
            if not run.output(stage).exists():
                model = load(previous, "cpu")[0] if model is None else model
                _announce(stage, rows, corpora, previous)
                trainer = _train(model, recipe, stage, rows, corpora, run)
                _save(trainer, tokenizer, previous, corpora, recipe, run)
                del trainer
            if is_first_process():
                shutil.rmtree(run.checkpoints(stage), ignore_errors=True)
            model, previous = None, run.output(stage)
    return run.output(stages[-1])


def _choose_stages(recipe: Recipe, run: RunFolder, only: Sequence[str]) -> list[Stage]:
    names = [stage.name for stage in recipe.stages]
    for name in set(only) - set(names):
        raise ValueError(f"the recipe has no stage {name}; it has {', '.join(names)}")
    return [s for s in recipe.stages if not only or s.name in only or run.output(s).exists()]


def _check_before_starting(recipe: Recipe, stages: list[Stage], context: int) -> None:
    """A mistake in the last stage should not wait for the first to end."""
    for stage in stages:
        micro_batch_rows(stage, recipe.run)
        if stage.row_length > context:
            raise ValueError(
                f"stage {stage.name} has rows of {stage.row_length} tokens, and the model's "
                f"context is {context}"
            )
        if stage.lora_rank and recipe.run.fsdp:
            raise ValueError(f"stage {stage.name}: LoRA does not go with FSDP")
        for name in stage.mix:
            try:
                find_files(recipe.data[name])
            except FileNotFoundError as error:
                hint = f"point to it with --data FOLDER or --data {name}=LOCATION"
                raise FileNotFoundError(f"source {name}: {error}; {hint}") from error


def _plan(recipe: Recipe, stages: list[Stage], corpora: Mapping[str, Corpus]) -> list[Mixture]:
    plans: list[Mixture] = []
    places: dict[str, int] = {}
    for stage in stages:
        plans.append(training_rows(stage, corpora, recipe.seed, places))
        places |= plans[-1].ends
    return plans


def _announce(stage: Stage, rows: Mixture, corpora: Mapping[str, Corpus], origin: Any) -> None:
    if not is_first_process():
        return
    say(f"{stage.name}: {len(rows) // stage.batch_rows:,} steps, from {origin or 'random weights'}")
    for name, source in rows.sources.items():
        corpus = corpora[name]
        counts = {
            "chats" if corpus.chats else "documents": len(corpus.training),
            "more held out": len(corpus.held_out),
            "skipped as empty": corpus.empty,
            f"skipped as longer than {stage.row_length:,} tokens": source.too_long,
        }
        facts = [f"{count:,} {what}" for what, count in counts.items() if count]
        say(f"  {name}: {', '.join(facts)}; {rows.counts[name] / source.rows_an_epoch:.2f} epochs")


def _train(
    model: Any,
    recipe: Recipe,
    stage: Stage,
    rows: Mixture,
    corpora: Mapping[str, Corpus],
    run: RunFolder,
) -> StageTrainer:
    held_out = validation_rows(stage, corpora, rows, recipe.run.validation_tokens)
    steps, folder = len(rows) // stage.batch_rows, run.checkpoints(stage)
    arguments = training_arguments(stage, steps, recipe.run, recipe.seed, folder, len(held_out) > 0)
    # A.X-K2's indexer, and experts that no token chose, get no gradient.
    arguments.ddp_find_unused_parameters = model.config.model_type != "SAI"
    model = prepare_for_stage(model, stage, recipe.run, recipe.seed)
    trainer = StageTrainer(model, arguments, stage, rows, held_out)
    checkpoint = last_checkpoint(folder)
    with closing(trainer.progress):
        trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
    return trainer


def _save(
    trainer: StageTrainer,
    tokenizer: Any,
    parent: str | Path | None,
    corpora: Mapping[str, Corpus],
    recipe: Recipe,
    run: RunFolder,
) -> None:
    weights = trainer.accelerator.get_state_dict(trainer.model)  # under FSDP all take part
    if is_first_process():
        model = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
        with new_folder(run.output(trainer.stage)) as draft:
            parameters = save_model(model, weights, draft, recipe.store_dtype)
            tokenizer.save_pretrained(draft)
            facts = describe_stage(trainer, corpora)
            write_report(draft, parent, parameters, facts, recipe.credits)
            flush(draft)
    trainer.accelerator.wait_for_everyone()
