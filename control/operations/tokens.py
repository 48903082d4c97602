"""The operations on tokens."""

import hmac
import re
import secrets
from collections.abc import Sequence
from datetime import datetime, timedelta
from hashlib import sha256

from ...state.tables import tokens
from ...state.tables.queries import text
from ...state.view import View
from ...structs import Fault, Namespace, NotFound, PermissionDenied
from ...structs.access import SECRET_PREFIX, Actor, NewToken, Role, RoleName, Token, current_actor
from ...structs.errors import warn
from ...structs.faults import Faults
from ...structs.fields.bounds import SHORT_NAME
from ...structs.validation.notes import validate_note
from ...structs.validation.typecheck import require_type
from .core import CoreOperations

_SECRET = re.compile(rf"{SECRET_PREFIX}([0-9a-f]{{12}})_[0-9a-f]{{64}}")
_ACCOUNT = re.compile(r"\w[\w.@-]{0,63}", re.ASCII)
_LONGEST_TTL = timedelta(days=36_500)
UNKNOWN_TOKEN = "the token is wrong, or has been revoked"


class TokenOperations(CoreOperations):
    """Making, checking and revoking tokens."""

    def create_token(
        self,
        role: Role | RoleName = "user",
        *,
        user: str = "",
        namespaces: Sequence[str] = (),
        ttl: timedelta | None = None,
    ) -> NewToken:
        """Make a token. From then on, every server of this store asks for one.

        A user's needs a `user` and `namespaces`. An operator's `user` is by default its maker's.
        With a `ttl`, it expires after that long.
        """
        _check_terms(role, user, namespaces, ttl)
        if (maker := current_actor()).is_anonymous:
            advice = "make the first on the store itself, or start the server with a token"
            raise PermissionDenied(f"a server that asks for no token makes none; {advice}")
        with self._writing("token") as (tx, _):
            token = Token(
                id=secrets.token_hex(6),
                role=role,
                user=user or (maker.user if role == Role.OPERATOR else ""),
                namespaces=[*dict.fromkeys(namespaces)],
                created_by=maker.user,
                create_time=tx.now,
                expire_time=None if ttl is None else tx.now + ttl,
            )
            missing = (each for each in token.namespaces if not tx.find_setting(Namespace, each))
            warn("the token", [Fault("", f'there is no namespace "{e}" yet') for e in missing])
            secret = f"{SECRET_PREFIX}{token.id}_{secrets.token_hex(32)}"
            tokens.save_token(tx, tokens.TokenRow(token, _digest(secret)))
            return NewToken(token=token, secret=secret)

    def revoke_token(self, token_id: str) -> Token:
        """Delete a token, given its ID or its secret. It stops working at once."""
        found = _SECRET.fullmatch(text(token_id))
        with self._writing("token") as (tx, _):
            if (row := tokens.find_token(tx, found[1] if found else token_id)) is None:
                # What was given may be most of a secret, so it is not repeated.
                raise NotFound("there is no such token; `steppe token list` has their IDs", "token")
            tokens.delete_token(tx, row.token.id)
            return row.token

    def tokens(self) -> list[Token]:
        """List the tokens that are not revoked, oldest first."""
        with self._snapshot() as snapshot:
            return tokens.list_tokens(snapshot)

    def has_had_tokens(self) -> bool:
        """Whether a token was ever made here, so that every server of this store asks for one."""
        with self._snapshot() as snapshot:
            return tokens.has_had_tokens(snapshot)

    def authenticate(self, secret: str) -> Actor:
        """Return whose a secret is, or raise PermissionDenied."""
        found = _SECRET.fullmatch(text(secret))
        with self._snapshot() as snapshot:
            row = found and tokens.find_token(snapshot, found[1])
            if not (row and hmac.compare_digest(row.digest, _digest(secret))):
                raise PermissionDenied(UNKNOWN_TOKEN)
            return verified(snapshot, row.token.actor, self.now())

    def whoami(self) -> Actor:
        """Return the caller. It `is_anonymous` only on a server that asks for no token."""
        return current_actor()


def verified(view: View, actor: Actor, now: datetime) -> Actor:
    """Return an actor as the store has it now, or raise PermissionDenied if it may act no more."""
    if not actor.token_id:
        if actor.is_anonymous and tokens.has_had_tokens(view):
            raise PermissionDenied("this server asks for a token, and was given none that it knows")
        return actor
    if (row := tokens.find_token(view, actor.token_id)) is None:
        raise PermissionDenied(UNKNOWN_TOKEN)
    if row.token.has_expired(now):
        raise PermissionDenied(f"the token expired at {row.token.expire_time:%Y-%m-%d %H:%M:%S %Z}")
    return row.token.actor


def _digest(secret: str) -> bytes:
    """A secret has 256 random bits, so its hash needs no salt and need not be slow."""
    return sha256(secret.encode()).digest()


def _check_terms(role: str, user: str, namespaces: Sequence[str], ttl: timedelta | None) -> None:
    require_type(role, Role, "the token's role")
    validate_note(
        "the token",
        user=(user, str),
        namespaces=(namespaces, Sequence[str]),
        ttl=(ttl, timedelta | None),
    )
    at, is_users = Faults(), role == Role.USER
    at.refuse(is_users and not user, "user", "is needed for a user's token")
    at.refuse(role == Role.AGENT and user, "user", "cannot be given for an agent's token")
    at.refuse(user and not _ACCOUNT.fullmatch(user), "user", "must be the name of a Unix account")
    at.refuse(is_users and not namespaces, "namespaces", "a user's token needs at least one")
    at.refuse(namespaces and not is_users, "namespaces", "are only for a user's token")
    for number, name in enumerate(namespaces):
        at.refuse(problem := SHORT_NAME(name), f"namespaces[{number}]", problem or "")
    if ttl is not None and not timedelta(0) < ttl <= _LONGEST_TTL:
        at.add("ttl", "must be more than 0, and at most 100 years")
    at.raise_any("the token")
