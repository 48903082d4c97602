"""What starts and stops machines."""

from collections.abc import Mapping
from typing import Any, Protocol

from ..structs import ManagedNode


class Provider(Protocol):
    """A server calls it from several threads at once, though never twice at once for one node."""

    def start(self, node: ManagedNode, entry: Mapping[str, Any]) -> None:
        """Begin to start a machine, or raise to refuse. It is called at most once for a `node.id`.

        The machine is to register with `entry`, which is an entry of a node file.
        """
        ...

    def stop(self, node: ManagedNode) -> None:
        """Return once the machine is gone, or raise to be called again.

        It is also called for a node whose start failed, so there may be no such machine.
        """
        ...
