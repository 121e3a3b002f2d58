"""Checkpoints that survive a kill at any moment: one counts only once it is sealed."""

import os
import shutil
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

SEAL = "sealed"


def last_checkpoint(folder: Path) -> Path | None:
    sealed = [seal.parent for seal in folder.glob(f"checkpoint-*/{SEAL}")]
    return max(sealed, key=lambda path: int(path.name.split("-")[1]), default=None)


def flush(folder: Path) -> None:
    """Put the files on the disk itself, so that they also outlast a power cut."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())


def diverged(step: int, what: str) -> ValueError:
    return ValueError(
        f"at step {step} {what}, so the run stopped; its last good checkpoint, if it had one, is "
        "kept. Lower the learning rate or set precision to fp32"
    )


class SealCheckpoints(TrainerCallback):
    """Refuses to save broken weights, and deletes the old checkpoint after sealing the new."""

    def __init__(self, accelerator: Any) -> None:
        self.accelerator = accelerator

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not (control.should_save or control.should_training_stop):
            return
        weights = [weight.detach() for weight in kwargs["model"].parameters()]
        size: Any = torch.nn.utils.get_total_norm(weights)
        if not (size.full_tensor() if hasattr(size, "full_tensor") else size).isfinite():
            raise diverged(state.global_step, "the weights are not finite")

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.accelerator.wait_for_everyone()  # each process writes its own random state
        if not args.should_save:
            return
        newest = Path(args.output_dir, f"checkpoint-{state.global_step}")
        flush(newest)
        (newest / SEAL).touch()
        for other in newest.parent.glob("checkpoint-*"):
            # A later one is a killed run's, or is being written by a process that is ahead.
            if int(other.name.split("-")[1]) < state.global_step:
                shutil.rmtree(other)
