"""The state store."""

from .snapshot import Change
from .store import StateStore

__all__ = ["Change", "StateStore"]
