"""Self-contained HTML pages, of a store and of simulations.

A page's libraries are imported when its name is, so a server needs no plotting library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..structs import SteppeError

if TYPE_CHECKING:
    from .cluster import cluster_page
    from .simulation import simulation_page

__all__ = ["cluster_page", "simulation_page"]
_HOMES = {"cluster_page": ".cluster", "simulation_page": ".simulation"}


def _needing_extra(module: str) -> Any:
    """Import a module, and turn a missing library into an error that names the extra."""
    try:
        return import_module(module, __name__)
    except ModuleNotFoundError as error:
        if (library := (error.name or "").partition(".")[0]) not in ("jinja2", "matplotlib"):
            raise
        advice = "in Steppe's folder, run: pip install '.[report]'"
        raise SteppeError(f"this page needs {library}; {advice}") from None


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_needing_extra(_HOMES[name]), name)


_needing_extra("jinja2")
