"""A source, tokenised once to disk. The tokens are memory-mapped, so it may exceed the RAM."""

import hashlib
import heapq
import json
import math
import shutil
import struct
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from ..files.output import new_folder
from .encoding_pool import encode_in_parallel
from .sources import Example, find_files, read_examples

CORPUS_FORMAT = 1
HELD_OUT_SHARE = 1 / 50
FEWEST_TO_HOLD_OUT_FROM = 20


def tokenizer_digest(tokenizer: Any) -> str:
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
    def prepare(cls, location: str, tokenizer: Any, cache: Path, held_out: int) -> "Corpus":
        """Tokenise `location`, unless `cache` already holds it."""
        files = [
            (f.resolve(), f.stat().st_size, f.stat().st_mtime_ns) for f in find_files(location)
        ]
        key = (CORPUS_FORMAT, tokenizer_digest(tokenizer), files or location, held_out)
        folder = cache / hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / "lock"):  # of several processes, the first does the work
            for unfinished in cache.glob(".sai-draft-*"):  # a killed run's
                shutil.rmtree(unfinished)
            if not folder.exists():
                with new_folder(folder) as draft:
                    _write(draft, location, tokenizer, held_out)
        return cls(folder)

    def read(self, example: int, start: int = 0, limit: int | None = None) -> np.ndarray:
        """At most `limit` tokens of an example, from `start`."""
        first, length = self._starts.item(example), self.lengths.item(example)
        return self._tokens[first + start : first + length][:limit]


def _write(folder: Path, location: str, tokenizer: Any, most_held_out: int) -> None:
    dtype = "<i2" if len(tokenizer) <= 2**15 else "<i4"
    # The examples with the lowest hashes are held out: the choice does not depend on the
    # files' order, and all copies of an example fall on the same side.
    lowest: list[tuple[int, int, Example]] = []
    digest = hashlib.sha256()
    count = empty = 0
    chats = None
    examples = tqdm(read_examples(location), "tokenising", unit=" examples", delay=2, disable=None)
    with (folder / "tokens.bin").open("wb") as tokens, (folder / "index.bin").open("wb") as index:
        for example, marked in encode_in_parallel(examples, tokenizer):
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
    with (folder / "held_out.jsonl").open("w", encoding="utf-8") as file:
        for _, _, example in held_out:
            record = {"messages" if chats else "text": example.content}
            file.write(json.dumps(record, ensure_ascii=False) + "\n")
    facts = {
        "chats": chats,
        "empty": empty,
        "dtype": dtype,
        "digest": digest.hexdigest(),
        "last_held_out_key": -held_out[-1][0] if held_out else -1,
    }
    (folder / "corpus.json").write_text(json.dumps(facts))
