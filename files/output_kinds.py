"""The rule for `--overwrite`: a command replaces only an earlier output of its own kind."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

# What Python, file managers and the Hub's client leave in a folder. It is nobody's work.
_LITTER = re.compile(
    r"(.*/)?(__pycache__/.*|\.DS_Store|Thumbs\.db|desktop\.ini)"
    r"|\.gitattributes|\.cache/huggingface/.*|\.sai-draft-.*"
)
# Transformers copies these files into a saved folder, together with all that they import.
_ENTRY_POINTS = ("configuration_sai.py", "modeling_sai.py", "tokenization_sai.py")
_RELATIVE_IMPORT = re.compile(rb"^\s*from \.(\w+) import", re.MULTILINE)


@dataclass(frozen=True)
class OutputKind:
    """How to tell a command's earlier output from anything else."""

    name: str  # completes the sentence "... is not", as in "a tokenizer"
    recognises: Callable[[Path], object]  # it may raise if the file that it reads is not there
    files: str = ""  # for a folder, a regular expression for the paths of the files in it

    def check_replaceable(self, target: Path) -> None:
        """Refuse `target` unless it is such an output, with nothing added to it."""
        try:
            recognised = self.recognises(target)
        except FileExistsError:  # a refusal with a reason of its own
            raise
        except OSError, ValueError, LookupError, TypeError:
            recognised = False
        if not recognised:
            raise FileExistsError(
                f"{target} exists and is not {self.name}, so it is not replaced; choose another "
                "path, or remove it yourself"
            )
        if target.is_dir() and (added := self._first_added_file(target)):
            raise FileExistsError(
                f"{target} holds {added}, which is no part of {self.name}, so the folder is not "
                "replaced; move that file out, or choose another folder"
            )

    def _first_added_file(self, folder: Path) -> str | None:
        written = re.compile(self.files)
        code = _with_imports(folder, lambda name: name in _ENTRY_POINTS or written.fullmatch(name))
        for path in folder.rglob("*"):
            name = path.relative_to(folder).as_posix()
            is_known = name in code or written.fullmatch(name) or _LITTER.fullmatch(name)
            if not is_known and (path.is_symlink() or not path.is_dir()):
                return name
        return None


def _with_imports(folder: Path, is_entry_point: Callable[[str], object]) -> set[str]:
    """The runtime code of a saved folder. It is read there, since releases name it differently."""
    waiting = [file.name for file in folder.glob("*.py") if is_entry_point(file.name)]
    code = set()
    while waiting:
        name = waiting.pop()
        if name not in code and (folder / name).is_file():
            code.add(name)
            modules = _RELATIVE_IMPORT.findall((folder / name).read_bytes())
            waiting += [f"{module.decode()}.py" for module in modules]
    return code
