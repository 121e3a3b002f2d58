"""`sai tokenizer`, `sai train` and `sai finetune`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..files.fields import Columns
from .arguments import Model, Overwrite, slow_imports
from .columns import AnswerColumn, QuestionColumn, TextColumn


def _found(data: list[str]) -> list[str]:
    """Report a mistyped name before the slow imports, and before work on the other names."""
    from ..training.sources import find_files

    for location in data:
        find_files(location)
    return data


Data = Annotated[
    list[str],
    Argument(
        help="Text, JSON, JSON Lines, CSV, Excel or Parquet files, folders, or Hub dataset ids.",
        callback=_found,
    ),
]


def tokenizer(
    data: Data,
    out: Annotated[Path, Option(help="The folder to write.")],
    vocab_size: Annotated[int, Option(help="How many pieces to learn.")] = 10_000,
    sample_lines: Annotated[int, Option(help="Learn from at most this many lines.")] = 200_000,
    overwrite: Overwrite = False,
    question_column: QuestionColumn = None,
    answer_column: AnswerColumn = None,
    text_column: TextColumn = None,
) -> None:
    """Train a tokenizer in SAI's format."""
    with slow_imports():
        from ..training.tokenizer import train_tokenizer

    columns = Columns(question_column, answer_column, text_column)
    train_tokenizer(data, out, vocab_size, sample_lines, overwrite, columns)
    print(out)


def train(
    recipe: Annotated[str, Argument(help="A TOML file, or a shipped recipe such as small or 35M.")],
    out: Annotated[Path, Option(help="The run's folder. The same command resumes in it.")],
    data: Annotated[
        list[str] | None,
        Option(
            help="The folder that the recipe's data paths start from, or SOURCE=LOCATION, or "
            "the file of a recipe's only source."
        ),
    ] = None,
    stage: Annotated[list[str] | None, Option(help="Run only this stage; repeatable.")] = None,
    model: Annotated[str | None, Option(help="Start from this model, not a new one.")] = None,
    tokenizer: Annotated[
        str | None, Option(help="A new model's tokenizer. Default: the starter's.")
    ] = None,
    question_column: QuestionColumn = None,
    answer_column: AnswerColumn = None,
    text_column: TextColumn = None,
) -> None:
    """Run a recipe: pretraining, continued pretraining and fine-tuning, or some of them."""
    from ..training.recipe import read_recipe

    columns = Columns(question_column, answer_column, text_column)
    checked = read_recipe(recipe, data or [], model, tokenizer, columns)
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
        int | None,
        Option(min=1, help="Steps to train. Default: 3 epochs, or 60 to 80 if that is more."),
    ] = None,
    learning_rate: Annotated[
        float | None, Option(help="Default: 0.002; 0.008 for a few chats; 0.003 with LoRA.")
    ] = None,
    held_out: Annotated[
        int, Option(min=0, help="Validate on up to this many examples of each DATA.")
    ] = 0,
    device: Annotated[str, Option(help="cpu, or auto for a GPU if there is one.")] = "auto",
    overwrite: Overwrite = False,
    question_column: QuestionColumn = None,
    answer_column: AnswerColumn = None,
    text_column: TextColumn = None,
) -> None:
    """Train a model further on your chats or documents. For an FAQ, see `sai teach`."""
    with slow_imports():
        from ..training import finetune as tuning
        from ..training.hardware import is_first_process

    columns = Columns(question_column, answer_column, text_column)
    settings = (model, lora, max_steps, learning_rate, held_out, device, overwrite, columns)
    tuning.finetune(data, out, tuning.FinetuneOptions(*settings))
    if is_first_process():
        print(out)
