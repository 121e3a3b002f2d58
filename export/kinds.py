"""How `sai export --overwrite` recognises its earlier outputs."""

import re
from pathlib import Path

from ..checkpoint import MODEL_FILE
from ..files.output_kinds import OutputKind
from .card import MARK, is_edited

LLAMA_MARK = ".sai-export"
GGUF_HEAD_BYTES = 1_000_000  # the byte tokens come first in the vocabulary, near the file's start


def _is_exported_folder(folder: Path) -> bool:
    """A Hub folder has our card. A Llama folder is stock, so it has an empty file as its mark."""
    file = folder / "README.md"
    if not file.exists():
        return (folder / LLAMA_MARK).exists()
    card = file.read_text(encoding="utf-8-sig")
    if is_edited(card):
        raise FileExistsError(
            f"{file} has been edited, so its folder is not replaced; move it into the source "
            "model's folder, from where every export takes it, or choose another folder"
        )
    return MARK in card


def _is_exported_gguf(file: Path) -> bool:
    """No other GGUF file has SAI's names for its byte tokens."""
    with file.open("rb") as stream:
        return stream.read(4) == b"GGUF" and b"[BYTE_80]" in stream.read(GGUF_HEAD_BYTES)


def _is_exported_modelfile(file: Path) -> bool:
    return b'<|im_start|>model{{ "\\n" }}' in file.read_bytes()


EXPORTED_FOLDER = OutputKind(
    "a folder from `sai export`",
    _is_exported_folder,
    rf"{MODEL_FILE.pattern}|README\.md|training\.json|modeling_faq\.py|{re.escape(LLAMA_MARK)}",
)
GGUF_FILE = OutputKind("a GGUF file from `sai export`", _is_exported_gguf)
MODELFILE = OutputKind("a Modelfile from `sai export`", _is_exported_modelfile)
