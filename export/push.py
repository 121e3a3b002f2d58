"""Publishing on the Hugging Face Hub: export, prove the folder works, upload in one commit."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, ModelInfo, get_token
from huggingface_hub.errors import HfHubHTTPError, HTTPError, RepositoryNotFoundError
from huggingface_hub.utils import validate_repo_id

from ..checkpoint import LOADED_FILE
from .card import example
from .formats import Source, export_hub


@dataclass(frozen=True)
class Pushed:
    files: dict[str, int]  # name -> bytes
    url: str | None = None  # None after a dry run
    private: bool = True


def push(
    repo_id: str,
    source: Source = None,
    *,
    public: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    license_id: str | None = None,
) -> Pushed:
    """Publish a model. A dry run does all but the upload, and needs no token.

    A repository that has files needs `overwrite`, and one that is public needs `public`.
    """
    validate_repo_id(repo_id)
    api, existing = HfApi(), None
    if not dry_run:  # before the slow part
        with _hub_errors(api, repo_id):
            repo_id = _with_owner(api, repo_id)
            existing = _check_repository(api, repo_id, public, overwrite)

    with TemporaryDirectory(prefix="sai-push-") as scratch:
        folder = Path(scratch, "model")
        export_hub(source, folder, model_id=repo_id, license_id=license_id)
        prove_it_runs(folder)
        files = {file.name: file.stat().st_size for file in sorted(folder.iterdir())}
        if dry_run:
            return Pushed(files)

        present = [file.rfilename for file in existing.siblings or []] if existing else []
        stale = [name for name in present if _belongs_to_a_model(name) and name not in files]
        with _hub_errors(api, repo_id):
            if existing is None:
                api.create_repo(repo_id, private=not public)
            # Not upload_folder, which may split its work into several commits.
            api.create_commit(
                repo_id,
                [
                    *(CommitOperationAdd(name, folder / name) for name in files),
                    *(CommitOperationDelete(name) for name in stale),
                ],
                commit_message="Upload the model",
                parent_commit=existing.sha if existing else None,
            )
    private = bool(existing.private) if existing else not public
    return Pushed(files, f"{api.endpoint}/{repo_id}", private)


def prove_it_runs(folder: Path) -> None:
    """Run the card's example with no cached code, no `sai` package and no optional Numba."""
    script = example(folder, str(folder), new_tokens=4)
    with TemporaryDirectory() as empty:
        result = subprocess.run(
            [sys.executable, "-X", "utf8", "-"],
            input=f"import sys; sys.modules.update(sai=None, numba=None)\n{script}",
            cwd=empty,
            env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_MODULES_CACHE": empty},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2] or f"status {result.returncode}"
        raise ValueError(f"the exported model does not run, so nothing was uploaded: {cause}")


def _belongs_to_a_model(name: str) -> bool:
    """Left from an earlier model, such a file would be taken for part of the new one."""
    return name == "training.json" or bool(LOADED_FILE.fullmatch(name))


def _with_owner(api: HfApi, repo_id: str) -> str:
    if not get_token():
        raise PermissionError("there is no Hugging Face token; run `hf auth login` or set HF_TOKEN")
    user = api.whoami()["name"]
    return repo_id if "/" in repo_id else f"{user}/{repo_id}"


def _check_repository(api: HfApi, repo_id: str, public: bool, overwrite: bool) -> ModelInfo | None:
    try:
        existing = api.model_info(repo_id)
    except RepositoryNotFoundError:
        return None
    if not existing.private and not public:
        raise PermissionError(f"{repo_id} is public; pass --public to publish the model there")
    if not overwrite and any(f.rfilename != ".gitattributes" for f in existing.siblings or []):
        raise FileExistsError(
            f"{repo_id} already has files; pass --overwrite to replace its model and its card"
        )
    return existing


@contextmanager
def _hub_errors(api: HfApi, repo_id: str) -> Iterator[None]:
    try:
        try:
            yield
        except RuntimeError as error:  # how the client wraps the failure of a large file
            raise error.__cause__ or error from None
    except HfHubHTTPError as error:
        status = error.response.status_code
        if status == 401:
            raise PermissionError("the Hub refused the token; run `hf auth login`") from error
        if status == 403:
            raise PermissionError(
                f"the token may not write to {repo_id}; use one with write access to it"
                f" ({error.server_message})"
            ) from error
        raise OSError(f"the Hub answered {status}: {error.server_message or error}") from error
    except HTTPError as error:
        raise ConnectionError(f"cannot reach {api.endpoint}: {error}") from error
