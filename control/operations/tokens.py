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
from ...structs.access import (
    SECRET_PREFIX,
    AccessToken,
    Actor,
    ActorRole,
    ActorRoleName,
    NewToken,
    current_actor,
)
from ...structs.errors import warn
from ...structs.validation.tokens import validate_token
from .core import CoreOperations

_SECRET = re.compile(rf"{SECRET_PREFIX}([0-9a-f]{{12}})_[0-9a-f]{{64}}")
_UNKNOWN = "the token is wrong, or has been revoked"


class TokenOperations(CoreOperations):
    """Making, checking and revoking tokens."""

    def create_token(
        self,
        role: ActorRole | ActorRoleName = "user",
        *,
        user: str = "",
        namespaces: Sequence[str] = (),
        ttl: timedelta | None = None,
    ) -> NewToken:
        """Make a token. From then on, every server of this store asks for one.

        A user's needs a `user` and `namespaces`. An operator's `user` is by default its maker's.
        With a `ttl`, it expires after that long.
        """
        validate_token(role, user, namespaces, ttl)
        if (maker := current_actor()).is_anonymous:
            advice = "make the first on the store itself, or start the server with a token"
            raise PermissionDenied(f"a server that asks for no token makes none; {advice}")
        with self._writing("token") as (tx, _):
            token = AccessToken(
                id=secrets.token_hex(6),
                role=role,
                user=user or (maker.user if role == ActorRole.OPERATOR else ""),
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

    def revoke_token(self, token_id: str) -> AccessToken:
        """Delete a token, given its ID or its secret. It stops working at once."""
        found = _SECRET.fullmatch(text(token_id))
        with self._writing("token") as (tx, _):
            if (row := tokens.find_token(tx, found[1] if found else token_id)) is None:
                # What was given may be most of a secret, so it is not repeated.
                raise NotFound("there is no such token; `steppe token list` has their IDs", "token")
            tokens.delete_token(tx, row.token.id)
            return row.token

    def tokens(self) -> list[AccessToken]:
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
                raise PermissionDenied(_UNKNOWN)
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
        raise PermissionDenied(_UNKNOWN)
    if row.token.has_expired(now):
        raise PermissionDenied(f"the token expired at {row.token.expire_time:%Y-%m-%d %H:%M:%S %Z}")
    return row.token.actor


def _digest(secret: str) -> bytes:
    """A secret has 256 random bits, so its hash needs no salt and need not be slow."""
    return sha256(secret.encode()).digest()
