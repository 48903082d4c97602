"""Validation: everything for which a value is refused, with each fault and its path."""
