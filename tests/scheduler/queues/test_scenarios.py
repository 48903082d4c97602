"""The benchmark's scenarios, on a small cluster. Each checks how it ends."""

import pytest
from rigs.queue_scenarios import SCENARIOS
from rigs.queue_stage import Stage, Unmet, singles


@pytest.mark.parametrize("name", SCENARIOS)
def test_it_ends_as_it_must(tmp_path, name):
    stage = Stage(tmp_path / "steppe.db", 12)
    with stage.cluster:
        SCENARIOS[name](stage)
        stage.check()
        assert stage.cluster.allocations()


def test_a_cluster_that_is_not_quiet_fails_the_check(tmp_path):
    stage = Stage(tmp_path / "steppe.db", 12)
    with stage.cluster:
        stage.add_nodes()
        stage.cluster.submit_all(singles("s", "main", 1))
        with pytest.raises(Unmet, match="index when quiet"):
            stage.check()
