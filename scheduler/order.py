"""An embedder's order for the waiting jobs of one queue and priority."""

import logging
from datetime import datetime
from decimal import Decimal
from numbers import Real
from typing import Any, Protocol

from ..structs import Job

_LAST = (1,)


class Order(Protocol):
    """An order for waiting jobs, as a function of a job."""

    def __call__(self, job: Job, /) -> Any:
        """Return its sort key. The lowest goes first. It may depend only on the job."""
        ...


def place_in(order: Order | None, job: Job | None) -> tuple[Any, ...]:
    """Turn a job's key into one that compares with any other's. A job without one goes last."""
    if order is None or job is None:
        return ()
    try:
        return 0, _comparable(order(job))
    except Exception as error:  # it must not stop the others
        logging.getLogger("steppe").error("the order raised for job %s", job.id, exc_info=error)
        return _LAST


def _comparable(key: Any) -> tuple[str, Any]:
    """Keys of different types are sorted by their types. None comes after all of them."""
    if key is None:
        return "~", 0
    if isinstance(key, tuple | list):
        return "tuple", tuple(map(_comparable, key))
    if key < key or key != key:
        raise ValueError(f"the key {key!r} cannot be sorted")
    if isinstance(key, datetime):
        return "datetime", key.timestamp()
    if isinstance(key, Real | Decimal):
        return "number", key
    return "str" if isinstance(key, str) else type(key).__name__, key
