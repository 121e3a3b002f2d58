"""After tuning: choosing the threshold, and finding the rows that the bot confuses."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..faq_words import strip_accents
from ..modeling_faq import SAIForFAQ
from .rows import Exchange

WEIGHTS = {
    "network": 4.5,
    "topics.row": 3.5,
    "terms.cos": 2.5,
    "terms.shared": 1.3,
    "topics.extra": -1.0,
    "kinds.extra": -1.2,
    "none": 5.5,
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
