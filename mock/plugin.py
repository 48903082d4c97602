"""The pytest plugin. It loads in every test run, so it imports Steppe only when it is used."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .harness import Harness


@pytest.fixture
def harness() -> Iterator["Harness"]:
    """Give a Steppe harness over an empty, temporary store."""
    from .harness import Harness

    with Harness() as fresh:
        yield fresh
