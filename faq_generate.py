"""`generate` and `stream` for a bot. They check the decoding options, and then ignore them."""

from collections.abc import Generator
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from .generate import several_prompts
from .generate_prompt import Prompt, read_question
from .generate_tensors import append_ids, read_prompts, settings_in_force
from .search_options import MAX_BEAMS, SearchOptions, check_range
from .tokenization_sai import IM_END, IM_START, SAITokenizer

# What Transformers passes to `generate` beside its settings. None of them can alter a reply.
_HOOKS = ("stopping_criteria", "prefix_allowed_tokens_fn", "tokenizer")


class FAQGeneration:
    """For `SAIForFAQ`, in place of the three methods by which `SAIGenerationMixin` searches."""

    def _generate_text(
        self: Any,
        prompt: Any,
        tokenizer: object = None,
        *values: Any,
        system: str | None = None,
        details: bool = False,
        threshold: float | None = None,
        prompt_cache: object = None,
        continue_text: bool = False,
        **settings: Any,
    ) -> Any:
        SearchOptions.read(*values, **settings)
        if continue_text:
            raise ValueError("this model is a taught bot, which cannot continue a text")
        several = several_prompts(prompt)
        questions = []
        for number, each in enumerate(several or [prompt], 1):
            try:
                questions.append(read_question(each, system)[-1]["content"])
            except ValueError as error:
                raise type(error)(f"prompt {number}: {error}" if several else str(error)) from None
        results = [each if details else each.text for each in self.replies(questions, threshold)]
        return results if several else results[0]

    def _stream_text(self: Any, prompt: Prompt, *arguments: Any, **options: Any) -> Generator[str]:
        if several_prompts(prompt):
            raise ValueError("stream takes one prompt; give a list of them to generate")
        reply = self._generate_text(prompt, *arguments, **options | {"details": True})
        return (piece for piece in [reply.text])

    def _generate_ids(
        self: Any,
        input_ids: Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        *,
        attention_mask: Tensor | None = None,
        streamer: Any = None,
        threshold: float | None = None,
        **options: Any,
    ) -> Tensor:
        overrides = {name: value for name, value in options.items() if name not in _HOOKS}
        settings = settings_in_force([self.generation_config, generation_config], overrides)
        copies = settings["num_return_sequences"]
        check_range("num_return_sequences", copies, Integral, 1, MAX_BEAMS)
        given, prompts = read_prompts(input_ids, attention_mask, settings)
        questions = [_last_question(ids, self.own_tokenizer) for ids in prompts]
        new = [reply.token_ids for reply in self.replies(questions, threshold)]
        output = append_ids(given, new, settings.get("pad_token_id", IM_END))
        output = output.repeat_interleave(copies, 0)
        if streamer is not None:
            prompt, answer = torch.tensor_split(output.cpu(), [given.shape[1]], dim=1)
            for ids in (prompt, *answer.T):
                streamer.put(ids)
        return output


def _last_question(ids: list[int], tokenizer: SAITokenizer) -> str:
    """The last turn of the user in a chat; or all the text, if the ids are not a chat."""
    for start in reversed([place for place, token in enumerate(ids) if token == IM_START]):
        end = [*ids, IM_END].index(IM_END, start)
        role, _, text = str(tokenizer.decode(ids[start:end], skip_special_tokens=True)).partition(
            "\n"
        )
        if role.strip() == "user":
            return text
    return str(tokenizer.decode(ids, skip_special_tokens=True))
