"""The generic route: what it takes from the wire, and the threads that it uses."""

import inspect
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from operator import attrgetter
from typing import get_type_hints

import attrs
import msgpack
import pytest

from steppe import mock
from steppe.api.signatures import OPERATIONS, value_classes
from steppe.client import Client, messages, wire
from steppe.control import Paging
from steppe.control.doors.operation import Effect
from steppe.structs import (
    Conflict,
    InvalidInput,
    NotFound,
    Report,
    SteppeError,
    StoreError,
)
from steppe.structs.errors import collecting_warnings
from steppe.structs.validation.typecheck import require_type


@pytest.fixture
def client(api):
    with Client(api.server.url) as made:
        yield made


def post(api, name, body, media_type=messages.MEDIA_TYPE):
    link = api.begin("POST", messages.PATH + name, body, {"content-type": media_type})
    with link.getresponse() as response:
        return response.status, response.read()


def test_every_value_of_every_operation_can_cross():
    hints = [[*get_type_hints(each.function).values()] for each in OPERATIONS.values()]
    classes = [*value_classes(hint for own in hints for hint in own)]
    assert len(classes) > 100
    assert [each for each in classes if wire.value_class(each.__name__) is not each] == []
    for name, each in OPERATIONS.items():
        returned = get_type_hints(each.function)["return"]
        assert not attrs.has(returned) or wire.is_value(returned), name


DEEP = b"\x92\x91" + b"\x91" * 900 + b"\x00\x80"


@pytest.mark.parametrize(
    ("name", "body", "status", "said"),
    [
        ("jobs", b"", 400, b"cannot be read"),
        ("jobs", msgpack.packb({"a": 1}), 400, b"must be a list"),
        ("jobs", msgpack.packb([[1], {}]), 400, b"too many positional"),
        ("jobs", msgpack.packb([[], {"self": 1}]), 400, b"unexpected keyword"),
        ("jobs", msgpack.packb([[], {"namespace": 1}]), 400, b"must be a string"),
        ("submit", msgpack.packb([[{b"": "Cluster"}], {}]), 400, b"unknown type"),
        ("submit", msgpack.packb([[{b"": "Node"}], {}]), 400, b"no value of type Node"),
        ("submit", msgpack.packb([[{b"": 1}], {}]), 400, b"unknown type"),
        ("submit", msgpack.packb([[{b"": "Job", "groups": 3}], {}]), 400, b"cannot be read"),
        ("submit", DEEP, 400, b"must be of type Job"),
        ("save_snapshot", msgpack.packb([["copy.db"], {}]), 404, b"deals in a file"),
        ("_engine", msgpack.packb([[], {}]), 404, b"no operation"),
    ],
    ids=range(12),
)
def test_a_bad_request_is_refused(api, name, body, status, said):
    got, text = post(api, name, body)
    assert (got, said in text) == (status, True), text


@pytest.mark.parametrize("role", ["operator", "user", "agent"])
def test_no_arguments_make_an_operation_fail(api, cluster, role):
    terms = {"user": "ann", "namespaces": ["default"]} if role == "user" else {}
    client = Client(api.server.url, cluster.create_token(role, **terms).secret)
    node = (client if role == "agent" else cluster).register_nodes([mock.node()])[0]
    job = cluster.submit(mock.job()).job
    cluster.settle()
    alloc = cluster.allocations(job.id)[0]
    pool = [
        *(None, True, 0, -1, 2**63 - 1, 1 - 2**63, 0.0, float("nan"), b"", "", "*", "\0"),
        *(job.id, node.id, alloc.id, "default", "job", job, node, [node], [job], [], {}, [""]),
        *({"": ""}, {"a": {"b": [1]}}, timedelta(-99999), datetime(1, 1, 1, tzinfo=UTC), [[]]),
        *(Paging(size=-1), Paging(next_token="?"), [Report(alloc.id, "running")]),
    ]  # fmt: skip
    draw, failed = random.Random(1), {}
    for name, operation in OPERATIONS.items():
        _, *parameters = inspect.signature(operation.function).parameters.values()
        types = get_type_hints(operation.function)
        fitting = {p.name: [v for v in pool if fits(v, types[p.name])] or pool for p in parameters}
        for _ in range(4 if parameters else 1):
            chosen = (p for p in parameters if p.default is p.empty or draw.random() < 0.5)
            given = {
                p.name: draw.choice(draw.choice([fitting[p.name]] * 9 + [pool])) for p in chosen
            }
            given |= {"timeout": 0} if operation.effect is Effect.WAITS else {}
            try:
                attrgetter(name)(client)(**given)
            except StoreError as error:
                failed[name] = given, str(error)
            except SteppeError:
                pass
    assert failed == {}


