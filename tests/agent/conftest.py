import shutil
import tempfile
import threading
from pathlib import Path

import pytest

from steppe.control import Cluster
from support.agents import Rig


@pytest.fixture
def folder():
    """Unlike `tmp_path`, other accounts can pass through it."""
    (path := Path(tempfile.mkdtemp()).resolve()).chmod(0o755)
    yield path
    shutil.rmtree(path)


@pytest.fixture
def idle(folder):
    """A rig whose agent has yet to be started."""
    with Cluster.open(folder / "steppe.db") as cluster, cluster.scheduling():
        made = Rig(cluster, folder)
        try:
            yield made
        finally:
            made.end_all_tasks()
        assert cluster.check() == []
    for each in threading.enumerate():  # a wait for work ends with its cluster
        if each.name.startswith("steppe-agent"):
            each.join()


@pytest.fixture
def rig(idle):
    return idle.start()
