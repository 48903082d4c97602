"""The two shortcuts by which a request is read: the fast parser, and jobs that are alike."""

import socket

import pytest

from steppe.api.job_bodies import read_job
from steppe.structs import InvalidJob, job_from_api
from support.http import PATIENCE, job

MIB = 2**20


def test_a_head_that_never_ends_is_refused_after_one_mib(api):
    head = b"GET /v1/jobs HTTP/1.1\r\nHost: localhost\r\nX-Filler: ".ljust(MIB + 1, b"x")
    with socket.create_connection((api.address.hostname, api.address.port), PATIENCE) as link:
        link.sendall(head)
        with link.makefile("rb") as stream:
            reply = stream.read()
    assert reply.startswith(b"HTTP/1.1 400")
    assert reply.endswith(b"the request's headers are larger than 1 MiB")


def test_the_limit_counts_neither_bodies_nor_earlier_requests(api):
    headers, body = {"X-Filler": "x" * (MIB - 1000)}, b"{}".ljust(2 * MIB)
    link = api.begin("PUT", "namespace/a", body, headers)
    for _ in range(2):
        with link.getresponse() as response:
            assert response.status == 200, response.read()
            response.read()
        link.request("PUT", "/v1/namespace/a", body, headers)
    assert api.finish(link).status == 200


def outcome(read, plain):
    """As text, in which `true`, `1` and `1.0` differ."""
    try:
        return repr(read(plain))
    except InvalidJob as error:
        return f"refused: {error}"


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"Name": "other"},
        {"Name": ""},
        {"Name": None},
        {"Name": 7},
        {"name": "lower"},
        {"ID": ""},
        {"ID": None},
        {"ID": 7},
        {"id": "twice"},
        {"Job": {"ID": "inner"}},
        {"Type": "batch", "Periodic": {"Spec": "@daily"}},
        {"Priority": "high"},
        {"Priority": 1},
        {"Priority": True},
        {"Unknown": [1, 1.0, True, None]},
        {"Meta": {"long": "x" * 20_000}},
    ],
    ids=lambda fields: str(fields)[:40],
)
def test_a_job_is_read_the_same_whether_or_not_one_like_it_came_before(fields):
    for name in ("first", "second"):
        plain = job(name) | fields
        assert outcome(read_job, plain) == outcome(job_from_api, {"Job": plain})
