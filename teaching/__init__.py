"""Teaching a bot an FAQ, and measuring how well it answers."""

from .bot import teach, teach_rows
from .report import Report, evaluate

__all__ = ["Report", "evaluate", "teach", "teach_rows"]
