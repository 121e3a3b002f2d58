"""The FAQs and questions on which taught bots are measured. docs/teach.md describes them."""

import csv
import random
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from sai.faq import Row
from sai.faq_spelling import strip_accents
from sai.files.text import read_json_lines

# The matcher's word lists were written with the first four at hand. Never tune on the others.
TUNING = ("clinic", "bank", "school", "restaurant")
REPORTED = ("gym", "coach", "internet", "apartments")
UNCOVERED = -1
BEFORE = ("Chào shop, ", "ad ơi cho em hỏi ", "Dạ cho mình hỏi chút, ", "alo ", "Bạn ơi ", "")
AFTER = (" ạ", " vậy ạ, em cảm ơn nhiều", " z ad", " nhỉ", " :)) tks", " hả bạn", "")


@dataclass
class Questions:
    rows: list[Row]
    texts: list[str]
    truth: list[int]  # each text's row, or UNCOVERED


def read_faq(name):
    """Each row has two customers' wordings, and some have an uncovered question or two."""
    with (Path(__file__).with_name("faqs") / f"{name}.csv").open(encoding="utf-8") as file:
        table = list(csv.DictReader(file))
    asked = [
        (line[column], number if column in ("reworded", "typed") else UNCOVERED)
        for column in ("reworded", "typed", "near", "unrelated")
        for number, line in enumerate(table)
        if line[column]
    ]
    rows = [Row((line["question"],), line["answer"]) for line in table]
    return Questions(rows, *map(list, zip(*asked, strict=True)))


def as_taught(rows):
    """Each taught question, with and without its accents."""
    texts = [spell(row.questions[0]) for spell in (str, strip_accents) for row in rows]
    return Questions(rows, texts, [*range(len(rows))] * 2)


def carelessly_typed(rows, seed=0):
    """Each taught question among polite words, with some accents lost and often with a slip."""
    chance = random.Random(seed)
    texts = []
    for row in rows:
        lost = chance.choice([0, 0, 0.5, 1])
        words = row.questions[0].rstrip("?").split()
        words = [strip_accents(word) if chance.random() < lost else word for word in words]
        if chance.random() < 0.5:
            place = chance.choice([place for place, word in enumerate(words) if len(word) > 2])
            word, key = words[place], chance.choice("abcdghjklmnstv")
            cut = chance.randrange(len(word) - 1)
            head, (first, second), tail = word[:cut], word[cut : cut + 2], word[cut + 2 :]
            middle = chance.choice([second, second + first, key + second, first + second + key])
            words[place] = head + middle + tail
        texts.append(chance.choice(BEFORE) + " ".join(words) + chance.choice(AFTER))
    return Questions(rows, texts, list(range(len(rows))))


def read_massive(path, split, seed, wordings=5, left_out=0):
    """Some training sentences of each intent as its wordings, and the others of `split` to ask.

    A third of those lose their accents. The answers are mere labels, which give nothing away.
    """
    chance = random.Random(seed)
    records = [record for _, record in read_json_lines(path)]
    texts = defaultdict(list)
    for record in records:
        if record["split"] == "train":
            texts[record["intent"]].append(record["text"])
    usable = sorted(intent for intent in texts if len(texts[intent]) >= wordings)
    intents = chance.sample(usable, len(usable) - left_out)
    rows = [
        Row(tuple(chance.sample(texts[intent], wordings)), f"A{number}")
        for number, intent in enumerate(intents)
    ]
    taught = {question for row in rows for question in row.questions}
    asked = [r for r in records if r["split"] == split and r["text"] not in taught]
    chance.shuffle(asked)
    return Questions(
        rows,
        [r["text"] if number % 3 else strip_accents(r["text"]) for number, r in enumerate(asked)],
        [intents.index(r["intent"]) if r["intent"] in intents else UNCOVERED for r in asked],
    )
