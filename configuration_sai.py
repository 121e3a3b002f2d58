"""The shape of a SAI model, as `config.json` holds it."""

from typing import TYPE_CHECKING, Any

from transformers import PreTrainedConfig

from .checkpoint import StagedSaving

if TYPE_CHECKING:
    # Transformers keeps one config class for each folder name and hash of the files imported here,
    # and one model class for each config class. Without this line, old/sft2 and new/sft2 would
    # share a config class, and so both would run the code of whichever was loaded first.
    from .modeling_sai import SAIForCausalLM  # noqa: F401

PRESETS: dict[str, dict[str, Any]] = {
    "35M": {"d_model": 512, "num_heads": 8, "num_kv_heads": 8, "num_layers": 8, "ff_dim": 2048},
    "100M": {"d_model": 768, "num_heads": 12, "num_kv_heads": 6, "num_layers": 12, "ff_dim": 3072},
    "375M": {"d_model": 1024, "num_heads": 16, "num_kv_heads": 4, "num_layers": 24, "ff_dim": 4096},
    "500M": {"d_model": 1024, "num_heads": 16, "num_kv_heads": 8, "num_layers": 32, "ff_dim": 4096},
}


class SAIConfig(StagedSaving, PreTrainedConfig):
    """The defaults are the 35M preset. Transformers' usual names work as aliases."""

    model_type = "SAI"
    attribute_map = {
        "hidden_size": "d_model",
        "num_attention_heads": "num_heads",
        "num_key_value_heads": "num_kv_heads",
        "num_hidden_layers": "num_layers",
        "intermediate_size": "ff_dim",
        "max_position_embeddings": "max_seq_len",
    }

    vocab_size: int = 10_000
    d_model: int = 512
    num_heads: int = 8
    num_kv_heads: int = 8
    num_layers: int = 8
    ff_dim: int = 2048
    max_seq_len: int = 2048
    dropout: float = 0.05
    rope_theta: float = 10_000.0
    norm_eps: float = 1e-6
    pad_token_id: int | None = 0
    bos_token_id: int | None = 1
    eos_token_id: int | list[int] | None = 2
    tie_word_embeddings: bool = True

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        self.check_shape()

    @classmethod
    def preset(cls, name: str, **overrides: Any) -> SAIConfig:
        if name not in PRESETS:
            raise ValueError(f"there is no preset {name!r}; choose from {', '.join(PRESETS)}")
        return cls(**PRESETS[name] | overrides)

    def check_shape(self) -> None:
        for name in ("vocab_size", *self.attribute_map.values()):
            size = getattr(self, name)
            if not isinstance(size, int) or size < 1:
                raise ValueError(f"{name} must be a positive whole number, not {size!r}")
        for name in ("rope_theta", "norm_eps"):
            value = getattr(self, name)
            if not isinstance(value, int | float) or not value > 0:
                raise ValueError(f"{name} must be a positive number, not {value!r}")
        if self.d_model % (2 * self.num_heads):
            raise ValueError(
                f"d_model ({self.d_model}) must split into num_heads ({self.num_heads}) heads "
                "of even size"
            )
        if self.num_heads % self.num_kv_heads:
            raise ValueError(
                f"num_heads ({self.num_heads}) must be a multiple of num_kv_heads "
                f"({self.num_kv_heads})"
            )
        if not self.tie_word_embeddings:
            raise ValueError("tie_word_embeddings must be true: SAI's head is its embedding")


SAIConfig.register_for_auto_class()
