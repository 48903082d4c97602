"""Everything for which a token is refused."""

import re
from collections.abc import Sequence
from datetime import timedelta

from ..access import ActorRole
from ..faults import Faults
from ..fields.bounds import SHORT_NAME
from .notes import validate_note
from .typecheck import require_type

_ACCOUNT = re.compile(r"\w[\w.@-]{0,63}", re.ASCII)
_LONGEST_TTL = timedelta(days=36_500)


def validate_token(role: str, user: str, namespaces: Sequence[str], ttl: timedelta | None) -> None:
    """Raise InvalidInput, listing every fault, if no token can be made on these terms."""
    require_type(role, ActorRole, "the token's role")
    validate_note(
        "the token",
        user=(user, str),
        namespaces=(namespaces, Sequence[str]),
        ttl=(ttl, timedelta | None),
    )
    at, is_users = Faults(), role == ActorRole.USER
    at.refuse(is_users and not user, "user", "is needed for a user's token")
    at.refuse(role == ActorRole.AGENT and user, "user", "cannot be given for an agent's token")
    at.refuse(user and not _ACCOUNT.fullmatch(user), "user", "must be the name of a Unix account")
    at.refuse(is_users and not namespaces, "namespaces", "a user's token needs at least one")
    at.refuse(namespaces and not is_users, "namespaces", "are only for a user's token")
    for number, name in enumerate(namespaces):
        at.refuse(problem := SHORT_NAME(name), f"namespaces[{number}]", problem or "")
    if ttl is not None and not timedelta(0) < ttl <= _LONGEST_TTL:
        at.add("ttl", "must be more than 0, and at most 100 years")
    at.raise_any("the token")
