"""One stage of a run: from a model and its rows to a model folder."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from transformers import TrainerCallback

from ..files.output import new_file, new_folder
from ..protocols import Tokenizer
from .checkpoints import flush, last_checkpoint
from .corpus import Corpus
from .hardware import is_first_process, is_sharded, training_arguments
from .models import prepare_for_stage, save_and_merge_adapter, save_model
from .progress import say
from .recipe import Recipe, Stage
from .report import describe_stage, read_report, write_report
from .rows import Mixture, validation_rows
from .run_folder import RunFolder
from .trainer import StageTrainer
from .watch import LiveChart, Samples, ValidationNotes

if TYPE_CHECKING:
    from .. import LoadedModel


@dataclass(frozen=True)
class StageRunner:
    recipe: Recipe
    run: RunFolder
    tokenizer: Tokenizer
    corpora: Mapping[str, Corpus]

    def train(
        self, model: LoadedModel, stage: Stage, rows: Mixture, parent: str | Path | None
    ) -> None:
        """Train `model`, which came from `parent`, or go on from the stage's last checkpoint."""
        options, seed, folder = self.recipe.run, self.recipe.seed, self.run.checkpoints(stage)
        held_out = validation_rows(stage, self.corpora, rows, options.validation_tokens)
        steps, validate = len(rows) // stage.batch_rows, len(held_out) > 0
        arguments = training_arguments(stage, steps, options, seed, folder, validate)
        arguments.ddp_find_unused_parameters = not model.trains_every_weight
        prepared = prepare_for_stage(model, stage, options, seed)
        trainer = StageTrainer(prepared, self.tokenizer, arguments, stage, rows, held_out)
        history, checkpoint = read_report(parent), last_checkpoint(folder)
        if is_first_process():
            say(f"{stage.name}: {steps:,} steps, from {checkpoint or parent or 'random weights'}")
            self._describe_sources(stage, rows, validate)
            for callback in self._watchers(stage, rows, history):
                trainer.add_callback(callback)
        with closing(trainer.progress):
            try:
                trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
            except KeyboardInterrupt:
                if is_first_process() and (checkpoint := last_checkpoint(folder)):
                    say(f"Stopped. The same command goes on from {checkpoint}")
                raise
        self._save(trainer, history)

    def _describe_sources(self, stage: Stage, rows: Mixture, validate: bool) -> None:
        for name, source in rows.sources.items():
            corpus = self.corpora[name]
            kind, examples = "chat" if corpus.chats else "document", len(corpus.training)
            counts = {
                kind if examples == 1 else f"{kind}s": examples,
                "tokens": corpus.lengths[corpus.training].sum(),
                "more tokens held out": corpus.lengths[corpus.held_out].sum(),
                "skipped as empty": corpus.empty,
                f"skipped as longer than {stage.row_length:,} tokens": source.too_long,
            }
            facts = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
            say(f"  {name}: {facts}; {rows.counts[name] / source.rows_an_epoch:.2f} epochs")
        if self.recipe.held_out and not validate:
            say(
                "warning: nothing was held out, because there is too little data. With no "
                "validation loss, nothing shows whether the model only learns its data by heart."
            )

    def _watchers(
        self, stage: Stage, rows: Mixture, history: dict[str, Any]
    ) -> Iterator[TrainerCallback]:
        yield ValidationNotes()
        yield LiveChart(self.run.plot, history.get("stages", []), stage)
        # One process cannot generate alone from a model that is sharded over all of them.
        if self.recipe.run.sample_tokens and not is_sharded(self.recipe.run):
            main_source = self.corpora[max(rows.counts, key=lambda name: rows.counts[name])]
            yield Samples(main_source, self.tokenizer, self.recipe.run.sample_tokens)

    def _save(self, trainer: StageTrainer, history: dict[str, Any]) -> None:
        accelerator, output = trainer.accelerator, self.run.output(trainer.stage)
        weights = accelerator.get_state_dict(trainer.model)  # Under FSDP, all processes take part.
        if is_first_process():
            model = accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
            with new_folder(output) as draft:
                if trainer.stage.lora_rank:
                    model = save_and_merge_adapter(model, draft / "adapter")
                    weights = model.state_dict()
                parameters = save_model(model, weights, draft, self.recipe.store_dtype)
                self.tokenizer.save_pretrained(draft)
                facts = describe_stage(trainer, self.corpora)
                write_report(draft, history, parameters, facts, self.recipe.credits)
                flush(draft)
            with new_file(self.run.plot, overwrite=True) as draft:
                shutil.copyfile(output / "loss.png", draft)
        accelerator.wait_for_everyone()
