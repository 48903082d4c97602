import pytest

from steppe.control import Cluster, ManualClock


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def cluster(clock):
    with Cluster.open(":memory:", clock=clock, seed=1) as opened:
        yield opened
