"""Finding a machine's hardware, and handing its cards over to tasks."""

from .cdi import cdi_document
from .discovery import discover
from .found import DiscoveryError
from .handover import Handover, hand_over

__all__ = ["DiscoveryError", "Handover", "cdi_document", "discover", "hand_over"]
