"""The network's half of a GGUF file: its shape and its tensors.

This file imports nothing of SAI's, so the benchmark's peers can use it in their own environment.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import gguf
import torch
from transformers import PreTrainedConfig

# A precision -> (the type of its matrices, the label of the whole file).
PRECISIONS = {
    "f32": (gguf.GGMLQuantizationType.F32, gguf.LlamaFileType.ALL_F32),
    "f16": (gguf.GGMLQuantizationType.F16, gguf.LlamaFileType.MOSTLY_F16),
    "q8_0": (gguf.GGMLQuantizationType.Q8_0, gguf.LlamaFileType.MOSTLY_Q8_0),
}


@contextmanager
def gguf_writer(path: Path) -> Iterator[gguf.GGUFWriter]:
    """Yield a writer for the Llama architecture; what is added to it is saved on leaving."""
    with closing(gguf.GGUFWriter(path, "llama")) as writer:
        yield writer
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()


def add_network(
    writer: gguf.GGUFWriter,
    config: PreTrainedConfig,
    weights: dict[str, torch.Tensor],
    precision: str,
) -> None:
    """Add a `LlamaConfig` and its weights, which have Transformers' names."""
    if precision not in PRECISIONS:
        raise ValueError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
    matrix_type, file_type = PRECISIONS[precision]
    writer.add_file_type(file_type)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(len(weights["model.embed_tokens.weight"]))
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in weights.items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weight = _pair_neighbours(weight, config.head_dim)
        stored_type = _stored_type(weight, matrix_type)
        writer.add_tensor(
            f"{names[name.removesuffix('.weight')]}.weight",
            gguf.quantize(weight.to("cpu", torch.float32).numpy(), stored_type),
            raw_dtype=stored_type,
        )


def _pair_neighbours(weight: torch.Tensor, head_dim: int) -> torch.Tensor:
    """Our RoPE turns row i of a head with row i + head_dim / 2, and llama.cpp's 2i with 2i + 1."""
    return weight.unflatten(0, (-1, 2, head_dim // 2)).transpose(1, 2).flatten(0, 2)


def _stored_type(
    weight: torch.Tensor, wanted: gguf.GGMLQuantizationType
) -> gguf.GGMLQuantizationType:
    if weight.ndim == 1:
        return gguf.GGMLQuantizationType.F32  # llama.cpp needs the norms in fp32
    block_size, _ = gguf.GGML_QUANT_SIZES[wanted]
    return wanted if weight.shape[1] % block_size == 0 else gguf.GGMLQuantizationType.F16
