"""`sai export` and `sai push`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .arguments import Model, Overwrite, slow_imports


class Format(StrEnum):
    hub = "hub"
    llama = "llama"
    gguf = "gguf"


class Precision(StrEnum):
    f16 = "f16"
    q8_0 = "q8_0"
    f32 = "f32"


License = Annotated[
    str | None,
    Option("--license", help="For the card, such as apache-2.0. Default: the source card's."),
]


def export(
    out: Annotated[Path, Option(help="The folder to write; for gguf, a NAME.gguf file.")],
    kind: Annotated[
        Format,
        Option(
            "--format",
            help="hub: with SAI's code and a model card. llama: stock Llama, for vLLM and others. "
            "gguf: for llama.cpp and Ollama.",
        ),
    ] = Format.hub,
    model: Model = None,
    precision: Annotated[Precision | None, Option(help="For gguf. Default: f16.")] = None,
    license_id: License = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a model as a Hub folder, a stock Llama folder or a GGUF file."""
    if kind is not Format.gguf and (precision or out.suffix.lower() == ".gguf"):
        raise ValueError("--precision and a name that ends in .gguf need --format gguf")
    if license_id and kind is not Format.hub:
        raise ValueError("--license goes into the model card, which only --format hub has")
    with slow_imports():
        from ..export.formats import export_gguf, export_hub, export_llama

    if kind is Format.hub:
        export_hub(model, out, overwrite, license_id=license_id)
    elif kind is Format.llama:
        export_llama(model, out, overwrite)
    else:
        export_gguf(model, out, overwrite, (precision or Precision.f16).value)
    print(out)


def push(
    repo_id: Annotated[str, Argument(help="owner/name, or a name in your own account.")],
    model: Model = None,
    public: Annotated[
        bool, Option("--public", help="Let everyone see it. Default: private.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check the export and list its files; upload nothing.")
    ] = False,
    license_id: License = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the repository's model and card.")
    ] = False,
) -> None:
    """Export a model, check that it runs, and upload it to the Hugging Face Hub."""
    for folder in (repo_id, Path(repo_id).name):
        if model is None and Path(folder, "config.json").exists():
            raise ValueError(f"without --model this would push the starter; add --model {folder}")
    with slow_imports():
        from ..export.push import push as push_model

    pushed = push_model(
        repo_id, model, public=public, overwrite=overwrite, dry_run=dry_run, license_id=license_id
    )
    if dry_run:
        for name, size in pushed.files.items():
            print(f"{size:>13,}  {name}")
    else:
        visibility = "private" if pushed.private else "public"
        print(f"Pushed {len(pushed.files)} files to a {visibility} repository.", file=sys.stderr)
        print(pushed.url)
