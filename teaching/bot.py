"""`sai teach`: from a spreadsheet to a bot's folder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path

from .. import load
from ..checkpoint import MODEL_FILE
from ..faq import FALLBACK, FAQ, FAQ_FILE, Row
from ..files.fields import USUAL_COLUMNS, Columns
from ..files.output import new_folder
from ..files.output_kinds import OutputKind
from ..generate_prompt import is_sai
from ..modeling_faq import SAIFAQConfig, SAIForFAQ
from ..search_options import check_range
from ..training.sources import check_outside
from .calibration import WEIGHTS, Confusion, choose_threshold, find_confusions
from .lexicon import keep_rows_apart, read_lexicon
from .rows import Data, distinct_exchanges, group_rows, locations_of, read_exchanges
from .tuning import default_steps, tune

BOT = OutputKind(
    "a bot from `sai teach`",
    lambda folder: (folder / FAQ_FILE).exists(),
    rf"{MODEL_FILE.pattern}|modeling_faq\.py",
)


@dataclass(frozen=True)
class Taught:
    bot: SAIForFAQ
    confusions: list[Confusion]


def teach(
    data: Data,
    out: str | Path,
    *,
    model: str | Path | None = None,
    fallback: str = FALLBACK,
    threshold: float | None = None,
    steps: int | None = None,
    device: str | None = None,
    columns: Columns = USUAL_COLUMNS,
    overwrite: bool = False,
) -> Taught:
    """Teach a bot the questions and answers in `data`, and write it to the folder `out`."""
    check_outside(locations_of(data), out)
    exchanges = distinct_exchanges(read_exchanges(data, columns))
    rows = group_rows(exchanges)
    with new_folder(out, overwrite, BOT) as draft:
        bot = teach_rows(rows, model, fallback, threshold, steps, device)
        bot.save_pretrained(draft)
        return Taught(bot, find_confusions(bot, exchanges))


def teach_rows(
    rows: Sequence[Row],
    model: str | Path | None = None,
    fallback: str = FALLBACK,
    threshold: float | None = None,
    steps: int | None = None,
    device: str | None = None,
) -> SAIForFAQ:
    """A bot in memory. By default it starts from the starter, and chooses its own threshold."""
    if steps is None:
        steps = default_steps(sum(len(row.questions) for row in rows))
    check_range("steps", steps, Integral, 0, 1_000_000)
    faq = FAQ(tuple(rows), fallback, 1 if threshold is None else threshold, read_lexicon(), WEIGHTS)
    faq = replace(faq, lexicon=keep_rows_apart(faq))
    bot = _untuned_bot(faq, model, device)
    tune(bot, steps)
    if threshold is None:
        bot.matcher.faq = replace(faq, threshold=choose_threshold(bot))
    return bot


def _untuned_bot(faq: FAQ, model: str | Path | None, device: str | None) -> SAIForFAQ:
    network, tokenizer = load(model, device)
    if isinstance(network, SAIForFAQ):
        raise ValueError(
            f"{model} is already a bot; put all the rows in the FAQ, and teach it again from the "
            "starter or another language model"
        )
    if network.config.model_type != "SAI" or not is_sai(tokenizer):
        raise ValueError(f"a bot needs a SAI network with SAI's tokenizer, and {model} is not one")
    names = (*SAIFAQConfig.attribute_map.values(), "vocab_size", "rope_theta", "norm_eps")
    shape = {name: getattr(network.config, name) for name in names}
    bot = SAIForFAQ(SAIFAQConfig(**shape, dropout=0.0, num_answers=len(faq.rows)))
    bot.load_state_dict(bot.state_dict() | network.state_dict())
    bot.use_faq(faq, tokenizer)
    return bot.to(network.device).eval()
