"""Self-contained HTML pages, of a store and of simulations.

A page's libraries are imported when its name is, so a server needs no plotting library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .extra import needing_extra

with needing_extra():
    import_module("jinja2")

if TYPE_CHECKING:
    from .cluster import cluster_page
    from .simulation import simulation_page

__all__ = ["cluster_page", "simulation_page"]
_HOMES = {"cluster_page": ".cluster", "simulation_page": ".simulation"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needing_extra():
        return getattr(import_module(_HOMES[name], __name__), name)
