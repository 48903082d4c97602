"""The command line's nouns, a module each, and their rendering. None of it is a Python API."""

__all__: list[str] = []
