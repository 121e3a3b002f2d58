"""From a stage and the machine at hand to Trainer's arguments."""

import atexit
import gc
import os
from pathlib import Path

import torch
from torch.distributed.device_mesh import DeviceMesh
from transformers import TrainingArguments

from .recipe import RunOptions, Stage


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def is_first_process() -> bool:
    return int(os.environ.get("RANK", 0)) == 0


def leave_process_group_at_exit() -> None:
    """End the group's threads before Python ends, or they can abort a run that has finished."""
    atexit.unregister(_leave_process_group)
    atexit.register(_leave_process_group)


def _leave_process_group() -> None:
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return
    torch.distributed.destroy_process_group()
    # The threads are joined only when the last reference to the group goes. FSDP's device meshes
    # hold one, and DTensor's caches keep them for ever. Finished trainers hold others, in cycles.
    gc.unfreeze()  # The command line freezes objects, which would hide them from both steps.
    for found in gc.get_objects():
        if type(found) is DeviceMesh:
            found._pg_registry.clear()
    gc.collect()


def uses_cpu(options: RunOptions) -> bool:
    return options.device == "cpu" or not torch.accelerator.is_available()


def is_sharded(options: RunOptions) -> bool:
    """Accelerate offers FSDP on accelerators only."""
    return options.fsdp and process_count() > 1 and not uses_cpu(options)


def choose_precision(options: RunOptions) -> str:
    """bf16 only where the hardware has it: emulated, it is many times slower than fp32."""
    if options.precision != "auto":
        return options.precision
    if uses_cpu(options):
        native = torch.cpu._is_avx512_bf16_supported() and torch.backends.mkldnn.is_available()
        return "bf16" if native else "fp32"
    if torch.cuda.is_available():
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "fp32"


def micro_batch_rows(stage: Stage, options: RunOptions) -> int:
    """The most rows at once that split the stage's batch evenly, so the batch never changes."""
    share, left_over = divmod(stage.batch_rows, process_count())
    if left_over:
        raise ValueError(
            f"stage {stage.name} has {stage.batch_rows} rows a step, which {process_count()} "
            "processes cannot share evenly; change batch_tokens"
        )
    most = max(1, options.micro_batch_tokens // stage.row_length)
    return max(rows for rows in range(1, min(most, share) + 1) if share % rows == 0)


def training_arguments(
    stage: Stage, steps: int, options: RunOptions, seed: int, folder: Path, validate: bool
) -> TrainingArguments:
    rows = micro_batch_rows(stage, options)
    precision = choose_precision(options)
    if precision == "fp16" and uses_cpu(options):
        raise ValueError("precision fp16 needs a GPU; use bf16 or fp32")
    on_cuda = torch.cuda.is_available() and not uses_cpu(options)
    arguments = TrainingArguments(
        output_dir=str(folder),
        run_name=stage.name,
        max_steps=steps,
        seed=seed,
        use_cpu=uses_cpu(options),
        bf16=precision == "bf16",
        fp16=precision == "fp16",
        per_device_train_batch_size=rows,
        gradient_accumulation_steps=stage.batch_rows // (rows * process_count()),
        train_sampling_strategy="sequential",  # The rows are shuffled already.
        remove_unused_columns=False,
        # With these two, the host builds the next rows while the GPU finishes the last step.
        dataloader_pin_memory=on_cuda,
        accelerator_config={"non_blocking": on_cuda},
        fsdp=True if is_sharded(options) else None,  # type: ignore[arg-type]
        logging_steps=options.log_every,
        logging_nan_inf_filter=False,
        eval_strategy="steps" if validate else "no",
        eval_steps=options.validate_every,
        save_steps=options.save_every,
        report_to=list(options.report_to),
        disable_tqdm=True,
    )
    # Without a launcher Trainer would spread over all GPUs with DataParallel, and so
    # multiply the batch.
    arguments._n_gpu = min(arguments.n_gpu, 1)
    return arguments
