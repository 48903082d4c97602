"""An agent's token is for one node."""

import attrs
import pytest

from steppe.control import ActingCluster
from steppe.structs import Conflict, InvalidInput, PermissionDenied, Report
from steppe.structs.agents import AGENT_ID
from support.cluster import gpus, node


@pytest.fixture
def new_agent(cluster):
    return lambda: ActingCluster(cluster, cluster.create_token("agent").token.actor)


def test_it_registers_the_first_node_that_it_names(cluster, new_agent):
    agent = new_agent()
    for refused in ([], [node("a"), node("b")]):
        with pytest.raises(PermissionDenied, match="exactly one"):
            agent.register_nodes(refused)
    with pytest.raises(InvalidInput):
        agent.register_nodes([attrs.evolve(node("broken"), cpu=0)])
    (own,) = agent.register_nodes([node("a")])
    assert agent.whoami().node_id == cluster.tokens()[0].node_id == own.id
    with pytest.raises(PermissionDenied, match="only for the node"):
        agent.register_nodes([node("b")])
    assert agent.register_nodes([node("a", cpu=8000)])[0].cpu == 8000


def test_a_registration_that_fails_binds_nothing(teams, new_agent):
    teams.cluster.revoke_token(teams.secrets["agent of b"])
    with pytest.raises(Conflict, match="too little"):
        (agent := new_agent()).register_nodes([node("b", memory=100)])
    assert agent.whoami().node_id == ""


def test_it_cannot_take_anothers_node_until_that_token_is_revoked(teams, new_agent):
    agent, taken = new_agent(), teams.node("b")
    for disguise in (taken, attrs.evolve(taken, id="other"), attrs.evolve(taken, name="other")):
        with pytest.raises(PermissionDenied, match=r"belongs to|has the name"):
            agent.register_nodes([disguise])
    with pytest.raises(PermissionDenied, match="has the name"):
        teams["agent of a"].register_nodes([attrs.evolve(teams.node("a"), name="b")])
    teams.cluster.revoke_token(teams.secrets["agent of b"])
    agent.register_nodes([taken])
    assert [each.id for each in agent.node_allocations("b")] == [teams.alloc.id]


def test_it_cannot_take_the_node_of_an_operators_agent(cluster, new_agent):
    cluster.register_nodes([own := node("a", attributes={AGENT_ID: "1"}), node("listed")])
    with pytest.raises(PermissionDenied, match="operator's token"):
        new_agent().register_nodes([own])
    assert new_agent().register_nodes([node("listed")])[0].name == "listed"


def test_it_undoes_no_mark_of_an_operator(cluster, new_agent):
    def with_faults(*reasons):
        (group,) = (found := node("a", devices=gpus(2))).devices
        pairs = zip(group.instances, reasons, strict=True)
        cards = [attrs.evolve(card, healthy=not why, reason=why) for card, why in pairs]
        return [attrs.evolve(found, devices=[attrs.evolve(group, instances=cards)])]

    (agent := new_agent()).register_nodes(with_faults("", ""))
    cluster.register_nodes(with_faults("in repair", ""))
    cluster.set_node_eligibility("a", False)
    for faults, healthy in ((("", "hot"), [False, False]), (("", ""), [False, True])):
        (stored,) = agent.register_nodes(with_faults(*faults))
        assert [each.healthy for each in stored.devices[0].instances] == healthy
    assert (stored.devices[0].instances[0].reason, stored.eligible) == ("in repair", False)


def test_one_report_on_another_nodes_work_refuses_them_all(teams):
    with pytest.raises(PermissionDenied):
        teams["agent of a"].report(iter([Report(teams.alloc.id, "failed")]))
    assert teams.cluster.allocation(teams.alloc.id).client_status == "running"
