"""SK Telecom's A.X-K2, on SAI's search, with attention that reads only what its indexer chose."""

from transformers import AXK2Config

from .classifiers import AXK2ForSequenceClassification, AXK2ForTokenClassification
from .modeling import AXK2ForCausalLM, AXK2Model

__all__ = [
    "AXK2Config",
    "AXK2ForCausalLM",
    "AXK2ForSequenceClassification",
    "AXK2ForTokenClassification",
    "AXK2Model",
]
