"""`sai teach`: a spreadsheet becomes a bot."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from ..faq import FALLBACK
from ..files.fields import Columns
from .arguments import Device, Model, Overwrite, slow_imports
from .columns import AnswerColumn, QuestionColumn
from .train import Data

CONFUSIONS_SHOWN = 30


def teach(
    data: Data,
    out: Annotated[Path, Option(help="The bot's folder to write.")],
    fallback: Annotated[
        str, Option(metavar="TEXT", help="What the bot says when it does not know.")
    ] = FALLBACK,
    threshold: Annotated[
        float | None,
        Option(help="The confidence, 0 to 1, that an answer needs. Default: chosen for this FAQ."),
    ] = None,
    question_column: QuestionColumn = None,
    answer_column: AnswerColumn = None,
    model: Model = None,
    steps: Annotated[
        int | None, Option(min=0, help="Steps of tuning. Default: more for a larger FAQ.")
    ] = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Turn an FAQ into a bot that gives the exact answer, or says that it does not know."""
    with slow_imports():
        from .. import teaching

    taught = teaching.teach(
        data,
        out,
        model=model,
        fallback=fallback,
        threshold=threshold,
        steps=steps,
        device=device,
        columns=Columns(question_column, answer_column),
        overwrite=overwrite,
    )
    faq, confusions = taught.bot.faq, taught.confusions
    questions = sum(len(row.questions) for row in faq.rows)
    right = questions - len(confusions)
    lines = [
        f"Taught {questions:,} questions and {len(faq.rows):,} answers. "
        f"The threshold is {faq.threshold:.2f}.",
        f"Asked without accents and among polite words, {right:,} get their answer.",
        *(
            f'  {each.where}: "{each.question}" '
            + (f'is confused with "{each.other}"' if each.other else "is not recognised")
            for each in confusions[:CONFUSIONS_SHOWN]
        ),
    ]
    if len(confusions) > CONFUSIONS_SHOWN:
        lines.append(f"  and {len(confusions) - CONFUSIONS_SHOWN:,} more")
    if confusions:
        lines.append("Give such rows one answer, or add wordings that show how they differ.")
    lines.append(f"Try it: sai chat --model {shlex.quote(str(out))}")
    print(*lines, sep="\n", file=sys.stderr)
    print(out)
