"""Being merged into api_capacity.py."""

from .api_capacity import read_capacity  # noqa: F401
