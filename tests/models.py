"""Small random models, and a check of their cached decoding."""

import math
from contextlib import closing

import numpy as np
import torch

import sai
from sai.decoder import Decoder

TINY = {"d_model": 64, "num_heads": 4, "num_kv_heads": 2, "num_layers": 2, "ff_dim": 96}


def tiny_model(seed=0, **config):
    """A random SAI model in evaluation mode, by default with the real vocabulary."""
    torch.manual_seed(seed)
    model = sai.SAIForCausalLM(sai.SAIConfig(**TINY | config))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "norm" in name:
                parameter.uniform_(0.5, 1.5)
    return model.eval()


def largest_error(model, reference, prompts, beams, seed=0, steps=6, back_end=None):
    """Wander through random beams, dropping a prompt on the way, from a buffer full of NaN.

    `back_end` is what must have run: "numba" or "torch".
    """
    generator = np.random.default_rng(seed)
    texts, errors = [[prompt] for prompt in prompts], []
    with closing(Decoder(model, prompts, beams, steps + 1)) as decoder, torch.inference_mode():
        for part in decoder.buffer.parts:
            part.fill_(math.nan if part.is_floating_point() else 2**40)
        logits = decoder.start()
        for step in range(steps):
            for row, found in zip(texts, logits, strict=True):
                ids = torch.tensor(row, device=reference.device)
                expected = reference(ids).logits[:, -1].float().cpu().numpy()
                errors.append(np.abs(found - expected).max())
            if step == 2 and len(texts) > 1:
                texts = [texts[row] for row in decoder.keep(np.arange(len(texts)) > 0)]
            parents = generator.integers(len(texts[0]), size=(len(texts), beams))
            tokens = generator.integers(model.config.vocab_size, size=parents.shape)
            texts = [
                [[*row[parent], token] for parent, token in zip(*choice, strict=True)]
                for row, *choice in zip(texts, parents.tolist(), tokens.tolist(), strict=True)
            ]
            logits = decoder.step(tokens, parents)
    assert back_end in (None, "torch" if getattr(decoder.runner, "fell_back", True) else "numba")
    return np.max(errors)
