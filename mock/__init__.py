"""Fixtures and a harness for tests. Names load on first use, as pytest imports this package."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .fixtures import (
        alloc,
        alloc_for_node,
        batch_job,
        csi_volume,
        draining_node,
        evaluation,
        gpus,
        job,
        node,
        sysbatch_alloc,
        sysbatch_job,
        system_alloc,
        system_job,
        with_group,
        with_resources,
        with_task,
    )
    from .harness import Harness
    from .queries import query

__all__ = [
    "Harness",
    "alloc",
    "alloc_for_node",
    "batch_job",
    "csi_volume",
    "draining_node",
    "evaluation",
    "gpus",
    "job",
    "node",
    "query",
    "sysbatch_alloc",
    "sysbatch_job",
    "system_alloc",
    "system_job",
    "with_group",
    "with_resources",
    "with_task",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"Harness": ".harness", "query": ".queries"}.get(name, ".fixtures")
    return getattr(import_module(module, __name__), name)


def __dir__() -> list[str]:
    return __all__
