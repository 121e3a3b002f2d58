"""Accuracy and speed of accent restoration.

    python benchmarks/accents.py [FILE[:SPLIT]...] [--model M] [--trained-on FILE] [--words N]

It measures the model-written messages, names and addresses in accents_texts/, and then each FILE
of {"text": ...} rows. With :SPLIT, only the rows whose "split" has that value count.
docs/accents.md explains the columns.
"""

import argparse
import random
import re
import time
import unicodedata
from pathlib import Path

import sai
from sai.accents import Restorer, strip_accents
from sai.accents.restorer import BEAMS
from sai.accents.spelling import TONES
from sai.files.text import read_json_lines

TEXTS = Path(__file__).with_name("accents_texts")
WORD = re.compile(r"(?:[^\W\d_][\u0300-\u036f]*)+")
OLD_PLACEMENT = re.compile(f"(o(?=.[ae]$)|u(?=.y$))([{TONES}])(.)")
RETYPED_WORDS = 2_500  # from each file, for partly accented and half-typed text
LONGEST_OPENING = 3  # in words
STROKE = "\u0335"  # stands for the bar of đ, which Unicode does not decompose
MARK = re.compile(r"[\u0300-\u036f]")


def read(location):
    path, split = re.fullmatch(r"(.+?)(?::(\w+))?", str(location)).groups()
    if path.endswith(".txt"):
        texts = [Path(path).read_text(encoding="utf-8")]
    else:
        rows = (row for _, row in read_json_lines(path))
        texts = (
            row.get("text") or row["context"] for row in rows if split in (None, row.get("split"))
        )
    for text in texts:
        yield from filter(WORD.search, unicodedata.normalize("NFC", text).splitlines())


def plain_words(line):
    return tuple(WORD.findall(line.lower()))


def seen_lines(paths):
    """The words of each training line, also without an opening such as "Họ và tên:"."""
    lines = {plain_words(line) for path in paths for line in read(path)}
    return {words[start:] for words in lines for start in range(LONGEST_OPENING + 1)}


def sample(lines, words, seen=()):
    """Random unseen lines, the same in every run, until they hold so many words."""
    lines = [line for line in dict.fromkeys(lines) if plain_words(line) not in seen]
    random.Random(0).shuffle(lines)
    for line in lines:
        if words <= 0:
            return
        words -= len(WORD.findall(line))
        yield line


def spelling(word):
    """One spelling for hòa and hoà."""
    return OLD_PLACEMENT.sub(r"\1\3\2", unicodedata.normalize("NFD", word.lower()))


def partly_accented(line, rng):
    """Half of the words lose their accents: random ones, the first half or the second half."""
    count = len(WORD.findall(line))
    lost = [2 * index < count for index in range(count)]
    rng.choice([rng.shuffle, rng.shuffle, list.reverse, len])(lost)
    return WORD.sub(lambda word: strip_accents(word[0]) if lost.pop() else word[0], line)


def half_typed(line, rng):
    """A bare line in which a third of the words with several marks keep some, as in đoi."""

    def type_word(word):
        letters = unicodedata.normalize("NFD", word[0])
        letters = letters.replace("đ", "d" + STROKE).replace("Đ", "D" + STROKE)
        marks = len(MARK.findall(letters))
        kept = rng.randrange(1, marks) if marks > 1 and rng.random() < 1 / 3 else 0
        keeps = rng.sample([True] * kept + [False] * (marks - kept), marks)
        letters = MARK.sub(lambda mark: mark[0] * keeps.pop(), letters)
        letters = letters.replace("d" + STROKE, "đ").replace("D" + STROKE, "Đ")
        return unicodedata.normalize("NFC", letters)

    return WORD.sub(type_word, line)


def words_of(lines):
    return WORD.findall("\n".join(lines))


def right(lines, restored):
    pairs = zip(words_of(lines), words_of(restored), strict=True)
    return [spelling(word) == spelling(found) for word, found in pairs]


def share(flags):
    return f"{sum(flags) / len(flags):.1%}" if flags else "-"


def measure(restorer, lines, bare_only):
    """One row of the table, by column."""
    bare = [strip_accents(line) for line in lines]
    start = time.perf_counter()
    restored = restorer.restore(bare)
    seconds = time.perf_counter() - start
    scores = right(lines, restored)
    row = {"Words": f"{len(scores):,}", "Right": share(scores)}
    if not bare_only:
        rng = random.Random(0)
        some = list(sample(lines, RETYPED_WORDS))
        typed = [partly_accented(line, rng) for line in some]
        row["Partly accented"] = share(right(some, restorer.restore(typed)))
        typed = [half_typed(line, rng) for line in some]
        pairs = zip(words_of(typed), right(some, restorer.restore(typed)), strict=True)
        row["Half-typed words"] = share([ok for word, ok in pairs if strip_accents(word) != word])
        changed = [new != old for new, old in zip(restorer.restore(lines), lines, strict=True)]
        row["Correct lines changed"] = f"{sum(changed)} of {len(lines):,} ({share(changed)})"
    return row | {"Words a second": f"{len(scores) / seconds:,.0f}"}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", metavar="FILE[:SPLIT]")
    parser.add_argument("--half", choices=["test", "tune"], default="test", help="of our own texts")
    parser.add_argument("--words", type=int, default=12_000, help="the most from each file")
    parser.add_argument("--bare-only", action="store_true", help="only text with no accents")
    parser.add_argument("--trained-on", nargs="*", default=[], help="lines to leave out")
    parser.add_argument("--model")
    parser.add_argument("--device")
    parser.add_argument("--beam-size", type=int, default=BEAMS)
    parser.add_argument("--int8", action="store_true")
    arguments = parser.parse_args()

    model, tokenizer = sai.load(arguments.model, arguments.device)
    model = model.quantize("int8") if arguments.int8 else model
    restorer = Restorer(model, tokenizer, arguments.beam_size)
    restorer.restore(["xin chao"])  # compiles the kernels
    locations = [*sorted(TEXTS.glob(f"*_{arguments.half}.txt")), *arguments.files]
    seen = seen_lines(arguments.trained_on)
    tests = {Path(each).name: list(sample(read(each), arguments.words, seen)) for each in locations}
    del seen

    for index, (name, lines) in enumerate(tests.items()):
        row = measure(restorer, lines, arguments.bare_only)
        if index == 0:
            print("| Text |", " | ".join(row), "|\n|---|" + "--:|" * len(row))
        print("|", " | ".join((name, *row.values())), "|", flush=True)


if __name__ == "__main__":
    main()
