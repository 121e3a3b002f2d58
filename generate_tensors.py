"""Tensors in, tensors out, under Transformers' option names: what pipeline, PEFT and TRL call."""

import sys
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig
from transformers.generation.streamers import BaseStreamer

from .generate_tokens import stop_detector, stops_as_written
from .protocols import LanguageModel, Tokenizer
from .search import Rules, Search
from .search_options import RANGES, RENAMED, SearchOptions, check_range

DEFAULTS = GenerationConfig._get_default_generation_params()
NEUTRAL = DEFAULTS | {"min_p": 0, "penalty_alpha": 0, "guidance_scale": 1}
SAMPLING = ("temperature", "top_k", "top_p")
HANDLED = {
    *RENAMED,
    *SAMPLING,
    *("max_length", "max_new_tokens", "min_length", "min_new_tokens", "early_stopping"),
    *("do_sample", "num_return_sequences", "stop_strings"),
    *("bos_token_id", "eos_token_id", "pad_token_id"),
    *("use_cache", "disable_compile", "transformers_version"),  # they never change an answer
}


def generate_tensors(
    model: LanguageModel,
    input_ids: Tensor | None = None,
    generation_config: GenerationConfig | None = None,
    *,
    attention_mask: Tensor | None = None,
    stopping_criteria: Sequence[Callable[..., Any]] | None = None,
    prefix_allowed_tokens_fn: Callable[[int, Tensor], Sequence[int]] | None = None,
    streamer: BaseStreamer | None = None,
    tokenizer: Tokenizer | None = None,
    **overrides: Any,
) -> Tensor:
    """The padded prompts followed by their new ids, [batch * num_return_sequences, length]."""
    settings = settings_in_force([model.generation_config, generation_config], overrides)
    given, prompts = read_prompts(input_ids, attention_mask, settings)
    options = _options(settings, given.shape[1])
    returned = settings["num_return_sequences"]
    # Sampling repeats each prompt; a beam search returns its runners-up.
    copies = returned if options.samples and options.beams == 1 else 1
    most = sys.maxsize if copies > 1 else options.beams
    check_range("num_return_sequences", returned, Integral, 1, most)
    given = given.repeat_interleave(copies, 0)
    prompts = [prompt for prompt in prompts for _ in range(copies)]

    stop_ids = torch.as_tensor(settings.get("eos_token_id", [])).flatten().tolist()
    pad = settings.get("pad_token_id", stop_ids[0] if stop_ids else 0)
    completes_stop = None
    if options.stop:
        if tokenizer is None:
            raise ValueError("stop_strings needs tokenizer= as well")
        completes_stop = stop_detector(tokenizer, stops_as_written(tokenizer, options.stop))

    def allowed(row: int, ids: list[int]) -> Sequence[int] | None:
        so_far = append_ids(given[row : row + 1], [ids], pad)[0]
        return prefix_allowed_tokens_fn and prefix_allowed_tokens_fn(row // copies, so_far)

    rules = Rules(
        stop_ids=stop_ids,
        counts_prompt=True,
        allowed=allowed if prefix_allowed_tokens_fn else None,
        completes_stop=completes_stop,
    )
    search = Search(model, prompts, options, rules)
    _drive(search, given, pad, stopping_criteria or (), streamer)

    each = returned // copies
    found = [search.results[row] for row in range(len(prompts))]
    new = [best[min(rank, len(best) - 1)].ids for best in found for rank in range(each)]
    return append_ids(given.repeat_interleave(each, 0), new, pad)


def _drive(
    search: Search,
    given: Tensor,
    pad: int,
    criteria: Sequence[Callable[..., Any]],
    streamer: BaseStreamer | None,
) -> None:
    """Run the search, asking the criteria and telling the streamer after each step."""
    rows, streamed = range(len(given)), 0
    if streamer is not None:
        streamer.put(given.cpu())
    for _ in search:
        if criteria:  # each keeps state by row, so each sees the whole batch, in its first order
            so_far = append_ids(given, [search.leader(row) for row in rows], pad)
            for criterion in criteria:
                verdicts = torch.as_tensor(criterion(so_far, None)).expand(len(given))
                for row in verdicts.nonzero().flatten().tolist():
                    search.conclude(row, with_leader=True)
        if streamer is not None:
            settled = [search.settled(row) for row in rows]
            open_lengths = [len(settled[row]) for row in rows if row not in search.results]
            ready = min(open_lengths, default=max(map(len, settled)))
            for at in range(streamed, ready):
                streamer.put(torch.tensor([ids[at] if at < len(ids) else pad for ids in settled]))
            streamed = ready


def append_ids(given: Tensor, new: Sequence[list[int]], pad: int) -> Tensor:
    """Each row of `given` followed by its new ids, padded on the right."""
    width = max(map(len, new))
    padded = [ids + [pad] * (width - len(ids)) for ids in new]
    return torch.cat([given, given.new_tensor(padded)], dim=1)


def settings_in_force(
    configs: Sequence[GenerationConfig | None], overrides: dict[str, Any]
) -> dict[str, Any]:
    """The options in force, later sources first. A keyword that is None switches its option off."""
    known = vars(GenerationConfig())
    stored = {
        name: value
        for config in configs
        for name, value in (vars(config) if config else {}).items()
        if value is not None and name in known and not name.startswith("_")
    }
    settings = {"top_k": DEFAULTS["top_k"]} | stored | overrides
    settings = {name: value for name, value in settings.items() if value is not None}
    for name, value in settings.items():
        off = value is False or (isinstance(value, list) and not value)
        neutral = isinstance(value, int | float | str) and value == NEUTRAL.get(name)
        if name not in HANDLED and not off and not neutral:
            raise ValueError(f"generate does not support {name}={value!r:.60} with input_ids")
    return {name: DEFAULTS[name] for name in (*RENAMED, "num_return_sequences")} | settings


def _options(settings: dict[str, Any], width: int) -> SearchOptions:
    for theirs, ours in RENAMED.items():
        check_range(theirs, settings[theirs], *RANGES[ours])
    most = settings.get("max_length", width + DEFAULTS["max_length"]) - width
    if "max_new_tokens" not in settings and most < 1:
        raise ValueError(
            f"max_length ({settings['max_length']}) leaves no room after {width} prompt tokens"
        )
    most = settings.get("max_new_tokens", most)
    least = settings.get("min_new_tokens", max(0, settings.get("min_length", 0) - width))
    sampling: dict[str, Any] = {name: settings.get(name) for name in SAMPLING}
    sampling["temperature"] = settings.get("temperature", 1.0)
    early_stopping = settings.get("early_stopping")
    return SearchOptions(
        max_new_tokens=most,
        min_new_tokens=min(least, most),
        early_stop=early_stopping is True,
        patience=sys.maxsize if early_stopping == "never" else SearchOptions.patience,
        stop=settings.get("stop_strings", ()),
        **{ours: settings[theirs] for theirs, ours in RENAMED.items()},
        **(sampling if settings.get("do_sample") else {}),
    )


def read_prompts(
    input_ids: Tensor | None, attention_mask: Tensor | None, settings: dict[str, Any]
) -> tuple[Tensor, list[list[int]]]:
    """The ids as given, and each row without its padding."""
    if input_ids is None:
        if "bos_token_id" not in settings:
            raise ValueError("generate needs a prompt, input_ids or a bos_token_id")
        input_ids = torch.tensor([[settings["bos_token_id"]]])
    if input_ids.ndim != 2 or not len(input_ids) or input_ids.is_floating_point():
        raise ValueError(
            f"input_ids must be whole numbers of shape [batch, length], not {input_ids.dtype} "
            f"of shape {list(input_ids.shape)}"
        )
    if attention_mask is None:  # as in Transformers, the pad id is padding unless it also stops
        pad = settings.get("pad_token_id", -1)
        stops = pad in torch.as_tensor(settings.get("eos_token_id", []))
        attention_mask = input_ids != (-1 if stops else pad)
    if attention_mask.shape != input_ids.shape:
        raise ValueError(
            f"attention_mask has the shape {list(attention_mask.shape)}, "
            f"and input_ids {list(input_ids.shape)}"
        )
    rows = zip(input_ids.cpu(), attention_mask.cpu().bool(), strict=True)
    return input_ids.long(), [ids[real].tolist() for ids, real in rows]
