"""Small random models. Import with `from models import tiny_model`."""

import torch

import sai

TINY = {"d_model": 64, "num_heads": 4, "num_kv_heads": 2, "num_layers": 2, "ff_dim": 96}


def tiny_model(seed=0, **config):
    """A random SAI model in evaluation mode, for the real tokenizer unless `vocab_size` says not."""
    torch.manual_seed(seed)
    model = sai.SAIForCausalLM(sai.SAIConfig(**TINY | config))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "norm" in name:
                parameter.uniform_(0.5, 1.5)
    return model.eval()
