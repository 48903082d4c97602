"""Being merged into api_queues.py."""

from .api_queues import Entry, entries, read_entry  # noqa: F401
