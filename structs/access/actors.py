"""Who acts on a cluster."""

import os
import pwd
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from enum import StrEnum
from functools import cache
from typing import Literal, TypeAlias

import attrs

from ..errors import PermissionDenied, brief, printable
from ..frozen import tuple_field
from ..names import MYPY

ActorRoleName: TypeAlias = Literal["user", "agent", "operator"]
"""A role, as plain text."""

if MYPY:
    ActorRole = ActorRoleName


class ActorRole(StrEnum):
    """What a token is for."""

    USER = "user"
    AGENT = "agent"
    OPERATOR = "operator"


def as_role(role: ActorRole | ActorRoleName) -> ActorRole:
    """Convert a role that may be plain text."""
    return ActorRole(role)


@attrs.frozen(kw_only=True)
class Actor:
    """Whoever calls an operation."""

    role: ActorRole = attrs.field(converter=as_role)
    """`user`, `agent` or `operator`."""
    user: str = ""
    """The name that its jobs record. An agent has none, nor has a server with no tokens."""
    namespaces: Sequence[str] = tuple_field()
    """Those in which a user may work."""
    node_id: str = ""
    """An agent's node, once it has registered one."""
    token_id: str = ""
    """The stored token that it showed, if it showed one."""
    expire_time: datetime | None = None
    """When that stops working, if it ever does."""

    @property
    def is_operator(self) -> bool:
        """Whether it may do everything."""
        return self.role is ActorRole.OPERATOR

    @property
    def is_anonymous(self) -> bool:
        """Whether it could be anyone, as the server asks for no token."""
        return self.is_operator and not self.user

    @property
    def default_namespace(self) -> str:
        """A user's only namespace, or else `default`."""
        return self.namespaces[0] if len(self.namespaces) == 1 else "default"

    def works_in(self, namespace: str) -> bool:
        """Say whether it may read a namespace's jobs."""
        return self.is_operator or namespace in self.namespaces

    def require_namespace(self, namespace: str) -> None:
        """Raise PermissionDenied for a namespace in which it does not work."""
        if not self.works_in(namespace):
            own = f", only for: {', '.join(self.namespaces)}" if self.namespaces else ""
            asked = printable(brief(str(namespace)))
            raise PermissionDenied(f'the token is not for the namespace "{asked}"{own}')

    def __str__(self) -> str:
        return f"agent:{self.token_id}" if self.role is ActorRole.AGENT else self.user


ANONYMOUS = Actor(role=ActorRole.OPERATOR)
"""Any caller of a server that asks for no token, and Steppe at its own work."""


_actor: ContextVar[Actor | None] = ContextVar("actor", default=None)


def current_actor() -> Actor:
    """Return whom this thread or task acts for: by default, the process's account."""
    return _actor.get() or _operator_of(os.geteuid())


@cache
def _operator_of(uid: int) -> Actor:
    try:
        return Actor(role=ActorRole.OPERATOR, user=pwd.getpwuid(uid).pw_name)
    except KeyError:  # a container may run as a number that has no name
        return Actor(role=ActorRole.OPERATOR, user=str(uid))


@contextmanager
def acting(actor: Actor) -> Iterator[None]:
    """Make this the `current_actor` for the length of a block. It checks nothing."""
    token = _actor.set(actor)
    try:
        yield
    finally:
        _actor.reset(token)
