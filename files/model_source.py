"""Where a model's files are: in a folder, on the Hub, or only in the Hub's cache on this disk."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import (
    EntryNotFoundError,
    GatedRepoError,
    OfflineModeIsEnabled,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from transformers.utils import cached_file

HUB_ID = re.compile(r"(?P<id>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>[\w./-]+))?", re.ASCII)
# How long to wait for the Hub's first answer, with and without a copy to fall back on.
SECONDS_IF_CACHED, SECONDS_OTHERWISE = 1.5, 30


@dataclass(frozen=True)
class ModelSource:
    name: str  # a folder, or a Hub id
    revision: str | None = None
    cached_id: str | None = None  # the Hub id, when `name` is the folder of its cached copy

    def __str__(self) -> str:
        """A name that `locate` takes."""
        name = self.cached_id or self.name
        return f"{name}@{self.revision}" if self.revision else name

    @property
    def options(self) -> dict[str, Any]:
        """For `from_pretrained`, after `name`."""
        return {"revision": self.revision or "main"}

    def file(self, name: str) -> Path | None:
        """One of the model's files, downloaded if need be; None if it has no such file."""
        options = self.options | {"_raise_exceptions_for_missing_entries": False}
        path = cached_file(self.name, name, **options)
        return Path(path) if path else None


def locate(model: str | Path, revision: str | None = None) -> ModelSource:
    """Find a folder, or a Hub model given as `owner/name` or `owner/name@revision`."""
    path = Path(model).expanduser()
    if path.is_file():
        raise NotADirectoryError(f"{model} is a file; name the folder that holds the model")
    if path.is_dir() and model != "":
        if revision:
            raise ValueError(f"{model} is a folder, and only a model on the Hub has revisions")
        return ModelSource(str(path))
    match = HUB_ID.fullmatch(model) if isinstance(model, str) else None
    if not match:
        raise FileNotFoundError(
            f"'{model}' is neither a folder nor a Hub id of the form owner/name"
        )
    if revision and match["revision"]:
        raise ValueError(f"the revision is given twice: in {model}, and as {revision!r}")
    revision = revision or match["revision"]
    # Otherwise a mistyped folder could load a stranger's model of the same name.
    if Path(match["owner"]).is_dir() and not revision:
        raise FileNotFoundError(
            f"there is no folder {model} (for the Hub's model of that name, write {model}@main)"
        )
    return _on_the_hub(match["id"], revision)


def _on_the_hub(name: str, revision: str | None) -> ModelSource:
    """Ask the Hub once. Left to itself, Transformers would retry for every file of the model."""
    weights = ("model.safetensors", "model.safetensors.index.json")
    found = (try_to_load_from_cache(name, file, revision=revision) for file in weights)
    cached = next((Path(path).parent for path in found if isinstance(path, str)), None)
    error = _ask_hub(name, revision, SECONDS_IF_CACHED if cached else SECONDS_OTHERWISE)
    if error is None or isinstance(error, EntryNotFoundError):
        return ModelSource(name, revision)
    if cached:
        if not isinstance(error, OfflineModeIsEnabled):
            logger = logging.getLogger(__name__)
            logger.warning("The Hub did not supply %s, so the cached copy is used.", name)
        # Given an id, the Hub's client would wait three seconds on a request of its own, even with
        # `local_files_only`. Given the folder, it is never called.
        return ModelSource(str(cached), revision, cached_id=name)
    if isinstance(error, RevisionNotFoundError):
        raise FileNotFoundError(f"the Hub's model {name} has no revision {revision!r}")
    if isinstance(error, GatedRepoError):
        raise PermissionError(
            f"{name} is gated; accept its terms on the Hub, and run `hf auth login`"
        )
    if isinstance(error, RepositoryNotFoundError):
        raise FileNotFoundError(
            f"there is no folder {name}, and no model of that name on the Hub; "
            "for a private model, run `hf auth login`"
        )
    raise ConnectionError(f"there is no folder {name}, and the Hub cannot be reached: {error}")


def _ask_hub(name: str, revision: str | None, seconds: float) -> Exception | None:
    """What went wrong, if anything. It runs in a thread, as no timeout covers a name look-up."""
    outcome: SimpleQueue[Exception | None] = SimpleQueue()
    url = hf_hub_url(name, "config.json", revision=revision)

    def ask() -> None:
        try:
            get_hf_file_metadata(url, timeout=seconds)
            outcome.put(None)
        except Exception as error:
            outcome.put(error)

    Thread(target=ask, daemon=True).start()
    try:
        return outcome.get(timeout=seconds)
    except Empty:
        return TimeoutError(f"no answer in {seconds} s")
