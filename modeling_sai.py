"""The adapter between `TransformerModel` and Transformers."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoModelForCausalLM, PreTrainedModel, initialization
from transformers.modeling_outputs import BaseModelOutputWithPast, CausalLMOutputWithPast
from transformers.utils import can_return_tuple

from .checkpoint import StrictCheckpoint
from .configuration_sai import SAIConfig
from .generate_mixin import SAIGenerationMixin
from .modeling_loss import IGNORE, causal_lm_loss
from .tokenization_sai import EOS, IM_END
from .TransformerModel import TransformerModel, visibility


class SAIForCausalLM(SAIGenerationMixin, StrictCheckpoint, TransformerModel, PreTrainedModel):
    """It is the network, rather than holding one, so its tensor names have no prefix."""

    config_class = SAIConfig
    base_model_prefix = "model"  # the author's newest checkpoints have it, and loading strips it
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _no_split_modules = ["DecoderBlock"]
    _tied_weights_keys = {"lm_head.weight": "embed.weight"}
    _input_embed_layer = "embed"
    trains_every_weight = True  # each step gives every weight a gradient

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
        if config.eos_token_id == EOS:
            self.generation_config.eos_token_id = [EOS, IM_END]

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear | nn.Embedding):
            initialization.normal_(module.weight, std=self.config.d_model**-0.5)
        elif isinstance(module, nn.RMSNorm):
            initialization.ones_(module.weight)

    @classmethod
    def config_defaults(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """What a new model with SAI's tokenizer needs in its config, beside a recipe's settings."""
        return {}

    @torch.no_grad()
    def init_for_pretraining(self) -> None:
        """Blocks that begin near the identity, and a head that begins unsure, learn sooner."""
        self.embed.weight.mul_(0.35)
        for name, weight in self.blocks.named_parameters():
            if name.endswith(("gqa.wo.weight", "ffn.down.weight")):
                weight.mul_(0.2)

    def after_optimizer_step(self) -> None:
        """The optimiser's step is the whole update."""

    @property
    def base_model(self) -> nn.Module:
        return Backbone(self)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        logits_to_keep: int | Tensor = 0,
        **kwargs: Any,
    ) -> CausalLMOutputWithPast:
        """Logits, with a loss if given `labels`; given `shift_labels`, the loss alone."""
        shift_labels = kwargs.get("shift_labels")  # Trainer would demand it, were it a parameter.
        features: Any = self.features(
            input_ids, attention_mask, position_ids, inputs_embeds, **kwargs
        )
        hidden = features.last_hidden_state
        loss, logits = loss_and_logits(
            self.lm_head, hidden, labels, shift_labels, num_items_in_batch, logits_to_keep
        )
        return CausalLMOutputWithPast(loss, logits, hidden_states=features.hidden_states)

    def features(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        output_hidden_states: bool | None = None,
        **kwargs: Any,
    ) -> BaseModelOutputWithPast:
        """`forward` up to the head."""
        inputs = input_ids if inputs_embeds is None else inputs_embeds
        if inputs is None or (input_ids is not None and inputs_embeds is not None):
            raise ValueError("give either input_ids or inputs_embeds")
        if attention_mask is not None and attention_mask.shape != inputs.shape[:2]:
            raise ValueError(
                f"attention_mask is {list(attention_mask.shape)}, not {list(inputs.shape[:2])}"
            )
        if kwargs.get("past_key_values") is not None:
            raise ValueError("past_key_values is not supported: `generate` keeps its own buffer")
        if kwargs.get("output_attentions"):
            raise ValueError("output_attentions is not supported: SDPA forms no attention weights")
        if output_hidden_states is None:
            output_hidden_states = self.config.output_hidden_states

        with _inputs_of(self.blocks if output_hidden_states else ()) as states:
            mask = visibility(attention_mask, position_ids)
            hidden = self.forward_features(inputs, position_ids, mask)
        return BaseModelOutputWithPast(
            last_hidden_state=hidden, hidden_states=(*states, hidden) if states else None
        )


class Backbone(nn.Module):
    """A view of the model without its head, which TRL trains through. It is never saved."""

    _tp_plan = _pp_plan = None

    def __init__(self, model: SAIForCausalLM) -> None:
        super().__init__()
        self.embed, self.blocks, self.norm = model.embed, model.blocks, model.norm
        self.forward = model.features


def loss_and_logits(
    lm_head: nn.Module,
    hidden: Tensor,
    labels: Tensor | None,
    shift_labels: Tensor | None,
    num_items_in_batch: Tensor | int | None,
    logits_to_keep: int | Tensor,
) -> tuple[Any, Any]:
    """The end of `forward`, for every model family. Either may be None."""
    # The chunked loss reads the head's weight, so it would miss an adapter on the head.
    if shift_labels is not None and type(lm_head) is nn.Linear:
        return causal_lm_loss(hidden, lm_head.weight, shift_labels, num_items_in_batch), None
    kept = slice(-logits_to_keep, None) if isinstance(logits_to_keep, int) else logits_to_keep
    logits = lm_head(hidden[:, kept])
    if shift_labels is None and labels is not None:
        shift_labels = F.pad(labels[:, 1:], (0, 1), value=IGNORE)
    if shift_labels is None:
        return None, logits
    targets = shift_labels.to(logits.device).flatten()
    total = F.cross_entropy(logits.flatten(0, 1).float(), targets, reduction="sum")
    count = (targets != IGNORE).sum() if num_items_in_batch is None else num_items_in_batch
    return total / torch.as_tensor(count, device=total.device).clamp(min=1), logits


@contextmanager
def _inputs_of(modules: Iterable[nn.Module]) -> Iterator[list[Tensor]]:
    inputs: list[Tensor] = []
    caller = threading.get_ident()

    def record(_: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        if threading.get_ident() == caller:
            inputs.append(arguments[0])

    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(record))
        yield inputs


SAIForCausalLM.register_for_auto_class("AutoModelForCausalLM")
# Without this, `pipeline` reports the model as unsupported. The key is this very config class, not
# the name "SAI", so a folder's own code still comes first.
AutoModelForCausalLM.register(SAIConfig, SAIForCausalLM, exist_ok=True)
