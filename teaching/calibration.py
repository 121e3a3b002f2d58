"""After tuning: choosing the threshold, and finding the rows that the bot confuses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..faq_spelling import strip_accents
from ..modeling_faq import SAIForFAQ
from .rows import Exchange

# benchmarks/teach_weights.py fits these.
WEIGHTS = {
    "network": 4.5,
    "cosine": 3.4,
    "recall": 2.5,
    "precision": 2.4,
    "near_miss": -8.1,
    "none": 3.4,
}
LEAST_THRESHOLD, MOST_THRESHOLD = 0.6, 0.85
HIDDEN_ROWS = 200
HIDDEN_ROWS_DECLINED = 0.8
RIVAL = 0.05  # the confidence from which another row counts as a rival


@dataclass(frozen=True)
class Confusion:
    where: str
    question: str
    other: str | None  # a wording of the row that the bot takes it for; None if it is only unsure


def choose_threshold(bot: SAIForFAQ) -> float:
    """Ask for rows while they are hidden: how sure is the bot of answers that must be wrong?

    The more alike an FAQ's rows are, the surer it is, and the higher the threshold has to be.
    """
    rows = bot.faq.rows
    hidden = range(0, len(rows), math.ceil(len(rows) / HIDDEN_ROWS))
    questions = [rows[row].questions[0] for row in hidden]
    confidences = []
    for row, (meaning, similarity) in zip(hidden, bot.read(questions), strict=True):
        others = [match for match in bot.matcher.shortlist(meaning, similarity) if match.row != row]
        confidences.append(bot.matcher.confidences(others).max(initial=0))
    needed = np.quantile(confidences, HIDDEN_ROWS_DECLINED)
    return round(float(np.clip(needed, LEAST_THRESHOLD, MOST_THRESHOLD)), 2)


def find_confusions(bot: SAIForFAQ, exchanges: Sequence[Exchange]) -> list[Confusion]:
    """Ask every wording as a customer might: without accents, and among polite words."""
    asked = [f"cho minh hoi {strip_accents(each.question)} a" for each in exchanges]
    confusions = []
    for each, reply in zip(exchanges, bot.replies(asked), strict=True):
        if (reply.kind, reply.text) != ("answer", each.answer):
            rivals = (
                found.question
                for found in reply.candidates
                if found.answer != each.answer and found.confidence >= RIVAL
            )
            confusions.append(Confusion(each.where, each.question, next(rivals, None)))
    return confusions
