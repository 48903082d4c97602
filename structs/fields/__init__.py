"""Declaring a field once: its bounds, its names in HCL and JSON, and what a change of it does.

    grace: timedelta = field(timedelta(0), at_least(timedelta(0)), IN_PLACE, ANY_NODE)

The HCL schema, the JSON reader and writer, the validator, the diff and the scheduler's keys all
follow from such a line. A field with no declaration takes the safe defaults: it has no bounds, a
change of it replaces allocations, and placement depends on it.
"""

# ruff: noqa: F401
from .bounds import at_least, between, no_longer_than, one_of, other_than
from .declaration import Bearing, DeclaredField, OnChange, declare, declared, field, unused
from .forms import JsonObject, UnknownKeys, form_of, json_form

REPLACES, IN_PLACE, SERVER = OnChange
FIT, PRECEDENCE, ANY_NODE = Bearing
