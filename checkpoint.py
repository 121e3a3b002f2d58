"""Strict loading and self-contained saving, for every model family."""

import json
import re
import shutil
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError

if TYPE_CHECKING:  # a tokenizer loads without the modelling code
    from transformers import PreTrainedModel

_WEIGHTS_FILE = re.compile(r"model(-\d{5}-of-\d{5})?\.safetensors(\.index\.json)?")
# The data files that saving a model and its tokenizer writes.
MODEL_FILE = re.compile(
    rf"{_WEIGHTS_FILE.pattern}|tokenizer\.model|chat_template\.jinja"
    r"|(config|generation_config|tokenizer|tokenizer_config|added_tokens|faq)\.json"
)
# Those, and the files that other tools write. A loader would read any that an earlier model left.
LOADED_FILE = re.compile(
    rf"{MODEL_FILE.pattern}|(adapter_config|special_tokens_map)\.json"
    r"|(model|pytorch_model|adapter_model)[\w.-]*\.(safetensors|bin)(\.index\.json)?"
)
_LFS_POINTER = b"version https://git-lfs"


class StagedSaving:
    """For a config, tokenizer or model: write the files aside, then move them into the folder.

    So a failed save spoils nothing, and the folder may be the very one that holds this code, or
    the weights that are mapped into memory.
    """

    def save_pretrained(self: Any, save_directory: Any, *args: Any, **kwargs: Any) -> Any:
        folder = Path(save_directory)
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".sai-draft-", dir=folder) as scratch:
            draft = Path(scratch, folder.resolve().name)  # `push_to_hub=True` reads the name
            paths = super().save_pretrained(str(draft), *args, **kwargs)  # type: ignore[misc]
            follow_umask(draft)
            names = {file.relative_to(draft) for file in draft.rglob("*") if file.is_file()}
            for name in names:
                (folder / name).parent.mkdir(exist_ok=True)
                (draft / name).replace(folder / name)
        if any(_WEIGHTS_FILE.fullmatch(str(name)) for name in names):
            # An earlier save may have other shards, which a loader could take for these.
            for file in folder.iterdir():
                if _WEIGHTS_FILE.fullmatch(file.name) and Path(file.name) not in names:
                    file.unlink()
        return paths and tuple(str(folder / Path(path).relative_to(draft)) for path in paths)


class StrictCheckpoint(StagedSaving):
    """For a model, before `PreTrainedModel` among its bases: every tensor comes from the file."""

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        # Transformers would otherwise fetch kernels from the Hub, even one that config.json names.
        options = {"use_kernels": False, "attn_implementation": None, **kwargs}
        options["use_safetensors"] = True
        with explain_load_errors(pretrained_model_name_or_path):
            return super().from_pretrained(pretrained_model_name_or_path, *args, **options)  # type: ignore[misc]

    @classmethod
    def _load_pretrained_model(
        cls,
        model: PreTrainedModel,
        state_dict: Any,
        checkpoint_files: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        for file in checkpoint_files or ():  # an index or config.json can name any file
            if not str(file).endswith(".safetensors"):
                raise ValueError(f"{file} is not safetensors, and pickled weights are not loaded")
        load = super()._load_pretrained_model  # type: ignore[misc]
        return load(model, state_dict, checkpoint_files, *args, **kwargs)

    @classmethod
    def _finalize_model_loading(
        cls, model: PreTrainedModel, load_config: Any, loading_info: Any
    ) -> Any:
        """This is where Transformers fills the gaps with random numbers, and only warns."""
        model._adjust_missing_and_unexpected_keys(loading_info)
        faults = _faults(model, loading_info, load_config.ignore_mismatched_sizes)
        if faults:
            source = load_config.pretrained_model_name_or_path or "the state dict"
            raise ValueError(f"the weights of {source} do not fit its config: {'; '.join(faults)}")
        return super()._finalize_model_loading(model, load_config, loading_info)  # type: ignore[misc]

    def save_pretrained(self: Any, save_directory: Any, *args: Any, **kwargs: Any) -> None:
        # A loaded config may name another's files. Saving names those that it writes.
        vars(self.config).pop("auto_map", None)
        super().save_pretrained(save_directory, *args, **kwargs)


def follow_umask(folder: Path) -> None:
    """Give the weights the permissions of the config: safetensors lets only the owner read them."""
    for file in folder.glob("*.safetensors"):
        with suppress(OSError):  # some file systems have no permissions
            shutil.copymode(folder / "config.json", file)


def read_settings(file: Path) -> dict[str, Any]:
    try:
        settings = json.loads(file.read_text(encoding="utf-8"))  # as Transformers reads it
    except ValueError as error:
        raise ValueError(f"{file} is not a valid JSON object ({error})") from error
    if not isinstance(settings, dict):
        raise ValueError(f"{file} is not a valid JSON object")
    return settings


@contextmanager
def explain_load_errors(source: Any) -> Iterator[None]:
    """If loading fails, look for the damaged file, which the libraries' errors do not name."""
    try:
        yield
    except Exception as error:
        for file in sorted(Path(source).glob("*")) if source else ():
            if MODEL_FILE.fullmatch(file.name):
                _check_file(file)
        if isinstance(error, SafetensorError):
            raise ValueError(
                f"the safetensors weights of {source} are damaged or cut short; copy or download "
                f"them again ({error})"
            ) from error
        raise


def check_tokenizer(tokenizer: Sized, vocab_size: int) -> None:
    """Refuse a tokenizer that can produce ids for which the model has no embedding."""
    if not hasattr(tokenizer, "apply_chat_template"):
        raise ValueError("text needs the model's tokenizer, as in generate(prompt, tokenizer, ...)")
    if len(tokenizer) > vocab_size:
        raise ValueError(
            f"the tokenizer has {len(tokenizer):,} tokens, but the model's embedding has only "
            f"{vocab_size:,} rows; use the tokenizer that the model was trained with"
        )


def _check_file(file: Path) -> None:
    with file.open("rb") as stream:
        if stream.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise ValueError(
                f"{file} is a Git LFS pointer, not the file itself; run `git lfs pull` in the clone"
            )
    if file.suffix == ".json":
        read_settings(file)


def _faults(model: PreTrainedModel, report: Any, any_shape: bool) -> list[str]:
    misshapen = {
        name: f"{name} is {list(found)} instead of {list(expected)}"
        for name, found, expected in report.mismatched_keys
    }
    missing = set(report.missing_keys)
    faults = []
    for head, embedding in model.all_tied_weights_keys.items():
        pair = {head, embedding}
        if pair & missing:  # a file needs only one of a tied pair
            missing.discard(head if head in missing else embedding)
        elif not pair & misshapen.keys():
            first, second = map(model.get_parameter, pair)
            if not (first.is_meta or second.is_meta or first.equal(second.to(first.device))):
                faults.append(f"{head} differs from {embedding}, to which it is tied")
    if missing:
        faults.append(f"missing {_first_few(missing)}")
    if report.unexpected_keys:
        faults.append(f"unexpected {_first_few(report.unexpected_keys)}")
    if misshapen and not any_shape:
        faults.append(_first_few(misshapen.values()))
    return faults


def _first_few(items: Iterable[str], limit: int = 4) -> str:
    ordered = sorted(items)
    rest = f" and {len(ordered) - limit} more" if len(ordered) > limit else ""
    return ", ".join(ordered[:limit]) + rest
