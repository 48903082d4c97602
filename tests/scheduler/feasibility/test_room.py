"""Room is judged on columns and by kinds of node, with the result of trying every node."""

import random

import numpy as np
import pytest

from steppe import mock
from steppe.scheduler.feasibility import room
from steppe.scheduler.resources.ask import Ask
from steppe.scheduler.resources.grant import Grant, grant
from steppe.state.columns.fleet import Fleet
from steppe.state.columns.table import NodeTable
from steppe.structs import DeviceRequest, Network, Port, SchedulerConfig
from steppe.structs.node import HostNetwork, Reserved
from steppe.structs.resources import Usage, with_booked
from support.placement import group, job, task

TWO = [HostNetwork(address="192.0.2.1"), HostNetwork(address="192.0.2.2")]


def ask_for(ports=(), **resources):
    one = group(tasks=[task(**resources)], networks=[Network(ports=ports)])
    return Ask(job(one), one, SchedulerConfig())


def random_node(dice, number):
    return mock.node(
        name=f"n{number}",
        cores=dice.choice([2, 4]),
        networks=TWO[: dice.randint(1, 2)],
        max_dynamic_port=dice.choice([20002, 32000]),
        reserved=Reserved(ports=dice.choice(["", "80"])),
        named={"seats": dice.choice([2, 5])},
        devices=[mock.gpus(dice.randint(1, 3))],
    )


def random_ask(dice):
    numbers = dice.sample([0, 0, 0, 80, 443, 20001], dice.randint(0, 2))
    parts = {
        "devices": [DeviceRequest("gpu", millicores=dice.choice([None, 300, 600]))],
        "named": {"seats": dice.randint(1, 3)},
        "cores": dice.randint(1, 2),
    }
    wanted = {name: each for name, each in parts.items() if dice.random() < 0.3}
    return ask_for([Port(f"p{at}", number) for at, number in enumerate(numbers)], **wanted)


@pytest.mark.parametrize("seed", range(4))
def test_the_first_verdict_against_a_node_is_its_shortage(seed):
    dice = random.Random(seed)
    fleet = Fleet([random_node(dice, number) for number in range(20)])
    table, amounts = NodeTable.unused(fleet), ("cpu", "memory", "disk")
    for _ in range(50):
        ask, booked = random_ask(dice), {}
        judged = room.judge_room(ask, table, fleet.everywhere).verdicts
        for row, node in enumerate(fleet.nodes):
            given = grant(ask, node, table.held_on(row).items)
            refusing = (v.rule for v in judged if not v.fits[row] and v.rule not in amounts)
            assert next(refusing, None) == getattr(given, "reason", None)
            if isinstance(given, Grant) and dice.random() < 0.15:
                booked[row] = with_booked(table.usage[row], given.resources.footprint)
        table = table.with_usage(booked)


@pytest.mark.parametrize(
    "asked",
    [
        pytest.param({"ports": [Port("web"), Port("admin", 8443)]}, id="ports"),
        pytest.param(
            {"ports": [Port("web")], "devices": [DeviceRequest("gpu", millicores=400)]},
            id="a port and a part of a card",
        ),
        pytest.param({"named": {"seats": 2}}, id="a named resource"),
    ],
)
def test_busy_nodes_are_not_tried_one_by_one(monkeypatch, asked):
    nodes = [
        mock.node(name=f"n{n}", named={"seats": 900}, devices=[mock.gpus(1)]) for n in range(99)
    ]
    usage, tried = {}, []
    for row, node in enumerate(nodes):
        part = [DeviceRequest("gpu", millicores=row + 1)]
        given = grant(ask_for([Port("a")], named={"seats": row + 1}, devices=part), node, {}, row)
        usage[row] = Usage(given.resources.footprint)
    table = NodeTable.unused(Fleet(nodes)).with_usage(usage)
    monkeypatch.setattr(room, "grant", lambda *given: tried.append(given) or grant(*given))
    verdicts = room.judge_room(ask_for(**asked), table, table.fleet.everywhere).verdicts
    assert np.all([each.fits for each in verdicts])
    assert len(tried) <= 1
