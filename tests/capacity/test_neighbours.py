"""The forecast starts the nodes that `exclusive_by`, `near` and `apart` call for, and no others."""

import pytest

from steppe.structs import Gang
from support.capacity import array, group, job, shape
from support.neighbours import rule


def of(value):
    return {"meta": {"tenant": value}, "exclusive_by": "tenant"}


def rack(name, price):
    return array(name, shape("s", 4, price), node={"meta": {"rack": name}})


def grow(cloud):
    """Start nodes once, boot them, and see that no more are wanted."""
    started = sorted(cloud.starts())
    cloud.boot()
    assert cloud.starts() == []
    return started


@pytest.mark.parametrize("gang", [None, Gang()], ids=["plain", "gang"])
def test_each_tenant_gets_nodes_of_its_own(cloud, gang):
    cloud.has(rack("a", 1))
    names = {"a1": of("a"), "a2": of("a"), "b": of("b"), "plain": {}}
    cloud.run(*(job(name, group(count=2), gang=gang, **more) for name, more in names.items()))
    assert len(grow(cloud)) == 3
    assert [len(cloud.running(name)) for name in names] == [2] * 4


def test_gangs_of_several_groups_are_not_rehearsed_on_anothers_node(cloud):
    cloud.has(rack("a", 1))
    parts = group("big", cpu=1200), group("small", cpu=300)
    cloud.run(job("x", *parts, gang=Gang(), **of("x")))
    cloud.run(job("y", *parts, gang=Gang(), **of("y")))
    assert (grow(cloud), cloud.running("y")) == (["a-1", "a-2"], ["a-2"] * 2)


def test_room_on_another_tenants_node_is_no_room(cloud):
    cloud.has(rack("a", 1))
    cloud.run(job("a", **of("a")))
    assert grow(cloud) == ["a-1"]
    cloud.run(job("plain"), job("same", meta={"tenant": "a"}))
    assert (grow(cloud), cloud.running("plain"), cloud.running("same")) == (
        ["a-2"],
        ["a-2"],
        ["a-1"],
    )


def test_jobs_that_keep_to_different_racks_get_a_node_in_each(cloud):
    cloud.has(rack("a", 1), rack("b", 2))
    cloud.run(job("db", meta={"app": "db"}), job("far", apart=rule("db", rack=True)))
    assert grow(cloud) == ["a-1", "b-1"]
    assert sorted(cloud.running("db") + cloud.running("far")) == ["a-1", "b-1"]


def test_a_node_is_started_in_the_partners_rack_but_never_to_be_its_node(cloud):
    cloud.has(rack("b", 2))
    cloud.run(job("cache", group(cpu=4000), meta={"app": "cache"}))
    grow(cloud)
    cloud.has(rack("a", 1), rack("b", 2))
    cloud.run(job("rack", near=rule("cache", rack=True)), job("node", near=rule("cache")))
    assert (grow(cloud), cloud.running("rack")) == (["b-2"], ["b-2"])
    (unmet,) = cloud.scale().unmet
    assert 'a job with app = "cache" on the node' in unmet.detail


def test_a_new_node_is_judged_with_its_system_jobs(cloud):
    cloud.has(rack("a", 1))
    cloud.run(job("agent", group(cpu=100), type="system", meta={"app": "agent"}))
    cloud.run(job("far", apart=rule("agent")))
    assert cloud.starts() == []
    cloud.run(job("near", near=rule("agent"), **of("a")))
    assert (grow(cloud), cloud.running("near")) == (["a-1"], ["a-1"])
