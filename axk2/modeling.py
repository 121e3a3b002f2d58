"""The adapter between `AXK2Network` and Transformers."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AXK2Config
from transformers.modeling_outputs import MoeCausalLMOutputWithPast, MoeModelOutputWithPast
from transformers.utils import can_return_tuple

from ..decoder_kv_buffer import Window
from ..generate_mixin import SAIGenerationMixin
from ..modeling_sai import loss_and_logits
from ..tokenization_sai import BOS, EOS, IM_END
from ..TransformerModel import documents
from .cache import LatentBuffer, key_positions
from .checkpoint import AXK2PreTrainedModel
from .config import build_rope, check_config
from .mask import AttentionMask
from .network import AXK2Network, Trace
from .router import Router

BIAS_STEP = 1e-3
# Older versions of Transformers say `past_key_values`, and newer ones `cache`.
CACHE_FIELD = fields(MoeModelOutputWithPast)[1].name


class AXK2Model(AXK2Network, AXK2PreTrainedModel):
    _keys_to_ignore_on_load_unexpected = ["inv_freq", r"^lm_head\.", r"^score\."]

    def __init__(self, config: AXK2Config) -> None:
        check_config(config)
        super().__init__(config, build_rope(config), config=config)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,  # over the cached tokens too
        position_ids: Tensor | None = None,
        past_key_values: LatentBuffer | None = None,
        inputs_embeds: Tensor | None = None,
        use_cache: bool | None = None,
        cache: LatentBuffer | None = None,  # the newer name of `past_key_values`
        **kwargs: Any,
    ) -> MoeModelOutputWithPast:
        inputs = input_ids if inputs_embeds is None else inputs_embeds
        if inputs is None or (input_ids is not None and inputs_embeds is not None):
            raise ValueError("give either input_ids or inputs_embeds")
        batch, tokens = inputs.shape[:2]
        buffer = self._buffer(past_key_values if cache is None else cache, use_cache, batch, tokens)
        past = buffer.length if buffer else 0
        if attention_mask is not None and attention_mask.shape != (batch, past + tokens):
            raise ValueError(
                f"attention_mask is {list(attention_mask.shape)}, not {[batch, past + tokens]}"
            )

        if position_ids is None:
            positions = torch.arange(past, past + tokens, device=inputs.device).expand(batch, -1)
        else:
            positions = position_ids.long().expand(batch, -1)
        caches = buffer.extend(tokens) if buffer else None
        known = key_positions(caches, positions) if caches else positions
        unpadded = attention_mask is None or attention_mask.all()
        mask = AttentionMask(
            known,
            documents=documents(attention_mask, None if position_ids is None else known),
            real=None if unpadded else attention_mask[:, past:].bool(),  # type: ignore[index]
        )
        trace = Trace(*([] if self._wants(name, kwargs) else None for name in vars(Trace())))
        hidden = self.forward_features(inputs, positions, mask, caches, trace)
        if buffer:
            buffer.length += tokens
        if trace.hidden_states is not None:
            trace.hidden_states.append(hidden)
        traced = {name: tuple(found) for name, found in vars(trace).items() if found is not None}
        extras: dict[str, Any] = {CACHE_FIELD: buffer, **traced}
        return MoeModelOutputWithPast(last_hidden_state=hidden, **extras)

    def _wants(self, output: str, kwargs: dict[str, Any]) -> bool:
        asked = kwargs.get(f"output_{output}")
        return getattr(self.config, f"output_{output}", False) if asked is None else asked

    def _buffer(
        self, given: Any, use_cache: bool | None, batch: int, tokens: int
    ) -> LatentBuffer | None:
        if given is None:
            wanted = self.config.use_cache and not self.training if use_cache is None else use_cache
            return self.init_cache(batch, tokens, self.norm.weight.dtype) if wanted else None
        if not isinstance(given, LatentBuffer):
            raise ValueError(
                f"past_key_values is a {type(given).__name__}, and this model keeps its own KV "
                "buffer: pass the one that an earlier call with use_cache=True returned"
            )
        if given.rows != batch:
            raise ValueError(f"the cache has {given.rows} rows, and the input {batch}")
        return given


class AXK2ForCausalLM(SAIGenerationMixin, AXK2PreTrainedModel):
    _tied_weights_keys = {"lm_head.weight": "model.embed_tokens.weight"}
    trains_every_weight = False  # the indexer, and experts that no token chose, get no gradient

    def __init__(self, config: AXK2Config) -> None:
        super().__init__(config)
        self.model = AXK2Model(config)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        past_key_values: LatentBuffer | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int | Tensor = 0,
        num_items_in_batch: Tensor | int | None = None,
        **kwargs: Any,
    ) -> MoeCausalLMOutputWithPast:
        """Logits, with a loss if given `labels`; given `shift_labels`, the loss alone."""
        inputs = (input_ids, attention_mask, position_ids, past_key_values, inputs_embeds)
        found = dict(self.model(*inputs, use_cache, return_dict=True, **kwargs))
        hidden, shift_labels = found.pop("last_hidden_state"), kwargs.get("shift_labels")
        loss, logits = loss_and_logits(
            self.lm_head, hidden, labels, shift_labels, num_items_in_batch, logits_to_keep
        )
        return MoeCausalLMOutputWithPast(loss=loss, logits=logits, **found)

    def forward_features(self, input_ids: Tensor) -> Tensor:
        return self.model(input_ids, use_cache=False, return_dict=True).last_hidden_state

    def init_cache(self, prompts: int, slots: int, dtype: torch.dtype) -> LatentBuffer:
        if self.device.type == "cpu":  # this family's CPU kernels read only float32 latents
            dtype = torch.promote_types(dtype, torch.float32)
        return self.model.init_cache(prompts, slots, dtype)

    def cpu_forms(self) -> Mapping[Any, Callable[..., Any]]:
        """How the CPU runner records this family's own operators."""
        from .cpu_forms import FORMS  # imported late, because it loads Numba

        return FORMS

    def prefill(self, tokens: Tensor, window: Window) -> None:
        self._read(tokens, window)

    def decode_step(self, tokens: Tensor, window: Window) -> Tensor:
        return self.lm_head(self._read(tokens, window))

    def _read(self, tokens: Tensor, window: Window) -> Tensor:
        mask = AttentionMask(key_positions(window.layers, window.positions), window.mask[:, 0])
        return self.model.forward_features(tokens, window.positions, mask, window.layers)

    @classmethod
    def config_defaults(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """What a new model with SAI's tokenizer needs in its config, beside a recipe's settings.

        The default ids are another tokenizer's. The indexer is never trained, so it keeps all keys.
        """
        context = settings.get("max_position_embeddings", AXK2Config().max_position_embeddings)
        return {"bos_token_id": BOS, "eos_token_id": [EOS, IM_END], "index_topk": context}

    def init_for_pretraining(self) -> None:
        """Transformers' initialisation serves as it is."""

    def after_optimizer_step(self, bias_step: float = BIAS_STEP) -> None:
        """Balance the experts by the loads since the last call. Every process must call it."""
        for module in self.modules():
            if isinstance(module, Router):
                module.rebalance(bias_step)
