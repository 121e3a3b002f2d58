"""`sai tokenizer`, `sai train`, `sai finetune` and `sai eval`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .arguments import Device, Int8, Model, Overwrite, load_model, slow_imports


def _found(data: list[str]) -> list[str]:
    """Report a mistyped name before the slow imports, and before work on the other names."""
    from ..training.sources import find_files

    for location in data:
        find_files(location)
    return data


Data = Annotated[
    list[str],
    Argument(
        help="Text, JSON, JSON Lines, CSV or Parquet files, folders, or Hub dataset ids.",
        callback=_found,
    ),
]


def tokenizer(
    data: Data,
    out: Annotated[Path, Option(help="The folder to write.")],
    vocab_size: Annotated[int, Option(help="How many pieces to learn.")] = 10_000,
    sample_lines: Annotated[int, Option(help="Learn from at most this many lines.")] = 200_000,
    overwrite: Overwrite = False,
) -> None:
    """Train a tokenizer in SAI's format."""
    with slow_imports():
        from ..training.tokenizer import train_tokenizer

    train_tokenizer(data, out, vocab_size, sample_lines, overwrite)
    print(out)


def train(
    recipe: Annotated[str, Argument(help="A TOML file, or a shipped recipe such as 35M.")],
    out: Annotated[Path, Option(help="The run's folder. The same command resumes in it.")],
    data: Annotated[
        list[str] | None,
        Option(help="The folder that the recipe's data paths start from, or SOURCE=LOCATION."),
    ] = None,
    stage: Annotated[list[str] | None, Option(help="Run only this stage; repeatable.")] = None,
    model: Annotated[str | None, Option(help="Start from this model, not a new one.")] = None,
    tokenizer: Annotated[
        str | None, Option(help="A new model's tokenizer. Default: the starter's.")
    ] = None,
) -> None:
    """Run a recipe: pretraining, continued pretraining and fine-tuning, or some of them."""
    from ..training.recipe import read_recipe

    checked = read_recipe(recipe, data or [], model, tokenizer)
    with slow_imports():
        from ..training.hardware import is_first_process
        from ..training.pipeline import run_recipe

    result = run_recipe(checked, out, stage or [])
    if is_first_process():
        print(result)


def finetune(
    data: Data,
    out: Annotated[Path, Option(help="The model folder to write.")],
    model: Model = None,
    lora: Annotated[bool, Option("--lora", help="Train small adapters, then merge them.")] = False,
    max_steps: Annotated[
        int | None, Option(min=1, help="Steps to train. Default: 3 epochs, and at least 60 steps.")
    ] = None,
    learning_rate: Annotated[float | None, Option(help="Default: 0.002; 0.003 with LoRA.")] = None,
    held_out: Annotated[
        int, Option(min=0, help="Validate on up to this many examples of each DATA.")
    ] = 0,
    device: Annotated[str, Option(help="cpu, or auto for a GPU if there is one.")] = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Teach a model your questions and answers, or your documents. Resumes if interrupted."""
    with slow_imports():
        from ..training import finetune as tuning
        from ..training.hardware import is_first_process

    settings = (model, lora, max_steps, learning_rate, held_out, device, overwrite)
    tuning.finetune(data, out, tuning.FinetuneOptions(*settings))
    if is_first_process():
        print(out)


def evaluate(
    data: Data,
    model: Model = None,
    window: Annotated[
        int | None, Option(help="Tokens read at once. Default: the context, up to 4,096.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    device: Device = None,
    int8: Int8 = False,
) -> None:
    """Measure loss, perplexity and bits per byte. For benchmarks, use lm-eval."""
    with slow_imports():
        from ..training import evaluation

    scores = asdict(evaluation.evaluate(*load_model(model, device, int8), data, window))
    if as_json:
        print(json.dumps(scores))
        return
    for name, value in scores.items():
        if value:
            shown = f"{value:,}" if isinstance(value, int) else f"{value:,.4f}"
            print(f"{name.replace('_', ' '):16}{shown:>12}")
