"""A bot's three kinds of reply: a taught answer, suggestions or a refusal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from .faq import SUGGESTING
from .faq_matcher import Candidate
from .generate import Alternative, Answer
from .tokenization_sai import IM_END, SAITokenizer

CANDIDATES = 3
WORTH_SUGGESTING = 0.2  # the confidence that the best row needs
WORTH_LISTING = 0.03  # and that the others need beside it

type Kind = Literal["answer", "suggestions", "refusal"]


@dataclass(frozen=True)
class Reply(Answer):
    """Its `score` is the confidence in the best row."""

    kind: Kind
    suggestions: tuple[str, ...]  # the taught questions that `text` lists, if it is of that kind
    candidates: tuple[Candidate, ...]  # best first, whatever the kind


def make_reply(
    ranking: Sequence[Candidate],
    threshold: float,
    fallback: str,
    tokenizer: SAITokenizer,
    prompt_tokens: int,
) -> Reply:
    candidates = tuple(ranking[:CANDIDATES])
    confidence = candidates[0].confidence
    kind: Kind = "refusal"
    text = fallback
    suggestions: tuple[str, ...] = ()
    if confidence >= threshold:
        kind, text = "answer", candidates[0].answer
    elif confidence >= WORTH_SUGGESTING:
        likely = (each for each in candidates if each.confidence >= WORTH_LISTING)
        suggestions = tuple(each.question for each in likely)
        kind, text = "suggestions", "\n- ".join([SUGGESTING, *suggestions])
    # Byte pieces spell any text exactly, while the tokenizer's other pieces are in lower case.
    ids = [*tokenizer.sp_model.piece_to_id([f"<0x{byte:02X}>" for byte in text.encode()]), IM_END]
    spoken = Alternative(text, ids, confidence, "stop")
    return Reply(
        **vars(spoken),
        prompt_tokens=prompt_tokens,
        completion_tokens=len(ids),
        best=(spoken,),
        kind=kind,
        suggestions=suggestions,
        candidates=candidates,
    )
