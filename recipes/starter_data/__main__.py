"""Build the files that recipes/starter.toml names under DATA/starter.

python -m recipes.starter_data DATA DATA/starter
"""

import argparse
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from random import Random

from sai.files.output import new_folder

from . import lines
from .chats import Asker, Questions, Record, test_questions, training_chats
from .names import People, addresses, read_places
from .noise import bare
from .reading import read_articles, read_records
from .topics import Titles, near_misses, phrases, proper_names, taught_topics

PEOPLE = 90_000
SENTENCES = 20_000  # from Wikipedia, among the lines
PUBLIC_COPIES, WRITTEN_COPIES = 2, 5  # each copy is varied
TESTS_A_GROUP = 2_000


def build(
    sources: Path, topic_count: int, turn_count: int, random: Random
) -> Iterator[tuple[str, Iterable[Record]]]:
    """The name and the records of each file."""
    articles = read_articles(sources)
    paragraphs = list(articles.values())
    named = list(proper_names(paragraphs))
    people = People(sources, random)
    public, written = lines.public_lines(sources), lines.written_lines()

    everyday = public * PUBLIC_COPIES + written * WRITTEN_COPIES
    vietnamese_names = [name for name in named if " " in name and bare(name) != name]
    documents = [
        *(lines.vary(line, people, random) for line in everyday),
        *lines.name_lines(people, vietnamese_names, PEOPLE),
        *(lines.address_line(each, random) for each in addresses(read_places(sources), random)),
        *random.sample(list(lines.later_sentences(paragraphs)), SENTENCES),
    ]
    yield "lines", ({"text": text} for text in documents)

    messages = public + written * 3
    topics = taught_topics(sources, topic_count)
    yield "topics", ({"names": topic.names, "sentence": topic.sentence} for topic in topics)

    candidates = {
        "title": [*articles, *(row["title"] for row in read_records(sources / "topics.jsonl.gz"))],
        "near miss": near_misses(topics, random),
        "name": [*named, *(people.full_name() for _ in range(8_000))],
        "phrase": phrases(messages, random),
    }
    titles = Titles(topics)
    untaught = {kind: titles.untaught(names) for kind, names in candidates.items()}
    trainer = Asker(topics, Questions.select(untaught, held_out=False), random)
    turns = list(trainer.turns(turn_count, messages))
    random.shuffle(turns)
    yield "chats", training_chats(trainer, turns)

    tester = Asker(topics, Questions.select(untaught, held_out=True), random)
    yield "tests", test_questions(tester, turns, TESTS_A_GROUP)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sources", type=Path, help="the folder of the public data")
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument(
        "--topics", type=int, default=1_400, help="how many of Wikipedia's to teach"
    )
    parser.add_argument("--turns", type=int, default=180_000, help="questions in the chats")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    encode = json.JSONEncoder(ensure_ascii=False).encode
    with new_folder(arguments.out) as folder:
        files = build(arguments.sources, arguments.topics, arguments.turns, Random(arguments.seed))
        for name, records in files:
            rows = [f"{encode(record)}\n" for record in records]
            with (folder / f"{name}.jsonl").open("w", encoding="utf-8") as file:
                file.writelines(rows)
            print(f"{name}.jsonl: {len(rows):,} records")


if __name__ == "__main__":
    main()
