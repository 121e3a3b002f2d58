"""A source, tokenised once to disk. The tokens are memory-mapped, so it may exceed the RAM."""

import hashlib
import heapq
import json
import math
import shutil
import struct
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from ..files.chats import Chat
from ..files.fields import USUAL_COLUMNS, Columns
from ..files.groups import in_groups
from ..files.output import new_folder
from ..tokenization_sai import SAITokenizer
from ..tokenization_text import PLAIN, TextRules
from .encoding import decode_document, encode_example
from .sources import DATA_FILES, FORMAT_1_FILES, Example, find_files, read_examples
from .text_rules import FORMAT_1

CORPUS_FORMAT = 1
HELD_OUT_SHARE = 1 / 50
FEWEST_TO_HOLD_OUT_FROM = 20
# If whole documents give too few tokens to validate on, the end of the text is held out instead.
FEWEST_HELD_OUT_TOKENS = 500
END_SHARE = 1 / 10
SHORTEST_END, LONGEST_END = 200, 8192  # in tokens
BELOW_ALL_KEYS = -1
# Only SentencePiece frees the GIL, and it does half of the work, so more threads would not help.
THREADS = 3
BATCH_CHARACTERS = 100_000


def tokenizer_digest(tokenizer: SAITokenizer) -> str:
    added = json.dumps(sorted(tokenizer.get_added_vocab().items())).encode()
    return hashlib.sha256(tokenizer.sp_model.serialized_model_proto() + added).hexdigest()


