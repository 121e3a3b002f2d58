"""The `sai` command. Each command imports what it needs only when it runs."""

import atexit
import os
import signal
import sys
from collections.abc import Callable, Sequence

import typer

from . import accents, chat, evaluate, export, generate, info, score, serve, teach, train

COMMANDS: dict[str, Callable[..., None]] = {
    "teach": teach.teach,
    "generate": generate.generate,
    "chat": chat.chat,
    "score": score.score,
    "accents": accents.accents,
    "serve": serve.serve,
    "info": info.info,
    "tokenizer": train.tokenizer,
    "train": train.train,
    "finetune": train.finetune,
    "eval": evaluate.evaluate,
    "export": export.export,
    "push": export.push,
}
EXTRAS = {
    "train": ("accelerate", "datasets", "matplotlib", "peft", "pydantic"),
    "gguf": ("gguf",),
    "serve": ("fastapi", "uvicorn"),
}
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.callback(help="Run, train and publish small Vietnamese language models.")(lambda: None)
    for name, command in COMMANDS.items():
        app.command(name)(command)
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if arguments is None:
        _set_up_process()
    try:
        return app(words, prog_name="sai", standalone_mode=False) or 0
    except KeyboardInterrupt, typer.Abort:
        return INTERRUPTED
    except ModuleNotFoundError as error:
        for extra, packages in EXTRAS.items():
            if error.name in packages:
                return fail(
                    f"this needs {error.name}; run: pip install {' '.join(packages)}; "
                    f'or, in a clone of SAI: pip install ".[{extra}]"'
                )
        raise
    except Exception as error:
        if os.environ.get("SAI_TRACEBACK"):
            raise
        if hasattr(error, "format_message"):  # a mistake in the arguments
            return fail(error.format_message(), status=2)
        expected = isinstance(error, ValueError | OSError)
        return fail(str(error) if expected else f"{type(error).__name__}: {error}")


def fail(message: str, status: int = 1) -> int:
    print("sai: error:", *message.split(), file=sys.stderr)
    return status


def _set_up_process() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as after Ctrl-C.
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    # The objects that `slow_imports` freezes are never freed, which saves a second at exit. Triton
    # would then list its own as leaks, so standard error is shut after the libraries' exit hooks.
    atexit.register(lambda: os.dup2(os.open(os.devnull, os.O_WRONLY), 2))
