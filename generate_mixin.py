"""`generate`, `stream`, `score` and `quantize`, for every model family."""

from collections.abc import Generator, Iterable, Mapping
from typing import Any

from torch import Tensor
from transformers import GenerationConfig
from transformers.utils import GENERATION_CONFIG_NAME, cached_file

from .decoder_runner import describe_operators
from .generate import generate, stream
from .generate_adapters import check_adapters, checks_adapters
from .generate_tensors import generate_tensors
from .operators import gather_weights
from .operators_int8 import quantize_int8
from .protocols import LanguageModel, Tokenizer
from .scoring import Score, score

HUB_ARGUMENTS = (
    *("cache_dir", "force_download", "proxies", "local_files_only"),
    *("token", "revision", "subfolder"),
)


class SAIGenerationMixin:
    """Generation for a `PreTrainedModel` that is a `protocols.Network`.

    Its name must hold "GenerationMixin", or the Auto classes would add Transformers' own.
    """

    generation_config: GenerationConfig

    def generate(self: Any, /, *arguments: Any, **options: Any) -> Any:
        """Text to text, or token ids to token ids: the first argument decides.

        generate("câu hỏi", tokenizer, max_new_tokens=200, beam_size=5, ...) -> str
        generate(input_ids, attention_mask=..., num_beams=..., ...) -> LongTensor
        """
        try:
            check_adapters(self)
            arguments = _first_by_position(arguments, options)
            if not arguments or arguments[0] is None or isinstance(arguments[0], Tensor):
                return self._generate_ids(*arguments, **options)
            if isinstance(arguments[0], Mapping):
                raise ValueError("give a list of messages, or unpack a tokenizer's output with **")
            if len(arguments) == 1:
                options.setdefault("tokenizer", None)  # The error will then name what is missing.
            return self._generate_text(*arguments, **options)
        finally:
            if options.get("streamer") is not None:
                options["streamer"].end()  # Without this, an error would leave its reader waiting.

    @checks_adapters
    def stream(self: Any, /, *arguments: Any, **options: Any) -> Generator[str]:
        """Yield the answer to one prompt in pieces; the arguments are those of `generate`."""
        return self._stream_text(*_first_by_position(arguments, options), **options)

    @checks_adapters
    def score(
        self: LanguageModel,
        texts: str | Iterable[str],
        tokenizer: Tokenizer,
        context: str | Iterable[str | None] | None = None,
    ) -> Score | list[Score]:
        """How likely a text is, as a `Score`; or a list of them, for a list of texts.

        Each is read after `context`, which is one string for all or a list with one for each.
        """
        return score(self, texts, tokenizer, context)

    # A model that does not answer by searching overrides these three.
    def _generate_text(self: LanguageModel, /, *arguments: Any, **options: Any) -> Any:
        return generate(self, *arguments, **options)

    def _stream_text(self: LanguageModel, /, *arguments: Any, **options: Any) -> Generator[str]:
        return stream(self, *arguments, **options)

    def _generate_ids(self: LanguageModel, /, *arguments: Any, **options: Any) -> Tensor:
        return generate_tensors(self, *arguments, **options)

    def quantize(self: Any, kind: str) -> Any:
        """Switch to 8-bit weights in place, and return the model."""
        if kind != "int8":
            raise ValueError(f'quantize takes "int8", not {kind!r}')
        quantize_int8(self)
        return self

    def describe_operators(self: LanguageModel) -> str:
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
        config.do_sample = bool(config.do_sample)  # If it were unset, `pipeline` would sample.
        # If this flag were saved, loading would drop our own keys, such as `penalty`.
        config._from_model_config = None
        self.generation_config = config


def _first_by_position(arguments: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, ...]:
    """Move a prompt that was given by keyword out of `options`, to the front of the arguments."""
    names = [name for name in ("prompt", "messages", "input_ids", "inputs") if name in options]
    if not isinstance(options.get("input_ids"), Tensor | None):
        raise ValueError('input_ids must be a tensor; give the tokenizer return_tensors="pt"')
    given = [value for value in map(options.pop, names) if value is not None]
    if len(given) + bool(arguments) > 1:
        raise ValueError(f"the prompt is given twice, once as {names[0]}")
    return (*given, *arguments)
