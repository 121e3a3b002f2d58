"""`sai info`: what a model is, and how it will run here."""

import json
from typing import Annotated, Any

from typer import Option

from ..faq import is_bot
from ..search_options import STORED, SearchOptions
from .arguments import Device, Int8, Model, load_model
lazy from ..protocols import LanguageModel

# Each fact, and the name under which every family's config holds it.
SHAPE = {
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "feed_forward": "intermediate_size",
    "vocabulary": "vocab_size",
    "context": "max_position_embeddings",
}


def info(
    model: Model = None,
    device: Device = None,
    int8: Int8 = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show a model's size and shape, and the device and operators that it will use."""
    facts = _facts(load_model(model, device)[0], int8)
    if as_json:
        print(json.dumps(facts, ensure_ascii=False))
        return
    for name, value in facts.items():
        print(f"{name.replace('_', ' '):16}{f'{value:,}' if isinstance(value, int) else value}")


def _facts(network: LanguageModel, int8: bool) -> dict[str, Any]:
    parameters = network.num_parameters()  # int8 weights would not count as parameters
    if int8:
        network.quantize("int8")
    tensors = (*network.parameters(), *network.buffers())  # each holds a tied matrix once
    facts = {
        "model": network.name_or_path,
        "family": network.config.model_type,
        "parameters": parameters,
        "weights": "int8" if int8 else str(network.dtype).removeprefix("torch."),
        "weight_bytes": sum(tensor.nbytes for tensor in tensors),
        **{fact: getattr(network.config, setting) for fact, setting in SHAPE.items()},
        "device": str(network.device),
    }
    if is_bot(network):
        return facts | {"answers": len(network.faq.rows), "threshold": network.faq.threshold}
    defaults = SearchOptions().for_model(network.generation_config)
    stored = {name: getattr(defaults, name) for name in STORED}
    return facts | {"operators": network.describe_operators()} | stored
