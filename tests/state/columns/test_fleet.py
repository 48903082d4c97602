"""A fleet and a node table that follow changes to nodes equal those that are made afresh."""

import random

import attrs
import numpy as np
import pytest

from steppe import mock
from steppe.scheduler.feasibility.room import hardware_column
from steppe.scheduler.resources.targets import matches, target_column
from steppe.state.columns.fleet import Fleet, per_hardware, per_row
from steppe.state.columns.table import NodeTable
from steppe.structs.node import DeviceGroup, DeviceInstance
from steppe.structs.resources import UNUSED, Footprint, Usage
from support.caches import assert_table_is_true

READINGS = [
    lambda fleet: fleet.capacity,
    lambda fleet: fleet.chargeable,
    lambda fleet: fleet.ready,
    lambda fleet: [fleet.cards.row, fleet.cards.healthy, fleet.cards.groups, fleet.cards.offsets],
    lambda fleet: fleet.field("name"),
    lambda fleet: fleet.having("devices"),
    lambda fleet: target_column(fleet, "${meta.rack}"),
    lambda fleet: matches(fleet, "${meta.rack}", ">", "2"),
    hardware_column,
]


def cards(dice, model):
    own = [DeviceInstance(f"c{n}", dice.random() < 0.8) for n in range(dice.randrange(4))]
    return DeviceGroup(vendor="nvidia", type="gpu", name=model, instances=own)


def changed(dice, node):
    choices = [
        {"meta": {"rack": str(dice.randrange(6))}},
        {"eligible": not node.eligible},
        {"cpu": dice.randrange(1000, 9000)},
        {"devices": tuple(cards(dice, model) for model in dice.sample("ABC", dice.randrange(3)))},
    ]
    return attrs.evolve(node, **dice.choice(choices))


def use_of(dice, node):
    items = {("device", g.key, each.id): 500 for g in node.devices for each in g.instances[::2]}
    footprint = Footprint(dice.randrange(500), 1, 1, 1, items)
    return Usage(footprint, dice.choice([footprint, Footprint()]))


@pytest.mark.parametrize("seed", range(4))
def test_following_changes_gives_what_starting_afresh_does(seed):
    dice, fleet, nodes, usage = random.Random(seed), Fleet(), {}, {}
    table = NodeTable.unused(fleet)
    for step in range(80):
        gone = [key for key in nodes if dice.random() < 0.04]
        nodes = {key: node for key, node in nodes.items() if key not in gone}
        new = [changed(dice, node) for node in nodes.values() if dice.random() < 0.1]
        new += [changed(dice, mock.node(name=f"n{step}"))] * (dice.random() < 0.5)
        nodes |= {node.id: node for node in new}
        fleet, afresh = fleet.updated(new, gone, step), Fleet(nodes.values())
        assert (fleet.nodes, fleet.rows) == (afresh.nodes, afresh.rows)
        for read in dice.sample(READINGS, 3):  # the others fall behind
            np.testing.assert_equal(read(fleet), read(afresh))
        if dice.random() < 0.5:
            used = {key: use_of(dice, node) for key, node in nodes.items() if dice.random() < 0.2}
            table, usage = table.updated(fleet, used, step), usage | used
            assert table.usage == [usage.get(key, UNUSED) for key in nodes]
            assert_table_is_true(table)


def test_only_changed_nodes_are_read_again():
    read = []

    @per_row
    def cpu(fleet):
        read.extend(node.name for node in fleet.nodes)
        return np.array([node.cpu for node in fleet.nodes])

    a, b, c, d = (mock.node(name=name, cpu=1000) for name in "abcd")
    cpu(first := Fleet([a, b, c]))
    later = first.updated([attrs.evolve(c, cpu=3000)], [], 1).updated([d], [a.id], 2)
    assert (cpu(later).tolist(), cpu(first).tolist()) == ([1000, 3000, 1000], [1000] * 3)
    assert read == [*"abc", *"cd"]


def test_what_follows_from_hardware_outlasts_other_changes():
    token, fleet = per_hardware(lambda _: object()), Fleet([node := mock.node()])
    first = token(fleet)
    assert token(fleet.updated([attrs.evolve(node, eligible=False)], [], 1)) is first
    assert token(fleet.updated([attrs.evolve(node, memory=1)], [], 1)) is not first
