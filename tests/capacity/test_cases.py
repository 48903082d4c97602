"""The worked cases K1 to K21. The first eleven match the counts of Azure CycleCloud's scalelib."""

from collections import Counter

import pytest

from steppe.structs import Family, Region
from support.capacity import array, fixture_f, group, job, of, shape

HTC, HPC = of("htc"), of("hpc")


def names(prefix, last, first=1):
    return [f"{prefix}-{n}" for n in range(first, last + 1)]


def new(granted):
    return [node.name for node in granted.new]


def refused(cloud, **options):
    before = cloud.cluster.index
    granted = cloud.ask(**options)
    return (granted.slots, granted.new, cloud.cluster.index) == ({}, (), before)


@pytest.mark.parametrize("count", [1, 10])
def test_k1_nodes_are_named_from_one(f, count):
    assert new(f.ask(HTC, nodes=count)) == names("htc", count) == f.named("planned")


def test_k2_all_or_nothing_changes_nothing(f):
    assert new(f.ask(HTC, nodes=1)) == ["htc-1"]
    assert refused(f, where=HTC, nodes=10, all_or_nothing=True)
    assert new(f.ask(HTC, nodes=10)) == names("htc", 10, 2)


def test_k3_slots_pack(f):
    assert f.ask(HTC, slots=2).slots == {"htc-1": 2}
    assert f.ask(HTC, slots=4).slots == {"htc-1": 2, "htc-2": 2}
    assert f.ask(HTC, slots=2).slots == {"htc-2": 2}
    assert f.capacity.status().claims == {"htc-1": 4, "htc-2": 4}


def test_k4_a_node_is_charged_at_once(f):
    def cores():
        limits = f.capacity.status().limits
        wide = (e for e in limits if e.unit == "cores" and e.name.startswith(("region", "cluster")))
        return {each.name: (each.used, each.most) for each in wide}

    assert cores() == {'region "westus2"': (0, 80), "cluster": (0, 10_000)}
    f.ask(of("4", "cores"), nodes=1)
    assert cores() == {'region "westus2"': (4, 80), "cluster": (4, 10_000)}


def test_k5_limits_are_shared(f):
    granted = f.ask(nodes=20, exclusive=True, alternatives=[HTC, HPC])
    assert new(granted) == names("htc", 10) + names("hpc", 5)
    assert (sum(node.cores for node in granted.new), f.rooms()) == (80, [0, 0])


def test_k6_one_bucket_shrinks_another(f):
    def by_family():
        return [
            (limit.most - limit.used) // bucket.cores
            for bucket in f.capacity.status().buckets
            for limit in bucket.limits
            if limit.name.startswith("family")
        ]

    assert by_family() == [20, 10]
    f.ask(HPC, nodes=1)
    assert by_family() == [18, 9]


@pytest.mark.parametrize(("slots", "held"), [(10, [4, 4, 2]), (19, [4, 4, 4, 4, 3])])
def test_k7_exclusive_slots_pack_together(f, slots, held):
    assert [*f.ask(HTC, slots=slots, exclusive=True, all_or_nothing=True).slots.values()] == held


def test_k8_too_many_are_refused(f):
    assert refused(f, where=HTC, nodes=101, exclusive=True, all_or_nothing=True)


@pytest.mark.parametrize(("first", "second"), ["ba", "ab"])
def test_k9_the_first_alternative_is_used_up(cloud, first, second):
    cloud.has(array("a", max_count=10), array("b", max_count=10))
    granted = cloud.ask(nodes=15, exclusive=True, alternatives=[of(first), of(second)])
    assert Counter(node.array for node in granted.new) == {first: 10, second: 5}


def test_k10_spot_ignores_the_family(cloud):
    cloud.has(
        array("a", shape("F4", 4, max_count=20), shape("F2", 2, max_count=20), region="r"),
        array("cheap", shape("F4", 4, max_count=20), region="r", spot=True),
        regions=[Region(name="r", families=[Family(name="F", max_cores=120)])],
    )
    assert len(cloud.ask(of("a"), nodes=100).new) == 40
    assert len(cloud.ask(of("true", "spot"), nodes=100).new) == 20


@pytest.fixture
def grouped(cloud):
    groups = {"placement_groups": ["pg0", "pg1"], "max_placement_group_size": 20}
    return cloud.has(array("a", max_count=100, **groups))


def test_k11_placement_groups_share_their_array(grouped):
    def add_to(name):
        grouped.ask(of(f"a/{name}", "placement_group"), nodes=1, colocated=True)
        return grouped.rooms()

    assert grouped.rooms() == [100, 20, 20]
    assert [add_to("pg0"), add_to("pg1")] == [[99, 19, 20], [98, 19, 19]]
    grouped.ask(nodes=90)
    assert grouped.rooms() == [8, 8, 8]
    assert add_to("pg1") == [7, 7, 7]


