from datetime import timedelta

import pytest

from steppe.control import Cluster


@pytest.fixture
def connect(tmp_path, clock):
    """Each call opens the same file anew, as another process or a restart would."""
    opened = []

    def connect(**options):
        opened.append(Cluster.open(tmp_path / "steppe.db", clock=clock, **options))
        return opened[-1]

    yield connect
    faults = connect().check()
    for each in opened:
        each.close()
    assert faults == []


@pytest.fixture
def advance(clock):
    """Move the clock on, settling whenever something is due on the way, and at the end."""

    def advance(cluster, **span):
        end = clock.now() + timedelta(**span)
        while (due := cluster.next_due()) and due <= end:
            clock.advance(due - clock.now())
            cluster.settle()
        clock.advance(end - clock.now())
        cluster.settle()

    return advance
