"""`sai eval`: a language model's loss on texts, or a bot's replies to questions."""

import json
from collections.abc import Iterator
from dataclasses import asdict, astuple
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..faq import is_bot
from ..files.fields import Columns
from .arguments import Device, Int8, Model, load_model
from .columns import AnswerColumn, QuestionColumn, TextColumn
from .decoding import Threshold, show, threshold_for
from .train import Data

if TYPE_CHECKING:
    from ..teaching import Report
    from ..training.evaluation import Scores

OUTCOMES = {"answer": "wrong", "suggestions": "suggested", "refusal": "declined"}


def evaluate(
    data: Data,
    model: Model = None,
    threshold: Threshold = None,
    window: Annotated[
        int | None, Option(help="Tokens read at once. Default: the context, up to 4,096.")
    ] = None,
    question_column: QuestionColumn = None,
    answer_column: AnswerColumn = None,
    text_column: TextColumn = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    device: Device = None,
    int8: Int8 = False,
) -> None:
    """Count a bot's right and wrong replies, or measure a language model's perplexity.

    For a bot, an empty answer in DATA means that it should decline the question.
    """
    network, tokenizer = load_model(model, device, int8)
    threshold_for(network, threshold)
    columns = Columns(question_column, answer_column, text_column)
    if is_bot(network):
        from .. import teaching

        if window is not None:
            raise ValueError("--window is for a language model, and this model is a taught bot")
        report = teaching.evaluate(network, data, threshold, columns)
        result, lines = asdict(report), _describe_replies(report)
    else:
        from ..training import evaluation

        scores = evaluation.evaluate(network, tokenizer, data, window, columns)
        result, lines = asdict(scores), _describe_scores(scores)
    show((json.dumps(result, ensure_ascii=False) if as_json else "\n".join(lines)) + "\n")


def _describe_scores(scores: Scores) -> Iterator[str]:
    for name, value in asdict(scores).items():
        if value:
            shown = f"{value:,}" if isinstance(value, int) else f"{value:,.4f}"
            yield f"{name.replace('_', ' '):16}{shown:>12}"


def _describe_replies(report: Report) -> Iterator[str]:
    """The misses come first, so that a long list does not push the counts off the screen."""
    for miss in report.misses:
        yield f"{OUTCOMES[miss.kind]}: {miss.question}  ({miss.where})"
        yield f"    expected  {miss.expected or '(no answer)'}"
        yield f"    best row  {miss.chosen}  ({miss.confidence:.2f})"
    if report.misses:
        yield ""
    yield " " * 14 + "".join(f"{name:>11}" for name in ("questions", *asdict(report.covered)))
    for name, counts in (("covered", report.covered), ("should decline", report.uncovered)):
        numbers = astuple(counts)
        yield f"{name:14}" + "".join(f"{number:11,}" for number in (sum(numbers), *numbers))
    yield (
        f"\nThe best row was right for {report.first_choice:,} of the covered questions, and "
        f"{report.right_suggestion:,} of their suggestions included the right row. "
        f"The threshold is {report.threshold:g}."
    )
