"""Outputs that appear whole or not at all, and replace nothing unasked."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def new_folder(path: str | os.PathLike[str], overwrite: bool = False) -> Iterator[Path]:
    """Yield an empty folder, which becomes `path` if the block succeeds.

    A `path` that holds anything is replaced, as a whole, only with `overwrite`.
    """
    with _draft(path, overwrite, _check_folder) as draft:
        draft.mkdir()
        yield draft


@contextmanager
def new_file(path: str | os.PathLike[str], overwrite: bool = False) -> Iterator[Path]:
    """Yield a path to write to, which becomes `path` if the block succeeds."""
    with _draft(path, overwrite, _check_file) as draft:
        yield draft


def _check_folder(target: Path, overwrite: bool) -> None:
    if not target.exists():
        return
    if not target.is_dir():
        raise NotADirectoryError(f"{target} is a file, and the output is a folder")
    if Path.cwd().is_relative_to(target) or os.path.ismount(target) or (target / ".git").exists():
        raise OSError(
            f"{target} cannot be replaced: it is a repository or a mount point, or holds the "
            "working directory; name a new folder inside it"
        )
    if not overwrite and any(target.iterdir()):
        raise FileExistsError(f"{target} is not empty; choose another path or pass --overwrite")


def _check_file(target: Path, overwrite: bool) -> None:
    if not target.exists():
        return
    if not target.is_file():
        raise OSError(f"{target} is a folder or a device, and the output is a file")
    if not overwrite:
        raise FileExistsError(f"{target} exists; choose another path or pass --overwrite")


@contextmanager
def _draft(
    path: str | os.PathLike[str], overwrite: bool, check: Callable[[Path, bool], None]
) -> Iterator[Path]:
    target = Path(path).expanduser().resolve()
    check(target, overwrite)
    target.parent.mkdir(parents=True, exist_ok=True)
    # Beside the target, so that the last step is a rename within one file system.
    scratch = Path(tempfile.mkdtemp(prefix=".sai-draft-", dir=target.parent))
    draft = scratch / target.name
    try:
        yield draft
    except BaseException:
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    try:
        check(target, overwrite)  # something may have appeared there during a long job
        _move(draft, target)
    except OSError as error:
        raise OSError(f"{error}; the finished output is kept at {draft}") from error
    shutil.rmtree(scratch, ignore_errors=True)


def _move(draft: Path, target: Path) -> None:
    if not target.is_dir():
        draft.replace(target)
        return
    # No portable call renames onto a full folder, so the old one steps aside first.
    old = target.rename(draft.with_name(draft.name + ".old"))
    try:
        draft.rename(target)
    except BaseException:
        old.rename(target)
        raise
