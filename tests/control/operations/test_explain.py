from datetime import timedelta

import pytest

from steppe.structs import Constraint, DeviceRequest, Network, Port
from steppe.structs.explanation import Outlook
from support.cluster import csi, gpus, job, live, node, report, run


def explained(cluster, spec, **options):
    run(cluster, spec)
    return cluster.explain(spec.id, **options).group("main")


def test_it_tells_never_from_full_now_and_names_the_nearest_miss(cluster):
    cluster.register_nodes([node("tiny", cpu=500), node("small", cpu=2000), node("x"), node("y")])
    run(cluster, job("one", cpu=3500))
    run(cluster, job("two", cpu=2500))
    assert str(explained(cluster, job("web", 2, cpu=3000))).splitlines() == [
        'group "main": 0 placed, 2 cannot be placed (full now)',
        "  2 nodes could never fit (cpu): wants 3,000 MHz; "
        "the closest, small, has 2,000 MHz in all",
        "  2 nodes are full now (cpu): wants 3,000 MHz; "
        "the closest, y, has 1,500 of 4,000 MHz free",
        "  nearest miss: y (full now)",
    ]


def on_port(number):
    return {"group": {"networks": [Network(ports=[Port("http", number)])]}}


@pytest.mark.parametrize(
    ("fields", "outlook", "title", "found"),
    [
        ({"constraints": [Constraint("${meta.disk}", "=", "ssd")]}, "NEVER", "constraint", "hdd"),
        (
            {"constraints": [Constraint("${meta.x}", "=", "y")]},
            "NEVER",
            "constraint",
            "no ${meta.x}",
        ),
        ({"datacenters": ["eu-*"]}, "NEVER", "datacenter", "dc1"),
        ({"devices": [DeviceRequest("gpu", 4)]}, "NEVER", "devices", "2 x nvidia/gpu/A100"),
        ({"devices": [DeviceRequest("gpu", 2)]}, "FULL", "devices", "1 of 2 free"),
        (on_port(22), "NEVER", "network", "reserved by the node"),
        (on_port(80), "FULL", "network", "in use"),
        ({"group": csi("data")}, "NEVER", "CSI volume", 'namespace "default"'),
    ],
)
def test_it_gives_the_rule_and_what_was_found(cluster, fields, outlook, title, found):
    machine = node("a", meta={"disk": "hdd"}, devices=gpus(2), reserved={"ports": "22"})
    cluster.register_nodes([machine])
    run(cluster, job("holder", devices=[DeviceRequest("gpu")], **on_port(80)))
    group = explained(cluster, job("web", **fields))
    (refusal,) = group.refusals
    assert (group.outlook, refusal.finding.title) == (Outlook[outlook], title)
    assert found in refusal.finding.found
    assert [each.title for each in group.nearest_miss.findings if not each.fits] == [title]


def test_a_node_that_is_busy_and_also_too_small_could_never_fit(cluster):
    cluster.register_nodes([node("a", disk=1000)])
    run(cluster, job("holder", **on_port(80)))
    assert explained(cluster, job("web", cpu=5000, **on_port(80))).outlook is Outlook.NEVER


def test_a_suitable_node_that_is_down_is_neither(cluster):
    cluster.register_nodes([node("a"), node("small", cpu=10)])
    cluster.set_node_status("a", "down")
    group = explained(cluster, job("web"))
    assert (group.outlook, group.nearest_miss.node_name) == (Outlook.UNAVAILABLE, "a")


def test_one_node_gets_every_rule_whether_it_passes_or_not(cluster):
    cluster.register_nodes([node("a"), node("b", drivers=["docker"], cpu=500)])
    told = explained(cluster, job("web"), node="b").node
    verdicts = {each.title: each.fits for each in told.findings}
    assert [title for title, fits in verdicts.items() if not fits] == ["driver", "cpu"]
    assert {"node pool", "datacenter", "node status", "memory", "disk"} < verdicts.keys()


def test_the_figures_are_those_of_the_moment_of_asking(cluster):
    cluster.register_nodes([node("a")])
    run(cluster, job("holder", cpu=2000), job("web", cpu=3000))
    run(cluster, job("later", cpu=1500))
    assert "500 of 4,000 MHz free" in str(cluster.explain("web"))
    cluster.register_nodes([node("b")])
    group = cluster.explain("web").group("main")
    assert (group.live, group.placeable, group.unplaced) == (0, 1, 0)


def test_with_nothing_waiting_it_ranks_the_nodes_for_one_more(cluster):
    cluster.register_nodes([node("a"), node("b"), node("c", cpu=2000)])
    group = explained(cluster, job("web"))
    assert [each.node_name for each in group.best] == ["a", "b", "c"]
    assert group.best[2].scores["job-anti-affinity"] == -2


def test_a_system_job_is_explained_on_the_nodes_that_lack_it(cluster):
    cluster.register_nodes([node("a"), node("b"), node("small", cpu=500)])
    group = explained(cluster, job("agent", type="system"))
    assert (group.live, group.unplaced, group.outlook) == (2, 1, Outlook.NEVER)
    assert [(each.nodes, each.closest) for each in group.refusals] == [(1, "small")]


@pytest.mark.parametrize("kind", ["service", "system"])
def test_an_empty_cluster_says_so(cluster, kind):
    assert "there are no nodes" in str(explained(cluster, job("web", type=kind)))


def test_failures_are_told_with_their_retry(cluster, clock):
    cluster.register_nodes([node("a")])
    run(cluster, job("etl", type="batch"))
    told = []
    for _ in range(2):
        report(cluster, live(cluster, "etl"), "failed")
        told += cluster.explain("etl").group("main").notes
        clock.advance(timedelta(seconds=5))
        cluster.settle()
    assert told == [
        "1 failed and will be rescheduled, the next in 5s",
        "1 failed with no reschedule attempt left",
    ]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"constraints": [Constraint(operator="distinct_hosts")]}, "1 still stopping"),
        ({"cpu": 4000}, "1 stopped there, not yet confirmed"),
    ],
)
def test_an_unconfirmed_stop_is_only_a_wait(cluster, fields, words):
    cluster.register_nodes([node("a")])
    run(cluster, job("web", **fields))
    run(cluster, job("web", 0, **fields))
    group = explained(cluster, job("web", **fields))
    assert group.outlook is Outlook.FULL
    assert words in str(group)


def test_a_system_job_tells_where_it_runs_and_which_nodes_it_passes_over(cluster):
    cluster.register_nodes([node("a"), node("b", drivers=["docker"])])
    assert "b has drivers docker" in str(explained(cluster, job("agent", type="system")))
    assert "node a (has 1 already" in str(cluster.explain("agent", node="a"))


@pytest.mark.parametrize("kind", ["batch", "sysbatch"])
def test_finished_work_is_not_called_hopeless(cluster, kind):
    cluster.register_nodes([node("a"), node("b", drivers=["docker"])])
    run(cluster, job("once", type=kind))
    report(cluster, live(cluster, "once"), "complete")
    assert str(cluster.explain("once")).splitlines()[:2] == [
        'group "main": 0 placed',
        "  1 finished",
    ]


def test_a_constraint_that_names_no_target_gets_a_hint(cluster):
    cluster.register_nodes([node("a", meta={"rack": "r1"})])
    group = explained(cluster, job("web", constraints=[Constraint("meta.rack", "=", "r1")]))
    assert group.refusals[0].finding.found.endswith("did you mean ${meta.rack}?")
