"""After tuning: choosing the threshold, and finding the rows that the bot confuses."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..faq_spelling import strip_accents
from ..modeling_faq import SAIForFAQ
from .rows import Exchange

WEIGHTS = {
    "network": 3.0,
    "experienced_network": 2.3,
    "experience": -0.4,
    "cosine": 4.4,
    "recall": 2.8,
    "precision": 1.1,
    "shared": 2.1,
    "same_kind": 0.9,
    "other_kind": -0.6,
    "other_subject": -3.8,
    "near_miss": -6.0,
    "none": 4.1,
}
LEAST_THRESHOLD = 0.6


@dataclass(frozen=True)
class Confusion:
    where: str
    question: str
    other: str  # a wording of the row for which the bot takes the question
    confidence: float  # in the right row


def choose_threshold(bot: SAIForFAQ) -> float:
    return LEAST_THRESHOLD


def find_confusions(bot: SAIForFAQ, exchanges: Sequence[Exchange]) -> list[Confusion]:
    """Ask every wording as a customer might: without accents, and among polite words."""
    asked = [f"cho minh hoi {strip_accents(each.question)} a" for each in exchanges]
    confusions = []
    for each, reply in zip(exchanges, bot.replies(asked), strict=True):
        if reply.kind == "answer" and reply.text == each.answer:
            continue
        own = [found for found in reply.candidates if found.answer == each.answer]
        others = [found for found in reply.candidates if found.answer != each.answer]
        if others:
            confidence = own[0].confidence if own else 0.0
            confusions.append(Confusion(each.where, each.question, others[0].question, confidence))
    return confusions
