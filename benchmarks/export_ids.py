"""How often the exported tokenizers give exactly our ids, on your own paragraphs and chats.

    python benchmarks/export_ids.py DATA_FOLDER [--model M] [--samples 2000]

It samples each JSON Lines file below the folder (`text`, `context` or `messages` records), and
needs llama-server on PATH.
"""

import argparse
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from transformers import AutoTokenizer

import sai
from sai.export.formats import export_gguf, export_llama
from sai.files.text import read_json_lines

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from llama_server import chat_ids, llama_server, text_ids


def examples(file: Path) -> Iterator[Any]:
    """Passages of up to three lines, and chats that go on to a second question."""
    for _, record in read_json_lines(file):
        if "messages" in record:
            yield [*record["messages"], record["messages"][0]]
        elif text := record.get("text") or record.get("context"):
            lines = text.splitlines()
            yield from ("\n".join(lines[n : n + 3]) for n in range(0, len(lines), 3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--samples", type=int, default=2000, help="from each file")
    arguments = parser.parse_args()

    _, ours = sai.load(arguments.model, "cpu")
    results: dict[str, list[tuple[bool, bool]]] = {"passages": [], "chats": []}
    with TemporaryDirectory() as scratch:
        export_llama(arguments.model, Path(scratch, "llama"))
        export_gguf(arguments.model, Path(scratch, "model.gguf"))
        fast = AutoTokenizer.from_pretrained(Path(scratch, "llama"))
        with llama_server(Path(scratch, "model.gguf")) as post:
            for file in sorted(arguments.data.rglob("*.jsonl*")):
                found = list(examples(file))
                for item in random.Random(0).sample(found, min(len(found), arguments.samples)):
                    if isinstance(item, str):
                        kind, expected = "passages", ours.encode(item)
                        theirs = fast.encode(item, verbose=False), text_ids(post, item)
                    else:
                        kind, expected = "chats", ours.encode_chat(item, True)[0]
                        rendered = fast.apply_chat_template(item, add_generation_prompt=True)
                        theirs = rendered["input_ids"], chat_ids(post, item)
                    results[kind].append((theirs[0] == expected, theirs[1] == expected))

    print("| | Count | Llama folder | llama.cpp |\n|---|--:|--:|--:|")
    for kind, rows in results.items():
        shares = [f"{sum(column) / len(rows):.2%}" for column in zip(*rows, strict=True)]
        print(f"| {kind} | {len(rows):,} | {' | '.join(shares)} |")


if __name__ == "__main__":
    main()
