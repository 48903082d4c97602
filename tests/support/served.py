"""Running a command through a server's application, with no socket and no thread that schedules.

So a test sees what that command alone has done, as it does on a file.
"""

import asyncio
import os
from contextlib import closing
from http.client import HTTPMessage
from pathlib import Path
from unittest.mock import patch

from steppe.api.app import App
from steppe.api.guard import Guard
from steppe.api.runtime import Runtime
from steppe.cli import main
from steppe.client import messages
from steppe.client.connections import Connections, HttpAnswer
from steppe.control import Cluster

_STORE, _ADDRESS = "steppe.db", "localhost:1"
_NAME_THEIR_OWN = {"--db", "--address", "server", "agent", "simulate", "demo"}


def main_through_a_server(words):
    if _NAME_THEIR_OWN & {*words[:1]} or {"STEPPE_DB", "STEPPE_ADDR"} & {*os.environ}:
        return main(words)
    is_new = not Path(_STORE).exists()
    with Cluster.open(_STORE, watch_heartbeats=False) as cluster:
        before = cluster.index
        with (
            closing(_Application(cluster)) as application,
            patch.object(Connections, "post", application.post),
            patch.object(messages, "LONGEST_WAIT", 0.05),  # nothing wakes a wait
        ):
            status = main(["--address", f"http://{_ADDRESS}", *words])
        is_unused = is_new and cluster.index == before
    for each in Path().glob(f"{_STORE}*") if is_unused else ():
        each.unlink()
    return status


class _Application:
    def __init__(self, cluster):
        self._runtime = Runtime(cluster, _ADDRESS, None)
        self._runtime._loop = self._loop = asyncio.new_event_loop()
        self._runtime.write = self._write
        self._app = App(self._runtime, Guard(self._runtime, None, ()))

    async def _write(self, act):
        return act(), self._runtime.cluster.index

    def close(self):
        self._loop.close()
        for pool in (self._runtime._readers, self._runtime._workers):
            pool.shutdown()

    def post(self, path, body, headers, _within):
        sent = []

        async def receive():
            return {"type": "http.request", "body": body, "more_body": False}

        async def send(message):
            sent.append(message)

        scope = {
            "method": "POST",
            "path": path,
            "query_string": b"",
            "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
            "server": ("localhost", 1),
            "state": {"departure": self._loop.create_future()},
        }
        self._loop.run_until_complete(self._app(scope, receive, send))
        start, *pieces = sent
        given = HTTPMessage()
        for name, value in start["headers"]:
            given[name.decode()] = value.decode()
        content = b"".join(each["body"] for each in pieces)
        return HttpAnswer(start["status"], given, content, keeps_alive=True)
