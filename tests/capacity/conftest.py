import pytest

from support.capacity import Cloud, fixture_f


@pytest.fixture
def cloud():
    with (made := Cloud()).cluster:
        yield made
        assert made.cluster.check() == []


@pytest.fixture
def f(cloud):
    cloud.capacity.apply(fixture_f())
    return cloud