def test_k12_colocated_nodes_share_one_group(grouped):
    def groups(count):
        return Counter(n.placement_group for n in grouped.ask(nodes=count, colocated=True).new)

    assert [*map(groups, (21, 15, 15, 6))] == [{}, {"pg0": 15}, {"pg1": 15}, {}]


def test_k13_a_part_grant_names_the_limit(f):
    granted = f.ask(HTC, slots=50)
    assert granted.slots == dict.fromkeys(names("htc", 10), 4)
    unmet = granted.unmet
    assert (unmet.count, unmet.reason, unmet.detail) == (10, "limit", 'array "htc" allows 10 nodes')


def test_k13_a_refusal_uses_up_no_name(f):
    assert refused(f, where=HTC, slots=50, all_or_nothing=True)
    assert new(f.ask(HTC, nodes=1)) == ["htc-1"]


def test_k14_no_match_names_the_resource(f):
    unmet = f.ask(slots=1, cores=9).unmet
    assert (unmet.reason, f.named()) == ("no_match", [])
    assert unmet.detail == (
        'it needs 9 cores; the closest is shape "Standard_F8s" of array "hpc", with 8 of 8 free'
    )


def make_ready(cloud):
    cloud.ask(HTC, nodes=1, id="first")
    cloud.scale()
    cloud.boot()
    cloud.capacity.release("first")
    cloud.scale()


@pytest.mark.parametrize(
    ("allow_existing", "used", "planned"), [(True, "htc-1", []), (False, "htc-2", ["htc-2"])]
)
def test_k15_existing_nodes_go_first(f, allow_existing, used, planned):
    make_ready(f)
    granted = f.ask(HTC, slots=2, allow_existing=allow_existing)
    assert (granted.slots, new(granted)) == ({used: 2}, planned)


def test_k16_an_exclusive_node_is_closed(f):
    assert f.ask(HTC, slots=1, exclusive=True).slots == {"htc-1": 1}
    assert f.ask(HTC, slots=1).slots == {"htc-2": 1}


@pytest.mark.parametrize(
    ("large", "slots", "shapes", "cost"),
    [
        pytest.param(0.64, 12, {"small": 3}, 0.60, id="k17-12"),
        pytest.param(0.64, 13, {"large": 1}, 0.64, id="k17-13"),
        pytest.param(0.64, 18, {"small": 1, "large": 1}, 0.84, id="k17-18"),
        pytest.param(0.70, 13, {"large": 1}, 0.70, id="k18"),
    ],
)
def test_the_cheapest_mix(cloud, large, slots, shapes, cost):
    cloud.has(array("a", shape("small", 4, 0.20), shape("large", 16, large)))
    granted = cloud.ask(slots=slots)
    assert (cloud.shapes(), sum(granted.slots.values())) == (shapes, slots)
    assert sum(node.price for node in granted.new) == pytest.approx(cost)


def test_k19_booting_nodes_are_capacity(f):
    f.run(job("j", group(count=10)))
    assert f.starts() == names("htc", 3)
    assert f.starts() == []
    f.run(job("j", group(count=13)))
    assert f.starts() == ["htc-4"]


def test_k20_a_node_that_never_registers(f):
    f.ask(slots=1)
    assert f.starts() == ["htc-1"]
    assert f.at(1799).starts() == []
    plan = f.at(1800).scale()
    assert [(n.name, n.state) for n in plan.stop] == [("htc-1", "failed")]
    assert [node.name for node in plan.start] == ["hpc-1"]
    assert f.at(2099).ask(HTC, slots=1).unmet.reason == "backoff"
    assert new(f.at(2100).ask(HTC, slots=1)) == ["htc-1"]


@pytest.mark.parametrize("kept_by", [None, "min_count", "keep_alive"])
def test_k21_idle_nodes_stop(f, kept_by):
    f.run(job("daemon", group(cpu=100), type="system"), job("j", group(run_for="100s")))
    f.scale()
    f.boot()
    f.scale()
    if kept_by == "min_count":
        f.capacity.apply(fixture_f(min_count=1))
    elif kept_by:
        f.capacity.keep_alive("htc-1")
    assert (f.at(100).running("j"), f.running("daemon")) == ([], ["htc-1"])
    assert f.at(399).stops() == []
    assert f.at(400).stops() == ([] if kept_by else ["htc-1"])
    f.at(100_000).scale()
    assert [node.name for node in f.cluster.nodes()] == (["htc-1"] if kept_by else [])
