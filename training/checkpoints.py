"""Checkpoints that survive a kill at any moment: one counts only once it is sealed."""

import os
import shutil
from pathlib import Path
from typing import Any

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


class SealCheckpoints(TrainerCallback):
    """Deletes the old checkpoint only after sealing the new one."""

    def __init__(self, accelerator: Any) -> None:
        self.accelerator = accelerator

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
