"""The benchmark of operations leaves none out, and each of its cases runs."""

import pytest
from operations import measure
from rigs.operation_table import CASES

from steppe.control import Capacity, Cluster
from steppe.control.doors.operation import LOCAL_ONLY


def test_each_operation_has_a_case():
    members = [*dir(Cluster), *(f"capacity.{name}" for name in dir(Capacity))]
    public = {name for name in members if not name.rpartition(".")[2].startswith("_")}
    assert {case.operation for case in CASES} == public - LOCAL_ONLY.keys() - {"capacity", "index"}


@pytest.mark.sqlite
@pytest.mark.parametrize("door", ["python", "http"])
def test_each_case_runs(door, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    timed = measure(30, CASES, [door], runs=1, seed=1)
    assert len(timed) == sum(door == "python" or bool(case.http) for case in CASES)
