"""What outlives garbage collection: who held what and when, and how jobs ended."""

# ruff: noqa: F401
from .records import Interruption, LedgerEntry, PastJob
from .sums import USAGE_KEYS, HeldSpan, UsageKey, UsageTotal
