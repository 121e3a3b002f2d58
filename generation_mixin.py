"""`generate`, `stream` and `quantize` for every model family."""


class SAIGenerationMixin:
    """The name matters: it stops the Auto classes from mixing in Transformers' own generation."""
