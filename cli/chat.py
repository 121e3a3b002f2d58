"""`sai chat`: a conversation in the terminal."""

import signal
import sys
from contextlib import closing, suppress
from typing import Any

from ..files.text import read_lines
from ..generate_prompt import MAX_MESSAGES, MAX_PROMPT_CHARACTERS, Message
from .arguments import Device, Int8, Model, load_model
from .decoding import System, Threshold, show, threshold_for, with_decoding_options
lazy from ..decoder_prompt_cache import PromptCache
lazy from ..protocols import LanguageModel, Tokenizer

GREETING = "Ctrl-C stops an answer, /new starts over, /exit or Ctrl-D leaves."
CUE = "> "


@with_decoding_options
def chat(
    system: System = None,
    threshold: Threshold = None,
    model: Model = None,
    device: Device = None,
    int8: Int8 = False,
    *,
    settings: dict[str, Any],
) -> None:
    """Talk with a model, which remembers the earlier turns."""
    network, tokenizer = load_model(model, device, int8)
    options = settings | {"system": system} | threshold_for(network, threshold)
    conversation = Conversation(network, tokenizer, options)
    if not sys.stdin.isatty():
        for _, line in read_lines("-"):
            if not conversation.take(line):
                break
        return

    with suppress(ImportError):  # Windows edits lines itself
        import readline  # noqa: F401  (importing it gives `input` editing and history)
    # Other commands treat SIGTERM as Ctrl-C, but here that would stop only the answer.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    print(GREETING, file=sys.stderr)
    while True:
        try:
            if not conversation.take(_ask()):
                return
        except KeyboardInterrupt:
            print(file=sys.stderr)
        except EOFError:
            print(file=sys.stderr)
            return
        except ValueError as error:
            print("sai: error:", error, file=sys.stderr)


class Conversation:
    def __init__(
        self, network: LanguageModel, tokenizer: Tokenizer, settings: dict[str, Any]
    ) -> None:
        self.network, self.tokenizer = network, tokenizer
        self.settings = settings | {"prompt_cache": PromptCache()}
        self.history: list[Message] = []

    def take(self, line: str) -> bool:
        """Act on a line from the user; False if it ends the conversation."""
        line = line.strip()
        if line == "/new":
            self.history.clear()
        elif line and line != "/exit":
            self._answer({"role": "user", "content": line})
        return line != "/exit"

    def _answer(self, question: Message) -> None:
        pieces = []
        stream = self.network.stream([*self.history, question], self.tokenizer, **self.settings)
        try:
            with closing(stream):
                for piece in stream:
                    pieces.append(piece)
                    show(piece)
            show("\n")
        finally:
            if pieces:  # if the answer was interrupted, the model remembers what the user saw
                self.history += [question, {"role": "assistant", "content": "".join(pieces)}]
        # These turns left the context long ago, and must not push a long chat over the limits.
        while (
            len(self.history) > MAX_MESSAGES // 2
            or sum(len(each["content"]) for each in self.history) > MAX_PROMPT_CHARACTERS // 2
        ):
            del self.history[:2]


def _ask() -> str:
    if sys.stdout.isatty():
        return input(CUE)  # line editing must know the cue, to redraw it
    print(CUE, end="", file=sys.stderr, flush=True)
    return input()
