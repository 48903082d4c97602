"""The state store."""

from .store import StateStore

__all__ = ["StateStore"]
