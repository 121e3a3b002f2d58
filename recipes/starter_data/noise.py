"""Text as people really type it: without accents, shortened and with slips."""

import re
import unicodedata
from random import Random

from .reading import written_table

LETTERS = [chr(code) for code in range(0xC0, 0x1EFA) if chr(code).isalpha()]
BARE = {ord(letter): unicodedata.normalize("NFD", letter)[0] for letter in LETTERS}
BARE |= {ord("đ"): "d", ord("Đ"): "D"}

SHORT_FORMS = written_table("abbreviations.txt")
SHORTENED = re.compile(rf"\b(?:{'|'.join(SHORT_FORMS)})\b")

# Both spellings of each pair are correct: hòa and hoà, kỳ and kì.
OLD_TONES = "òa óa ỏa õa ọa òe óe ỏe ùy úy ủy ũy ụy kỳ ký kỷ kỹ lý mỹ"
NEW_TONES = "oà oá oả oã oạ oè oé oẻ uỳ uý uỷ uỹ uỵ kì kí kỉ kĩ lí mĩ"
OTHER_SPELLING = dict(zip(OLD_TONES.split(), NEW_TONES.split(), strict=True))
OTHER_SPELLING |= {new: old for old, new in OTHER_SPELLING.items()}
RESPELT = re.compile(rf"(?<!q)(?:{'|'.join(OTHER_SPELLING)})\b")


def bare(text: str) -> str:
    return text.translate(BARE)


def respell(text: str) -> str:
    return RESPELT.sub(lambda match: OTHER_SPELLING[match[0]], text)


def shorten(text: str, random: Random, chance: float = 0.7) -> str:
    def short_form(match: re.Match[str]) -> str:
        return random.choice(SHORT_FORMS[match[0]]) if random.random() < chance else match[0]

    return SHORTENED.sub(short_form, text)


def slip(text: str, random: Random) -> str:
    """One word is dropped, doubled, left bare or mistyped. Slots such as {t} are kept."""
    words = text.split()
    at = random.randrange(len(words))
    word = words[at]
    if "{" in word or len(words) < 3:
        return text
    cut = random.randrange(len(word))
    dropped = word[:cut] + word[cut + 1 :]
    doubled = word[: cut + 1] + word[cut:]
    telex = bare(word) + random.choice("sfrxj")
    words[at] = random.choice(["", f"{word} {word}", bare(word), dropped, doubled, telex])
    return " ".join(filter(None, words))


def hurried(text: str, random: Random) -> str:
    """A lower-case message with a random selection of all these faults."""
    if random.random() < 0.3:
        text = shorten(text, random)
    if random.random() < 0.1:
        text = slip(text, random)
    return bare(text) if random.random() < 0.5 else text
