"""A run's output folder, and the record that lets the same command resume in it."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from ..files.output import new_file
from ..tokenization_sai import SAITokenizer
from ..tokenization_text import TextRules
from .checkpoints import last_checkpoint
from .corpus import Corpus, tokenizer_digest
from .recipe import Recipe, Stage
from .text_rules import FORMAT_1

STATE_FORMAT = 2  # Format 1 lacks only `text_rules`.
type Identity = dict[str, Any]  # what a result depends on, as JSON


class RunFolder:
    """NAME/ for each finished stage, held_out/, loss.png, and work/ for tokens and checkpoints."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.work = self.path / "work"
        self.tokens = self.work / "tokens"
        self.plot = self.path / "loss.png"
        self._state_file = self.work / "state.json"

    def output(self, stage: Stage) -> Path:
        return self.path / stage.name

    def checkpoints(self, stage: Stage) -> Path:
        return self.work / "checkpoints" / stage.name

    def check_unused(self) -> None:
        """Refuse a folder that holds anything but a run."""
        names = {entry.name for entry in self.path.iterdir()} if self.path.exists() else set()
        just_made = names == {"work"} and not any(self.work.iterdir())
        if names and not just_made and not self.tokens.is_dir():
            raise FileExistsError(f"{self.path} is not empty, and holds no run to resume")

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Keep other runs out."""
        self.tokens.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.work / "lock").acquire(timeout=0)
        except Timeout:
            raise OSError(f"another run is training in {self.path}") from None
        with held:
            for killed_runs_draft in self.path.glob(".sai-draft-*"):
                shutil.rmtree(killed_runs_draft)
            yield

    def begun_stages(self) -> list[Identity]:
        """The stages that have left anything to lose."""
        return [
            stage
            for stage in self.read_state().get("stages", [])
            if (self.path / stage["name"]).exists()
            or last_checkpoint(self.work / "checkpoints" / stage["name"])
        ]

    def text_rules(self, wanted: TextRules) -> TextRules:
        """A run that began under state format 1 keeps its way of tokenising to its end."""
        recorded = self.read_state().get("text_rules", FORMAT_1.name)
        return FORMAT_1 if recorded == FORMAT_1.name and self.begun_stages() else wanted

    def check(self, start: Identity, stages: list[Identity]) -> None:
        """Refuse a change to anything that the work so far depends on."""
        begun = self.begun_stages()
        if begun:
            self._compare("", self.read_state()["start"], start, begun)
        for number, then in enumerate(begun):
            now = stages[number] if number < len(stages) else {}
            if then["name"] != now.get("name"):
                problem = f"ran stage {then['name']} at this point, not {now.get('name')}"
                raise self._refusal(f"{self.path} {problem}", begun[number:])
            self._compare(f"stage {then['name']}'s ", then, now, begun[number:])

    def record(self, start: Identity, stages: list[Identity], rules: TextRules) -> None:
        state = {"format": STATE_FORMAT, "text_rules": rules.name, "start": start, "stages": stages}
        self.write_state(state)

    def write_state(self, state: Identity) -> None:
        with new_file(self._state_file, overwrite=True) as draft:
            draft.write_text(json.dumps(state, indent=1), encoding="utf-8")

    def keep_held_out(self, name: str, corpus: Corpus) -> None:
        if len(corpus.held_out):
            with new_file(self.path / "held_out" / f"{name}.jsonl", overwrite=True) as draft:
                shutil.copyfile(corpus.folder / "held_out.jsonl", draft)

    def remove(self) -> None:
        """Delete what the run wrote. If anything else was put into the folder, that stays."""
        stages = self.read_state().get("stages", [])
        sources = {name for stage in stages for name in stage["mix"]}
        for file in (self.plot, *(self.path / "held_out" / f"{name}.jsonl" for name in sources)):
            file.unlink(missing_ok=True)
        for folder in (*(self.path / stage["name"] for stage in stages), self.work):
            shutil.rmtree(folder, ignore_errors=True)
        for folder in (self.path / "held_out", self.path):
            with suppress(OSError):
                folder.rmdir()

    def read_state(self) -> Identity:
        if not self._state_file.exists():
            return {}
        state = json.loads(self._state_file.read_text(encoding="utf-8"))
        if state.get("format") not in range(1, STATE_FORMAT + 1):
            raise ValueError(
                f"{self.path} holds training state of format {state.get('format')}, and this "
                f"version of SAI resumes only formats up to {STATE_FORMAT}"
            )
        return state

    def _compare(self, owner: str, then: Identity, now: Identity, affected: list[Identity]) -> None:
        if changed := ", ".join(key for key in then | now if then.get(key) != now.get(key)):
            problem = f"{owner}{changed} changed since the run in {self.path} began"
            raise self._refusal(problem, affected)

    def _refusal(self, problem: str, affected: list[Identity]) -> ValueError:
        """Name only the folders of the stages that the change affects, so the others are kept."""
        parents = (self.path, self.work / "checkpoints")
        folders = [parent / stage["name"] for stage in affected for parent in parents]
        saved = " and ".join(str(folder) for folder in folders if folder.exists())
        return ValueError(
            f"{problem}; undo the change, choose another --out, or delete {saved} to train again "
            "from there"
        )


def start_identity(recipe: Recipe, model: torch.nn.Module, tokenizer: SAITokenizer) -> Identity:
    """What all stages depend on. Contents count, not paths, so that files may move."""
    return {
        "tokenizer": tokenizer_digest(tokenizer),
        "model": model_identity(recipe.model, model if recipe.start_from else None),
        "seed": recipe.seed,
        "held_out": recipe.held_out,
        "store_dtype": recipe.store_dtype,
    }


def model_identity(settings: dict[str, Any], trained: torch.nn.Module | None) -> str:
    """A new model's settings, and a digest of a trained one's weights."""
    weights = hashlib.sha256()
    for tensor in () if trained is None else trained.state_dict().values():
        weights.update(tensor.contiguous().flatten().view(torch.uint8).numpy())
    return json.dumps(settings, sort_keys=True, default=str) + weights.hexdigest()


def stage_identity(stage: Stage, corpora: dict[str, Corpus]) -> Identity:
    return asdict(stage) | {"data": [corpora[name].digest for name in stage.mix]}
