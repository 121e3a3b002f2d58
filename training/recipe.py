"""Recipes: a model, its data and its stages, as checked data."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from ..files.fields import USUAL_COLUMNS, Columns
from .sources import is_hub_dataset

SHIPPED_RECIPES = Path(__file__).parent.parent / "recipes"
MAX_RECIPE_BYTES = 1_000_000
STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)

Name = Annotated[str, Field(pattern=r"^\w[\w-]*$", max_length=64)]  # it becomes a file name
Count = Annotated[int, Field(ge=0, strict=True)]
Size = Annotated[int, Field(gt=0, strict=True)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True, config=STRICT)
class Stage:
    """One run of the trainer. Whether it pretrains or fine-tunes depends only on its data."""

    name: Name
    mix: list[Name] | dict[Name, Positive]  # sources by their size, or each with its weight
    row_length: Annotated[int, Field(ge=8, strict=True)]
    batch_tokens: Size  # in one optimiser step, over all processes
    learning_rate: Positive
    steps: Size | None = None
    epochs: Positive | None = None  # Given both, the stage ends at whichever comes first.
    warmup_steps: Count = 0
    decay_share: Share = 0.5  # of the steps, at the end
    final_learning_rate: Annotated[float, Field(ge=0)] = 0.0
    optimizer: Literal["muon", "adamw"] = "muon"
    adamw_scale: Positive = 0.5  # beside Muon, the embedding's and norms' share of the rate
    weight_decay: Share = 0.05
    join_chats: Share = 0.0  # the chance that a packed chat continues the one before it
    lora_rank: Count = 0

    def __post_init__(self) -> None:
        if not self.mix:
            raise ValueError("`mix` names no source")
        if self.steps is None and self.epochs is None:
            raise ValueError("give `steps` or `epochs`")
        if self.batch_tokens % self.row_length:
            raise ValueError("`batch_tokens` must be a multiple of `row_length`")

    @property
    def batch_rows(self) -> int:
        return self.batch_tokens // self.row_length


@dataclass(frozen=True, config=STRICT)
class RunOptions:
    """How the work is done and watched. These may change when a run resumes."""

    device: Literal["auto", "cpu"] = "auto"
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    micro_batch_tokens: Size = 4096  # the most that one process takes at once
    compile: bool = False
    activation_checkpointing: bool = False
    fsdp: bool = False
    log_every: Size = 10
    validate_every: Size = 500
    validation_tokens: Size = 65_536
    sample_tokens: Count = 0  # the length of the text that is shown at each validation
    save_every: Size = 200
    report_to: tuple[str, ...] = ()


@dataclass(frozen=True, config=STRICT)
class Recipe:
    data: dict[Name, str]
    stages: Annotated[tuple[Stage, ...], Field(min_length=1)]
    model: dict[str, Any] = Field(default_factory=dict)  # the config of a new model
    start_from: str | None = None  # or a trained one, with its own tokenizer
    tokenizer: str | None = None  # for a new model; the starter's by default
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    held_out: Count = 200  # examples kept from each source, and at most 1 in 50
    store_dtype: Literal["float32", "float16", "bfloat16"] = "float32"
    credits: tuple[str, ...] = ()  # the data's origins and licences, for the model card
    columns: Columns = USUAL_COLUMNS
    run: RunOptions = RunOptions()

    def __post_init__(self) -> None:
        names = [stage.name.lower() for stage in self.stages]
        if len(set(names)) < len(names) or {"work", "held_out"} & set(names):
            raise ValueError("stages need different names, other than `work` and `held_out`")
        for stage in self.stages:
            for source in set(stage.mix) - set(self.data):
                raise ValueError(f"stage {stage.name} mixes `{source}`, which [data] lacks")
        if self.start_from and (self.model or self.tokenizer):
            raise ValueError("a trained model to start from brings its own shape and tokenizer")


def read_recipe(
    path: str | Path,
    data: list[str] | tuple[str, ...] = (),
    model: str | None = None,
    tokenizer: str | None = None,
    columns: Columns = USUAL_COLUMNS,
) -> Recipe:
    """Read a TOML file, or a shipped recipe by name, with the command line's changes.

    Each of `data` is `SOURCE=LOCATION`, or the folder that the recipe's data paths start from.
    For a recipe with one source, it may also be just that source's file.
    """
    file = _find_recipe(str(path))
    if file.stat().st_size > MAX_RECIPE_BYTES:
        raise ValueError(f"{path} is too large for a recipe; data goes to `sai finetune` or --data")
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path}: not valid TOML ({error})") from error
    if model:
        table |= {"start_from": model, "model": {}, "tokenizer": None}
    if tokenizer:
        table["tokenizer"] = tokenizer
    if columns != USUAL_COLUMNS:
        table["columns"] = columns
    recipe = checked_recipe(table, str(path))
    return checked_recipe(table | {"data": _locate(recipe.data, data)}, str(path))


def checked_recipe(table: dict[str, Any], origin: str) -> Recipe:
    """A recipe from plain data, or a one-line error that names the wrong key."""
    try:
        return TypeAdapter(Recipe).validate_python(table)
    except ValidationError as error:
        # A misspelt key is also missing, and a bad table of weights is also not a list.
        problems = sorted(error.errors(), key=lambda p: p["type"] in ("missing", "list_type"))
        key = ".".join(str(part) for part in problems[0]["loc"] if "[" not in str(part))
        cause = problems[0]["msg"].removeprefix("Value error, ")
        cause = cause.replace("Unexpected keyword argument", "unknown key")
        raise ValueError(": ".join(filter(None, (origin, key, cause)))) from error


def _find_recipe(path: str) -> Path:
    shipped = {file.stem.lower(): file for file in sorted(SHIPPED_RECIPES.glob("*.toml"))}
    file = Path(path).expanduser()
    if file.is_file():
        return file
    if path.lower() in shipped:
        return shipped[path.lower()]
    names = ", ".join(file.stem for file in shipped.values())
    raise FileNotFoundError(f"{path} is neither a recipe file nor a shipped recipe ({names})")


def _locate(sources: dict[str, str], changes: list[str] | tuple[str, ...]) -> dict[str, str]:
    paths = [Path(change).expanduser() for change in changes if "=" not in change]
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"--data {path}: there is no such file or folder")
    if len(sources) == len(changes) == len(paths) == 1 and paths[0].is_file():
        return dict.fromkeys(sources, str(paths[0]))
    if len(paths) > 1 or not all(path.is_dir() for path in paths):
        raise ValueError(
            f"--data takes one folder, or SOURCE=LOCATION for any of {', '.join(sources)}; got "
            + ", ".join(map(str, paths))
        )
    located = dict(sources)
    for folder in paths:
        for name, location in sources.items():
            if location and not is_hub_dataset(location, folder):
                located[name] = str(folder / Path(location).expanduser())
    for name, _, location in (change.partition("=") for change in changes if "=" in change):
        if name not in sources:
            raise ValueError(f"the recipe has no source `{name}`; it has {', '.join(sources)}")
        located[name] = location
    return located
