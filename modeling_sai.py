"""The adapter between `TransformerModel` and Transformers."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel, initialization
from transformers.modeling_outputs import CausalLMOutputWithPast

from .configuration_sai import SAIConfig
from .generation_mixin import SAIGenerationMixin
from .loss import causal_lm_loss
from .TransformerModel import TransformerModel, visibility


class SAIForCausalLM(SAIGenerationMixin, TransformerModel, PreTrainedModel):
    """It is the network, rather than holding one, so its tensor names have no prefix."""

    config_class = SAIConfig
    base_model_prefix = "model"  # the author's newest checkpoints have it, and loading strips it
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _no_split_modules = ["DecoderBlock"]
    _tied_weights_keys = {"lm_head.weight": "embed.weight"}
    _input_embed_layer = "embed"

    def __init__(self, config: SAIConfig) -> None:
        super().__init__(
            config.vocab_size,
            config.d_model,
            config.num_heads,
            config.num_kv_heads,
            config.num_layers,
            config.ff_dim,
            config.dropout,
            config.rope_theta,
            config.norm_eps,
            config=config,
        )
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear | nn.Embedding):
            initialization.normal_(module.weight, std=self.config.d_model**-0.5)
        elif isinstance(module, nn.RMSNorm):
            initialization.ones_(module.weight)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        shift_labels: Tensor | None = None,
        **kwargs: Any,
    ) -> CausalLMOutputWithPast:
        inputs = input_ids if inputs_embeds is None else inputs_embeds
        mask = visibility(attention_mask, position_ids)
        hidden = self.forward_features(inputs, position_ids, mask)
        if shift_labels is None and labels is not None:
            shift_labels = F.pad(labels[:, 1:], (0, 1), value=-100)
        loss = None
        if shift_labels is not None:
            loss = causal_lm_loss(hidden, self.lm_head.weight, shift_labels, num_items_in_batch)
        return CausalLMOutputWithPast(loss=loss, logits=self.lm_head(hidden))


SAIForCausalLM.register_for_auto_class("AutoModelForCausalLM")