class Corpus:
    """The examples of one source: all documents or all chats."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        facts = json.loads((folder / "corpus.json").read_text())
        self.chats: bool = facts["chats"]
        self.empty: int = facts["empty"]
        self.digest: str = facts["digest"]
        self._tokens = np.asarray(np.memmap(folder / "tokens.bin", facts["dtype"], mode="r"))
        self.lengths, keys = np.fromfile(folder / "index.bin", np.int64).reshape(-1, 2).T
        self._starts = np.cumsum(self.lengths) - self.lengths
        self.training = np.flatnonzero(keys > facts["last_held_out_key"])
        self.held_out = np.flatnonzero(keys <= facts["last_held_out_key"])

    @classmethod
    def prepare(
        cls,
        location: str,
        tokenizer: SAITokenizer,
        cache: Path,
        held_out: int,
        rules: TextRules = PLAIN,
        columns: Columns = USUAL_COLUMNS,
    ) -> Corpus:
        """Tokenise `location`, unless `cache` already holds it."""
        kinds = FORMAT_1_FILES if rules == FORMAT_1 else DATA_FILES
        found = find_files(location, kinds)
        files = [(file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in found]
        key = [CORPUS_FORMAT, tokenizer_digest(tokenizer), files or location, held_out]
        # A run of state format 1 stored its tokens under a key without these two settings.
        if (rules, columns) != (FORMAT_1, USUAL_COLUMNS):
            key += [rules.name, columns]
        folder = cache / hashlib.sha256(repr(tuple(key)).encode()).hexdigest()[:16]
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / "lock"):  # Of several processes, the first does the work.
            for killed_runs_draft in cache.glob(".sai-draft-*"):
                shutil.rmtree(killed_runs_draft)
            if not folder.exists():
                with new_folder(folder) as draft:
                    examples = read_examples(location, columns, kinds=kinds)
                    _write(draft, examples, tokenizer, rules, held_out)
                    if held_out and rules != FORMAT_1:
                        _hold_out_the_end(draft, tokenizer)
        return cls(folder)

    def read(self, example: int, start: int = 0, limit: int | None = None) -> np.ndarray:
        """At most `limit` tokens of an example, from `start`."""
        first, length = self._starts.item(example), self.lengths.item(example)
        return self._tokens[first + start : first + length][:limit]


def _write(
    folder: Path,
    examples: Iterable[Example],
    tokenizer: SAITokenizer,
    rules: TextRules,
    most_held_out: int,
) -> None:
    dtype = "<i2" if len(tokenizer) <= 2**15 else "<i4"
    # The examples with the lowest hashes are held out: the choice does not depend on the
    # files' order, and all copies of an example fall on the same side.
    lowest: list[tuple[int, int, Example]] = []
    digest = hashlib.sha256()
    count = empty = 0
    chats = None
    examples = tqdm(examples, "tokenising", unit=" examples", delay=2, disable=None)
    with (folder / "tokens.bin").open("wb") as tokens, (folder / "index.bin").open("wb") as index:
        for example, marked in _encode(examples, tokenizer, rules):
            if example.is_empty:
                empty += 1
                continue
            is_chat = not isinstance(example.content, str)
            if chats not in (None, is_chat):
                raise ValueError(f"{example.where}: one source cannot hold documents and chats")
            chats = is_chat
            data = marked.astype(dtype).tobytes()
            key = int.from_bytes(hashlib.blake2b(data, digest_size=7).digest(), "big")
            tokens.write(data)
            index.write(struct.pack("=qq", len(marked), key))
            digest.update(data)
            count += 1
            heapq.heappush(lowest, (-key, count, example))
            if len(lowest) > most_held_out:
                heapq.heappop(lowest)

    wanted = math.ceil(count * HELD_OUT_SHARE) if count >= FEWEST_TO_HOLD_OUT_FROM else 0
    held_out = heapq.nlargest(wanted, lowest)
    _write_held_out(folder, (example.content for _, _, example in held_out))
    facts = {
        "chats": chats,
        "empty": empty,
        "dtype": dtype,
        "digest": digest.hexdigest(),
        "last_held_out_key": -held_out[-1][0] if held_out else BELOW_ALL_KEYS,
    }
    (folder / "corpus.json").write_text(json.dumps(facts))


def _encode(
    examples: Iterable[Example], tokenizer: SAITokenizer, rules: TextRules
) -> Iterator[tuple[Example, np.ndarray]]:
    """Each example with its marked ids, in order. Only a few batches are read ahead."""

    def encode(batch: list[Example]) -> list[tuple[Example, np.ndarray]]:
        return [(example, encode_example(example, tokenizer, rules)) for example in batch]

    batches = in_groups(examples, BATCH_CHARACTERS, lambda each: 1 + sum(map(len, each.texts)))
    with ThreadPoolExecutor(THREADS) as pool:
        for encoded in pool.map(encode, batches, buffersize=THREADS):
            yield from encoded


def _hold_out_the_end(folder: Path, tokenizer: SAITokenizer) -> None:
    """Give a text of few documents, such as one poem or book, something to validate on.

    The document in which the end begins becomes two examples.
    """
    corpus = Corpus(folder)
    total = corpus.lengths.sum()
    size = min(LONGEST_END, int(total * END_SHARE))
    held_out_tokens = corpus.lengths[corpus.held_out].sum()
    if corpus.chats or size < SHORTEST_END or held_out_tokens >= min(size, FEWEST_HELD_OUT_TOKENS):
        return
    ends = np.union1d(corpus.lengths.cumsum(), [total - size])
    keys = np.where(ends > total - size, BELOW_ALL_KEYS, 0)
    index = np.column_stack([np.diff(ends, prepend=0), keys]).astype(np.int64)
    (folder / "index.bin").write_bytes(index.tobytes())
    facts = json.loads((folder / "corpus.json").read_text())
    (folder / "corpus.json").write_text(json.dumps(facts | {"last_held_out_key": BELOW_ALL_KEYS}))
    corpus = Corpus(folder)
    pieces = map(corpus.read, corpus.held_out.tolist())
    _write_held_out(folder, (decode_document(piece, tokenizer) for piece in pieces))


def _write_held_out(folder: Path, contents: Iterable[str | Chat]) -> None:
    with (folder / "held_out.jsonl").open("w", encoding="utf-8") as file:
        for content in contents:
            record = {"text" if isinstance(content, str) else "messages": content}
            file.write(json.dumps(record, ensure_ascii=False) + "\n")
