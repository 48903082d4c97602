"""The functions that a job file can call, by name."""

from . import collections, crypto, dates, encoding, files, network, numeric, printf, strings

_MODULES = (collections, crypto, dates, encoding, files, network, numeric, printf, strings)
FUNCTIONS = {name: each for module in _MODULES for name, each in module.FUNCTIONS.items()}
