"""The ledger: what allocations have held, and how collected jobs ended."""
