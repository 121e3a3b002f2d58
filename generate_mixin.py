"""`generate`, `stream` and `quantize`, for every model family."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor
from transformers import GenerationConfig
from transformers.utils import GENERATION_CONFIG_NAME, cached_file

from .decoder_runner import describe_operators
from .generate import generate, stream
from .generate_tensors import generate_tensors
from .operators import gather_weights
from .operators_int8 import quantize_int8

HUB_ARGUMENTS = (
    *("cache_dir", "force_download", "proxies", "local_files_only"),
    *("token", "revision", "subfolder"),
)


class SAIGenerationMixin:
    """The name matters: it stops the Auto classes from mixing in Transformers' own generation."""

    generation_config: GenerationConfig

    def generate(self, /, *arguments: Any, **options: Any) -> Any:
        """Text to text, or token ids to token ids: the first argument decides.

        generate("câu hỏi", tokenizer, max_new_tokens=200, beam_size=5, ...) -> str
        generate(input_ids, attention_mask=..., num_beams=..., ...) -> LongTensor
        """
        try:
            _check_adapters(self)
            arguments = _first_by_position(arguments, options)
            if not arguments or arguments[0] is None or isinstance(arguments[0], Tensor):
                return generate_tensors(self, *arguments, **options)
            if isinstance(arguments[0], Mapping):
                raise ValueError("give a list of messages, or unpack a tokenizer's output with **")
            if len(arguments) == 1:
                options.setdefault("tokenizer", None)  # for an error that says what is missing
            return generate(self, *arguments, **options)
        finally:
            if options.get("streamer") is not None:
                options["streamer"].end()  # or an error would leave its reader waiting for ever

    def stream(self, /, *arguments: Any, **options: Any) -> Iterator[str]:
        """Yield the answer to one prompt in pieces; the arguments are those of `generate`."""
        _check_adapters(self)
        return stream(self, *_first_by_position(arguments, options), **options)

    def quantize(self: Any, kind: str) -> Any:
        """Switch to 8-bit weights in place, for faster answers. Returns the model."""
        if kind != "int8":
            raise ValueError(f'quantize takes "int8", not {kind!r}')
        quantize_int8(self)
        return self

    def describe_operators(self: Any) -> str:
        """Which operators `generate` will use, in words."""
        return describe_operators(self)

    @classmethod
    def from_pretrained(cls, *arguments: Any, **options: Any) -> Any:
        loaded = super().from_pretrained(*arguments, **options)  # type: ignore[misc]
        gather_weights(loaded[0] if isinstance(loaded, tuple) else loaded)
        return loaded

    def post_init(self: Any) -> None:
        super().post_init()  # type: ignore[misc]
        gather_weights(self)
        self._use_generation_config(self.generation_config)

    @classmethod
    def can_generate(cls) -> bool:
        return True

    def prepare_inputs_for_generation(self, input_ids: Tensor, **inputs: Any) -> dict[str, Any]:
        """PEFT wraps this method, so it must exist; our search does not call it."""
        return {"input_ids": input_ids, **inputs}

    def adjust_generation_fn(
        self, given: GenerationConfig | None, _: Any, __: Any, source: Any, **loading: Any
    ) -> None:
        """`from_pretrained` calls this to read `generation_config.json`."""
        if given is not None:
            self.generation_config = given
            return
        hub = {name: loading[name] for name in HUB_ARGUMENTS if name in loading}
        optional = {
            "_raise_exceptions_for_missing_entries": False,
            "_raise_exceptions_for_connection_errors": False,
        }
        if source and cached_file(source, GENERATION_CONFIG_NAME, **hub, **optional):
            self._use_generation_config(GenerationConfig.from_pretrained(source, **hub))

    def _use_generation_config(self, config: GenerationConfig) -> None:
        config.do_sample = bool(config.do_sample)  # left unset, `pipeline` would sample
        self.generation_config = config


def _check_adapters(model: Any) -> None:
    """Refuse what PEFT does through Transformers' own loop, and so would not reach our search."""
    # PEFT hooks these arguments onto its layers for one call, and leaves them there on an error.
    by_row = [
        module._forward_pre_hooks.pop(key)
        for module in model.modules()
        for key, hook in list(module._forward_pre_hooks.items())
        if {"adapter_names", "alora_offsets"} & getattr(hook, "keywords", {}).keys()
    ]
    wrapper = getattr(model.prepare_inputs_for_generation, "__self__", model)
    configs = getattr(wrapper, "peft_config", {}).values()
    unsupported = {
        "prompt or prefix tuning": any(each.is_prompt_learning for each in configs),
        "aLoRA": any(getattr(each, "alora_invocation_tokens", None) for each in configs),
        "adapter_names": by_row,
    }
    for name, present in unsupported.items():
        if present:
            raise ValueError(f"generate does not support PEFT's {name}; use one LoRA at a time")


def _first_by_position(arguments: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, ...]:
    names = [name for name in ("prompt", "messages", "input_ids", "inputs") if name in options]
    if not isinstance(options.get("input_ids"), Tensor | None):
        raise ValueError('input_ids must be a tensor; give the tokenizer return_tensors="pt"')
    given = [value for value in map(options.pop, names) if value is not None]
    if len(given) + bool(arguments) > 1:
        raise ValueError(f"the prompt is given twice, once as {names[0]}")
    return (*given, *arguments)
