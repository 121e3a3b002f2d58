"""`sai generate`: answer one prompt, or a file of them."""

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict
from itertools import islice
from tempfile import TemporaryFile
from typing import Annotated, Any

from typer import Argument, Option

from ..files.prompts import read_prompts, read_whole_prompt
from ..files.text import display_name
from ..generate_prompt import read_question
from ..search_options import SearchOptions
from .arguments import Device, Int8, Model, load_model
from .decoding import System, show, with_decoding_options

WINDOW = 256  # prompts held at once, among which those of similar length are batched


@with_decoding_options
def generate(
    prompt: Annotated[str | None, Argument(help="The question. Default: standard input.")] = None,
    input_file: Annotated[
        str | None,
        Option(
            "--input",
            metavar="FILE",
            help="A prompt a line, JSON Lines or CSV; - is standard input.",
        ),
    ] = None,
    as_json: Annotated[
        bool, Option("--json", help="Print an object a line, with the text and its details.")
    ] = False,
    system: System = None,
    model: Model = None,
    device: Device = None,
    int8: Int8 = False,
    *,
    settings: dict[str, Any],
) -> None:
    """Answer a prompt, or each prompt of a file."""
    if input_file is not None:
        if prompt is not None:
            raise ValueError("give a prompt or --input, not both")
        _answer_file(input_file, system, lambda: load_model(model, device, int8), settings, as_json)
        return
    if prompt is None and sys.stdin.isatty():
        raise ValueError('give a prompt, as in: sai generate "Hà Nội là gì?"')
    messages = read_question(read_whole_prompt("-") if prompt in (None, "-") else prompt, system)
    network, tokenizer = load_model(model, device, int8)
    if as_json:
        show(_json(network.generate(messages, tokenizer, details=True, **settings)))
    else:
        for piece in network.stream(messages, tokenizer, **settings):
            show(piece)
    show("\n")


def _answer_file(
    path: str, system: str | None, load: Callable[[], Any], settings: dict[str, Any], as_json: bool
) -> None:
    # Every row is checked before the first is answered. They wait on disk: a pipe is read once.
    with TemporaryFile("w+") as rows, TemporaryFile("w+") as encoded:
        total = 0
        for row in read_prompts(path, system):
            print(json.dumps(row), file=rows)
            total += 1
        network, tokenizer = load()

        from tqdm import tqdm

        from ..generate import answer_all, fit_prompt

        options = SearchOptions(**settings)
        for label, messages in _read_back(rows):
            try:
                ids = fit_prompt(network, messages, tokenizer, options)
            except ValueError as error:
                raise ValueError(f"{display_name(path)}, line {label['line']}: {error}") from None
            print(json.dumps([label, ids]), file=encoded)

        with tqdm(total=total, unit="prompt", disable=None) as bar:
            waiting = _read_back(encoded)
            while window := list(islice(waiting, WINDOW)):
                labels, prompts = zip(*window, strict=True)
                answers = answer_all(network, tokenizer, prompts, options, progress=bar.update)
                lines = map(_json, answers, labels) if as_json else map(_one_line, answers)
                with bar.external_write_mode():
                    show("".join(f"{line}\n" for line in lines))


def _read_back(file: Any) -> Iterator[Any]:
    file.seek(0)
    return map(json.loads, file)


def _json(answer: Any, label: Any = None) -> str:
    return json.dumps((label or {}) | asdict(answer), ensure_ascii=False)


def _one_line(answer: Any) -> str:
    return " ".join(answer.text.splitlines())
