"""Messages between an agent and a supervisor: a line of JSON each, which starts with its kind."""

import json
import socket
from contextlib import suppress
from typing import Any


class Channel:
    """One end of their connection."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket, self._unread = connection, b""

    def send(self, *message: Any) -> None:
        """Send a message. If the other end has gone, `receive` tells of that."""
        with suppress(ConnectionError):
            self.socket.sendall(json.dumps(message).encode() + b"\n")

    def receive(self, most: int = 65536) -> list[list[Any]] | None:
        """Wait for data, and return the messages that it completes; None if the other has gone."""
        try:
            data = self.socket.recv(most)
        except ConnectionError:
            return None
        *lines, self._unread = (self._unread + data).split(b"\n")
        return [json.loads(line.decode()) for line in lines] if data else None