def fits(value, kind):
    try:
        require_type(value, kind, "")
    except InvalidInput:
        return False
    return True


def test_writes_that_arrive_together_share_a_commit_and_keep_their_own_outcomes(
    api, client, cluster
):
    def submit(number):
        job = mock.job(id=f"j{number}")
        try:
            return client.submit(job, check_index=7 if number == 3 else None).job.id
        except Conflict as error:
            return f"refused {error.key}"

    with ThreadPoolExecutor(12) as pool:
        done = [*pool.map(submit, range(48))]
    assert done == [f"refused j{n}" if n == 3 else f"j{n}" for n in range(48)]
    assert len({each.create_index for each in cluster.jobs()}) < len(cluster.jobs()) == 47


def test_warnings_reach_their_caller(client, cluster):
    job = attrs.evolve(mock.job(), extra={"Multiregion": None, "AllAtOnce": True})
    told = []
    for door in (client, cluster):
        with collecting_warnings() as notices:
            door.submit(job)
        told.append(notices)
    assert told[0] == told[1] != []


def test_waits_hold_no_thread_and_end_when_their_callers_leave(api, client):
    since = client.index
    with ThreadPoolExecutor(30) as pool, Client(api.server.url) as leaving:
        wait = partial(pool.submit, client.wait_for_change, since, kinds=["queue", "node"])
        woken = [wait() for _ in range(15)]
        left = [pool.submit(leaving.wait_for_change, since, kinds=["queue"]) for _ in range(15)]
        api.until_waiting(30)
        leaving.close()
        api.until_waiting(15)
        (node,) = client.register_nodes([mock.node()])
        assert {each.result(30) for each in woken} == {node.create_index}
        assert {type(each.exception(30)) for each in left} == {StoreError}


def test_waits_with_large_bodies_keep_no_write_waiting(api, client):
    wait = partial(client.wait_for_change, client.index, kinds=["node"] * 20_000)
    with ThreadPoolExecutor(6) as pool:
        waiting = [pool.submit(wait) for _ in range(6)]
        api.until_waiting(6)
        (node,) = client.register_nodes([mock.node(meta={"note": "x" * 70_000})])
        assert {each.result(30) for each in waiting} == {node.create_index}


def test_settling_and_changing_on_every_thread_block_nothing(client, cluster, clock):
    client.register_nodes([attrs.evolve(mock.node(), heartbeat_ttl=timedelta(seconds=10))])
    clock.advance(timedelta(hours=1))

    def work(number):
        if number % 2:
            return client.settle(look_back=True)
        return client.change([partial(client.submit, mock.job(id=f"j{number}"))])

    with ThreadPoolExecutor(12) as pool:
        [*pool.map(work, range(24), timeout=60)]
    assert len(cluster.jobs()) == 12


def test_a_change_is_whole_or_nothing(client, cluster):
    client.register_nodes([mock.node()])
    submit = partial(client.submit, mock.job(id="web"))
    with pytest.raises(NotFound):
        client.change([submit, partial(client.stop_job, "nope")])
    with pytest.raises(InvalidInput, match='"jobs" is not a write'):
        client.change([submit, partial(client.jobs)])
    assert client.change([submit], dry_run=True).effects.allocations
    assert cluster.jobs() == []
    changed = client.change([submit])
    (placed,) = changed.effects.allocations["default", "web"]
    assert (changed.results[0].job.id, placed.what) == ("web", "placed")
