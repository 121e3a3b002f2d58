"""What a taught bot knows, as `faq.json` holds it."""

import json
from dataclasses import asdict, dataclass
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard

from .search_options import check_range

if TYPE_CHECKING:
    from .modeling_faq import SAIForFAQ

FAQ_FILE = "faq.json"
FORMAT = 1
SUGGESTING = "Có phải bạn muốn hỏi:"
FALLBACK = "Xin lỗi, mình chưa có thông tin để trả lời câu hỏi này."
EVIDENCE = ("network", "cosine", "recall", "precision", "near_miss")  # see `Matcher`

type Lexicon = dict[str, dict[str, str]]


@dataclass(frozen=True)
class Row:
    questions: tuple[str, ...]  # the wordings of one question
    answer: str


@dataclass(frozen=True)
class FAQ:
    rows: tuple[Row, ...]
    fallback: str  # the refusal
    threshold: float  # the least confidence at which the bot answers
    # These two are stored so that a bot still reads and scores as it did when it was taught.
    lexicon: Lexicon  # see `faq_meaning.Reader`
    weights: dict[str, float]  # see `faq_matcher.Matcher`

    def __post_init__(self) -> None:
        check_threshold(self.threshold)
        if not isinstance(self.fallback, str) or not self.fallback.strip():
            raise ValueError("the fallback must be some text")
        if not self.rows:
            raise ValueError("an FAQ needs at least one row")
        for name in (*EVIDENCE, "none"):
            check_range(f"{name} in the weights", self.weights.get(name), Real, -100, 100)
        for number, row in enumerate(self.rows, 1):
            texts = (*row.questions, row.answer)
            if not row.questions or not all(isinstance(text, str) and text for text in texts):
                raise ValueError(f"row {number} must have a question and an answer, both text")

    @classmethod
    def read(cls, file: Path) -> FAQ:
        try:
            stored = json.loads(file.read_text(encoding="utf-8"))
            if (found := stored.pop("format")) != FORMAT:
                raise ValueError(f"it has format {found}, not {FORMAT}; upgrade SAI")
            rows = tuple(Row(tuple(row["questions"]), row["answer"]) for row in stored["rows"])
            return cls(**stored | {"rows": rows})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"{file} cannot be read as a bot's FAQ: {error}") from error

    def write(self, file: Path) -> None:
        text = json.dumps({"format": FORMAT} | asdict(self), ensure_ascii=False, indent=1)
        draft = file.with_name(f".sai-draft-{file.name}")
        draft.write_text(text + "\n", encoding="utf-8")
        draft.replace(file)


def check_threshold(threshold: float) -> None:
    check_range("threshold", threshold, Real, 0, 1)


def is_bot(model: object) -> TypeGuard[SAIForFAQ]:
    """Whether `sai teach` made this model. Remote code has its own copy of the class."""
    return hasattr(model, "faq")
