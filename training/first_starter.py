"""Resuming a fine-tuning of SAI 0.1's starter, whose weights are no longer bundled."""

import json
import shutil
from pathlib import Path

from filelock import FileLock

from .. import STARTER
from ..files.output import new_folder
from ..modeling_sai import SAIForCausalLM
from .checkpoints import flush, last_checkpoint
from .models import load_for_training
from .report import REPORT_FORMAT
from .run_folder import Identity, RunFolder, model_identity

# As `model_identity` gives it.
FIRST_STARTER = "{}86b3c0495a22e3bc00ac2b1bc460f250f0387f655c2df14222f57e6aebe2710b"
CREDIT = (
    "SAI 0.1's starter, trained on Vietnamese Wikipedia (CC BY-SA 3.0), Dive into Deep Learning "
    "and EXAMS (CC BY-SA 4.0), Tatoeba (CC BY 2.0 FR), African Storybook (CC BY), the laws of "
    "Vietnam, and literature in the public domain"
)


def starter_of(run: RunFolder) -> Path:
    """The bundled starter, unless `run` began from the first one.

    Such a run needs only its own latest weights, so a copy of those becomes its recorded start.
    """
    begun, own_start = run.begun_stages(), run.work / "start"
    if not begun:
        shutil.rmtree(own_start, ignore_errors=True)  # in case the run is begun again
        return STARTER
    with FileLock(run.work / "start.lock"):  # Of several processes, the first does the work.
        state = run.read_state()
        if state["start"]["model"] == FIRST_STARTER and _identity(STARTER) != FIRST_STARTER:
            if not own_start.exists():
                _copy_latest_weights(run, begun[0], own_start)
            state["start"]["model"] = _identity(own_start)
            run.write_state(state)
    return own_start if own_start.exists() else STARTER


def _identity(folder: Path) -> str:
    return model_identity({}, load_for_training(folder)[0])


def _copy_latest_weights(run: RunFolder, stage: Identity, out: Path) -> None:
    if stage["lora_rank"]:  # Its checkpoints hold only the adapters.
        raise ValueError(
            f"{run.path} trains adapters for SAI 0.1's starter, which is no longer bundled; give "
            f"that release's folder as --model, or delete {run.path} to begin again"
        )
    latest = last_checkpoint(run.work / "checkpoints" / stage["name"]) or run.path / stage["name"]
    with new_folder(out) as draft:
        SAIForCausalLM.from_pretrained(latest).save_pretrained(draft)
        # The checkpoint has no tokenizer, and both starters have the same one.
        load_for_training(STARTER)[1].save_pretrained(draft)
        report = {"format": REPORT_FORMAT, "credits": [CREDIT]}
        (draft / "training.json").write_text(json.dumps(report))
        flush(draft)
