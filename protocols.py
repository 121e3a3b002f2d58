"""What SAI's parts ask of a model and of a tokenizer, whichever family they belong to."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from transformers import GenerationConfig, PreTrainedConfig

from .decoder_kv_buffer import KVBuffer, Window


class Network(Protocol):
    """A network that the decoder can run. A new family implements the first three methods."""

    def init_cache(self, prompts: int, slots: int, dtype: torch.dtype) -> KVBuffer:
        """An empty buffer for the keys and values of every layer."""

    def prefill(self, tokens: Tensor, window: Window) -> None:
        """Store the keys and values of a stretch of each prompt, [prompts, length]."""

    def decode_step(self, tokens: Tensor, window: Window) -> Tensor:
        """One new token a beam, [prompts, beams], to logits [prompts, beams, vocab]."""

    def parameters(self) -> Iterator[nn.Parameter]: ...

    def buffers(self) -> Iterator[Tensor]: ...

    def modules(self) -> Iterator[nn.Module]: ...


class LanguageModel(Network, Protocol):
    """A network with the settings that a search reads."""

    @property
    def config(self) -> PreTrainedConfig: ...

    @property
    def generation_config(self) -> GenerationConfig: ...


class Tokenizer(Protocol):
    """The part of a Transformers tokenizer that SAI uses."""

    bos_token_id: int | None
    eos_token_id: int | None

    @property
    def added_tokens_decoder(self) -> Mapping[int, Any]: ...

    def __len__(self) -> int: ...

    def __call__(self, text: Sequence[str], **options: Any) -> Any: ...

    def encode(self, text: str, **options: Any) -> list[int]: ...

    def decode(self, token_ids: list[int], **options: Any) -> str: ...

    def apply_chat_template(self, conversation: Any, **options: Any) -> Any: ...
