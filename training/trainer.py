"""The one trainer behind every stage: Transformers' Trainer with SAI's rows and optimiser."""

import time
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import (
    PreTrainedModel,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

from ..protocols import Tokenizer
from .checkpoints import SealCheckpoints
from .divergence import StopOnDivergence
from .optimizer import build_optimizer, rate_factor
from .progress import Progress
from .recipe import Stage
from .rows import Mixture, collate, count_targets

if TYPE_CHECKING:
    from peft import PeftModel

    from .. import LoadedModel


class StageTrainer(Trainer):
    def __init__(
        self,
        model: LoadedModel | PeftModel,
        tokenizer: Tokenizer,
        args: TrainingArguments,
        stage: Stage,
        rows: Mixture,
        held_out: Mixture,
    ) -> None:
        use_cache = vars(model.config).get("use_cache")
        super().__init__(model, args, with_labels, train_dataset=rows, eval_dataset=held_out)
        del model.config.use_cache  # Trainer's `False` would be published with the model.
        if use_cache is not None:
            model.config.use_cache = use_cache
        self.stage, self.rows, self.held_out = stage, rows, held_out
        self._tokenizer = tokenizer  # Given the tokenizer, Trainer would rewrite the model's ids.
        # The model divides by the targets of the whole step, over micro-batches and processes.
        self.model_accepts_loss_kwargs = True
        self._step_loss: Any = 0.0
        self._clocks = (time.monotonic(), time.process_time())
        self.remove_callback(PrinterCallback)
        self._divergence = StopOnDivergence()
        self.add_callback(self._divergence)
        self.add_callback(SealCheckpoints(self.accelerator))
        self.add_callback(StepHooks)
        self.progress = Progress(stage.name, stage.batch_tokens)
        self.add_callback(self.progress)

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        dtype = torch.bfloat16 if self.args.bf16 else torch.float32
        trained = cast(PreTrainedModel, self.model if model is None else model)
        self.optimizer = build_optimizer(trained, self.stage, dtype)
        return self.optimizer

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        factor = partial(rate_factor, self.stage, num_training_steps)
        self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer or self.optimizer,  # type: ignore[arg-type]
            lambda step: factor(step),  # A plain function stays out of the saved state.
        )
        return self.lr_scheduler

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        """Refuse a missing weight, for which Trainer would keep the value from before training."""
        tied = getattr(self.model, "all_tied_weights_keys", {})  # saved once, as the embedding
        if missing := [key for key in load_result.missing_keys if key not in tied]:
            raise ValueError(f"the checkpoint in {self.args.output_dir} lacks {missing[0]}")

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        try:
            super()._save_checkpoint(*args, **kwargs)
            if self.args.should_save:  # With it, a checkpoint is a model folder like any other.
                name = f"checkpoint-{self.state.global_step}"
                self._tokenizer.save_pretrained(f"{self.args.output_dir}/{name}")
        except (RuntimeError, SafetensorError) as error:  # how their writers report a full disk
            raise OSError(
                f"could not write a checkpoint in {self.args.output_dir}; if the disk is full, "
                f"make room and run the same command again ({error})"
            ) from error

    def training_step(
        self, model: nn.Module, inputs: Any, num_items_in_batch: Any = None
    ) -> Tensor:
        loss = super().training_step(model, inputs, num_items_in_batch)
        self._step_loss += loss
        if self.accelerator.sync_gradients:
            self._divergence.last_loss = self.accelerator.reduce(self._step_loss)
            self._step_loss = 0.0
        return loss

    @torch.no_grad()
    @torch.compiler.set_stance("force_eager")  # It is too short to repay compiling again.
    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        """The mean over held-out tokens; Trainer's own is a mean over batches."""
        model: Any = self.model
        model.eval()
        total = targets = 0.0
        size = self.args.per_device_train_batch_size
        for start in range(0, len(self.held_out), size):
            rows = [self.held_out[i] for i in range(start, min(start + size, len(self.held_out)))]
            batch = self._prepare_inputs(with_labels(rows))
            total += model(**batch, num_items_in_batch=1).loss.item()
            targets += count_targets(batch).item()
        metrics = {"eval_loss": total / max(targets, 1)}
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(
            self.args, self.state, self.control, metrics
        )
        return metrics

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        """Add the time since the last entry, so that the total is still right after a resume."""
        clocks = (time.monotonic(), time.process_time())
        cpu = torch.tensor(clocks[1] - self._clocks[1], device=self.args.device)
        spent = {
            "seconds": clocks[0] - self._clocks[0],
            "cpu_seconds": self.accelerator.reduce(cpu).item(),  # of all processes
        }
        self._clocks = clocks
        super().log(logs | spent, start_time)


class StepHooks(TrainerCallback):
    def on_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        kwargs["model"].after_optimizer_step()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if control.should_training_stop:
            control.should_evaluate = args.eval_strategy != "no"
        is_milestone = control.should_save or control.should_evaluate
        control.should_log |= is_milestone or control.should_training_stop


def with_labels(rows: Any) -> dict[str, Tensor]:
    """Trainer counts the targets in `shift_labels`, but only if it also finds `labels`."""
    batch = collate(rows)
    return batch | {"labels": batch["shift_labels"]}
