"""Finding a machine's hardware, and handing its cards over to tasks."""

from .cdi import cdi_document
from .discovery import discover
from .handover import Handover, hand_over

__all__ = ["Handover", "cdi_document", "discover", "hand_over"]
