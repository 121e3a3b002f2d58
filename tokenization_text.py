"""Text as SAI reads it: what looks the same on a screen gets the same tokens."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

# A noncharacter. The chat template puts it around a message that spells a special token; the
# tokenizer reads what lies between as plain text, and never encodes the mark itself.
QUOTE = "\ufdd0"

# The contents of character classes, written so that Python and `tokenizers` read them alike.
_SPACES = "\u00a0\u2000-\u200a\u202f\u205f\u2800\u3000\u3164\uffa0"
_CONTROLS = "\x01-\x08\x0e-\x1f\x7f-\x84\x86-\x9f"
_ZERO_WIDTH = "\u00ad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufeff"
_SELECTORS = "\ufe00-\ufe0f\U000e0100-\U000e01ef"
_TAGS = "\U000e0000-\U000e007f"
_EMOJI = (
    "\u00a9\u00ae\u203c\u2049\u2122\u2139\u2194-\u21aa\u231a-\u2328\u23cf-\u23fa\u24c2"
    "\u25aa-\u27bf\u2934\u2935\u2b05-\u2b55\u3030\u303d\u3297\u3299\U0001f000-\U0001faff"
)

ODD_SPACE = re.compile(f"[{_SPACES}]")
EMOJI = re.compile(f"[{_EMOJI}]")
# An invisible character, unless it is part of an emoji. Each exception looks back over the match.
INVISIBLE = re.compile(
    f"[{_CONTROLS}{_ZERO_WIDTH}{_SELECTORS}{_TAGS}]"
    f"(?<![{_EMOJI}][\ufe0e\ufe0f\u200d])"  # a selector or a joiner after an emoji
    f"(?<![{_EMOJI}]\ufe0f\u200d)"  # a joiner after both
    "(?!(?<=\ufe0f)\u20e3)"  # the selector of a keycap
    f"(?<![\U0001f3f4{_TAGS}][{_TAGS}])"  # the tags that make a black flag a region's
    f"[{_TAGS}]*"
)
# What is stripped from the ends of a message: white space, and all that reads as it or as nothing.
BLANKS = "".join(
    re.findall(rf"[\s{_SPACES}{_CONTROLS}{_ZERO_WIDTH}]", "".join(map(chr, range(0x10000))))
)

# Python sorts the accents of one letter in quadratic time, so thousands of them go in parts.
_PILE_OF_MARKS = re.compile(r"([^\w\x00-\x7f]{64})")


def normalize(text: str) -> str:
    """Text as SAI reads it: in lower case, with composed accents and nothing invisible."""
    return fold_case(visible_text(text))


def visible_text(text: str) -> str:
    """Make every kind of space a plain one, and drop the characters that show nothing."""
    return INVISIBLE.sub("", ODD_SPACE.sub(" ", text.replace(QUOTE, "")))


def fold_case(text: str) -> str:
    """Lower case with composed accents, and đ for its look-alike ð."""
    return compose(text.replace(QUOTE, "").lower().replace("ð", "đ"))


def compose(text: str) -> str:
    if unicodedata.is_normalized("NFC", text):
        return text
    return "".join(unicodedata.normalize("NFC", part) for part in _PILE_OF_MARKS.split(text))


@dataclass(frozen=True)
class TextRules:
    """How text is prepared for SentencePiece. Only training departs from the defaults."""

    name: str
    context: Callable[[str], str] = normalize  # for questions and system text
    learned: Callable[[str], str] = normalize  # for answers and documents
    blanks: str | None = BLANKS  # stripped from the ends of a message
    weights: bool = True  # whether an answer with "weight": 0 is only context


PLAIN = TextRules("plain")
