"""Accuracy and speed of accent restoration.

    python benchmarks/accents.py TEST.jsonl... [--train TRAIN.jsonl.gz...] [--model M]

Every file holds {"text": ...} rows. Each line of a test text loses its accents and is restored.
A word is a run of letters, so a syllable; numbers and punctuation do not count. It is right if it
comes back as it was, with "hòa" and "hoà" taken as one spelling. "Syllables" leaves out the words
that cannot be Vietnamese, such as "Paris", which are easy. The baseline gives each word its most
frequent form in the training files, less any line that is also in a test.
"""

import argparse
import re
import time
import unicodedata
from collections import Counter

import sai
from sai.accents import Restorer, strip_accents
from sai.accents.restorer import BEAMS
from sai.accents.spelling import TONES, syllables
from sai.files.text import read_json_lines

WORD = re.compile(r"(?:[^\W\d_][\u0300-\u036f]*)+")
OLD_PLACEMENT = re.compile(f"(o(?=.[ae]$)|u(?=.y$))([{TONES}])(.)")


def read(path):
    for _, row in read_json_lines(path):
        yield from filter(str.strip, unicodedata.normalize("NFC", row["text"]).splitlines())


def spelling(word):
    """One spelling for hòa and hoà."""
    return OLD_PLACEMENT.sub(r"\1\3\2", unicodedata.normalize("NFD", word.lower()))


def most_frequent_forms(paths, unseen):
    counts = Counter()
    for path in paths:
        for line in read(path):
            if line not in unseen:
                counts.update(WORD.findall(line.lower()))
    merged = Counter()
    for word, count in counts.items():
        merged[spelling(word)] += count
    return {strip_accents(word): word for word, _ in reversed(merged.most_common())}


def accuracy(pairs):
    return f"{sum(spelling(a) == spelling(b) for a, b in pairs) / len(pairs):.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tests", nargs="+")
    parser.add_argument("--train", nargs="*", default=[])
    parser.add_argument("--model")
    parser.add_argument("--beam-size", type=int, default=BEAMS)
    parser.add_argument("--int8", action="store_true")
    arguments = parser.parse_args()

    model, tokenizer = sai.load(arguments.model)
    model = model.quantize("int8") if arguments.int8 else model
    restorer = Restorer(model, tokenizer, arguments.beam_size)
    restorer.restore(["xin chao"])  # compiles the kernels
    tests = {path: list(read(path)) for path in arguments.tests}
    forms = most_frequent_forms(arguments.train, set().union(*tests.values()))

    print("| Text | Words | Right | Syllables right | Baseline | Words a second |")
    print("|---|--:|--:|--:|--:|--:|")
    for path, lines in tests.items():
        bare = [strip_accents(line) for line in lines]
        start = time.perf_counter()
        restored = restorer.restore(bare)
        seconds = time.perf_counter() - start
        words, typed, found = (WORD.findall("\n".join(each)) for each in (lines, bare, restored))
        pairs = list(zip(words, found, strict=True))
        vietnamese = [pair for pair in pairs if strip_accents(pair[0]).lower() in syllables()]
        guesses = [forms.get(word.lower(), word) for word in typed]
        baseline = accuracy(list(zip(words, guesses, strict=True))) if forms else "-"
        cells = f"{len(words):,}", accuracy(pairs), accuracy(vietnamese), baseline
        print("|", " | ".join((path, *cells, f"{len(words) / seconds:,.0f}")), "|", flush=True)


if __name__ == "__main__":
    main()
