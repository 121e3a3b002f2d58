"""Asking a bot questions whose right answers are known."""

from dataclasses import dataclass

from ..faq import is_bot
from ..faq_reply import Kind
from ..files.fields import USUAL_COLUMNS, Columns
from ..modeling_faq import SAIForFAQ
from .rows import Data, read_exchanges


@dataclass(frozen=True)
class Miss:
    """A question that did not get its answer, or got one although the FAQ does not cover it."""

    where: str
    question: str
    expected: str | None  # the first wording of the right row; None if the bot should decline
    kind: Kind
    chosen: str  # a wording of the bot's best row
    confidence: float


@dataclass
class Counts:
    right: int = 0
    wrong: int = 0
    suggested: int = 0
    declined: int = 0


@dataclass(frozen=True)
class Report:
    covered: Counts  # of the questions that have an answer
    uncovered: Counts  # of those that the bot should decline; none of them counts as right
    first_choice: int  # covered questions whose best row is right, even if the bot was unsure
    right_suggestion: int  # covered questions whose suggestions include the right row
    threshold: float
    misses: list[Miss]


def evaluate(
    bot: SAIForFAQ, data: Data, threshold: float | None = None, columns: Columns = USUAL_COLUMNS
) -> Report:
    """Ask the questions of a file like the FAQ's, in which an empty answer means "decline"."""
    if not is_bot(bot):
        raise ValueError("this model is not a bot from `sai teach`")
    exchanges = list(read_exchanges(data, columns, empty_answers=True))
    question_of = {row.answer: row.questions[0] for row in bot.faq.rows}
    for each in exchanges:
        if each.answer and each.answer not in question_of:
            raise ValueError(
                f"{each.where}: the bot was not taught this answer; copy the answer from the FAQ, "
                "or leave it empty if the bot should decline"
            )
    covered, uncovered, misses = Counts(), Counts(), []
    first_choice = right_suggestion = 0
    replies = bot.replies([each.question for each in exchanges], threshold)
    for each, reply in zip(exchanges, replies, strict=True):
        counts, best = covered if each.answer else uncovered, reply.candidates[0]
        answered, is_first = reply.kind == "answer", best.answer == each.answer
        counts.right += answered and is_first
        counts.wrong += answered and not is_first
        counts.suggested += reply.kind == "suggestions"
        counts.declined += reply.kind == "refusal"
        first_choice += is_first
        suggested = reply.candidates[: len(reply.suggestions)]
        right_suggestion += any(candidate.answer == each.answer for candidate in suggested)
        if (best.answer if answered else "") != each.answer:
            expected = question_of.get(each.answer)
            misses.append(
                Miss(
                    each.where, each.question, expected, reply.kind, best.question, best.confidence
                )
            )
    threshold = bot.faq.threshold if threshold is None else threshold
    return Report(covered, uncovered, first_choice, right_suggestion, threshold, misses)
