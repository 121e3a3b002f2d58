"""Keep compiled kernels on disk, in one folder for all models, and never load a damaged one."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import cached_assets_path

from .cpu_codegen import caching, numba


def compile_cached(function: Callable[..., Any], signature: str, options: dict[str, Any]) -> Any:
    """A C function, from Numba's cache if it is there. Its name must identify its code.

    Numba runs whatever machine code it finds, so a checksum of its files is kept beside them.
    """
    with suppress(Exception):  # the cache is unusable; a fault of the code itself recurs below
        folder, name = Path(caching.FunctionCache(function).cache_path), function.__qualname__
        checksum, pattern = folder / f"{name}.sha256", f"*.{name}-*.nb[ic]"
        if not checksum.exists() or checksum.read_bytes() != _digest(folder, pattern):
            for file in folder.glob(pattern):
                file.unlink(missing_ok=True)
        compiled = numba.cfunc(signature, cache=True, **options)(function)
        if not compiled.cache_hits:
            checksum.write_bytes(_digest(folder, pattern))
        return compiled
    return numba.cfunc(signature, **options)(function)


@cache
def anchor_file() -> str:
    """Numba caches beside a function's source file, so all kernels claim this empty one."""
    try:
        anchor = cached_assets_path("sai", "kernels") / "entries.py"
        anchor.open("a").close()
    except OSError, ValueError:
        return __file__
    return str(anchor)


@cache
def source_digest(folder: Path) -> bytes:
    """A digest of all the code that a kernel from this folder may be made of."""
    root = Path(__file__).parent
    return _digest(root, "cpu_*.py") + (b"" if folder == root else _digest(folder, "*.py"))


def _digest(folder: Path, pattern: str) -> bytes:
    contents = b"".join(file.read_bytes() for file in sorted(folder.glob(pattern)))
    return hashlib.sha256(contents).hexdigest().encode()
