"""Outputs that appear whole or not at all, and replace nothing unasked."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from secrets import token_hex

from filelock import FileLock, Timeout

from .output_kinds import OutputKind


@contextmanager
def new_folder(
    path: str | os.PathLike[str], overwrite: bool = False, kind: OutputKind | None = None
) -> Iterator[Path]:
    """Yield an empty folder, which becomes `path` if the block succeeds.

    A `path` that holds anything is replaced only with `overwrite`, and only if it is of `kind`.
    """
    with _draft(path, partial(_check_folder, overwrite=overwrite, kind=kind)) as draft:
        draft.mkdir()
        yield draft


@contextmanager
def new_file(
    path: str | os.PathLike[str], overwrite: bool = False, kind: OutputKind | None = None
) -> Iterator[Path]:
    """Yield a path to write to, which becomes `path` if the block succeeds.

    With `overwrite`, it replaces a file of `kind`, or any file if the output bears no mark of ours.
    """
    with _draft(path, partial(_check_file, overwrite=overwrite, kind=kind)) as draft:
        yield draft


def _check_folder(target: Path, overwrite: bool, kind: OutputKind | None) -> None:
    if not target.exists():
        return
    if not target.is_dir():
        raise NotADirectoryError(f"{target} is a file, and the output is a folder")
    if Path.cwd().is_relative_to(target) or os.path.ismount(target) or (target / ".git").exists():
        raise OSError(
            f"{target} cannot be replaced: it is a repository or a mount point, or holds the "
            "working directory; name a new folder inside it"
        )
    if any(target.iterdir()):
        if kind is None:
            raise FileExistsError(f"{target} is not empty; choose another path")
        _check_replaceable(target, overwrite, kind)


def _check_file(target: Path, overwrite: bool, kind: OutputKind | None) -> None:
    if not target.exists():
        return
    if not target.is_file():
        raise OSError(f"{target} is a folder or a device, and the output is a file")
    _check_replaceable(target, overwrite, kind)


def _check_replaceable(target: Path, overwrite: bool, kind: OutputKind | None) -> None:
    if kind:  # first, so that `--overwrite` is suggested only where it would work
        kind.check_replaceable(target)
    if not overwrite:
        raise FileExistsError(f"{target} exists; choose another path or pass --overwrite")


@contextmanager
def _draft(path: str | os.PathLike[str], check: Callable[[Path], None]) -> Iterator[Path]:
    target = Path(path).expanduser().resolve()
    check(target)
    with _scratch_folder(target) as scratch:
        draft, old = scratch / "new" / target.name, scratch / "old"

        def clear() -> None:
            if draft.exists() and old.exists():  # stopped between the two renames below
                old.rename(target)
            for folder in (old, draft.parent):
                shutil.rmtree(folder, ignore_errors=True)

        clear()  # after a killed run
        try:
            draft.parent.mkdir()
            yield draft
            try:
                check(target)  # something may have appeared there during a long job
                if target.is_dir():  # no portable call renames onto a full folder
                    target.rename(old)
                draft.replace(target)
            except OSError as error:
                kept = draft.rename(target.with_name(f"{target.name}.{token_hex(3)}"))
                raise OSError(f"{error}; the finished output is kept at {kept}") from error
        finally:
            clear()


@contextmanager
def _scratch_folder(target: Path) -> Iterator[Path]:
    """A folder beside the target, which a rename can reach. With a fixed name, none pile up."""
    scratch = target.with_name(f".sai-draft-{target.name}")
    scratch.mkdir(parents=True, exist_ok=True)
    lock = FileLock(scratch / "lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise OSError(f"another run is writing {target}") from None
    try:
        yield scratch
    finally:
        lock.release()
        with suppress(OSError):
            (scratch / "lock").unlink(missing_ok=True)
            scratch.rmdir()
