"""The tokens by which a server knows its callers."""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property

import attrs

from ..frozen import tuple_field
from .actors import Actor, ActorRole, as_role

SECRET_PREFIX = "stp_"
"""What the secret of every stored token starts with."""


@attrs.frozen(kw_only=True, slots=False)
class AccessToken:
    """What is known of a token. Its secret is not."""

    id: str
    """For listing and revoking it. It opens nothing."""
    role: ActorRole = attrs.field(converter=as_role)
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
        return Actor(token_id=self.id, expire_time=self.expire_time, **own)

    def has_expired(self, now: datetime) -> bool:
        """Say whether its time is up."""
        return self.expire_time is not None and self.expire_time <= now


@attrs.frozen(kw_only=True)
class NewToken:
    """A token that has just been made, with the only copy of its secret."""

    token: AccessToken
    """As it is listed."""
    secret: str = attrs.field(repr=False)
    """What its holder sends."""
