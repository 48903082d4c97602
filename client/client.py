"""`Client`: the catalog's operations as calls to a server."""

import os
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self

from ..control.doors.catalog import CapacityCatalog, ClusterCatalog
from ..control.doors.operation import LOCAL_ONLY, Effect, Operation, operations_of
from . import messages, wire
from .caller import OperationCaller
from .connections import Connections, ServerAddress, StrPath, tls_context
from .subscription import RemoteSubscription

if TYPE_CHECKING:
    from ..control.values import Changed, ChangeStep
    from ..structs.events import EventKind


class Remote:
    """Offers a catalog's operations as calls to a server."""

    def __init__(self, caller: OperationCaller) -> None:
        self._caller = caller


def _offer(door: type[Remote], prefix: str = "") -> None:
    """Give a subclass of a catalog its methods. The server knows each under this prefix."""
    for name, operation in operations_of(door).items():
        setattr(door, name, _method_for(prefix + name, operation))
    for name, reason in LOCAL_ONLY.items():
        own = name.removeprefix(prefix)
        if name.startswith(prefix) and "." not in own and own not in ("close", "subscribe"):
            setattr(door, own, _absent(name, reason))


def _method_for(name: str, operation: Operation[..., Any]) -> Callable[..., Any]:
    def method(self: Remote, /, *arguments: Any, **options: Any) -> Any:
        return self._caller.call(name, operation.effect, arguments, options)

    method.__name__ = method.__qualname__ = operation.name
    vars(method)["operation"] = name
    method.__doc__ = f"Do `Cluster.{name}` on the server."
    return method


def _step(call: partial[Any]) -> "ChangeStep":
    from ..control.values import ChangeStep

    if not (name := getattr(getattr(call, "func", None), "operation", "")):
        raise TypeError("each call must be a functools.partial of a Client's method")
    return ChangeStep(name, wire.encode([[*call.args], call.keywords]))


def _absent(name: str, reason: str) -> property:
    def refuse(_: object) -> NoReturn:
        raise AttributeError(f"a Client has no `{name}`, as it {reason}")

    return property(refuse, doc=f"Only a `Cluster` has it, as it {reason}.")


class RemoteCapacity(Remote, CapacityCatalog):
    """The operations on a server's node arrays. See `Capacity`."""


class Client(Remote, ClusterCatalog):
    """A server's `Cluster`, with the same operations, values, errors and warnings.

    Any number of threads may share it. A server that cannot be reached is a StoreError. A write
    is never sent twice: if the server cannot say what became of one, that is an InDoubt.
    """

    def __init__(
        self,
        url: str,
        token: str | None = None,
        *,
        cacert: StrPath | None = None,
        cert: StrPath | None = None,
        key: StrPath | None = None,
        timeout: float = 120,
    ) -> None:
        """Make one for a URL such as `https://steppe.example.com:4646`. It connects when called.

        `cacert` is the authority that signed the server's certificate: else STEPPE_CACERT, else
        the system's. `cert` and `key` are for a server that asks for one: else STEPPE_CLIENT_CERT
        and STEPPE_CLIENT_KEY. `timeout` is the seconds for which the server may be silent.
        """
        address, tls, setting = ServerAddress.of(url), None, os.environ.get
        if address.is_secure:
            if not cert:
                cert, key = (
                    setting("STEPPE_CLIENT_CERT"),
                    key or setting("STEPPE_CLIENT_KEY") or None,
                )
            tls = tls_context(cacert or setting("STEPPE_CACERT") or None, cert, key)
        super().__init__(OperationCaller(Connections(address, tls), token, timeout))

    @property
    def url(self) -> str:
        """The server's address."""
        return self._caller.connections.address.url

    @property
    def index(self) -> int:
        """The index of the latest write."""
        return self.last_change(())

    @property
    def capacity(self) -> RemoteCapacity:
        """The operations on node arrays, and on which of their nodes to start and stop."""
        return RemoteCapacity(self._caller)

    def change(
        self, calls: Iterable[partial[Any]], *, settle: bool = True, dry_run: bool = False
    ) -> "Changed":
        """Make several writes in one commit: all of them, or none. It stands in for a `batch`.

        Each is a `functools.partial` of a method that writes. With `settle`, the scheduling that
        follows is in that commit too. A `dry_run` is taken back at its end.
        """
        terms = {"settle": settle, "dry_run": dry_run}
        return self._caller.call(messages.CHANGE, Effect.WORKS, [[*map(_step, calls)]], terms)

    def subscribe(
        self, since: int | None = None, *, kinds: "Collection[EventKind] | None" = None
    ) -> RemoteSubscription:
        """Follow the commits after an index, or else from now on. See `commits`."""
        return RemoteSubscription(self._caller, since, kinds)

    def close(self) -> None:
        """Close its connections. The calls that other threads have under way raise StoreError."""
        self._caller.connections.close()

    def __enter__(self) -> Self:
        """Begin a block, at whose end it is closed."""
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Client({self.url!r})"


_offer(Client)
_offer(RemoteCapacity, "capacity.")
