"""Saying how to install what the pages need."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..structs import SteppeError


@contextmanager
def needing_extra() -> Iterator[None]:
    """Turn a missing library into an error that names the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (library := (error.name or "").partition(".")[0]) not in ("jinja2", "matplotlib"):
            raise
        advice = "in Steppe's folder, run: pip install '.[report]'"
        raise SteppeError(f"this page needs {library}; {advice}") from None
