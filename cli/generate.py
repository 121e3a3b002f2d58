"""`sai generate`: answer or continue one prompt, or a file of them."""

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict
from itertools import batched
from tempfile import TemporaryFile
from typing import IO, Annotated, Any

from typer import Argument, Option
lazy from tqdm import tqdm

from ..faq import is_bot
from ..files.fields import Columns
from ..files.prompts import read_prompts, read_whole_prompt
from ..files.tables import describe_place
from ..generate_prompt import Message, Prompt, read_beginning, read_question
from ..search_options import SearchOptions
from .arguments import Device, Int8, Model, input_option, load_model
from .columns import QuestionColumn
from .decoding import System, Threshold, show, threshold_for, with_decoding_options
lazy from ..generate import Answer, answer_all, fit_prompt
lazy from ..protocols import LanguageModel, Tokenizer

WINDOW = 256  # prompts held at once, among which those of similar length are batched


@with_decoding_options
def generate(
    prompt: Annotated[str | None, Argument(help="The question. Default: standard input.")] = None,
    input_file: Annotated[str | None, input_option("prompt")] = None,
    question_column: QuestionColumn = None,
    continue_text: Annotated[
        bool, Option("--continue", help="Continue the prompt as plain text, instead of answering.")
    ] = False,
    as_json: Annotated[
        bool, Option("--json", help="Print an object a line, with the text and its details.")
    ] = False,
    system: System = None,
    threshold: Threshold = None,
    model: Model = None,
    device: Device = None,
    int8: Int8 = False,
    *,
    settings: dict[str, Any],
) -> None:
    """Answer a prompt, or each prompt of a file."""

    def load() -> tuple[LanguageModel, Tokenizer, dict[str, Any]]:
        network, tokenizer = load_model(model, device, int8)
        options = settings | {"continue_text": continue_text} | threshold_for(network, threshold)
        return network, tokenizer, options

    if input_file is not None:
        if prompt is not None:
            raise ValueError("give a prompt or --input, not both")
        # Every row is checked before the first is answered. They wait on disk: a pipe is read once.
        with TemporaryFile("w+") as rows:
            for place, messages in read_prompts(input_file, system, Columns(question_column)):
                print(json.dumps([place, messages]), file=rows)
            _answer_rows(input_file, rows, *load(), as_json)
        return

    if prompt is None and sys.stdin.isatty():
        raise ValueError('give a prompt, as in: sai generate "Hà Nội là gì?"')
    text = read_whole_prompt("-") if prompt is None or prompt == "-" else prompt
    checked = read_beginning(text, system) if continue_text else read_question(text, system)
    network, tokenizer, options = load()
    if as_json:
        show(_json(network.generate(checked, tokenizer, details=True, **options), {}))
    else:
        for piece in network.stream(checked, tokenizer, **options):
            show(piece)
    show("\n")


def _answer_rows(
    path: str,
    rows: IO[str],
    network: LanguageModel,
    tokenizer: Tokenizer,
    options: dict[str, Any],
    as_json: bool,
) -> None:
    encode, answer = _stages(network, tokenizer, **options)
    with TemporaryFile("w+") as encoded:
        total = 0
        for place, messages in _read_back(rows):
            try:
                print(json.dumps([place, encode(messages)]), file=encoded)
            except ValueError as error:
                raise ValueError(f"{describe_place(path, place)}: {error}") from None
            total += 1

        with tqdm(total=total, unit="prompt", disable=None) as bar:
            for window in batched(_read_back(encoded), WINDOW, strict=False):
                places, prompts = zip(*window, strict=True)
                answers = answer(prompts, bar.update)
                lines = [
                    _json(each, place) if as_json else _one_line(each)
                    for each, place in zip(answers, places, strict=True)
                ]
                with bar.external_write_mode():
                    show("".join(f"{line}\n" for line in lines))


def _stages(
    network: LanguageModel, tokenizer: Tokenizer, continue_text: bool, **settings: Any
) -> tuple[Callable[[list[Message]], Any], Callable[[Any, Any], list[Answer]]]:
    """A function that checks and encodes a row, and one that answers many and reports progress."""
    if is_bot(network):  # A bot takes the messages as they are.

        def reply(prompts: list[Prompt], progress: Callable[[int], object]) -> list[Answer]:
            progress(len(prompts))
            given = settings | {"continue_text": continue_text, "details": True}
            return network.generate(prompts, tokenizer, **given)

        return list, reply

    options = SearchOptions(**settings)

    def encode(messages: list[Message]) -> list[int]:
        if continue_text and len(messages) > 1:
            raise ValueError("--continue takes plain text, with no system text or earlier turns")
        prompt = messages[0]["content"] if continue_text else messages
        return fit_prompt(network, prompt, tokenizer, options, continue_text=continue_text)

    def search(prompts: list[list[int]], progress: Callable[[int], object]) -> list[Answer]:
        return answer_all(
            network, tokenizer, prompts, options, progress=progress, trim=not continue_text
        )

    return encode, search


def _read_back(file: IO[str]) -> Iterator[Any]:
    file.seek(0)
    return map(json.loads, file)


def _json(answer: Answer, place: dict[str, Any]) -> str:
    return json.dumps(place | asdict(answer), ensure_ascii=False)


def _one_line(answer: Answer) -> str:
    return " ".join(answer.text.splitlines())
