"""Count how often each syllable has a capital in the middle of a sentence.

    python recipes/accents_capitals.py TEXT.jsonl.gz... > accents/capitals.txt

Every file holds {"text": ...} rows. docs/accents.md names the text behind the bundled table.
"""

import math
import re
import sys
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain

from sai.accents.spelling import syllables
from sai.files.text import read_json_lines

AFTER_A_WORD = re.compile(r"(?<=[\w,] )[^\W\d_]+\b")
SMOOTHING = 1  # added to both counts, so that a rare syllable stays near even odds
HEADER = """\
# The natural logarithm of the odds that a syllable in the middle of a sentence has a capital,
# and then the syllables with those odds. recipes/accents_capitals.py counts them."""


def main(paths: Iterable[str]) -> None:
    counts: Counter[str] = Counter()
    for path in paths:
        for _, row in read_json_lines(path):
            counts.update(AFTER_A_WORD.findall(row["text"]))
    groups = defaultdict(list)
    for syllable in sorted(chain.from_iterable(syllables().values())):
        odds = (counts[syllable.title()] + SMOOTHING) / (counts[syllable] + SMOOTHING)
        groups[round(math.log(odds))].append(syllable)
    print(HEADER)
    for log_odds in sorted(groups.keys() - {0}):
        for line in textwrap.wrap(" ".join(groups[log_odds]), 96):
            print(log_odds, line)


if __name__ == "__main__":
    main(sys.argv[1:])
