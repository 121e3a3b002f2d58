"""A stand-in for a network, whose logits are any function of the ids so far."""

from types import SimpleNamespace

import numpy as np
import torch

from sai.decoder_kv_buffer import KVBuffer
from sai.generate_mixin import SAIGenerationMixin


class ScriptedModel(SAIGenerationMixin, torch.nn.Module):
    """It keeps (position, id) in the real KV buffer, and reads each beam's past back from it."""

    def __init__(self, logits_after, vocab_size, context=2048):
        super().__init__()
        self.logits_after = logits_after
        self.config = SimpleNamespace(vocab_size=vocab_size, max_position_embeddings=context)
        self.generation_config = SimpleNamespace()
        self.anchor = torch.nn.Parameter(torch.zeros(1, dtype=torch.float64))
        self.steps = 0

    def init_cache(self, prompts, slots, dtype):
        return KVBuffer([[(1, 2)]], prompts, slots, dtype, self.anchor.device)

    def prefill(self, tokens, window):
        return window.layers[0].append(torch.stack([window.positions, tokens], -1)[:, None])[0]

    def decode_step(self, tokens, window):
        self.steps += 1
        stored = self.prefill(tokens, window)
        logits = torch.empty(*tokens.shape, self.config.vocab_size)
        for prompt, beam in np.ndindex(*tokens.shape):
            past = sorted(stored[prompt, 0, window.mask[prompt, 0, beam]].tolist())
            assert [position for position, _ in past] == list(range(len(past)))
            logits[prompt, beam] = self.logits_after([token for _, token in past])
        return logits


def random_script(vocab_size, seed, memory=2, spread=2.0):
    """Logits that depend on the last few ids, so that texts tend to repeat themselves."""

    def logits_after(ids):
        random = np.random.default_rng([seed, len(ids) % 3, *ids[-memory:]])
        return torch.tensor(random.normal(0, spread, vocab_size), dtype=torch.float32).double()

    return logits_after


def reciting(text, tokenizer):
    """A model that strongly prefers to answer with `text`."""
    answer = [*tokenizer.encode_text(text), 4]
    header = len(tokenizer.encode_text("model\n"))

    def logits_after(ids):
        written = ids[len(ids) - ids[::-1].index(3) + header :]
        logits = -torch.arange(len(tokenizer)) / 1000
        if written == answer[: len(written)] and len(written) < len(answer):
            logits[answer[len(written)]] = 30
        return logits

    return ScriptedModel(logits_after, len(tokenizer))
