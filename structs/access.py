"""Who acts on a cluster, and the tokens by which a server knows them."""

import os
import pwd
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from enum import StrEnum
from functools import cache, cached_property
from typing import Literal, TypeAlias

import attrs

from .errors import PermissionDenied, brief, printable
from .frozen import tuple_field
from .names import MYPY

SECRET_PREFIX = "stp_"
"""What the secret of every stored token starts with."""
RoleName: TypeAlias = Literal["user", "agent", "operator"]
"""A role, as plain text."""

if MYPY:
    Role = RoleName


class Role(StrEnum):
    """What a token is for."""

    USER = "user"
    AGENT = "agent"
    OPERATOR = "operator"


def _role(role: Role | RoleName) -> Role:
    return Role(role)


@attrs.frozen(kw_only=True)
class Actor:
    """Whoever calls an operation."""

    role: Role = attrs.field(converter=_role)
    """`user`, `agent` or `operator`."""
    user: str = ""
    """The name that its jobs record. An agent has none, nor has a server with no tokens."""
    namespaces: Sequence[str] = tuple_field()
    """Those in which a user may work."""
    node_id: str = ""
    """An agent's node, once it has registered one."""
    token_id: str = ""
    """The stored token that it showed, if it showed one."""

    @property
    def is_operator(self) -> bool:
        """Whether it may do everything."""
        return self.role is Role.OPERATOR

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
        return f"agent:{self.token_id}" if self.role is Role.AGENT else self.user


ANONYMOUS = Actor(role=Role.OPERATOR)
"""Any caller of a server that asks for no token, and Steppe at its own work."""


@attrs.frozen(kw_only=True, slots=False)
class Token:
    """What is known of a token. Its secret is not."""

    id: str
    """For listing and revoking it. It opens nothing."""
    role: Role = attrs.field(converter=_role)
    """`user`, `agent` or `operator`."""
    user: str = ""
    """The name that its jobs record. An agent's has none."""
    namespaces: Sequence[str] = tuple_field()
    """Those in which a user may work."""
    node_id: str = ""
    """The node that an agent has registered with it."""
    created_by: str = ""
    """The operator who made it."""
    create_time: datetime
    """When it was made."""
    expire_time: datetime | None = None
    """When it stops working, if it ever does."""

    @cached_property
    def actor(self) -> Actor:
        """Whoever shows it."""
        own = {name: getattr(self, name) for name in ("role", "user", "namespaces", "node_id")}
        return Actor(token_id=self.id, **own)

    def has_expired(self, now: datetime) -> bool:
        """Say whether its time is up."""
        return self.expire_time is not None and self.expire_time <= now


@attrs.frozen(kw_only=True)
class NewToken:
    """A token that has just been made, with the only copy of its secret."""

    token: Token
    """As it is listed."""
    secret: str = attrs.field(repr=False)
    """What its holder sends."""


_actor: ContextVar[Actor | None] = ContextVar("actor", default=None)


def current_actor() -> Actor:
    """Return whom this thread or task acts for: by default, the process's account."""
    return _actor.get() or _operator_of(os.geteuid())


@cache
def _operator_of(uid: int) -> Actor:
    try:
        return Actor(role=Role.OPERATOR, user=pwd.getpwuid(uid).pw_name)
    except KeyError:  # a container may run as a number that has no name
        return Actor(role=Role.OPERATOR, user=str(uid))


@contextmanager
def acting(actor: Actor) -> Iterator[None]:
    """Make this the `current_actor` for the length of a block. It checks nothing."""
    token = _actor.set(actor)
    try:
        yield
    finally:
        _actor.reset(token)
