"""Every operation, through a server, with every kind of token."""

import inspect
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from operator import attrgetter

import pytest

from steppe.client import Client, wire
from steppe.control import Capacity, Cluster, Paging
from steppe.control.doors.catalog import remote_operations
from steppe.control.doors.operation import LOCAL_ONLY, Effect, May
from steppe.structs import (
    CapacityConfig,
    CapacityRequest,
    Namespace,
    NodePool,
    PermissionDenied,
    Report,
    SchedulerConfig,
    SteppeError,
)
from support.cluster import job
from support.teams import AGENTS, CALLERS, MEMBERS, SECRET, STRANGERS, USERS, on_node, secret_job

OPERATIONS = remote_operations()
CHANGES_BY_OTHERS = {
    May.MEMBERS: {"place", "submit", "submit_all"},
    May.OWNER: {
        *("dispatch", "evaluate", "force_launch", "note_scaling", "revert_job", "scale_job"),
        *("set_version_stable", "start_job", "stop_job", "tag_version", "untag_version"),
        *("fail_deployment", "pause_deployment", "promote_deployment", "resume_deployment"),
        *("set_deployment_health", "resize", "stop_allocation"),
        *("cancel_allocation", "hold_job", "release_job", "retry_job"),
    },
    May.NODE_AGENT: {"check_in", "register_nodes", "report", "set_node_status"},
}
"""Whatever else changes the cluster is for operators alone."""
AS_IF_SUBMITTED = {"place", "plan", "submit", "submit_all", "validate"}


def test_every_operation_declares_who_may_call_it():
    members = [*dir(Cluster), *(f"capacity.{name}" for name in dir(Capacity))]
    public = {name for name in members if not name.rpartition(".")[2].startswith("_")}
    assert public - LOCAL_ONLY.keys() - {"capacity", "index"} == OPERATIONS.keys()
    changing = {
        k: v.may for k, v in OPERATIONS.items() if v.effect in (Effect.WRITES, Effect.WORKS)
    }
    expected = {name: may for may, names in CHANGES_BY_OTHERS.items() for name in names}
    assert {name: may for name, may in changing.items() if may} == expected


def test_what_is_no_operation_is_refused(teams):
    for name in LOCAL_ONLY.keys() - {"reading"}:
        with pytest.raises(PermissionDenied):
            attrgetter(name)(teams["ann"])(*["x"] * name.endswith(("snapshot", "scale")))


def values_for(teams, namespace):
    """What to give each parameter, so that a call is about Ann's work. `operation.name` wins."""
    alloc, node = teams.alloc, teams.node("b")
    return {
        **dict.fromkeys(["job_id", "typed"], "train"),
        **dict.fromkeys(["node", "id_or_name"], "b"),
        **{key: {} for key in ["tasks", "verdicts", "sent"]},
        **dict.fromkeys(["version", "since", "timeout"], 0),
        **dict.fromkeys(["name", "request_id", "token_id", "secret"], "best"),
        "namespace": namespace,
        "paging": Paging(namespace=namespace),
        "job": teams.update,
        "jobs": [teams.update],
        "job_ids": ["train"],
        "keys": [(namespace, "train")],
        "group": "main",
        "task": "app",
        "count": 2,
        "alloc_id": alloc.id,
        "eval_id": alloc.eval_id,
        "deployment_id": alloc.deployment_id,
        "updates": [Report(alloc.id, "running")],
        "answers": [],
        "nodes": [node],
        "node_id": node.id,
        "node_ids": [node.id],
        "eligible": True,
        "patterns": ["*"],
        "card": "g0",
        "status": "ready",
        "volume": teams.volume,
        "volume_id": "data",
        "kinds": ["job"],
        "pool": NodePool(name="new"),
        "config": SchedulerConfig(),
        "request": CapacityRequest(id="more", node_count=1),
        "delay": timedelta(0),
        "apply_namespace.namespace": Namespace(name="new"),
        "authenticate.secret": teams.secrets["ann"],
        "capacity.apply.config": CapacityConfig(),
        "gpu_fragmentation.tasks": [],
        "lookup_allocation.typed": alloc.id[:8],
        "lookup_evaluation.typed": alloc.eval_id[:8],
        "lookup_node.typed": "b",
        "lookup_volume.typed": "data",
        "namespace.name": namespace,
        **{f"{name}.nodes": ["b"] for name in ("plan_drain", "book_window", "cancel_windows")},
        "queue.name": "shared",
        "usage_over_time.queue": "shared",
    }


