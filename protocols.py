"""What SAI's parts ask of a model and of a tokenizer, whichever family they belong to."""

from collections.abc import Generator, Iterator, Mapping
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from transformers import AddedToken, GenerationConfig, PreTrainedConfig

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
    """A network with its settings, as `sai.load` returns it.

    A new family writes `forward_features` and `lm_head`. It inherits the rest from
    `PreTrainedModel` and `SAIGenerationMixin`.
    """

    generation_config: GenerationConfig
    name_or_path: Any  # a string, although Transformers annotates it as optional
    training: bool

    def forward_features(self, tokens: Tensor, /) -> Tensor:
        """Token ids [batch, length] to the hidden states that `lm_head` turns into logits."""

    @property
    def lm_head(self) -> nn.Module: ...

    @property
    def config(self) -> PreTrainedConfig: ...

    @property
    def device(self) -> torch.device: ...

    @property
    def dtype(self) -> torch.dtype: ...

    def generate(self, /, *arguments: Any, **options: Any) -> Any: ...

    def stream(self, /, *arguments: Any, **options: Any) -> Generator[str]: ...

    def score(self, texts: Any, tokenizer: Tokenizer, context: Any = None) -> Any: ...

    def quantize(self, kind: str) -> LanguageModel: ...

    def describe_operators(self) -> str: ...

    def num_parameters(self) -> int: ...

    def train(self, mode: bool = True) -> LanguageModel: ...

    def eval(self) -> LanguageModel: ...

    def save_pretrained(self, save_directory: Any) -> None: ...


class Tokenizer(Protocol):
    """The part of a Transformers tokenizer that SAI uses. `is_sai` tells whether it is our own."""

    @property
    def bos_token_id(self) -> int | None: ...

    @property
    def eos_token_id(self) -> int | None: ...

    @property
    def chat_template(self) -> object: ...

    @property
    def added_tokens_decoder(self) -> Mapping[int, AddedToken]: ...

    def __len__(self) -> int: ...

    def encode(
        self,
        text: str,
        *,
        add_special_tokens: bool = True,
        split_special_tokens: bool = False,
        verbose: bool = True,
    ) -> list[int]: ...

    def decode(
        self,
        token_ids: list[int],
        *,
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool | None = None,
    ) -> Any:
        """A string. Transformers annotates it as a string or a list, for it also takes batches."""

    def convert_ids_to_tokens(self, ids: Any) -> Any:
        """The piece of an id, or a list of them for a list."""

    def apply_chat_template(
        self,
        conversation: list[dict[str, str]],
        *,
        add_generation_prompt: bool = False,
        continue_final_message: bool = False,
        tokenize: bool = True,
    ) -> Any: ...

    def save_pretrained(self, save_directory: Any) -> object: ...
