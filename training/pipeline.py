"""Running a recipe: each stage starts from the folder that the one before it wrote."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

from ..tokenization_text import PLAIN, TextRules
from .corpus import Corpus
from .hardware import is_first_process, leave_process_group_at_exit, micro_batch_rows
from .models import first_model, load_for_training
from .recipe import Recipe, Stage
from .rows import Mixture, training_rows
from .run_folder import RunFolder, stage_identity, start_identity
from .sources import check_outside, find_files
from .stage import StageRunner


def run_recipe(
    recipe: Recipe, out: str | Path, only: Sequence[str] = (), rules: TextRules = PLAIN
) -> Path:
    """Run, or resume, the recipe's stages (or `only` some). Return the last one's model folder."""
    run = RunFolder(out)
    stages = _choose_stages(recipe, run, only)
    model, tokenizer = first_model(recipe)
    _check_before_starting(recipe, stages, model.config.max_position_embeddings)
    check_outside([recipe.data[name] for stage in stages for name in stage.mix], out)
    run.check_unused()
    with run.claim() if is_first_process() else nullcontext():
        start, rules = start_identity(recipe, model, tokenizer), run.text_rules(rules)
        corpora = {
            name: Corpus.prepare(
                recipe.data[name], tokenizer, run.tokens, recipe.held_out, rules, recipe.columns
            )
            for name in dict.fromkeys(name for stage in stages for name in stage.mix)
        }
        identities = [stage_identity(stage, corpora) for stage in stages]
        run.check(start, identities)
        plans = _plan(recipe, stages, corpora)
        if is_first_process():
            run.record(start, identities, rules)
            for name, corpus in corpora.items():
                run.keep_held_out(name, corpus)

        runner = StageRunner(recipe, run, tokenizer, corpora)
        parent: str | Path | None = recipe.start_from
        for number, (stage, rows) in enumerate(zip(stages, plans, strict=True)):
            if not run.output(stage).exists():
                if number:
                    del model  # The last stage's weights and gradients make room first.
                    model, _ = load_for_training(run.output(stages[number - 1]))
                runner.train(model, stage, rows, parent)
            if is_first_process():
                shutil.rmtree(run.checkpoints(stage), ignore_errors=True)
            parent = run.output(stage)
    leave_process_group_at_exit()  # Only on success: after a failure, the others may never join in.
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
