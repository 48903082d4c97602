import pytest

from steppe.control import Cluster, ManualClock


@pytest.fixture
def cluster():
    with Cluster.open(":memory:", clock=ManualClock(), seed=1) as opened:
        yield opened
        assert opened.check() == []
