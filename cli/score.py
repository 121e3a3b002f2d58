"""`sai score`: how likely a model finds a text, or each text of a file."""

import json
from itertools import chain
from typing import Annotated

from typer import Argument, Option
lazy from tqdm import tqdm

from ..files.fields import Columns
from ..files.groups import in_groups
from ..files.prompts import read_texts
from ..files.tables import describe_place
from .arguments import Device, Int8, Model, input_option, load_model
from .columns import TextColumn
from .decoding import show
lazy from ..scoring import encode_for_scoring, score_encoded

WINDOW_CHARACTERS = 100_000  # held at once; among these, texts of similar length are batched
TOTALS = ("log_probability", "token_count", "perplexity")


def score(
    text: Annotated[str | None, Argument(help="One text to score.")] = None,
    input_file: Annotated[str | None, input_option("text")] = None,
    text_column: TextColumn = None,
    context: Annotated[
        str | None,
        Option(
            help="What comes before each text that has no context of its own. It is not scored."
        ),
    ] = None,
    per_token: Annotated[
        bool, Option("--per-token", help="Also print each token and its log-probability.")
    ] = False,
    model: Model = None,
    device: Device = None,
    int8: Int8 = False,
) -> None:
    """Print the log-probability and perplexity of texts, as a JSON object a line."""
    if input_file is not None and text is None:
        rows = read_texts(input_file, Columns(text=text_column))
    elif input_file is None and text is not None:
        rows = iter([({}, text, None)])
    else:
        raise ValueError('give either a text, as in sai score "Xin chào.", or --input FILE')
    windows = in_groups(
        rows, WINDOW_CHARACTERS, lambda row: 1 + len(row[1]) + len(row[2] or context or "")
    )
    first = next(windows)  # a mistake in the file is reported before the model loads
    network, tokenizer = load_model(model, device, int8)

    with tqdm(unit=" texts", delay=2, disable=None) as bar:
        for window in chain([first], windows):
            encoded = []
            for place, content, own_context in window:
                try:
                    encoded.append(encode_for_scoring(content, tokenizer, own_context or context))
                except ValueError as error:
                    where = f"{describe_place(input_file, place)}: " if input_file else ""
                    raise ValueError(f"{where}{error}") from None
            scores, lines = score_encoded(network, tokenizer, encoded), []
            for (place, content, _), found in zip(window, scores, strict=True):
                values = vars(found) if per_token else {key: vars(found)[key] for key in TOTALS}
                lines.append(json.dumps(place | {"text": content} | values, ensure_ascii=False))
            with bar.external_write_mode():
                show("".join(f"{line}\n" for line in lines))
            bar.update(len(window))
