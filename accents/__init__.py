"""Give Vietnamese text its accents back, with any SAI model and no extra training."""

from .restorer import Restorer, restore_accents
from .spelling import strip_accents

__all__ = ["Restorer", "restore_accents", "strip_accents"]
