"""Strict loading and self-contained saving, for every model family."""

import re
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from safetensors import SafetensorError

_WEIGHTS_FILE = re.compile(r"model(-\d{5}-of-\d{5})?\.safetensors(\.index\.json)?")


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
            names = {file.relative_to(draft) for file in draft.rglob("*") if file.is_file()}
            for name in names:
                (folder / name).parent.mkdir(exist_ok=True)
                (draft / name).replace(folder / name)
        if any(_WEIGHTS_FILE.fullmatch(str(name)) for name in names):
            for file in folder.iterdir():  # an earlier save, sharded otherwise, could be loaded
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
        try:
            return super().from_pretrained(pretrained_model_name_or_path, *args, **options)  # type: ignore[misc]
        except SafetensorError as error:
            raise ValueError(
                f"the safetensors weights of {pretrained_model_name_or_path} are damaged or cut "
                f"short; copy or download them again ({error})"
            ) from error

    @classmethod
    def _load_pretrained_model(
        cls, model: Any, state_dict: Any, checkpoint_files: Any, *args: Any, **kwargs: Any
    ) -> Any:
        for file in checkpoint_files or ():  # an index or config.json can name any file
            if not str(file).endswith(".safetensors"):
                raise ValueError(f"{file} is not safetensors, and pickled weights are not loaded")
        load = super()._load_pretrained_model  # type: ignore[misc]
        return load(model, state_dict, checkpoint_files, *args, **kwargs)

    @classmethod
    def _finalize_model_loading(cls, model: Any, load_config: Any, loading_info: Any) -> Any:
        """This is where Transformers fills the gaps with random numbers, and only warns."""
        model._adjust_missing_and_unexpected_keys(loading_info)
        faults = _faults(model, loading_info, load_config.ignore_mismatched_sizes)
        if faults:
            source = load_config.pretrained_model_name_or_path or "the state dict"
            raise ValueError(f"the weights of {source} do not fit its config: {'; '.join(faults)}")
        return super()._finalize_model_loading(model, load_config, loading_info)  # type: ignore[misc]

    def save_pretrained(self: Any, save_directory: Any, *args: Any, **kwargs: Any) -> None:
        # A loaded config may name another's files. Saving enters those that it writes.
        vars(self.config).pop("auto_map", None)
        super().save_pretrained(save_directory, *args, **kwargs)


def check_tokenizer(tokenizer: Any, vocab_size: int) -> None:
    """Refuse a tokenizer that can produce ids for which the model has no embedding."""
    if len(tokenizer) > vocab_size:
        raise ValueError(
            f"the tokenizer has {len(tokenizer):,} tokens, but the model's embedding has only "
            f"{vocab_size:,} rows; use the tokenizer that the model was trained with"
        )


def _faults(model: Any, report: Any, any_shape: bool) -> list[str]:
    misshapen = {
        name: f"{name} is {list(found)} instead of {list(expected)}"
        for name, found, expected in report.mismatched_keys
    }
    missing = set(report.missing_keys)
    faults = []
    for head, embedding in model.all_tied_weights_keys.items():
        pair = {head, embedding}
        if pair & missing:  # either stands for both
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
