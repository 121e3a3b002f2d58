"""Sequence and token classification: Transformers' generic heads, on our network."""

import logging
from typing import Any

from torch import nn
from transformers import AXK2Config
from transformers.modeling_layers import (
    GenericForSequenceClassification,
    GenericForTokenClassification,
)

from .checkpoint import AXK2PreTrainedModel
from .modeling import AXK2Model

DEFAULT_DROPOUT = 0.1


class Classifier(AXK2PreTrainedModel):
    def __init__(self, config: Any, bias: bool) -> None:
        super().__init__(config)
        self.num_labels = config.num_labels
        self.model = AXK2Model(config)
        self.score = nn.Linear(config.hidden_size, config.num_labels, bias=bias)
        self.post_init()

    @classmethod
    def _finalize_model_loading(cls, model: Any, load_config: Any, loading_info: Any) -> Any:
        """A classifier may start from a language model, so its head alone may be missing."""
        head = {f"score.{name}" for name in model.score.state_dict()}
        if head <= loading_info.missing_keys:
            loading_info.missing_keys -= head
            model.score.to_empty(device=model.model.norm.weight.device)  # filled just below
            logging.getLogger(__name__).warning("the classifier's head is new: train it before use")
        return super()._finalize_model_loading(model, load_config, loading_info)


class AXK2ForSequenceClassification(Classifier):
    forward = GenericForSequenceClassification.forward

    def __init__(self, config: AXK2Config) -> None:
        super().__init__(config, bias=False)


class AXK2ForTokenClassification(Classifier):
    forward = GenericForTokenClassification.forward

    def __init__(self, config: AXK2Config) -> None:
        super().__init__(config, bias=getattr(config, "token_classification_bias", True))
        rates = (getattr(config, name, None) for name in ("classifier_dropout", "hidden_dropout"))
        self.dropout = nn.Dropout(next((r for r in rates if r is not None), DEFAULT_DROPOUT))
