"""The SAI network: a decoder-only Transformer whose output head is its embedding."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint, noop_context_fn

from .decoder_kv_buffer import KVBuffer, Window
from .DecoderBlock import DecoderBlock
from .RotaryPositionalEmbedding import RotaryPositionalEmbedding


class TransformerModel(nn.Module):
    def __init__(
        self,
        vocab_size: int,
        d_model: int,
        num_heads: int,
        num_kv_heads: int,
        num_layers: int,
        ff_dim: int,
        dropout: float = 0.0,
        rope_theta: float = 10_000.0,
        norm_eps: float = 1e-6,
        **other_bases: Any,
    ) -> None:
        super().__init__(**other_bases)
        self.kv_shape = (num_kv_heads, d_model // num_heads)
        self.gradient_checkpointing = False
        self.checkpoint_context = noop_context_fn  # It may choose results that a block keeps.
        self.embed = nn.Embedding(vocab_size, d_model)
        self.rope = RotaryPositionalEmbedding(d_model // num_heads, rope_theta)
        self.blocks = nn.ModuleList(
            DecoderBlock(d_model, num_heads, num_kv_heads, ff_dim, dropout, norm_eps)
            for _ in range(num_layers)
        )
        self.norm = nn.RMSNorm(d_model, eps=norm_eps)
        self.lm_head = nn.Linear(d_model, vocab_size, bias=False)
        self.lm_head.weight = self.embed.weight

    def forward(self, tokens: Tensor) -> Tensor:
        """Token ids [batch, length] to next-token logits [batch, length, vocab]."""
        return self.lm_head(self.forward_features(tokens))

    def forward_features(
        self,
        inputs: Tensor,  # token ids [batch, length], or their embeddings
        positions: Tensor | None = None,  # [batch, length]
        mask: Tensor | None = None,  # see `visibility`; causal if absent
        window: Window | None = None,
    ) -> Tensor:
        x = inputs if inputs.is_floating_point() else self.embed(inputs)
        if positions is None:
            positions = torch.arange(x.shape[1], device=x.device)[None]
        rotation = self.rope(positions)
        for layer, block in enumerate(self.blocks):
            if self.gradient_checkpointing and torch.is_grad_enabled():
                keep = self.checkpoint_context
                x = checkpoint(block, x, rotation, mask, use_reentrant=False, context_fn=keep)
            else:
                x = block(x, rotation, mask, window.layers[layer] if window else None)
        return self.norm(x)

    def init_cache(self, prompts: int, slots: int, dtype: torch.dtype) -> KVBuffer:
        keys_and_values = [self.kv_shape, self.kv_shape]
        device = self.norm.weight.device
        return KVBuffer([keys_and_values] * len(self.blocks), prompts, slots, dtype, device)

    def prefill(self, tokens: Tensor, window: Window) -> None:
        """Store the keys and values of a stretch of each prompt, [prompts, length]."""
        self.forward_features(tokens, window.positions, window.mask, window)

    def decode_step(self, tokens: Tensor, window: Window) -> Tensor:
        """One new token a beam, [prompts, beams], to logits [prompts, beams, vocab].

        The beams stand where a sequence would; the mask shows each of them only its own past.
        """
        return self.lm_head(self.forward_features(tokens, window.positions, window.mask, window))


def visibility(real: Tensor | None, positions: Tensor | None) -> Tensor | None:
    """The causal mask [batch, 1, length, length] for padded or packed rows; None if neither."""
    groups = documents(real, positions)
    return None if groups is None else (groups[:, :, None] == groups[:, None, :]).tril()[:, None]


def documents(real: Tensor | None, positions: Tensor | None) -> Tensor | None:
    """A label for each token, [batch, length], that it shares with those it may see.

    `real` is false on padding. Without it, a position that does not rise starts a new document.
    """
    if real is not None:
        groups = real.bool()  # padding sees padding, so that no query is left with nothing to see
    elif positions is not None:
        groups = (positions.diff(prepend=positions[:, :1] - 1) <= 0).cumsum(dim=1)
    else:
        return None
    return None if (groups == groups[:, :1]).all() else groups