def arguments_for(name, values, also=("namespace", "timeout", "node_id")):
    """A new operation whose parameter has no value above fails here."""
    _, *parameters = inspect.signature(OPERATIONS[name].function).parameters.values()
    wanted = (each.name for each in parameters if each.default is each.empty or each.name in also)
    return {key: values[own if (own := f"{name}.{key}") in values else key] for key in wanted}


def allowed(name):
    may = OPERATIONS[name].may
    by_flag = {
        May.USERS: USERS,
        May.MEMBERS: MEMBERS[:1] if name in AS_IF_SUBMITTED else MEMBERS,
        May.OWNER: MEMBERS[:1],
        May.AGENTS: AGENTS,
        May.NODE_AGENT: AGENTS[1:],
    }
    return {"operator", *(each for flag, own in by_flag.items() if flag in may for each in own)}


@pytest.fixture
def call(teams, api, rehearsed):
    def make(caller, name, arguments):
        try:
            result = attrgetter(name)(clients[caller])(**arguments)
        except SteppeError as error:
            result = error
        assert teams.leaks(caller, whole_text(result)) == [], (caller, name)
        return result

    with ExitStack() as exits:
        clients = {k: exits.enter_context(Client(api.url, v)) for k, v in teams.secrets.items()}
        yield make


def whole_text(value):
    """Unlike `repr`, it shortens nothing."""
    if isinstance(value, Exception):
        return f"{value} {vars(value)}"
    return repr(wire.encode(value, sharing=False))


def test_each_operation_is_for_whom_it_declares(teams, call):
    values, told = values_for(teams, "vision"), set()
    for name in OPERATIONS:
        results = {each: call(each, name, arguments_for(name, values)) for each in CALLERS}
        passed = {k for k, result in results.items() if not isinstance(result, PermissionDenied)}
        assert passed == allowed(name), (name, results)
        told |= {k for k, result in results.items() if SECRET in whole_text(result)}
    assert told == {*CALLERS} - {*STRANGERS}


@pytest.mark.parametrize("also", [("namespace", "timeout"), ("namespace", "timeout", "node_id")])
@pytest.mark.parametrize("namespace", ["*", "speech"])
def test_no_other_namespace_leads_to_the_secret(teams, call, namespace, also):
    values = values_for(teams, namespace)
    for name in (name for name, each in OPERATIONS.items() if each.may):
        for caller in ("eve", "eve in two", "agent of a"):
            result = call(caller, name, arguments_for(name, values, also))
            if OPERATIONS[name].effect is Effect.WRITES:
                assert isinstance(result, SteppeError) or "vision" not in whole_text(result)


def test_each_step_of_a_change_is_checked_and_its_effects_are_filtered(teams, api):
    teams.cluster.set_scheduler_config(SchedulerConfig(preempt_service=True))
    large = job("large", cpu=4000, priority=90, namespace="speech", constraints=on_node("a"))
    teams["ann"].submit(secret_job("small", on="a", priority=10))
    teams.cluster.settle()
    with Client(api.url, teams.secrets["eve"]) as eve:
        submit = partial(eve.submit, large)
        with pytest.raises(PermissionDenied):
            eve.change([submit, partial(eve.stop_job, "train", namespace="vision")])
        assert eve.find_job("large", namespace="speech") is None
        assert teams.leaks("eve", whole_text(eve.change([submit]))) == []
    assert teams.cluster.allocations("small", namespace="vision")[0].desired_status == "evict"
