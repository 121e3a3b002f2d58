"""Reading and writing the native checkpoint format, for all four model classes."""

import re
from collections.abc import Mapping
from typing import Any

from safetensors import safe_open
from torch import nn
from transformers import AXK2Config, PreTrainedModel, initialization

from ..checkpoint import StrictCheckpoint
from ..generate_mixin import HUB_ARGUMENTS
from .experts import Experts
from .router import Router

RELEASED_NAME = re.compile(r"\.(experts\.\d+|q_b_proj|W_down|W_up)\.")
EXPERT_NUMBER = re.compile(r"\.experts\.(\d+)\.")


class AXK2PreTrainedModel(StrictCheckpoint, PreTrainedModel):
    config_class = AXK2Config
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _no_split_modules = ["AXK2Block"]
    _keep_in_fp32_modules_strict = ["e_score_correction_bias", "gate.weight"]

    @classmethod
    def is_custom_code(cls) -> bool:
        """Our modules have the native names, so Transformers' own conversion for `axk2` applies.

        It stacks the experts and renames `q_b_proj`, `W_down` and `W_up`, and undoes that to save.
        """
        return False

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        source, config = pretrained_model_name_or_path, kwargs.get("config")
        if isinstance(config, AXK2Config):
            settings = vars(config)
        else:
            hub = {name: kwargs[name] for name in HUB_ARGUMENTS if name in kwargs}
            settings, _ = AXK2Config.get_config_dict(config or source, **hub)
        scheme = settings.get("quantization_config") or kwargs.get("quantization_config")
        if scheme:
            method = dict(scheme).get("quant_method", "an unknown scheme")
            raise ValueError(
                f"{source} is quantized ({method}), and SAI reads only float32, bfloat16 and "
                "float16 weights; dequantize it with Transformers first. For 8 bits, load such "
                'weights and call quantize("int8")'
            )
        return super().from_pretrained(source, *args, **kwargs)

    @classmethod
    def _load_pretrained_model(
        cls,
        model: PreTrainedModel,
        state_dict: Any,
        checkpoint_files: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """Transformers stacks the experts in order, whatever their numbers, so we check those."""
        loaded = super()._load_pretrained_model(
            model, state_dict, checkpoint_files, *args, **kwargs
        )
        names = list(state_dict or ())
        for file in checkpoint_files or ():
            with safe_open(file, "pt") as tensors:
                names += tensors.keys()
        count = model.config.n_routed_experts
        numbers = set(map(str, range(count)))
        for name in names:
            if (found := EXPERT_NUMBER.search(name)) and found[1] not in numbers:
                raise ValueError(
                    f"the weights hold {name}, but the config has experts 0 to {count - 1}"
                )
        return loaded

    @classmethod
    def _finalize_model_loading(
        cls, model: PreTrainedModel, load_config: Any, loading_info: Any
    ) -> Any:
        for name in loading_info.conversion_errors:
            raise ValueError(
                f"the weights of {load_config.pretrained_model_name_or_path} do not stack into "
                f"{name}: an expert's tensor is missing, or has another shape than the rest"
            )
        report = super()._finalize_model_loading(model, load_config, loading_info)
        for module in model.modules():
            if isinstance(module, Router):  # as loaded, this view keeps the whole file in memory
                module.e_score_correction_bias = module.e_score_correction_bias.clone()
        return report

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Take the released layout too: Trainer resumes through this, and skips unknown names."""
        if any(map(RELEASED_NAME.search, state_dict)):
            options = {"config": self.config, "dtype": self.dtype, "state_dict": state_dict}
            state_dict = self.from_pretrained(None, **options).state_dict()
        return super().load_state_dict(state_dict, *args, **kwargs)

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, Router | Experts):
            for weight in module.parameters():
                initialization.normal_(weight, std=self.config.initializer_range)
        if isinstance(module, Router):
            initialization.zeros_(module.e_score_correction_bias)
