"""The limit on a request's head, which the fast parser lacks."""

import socket

from support.http import PATIENCE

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
