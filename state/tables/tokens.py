"""Tokens, each with the hash of its secret. The change log has only their IDs."""

import attrs

from ...structs.access import AccessToken
from ...structs.codec.packing import pack, unpack
from ..db.named_rows import read_named, write_named
from ..view import RowCache, View, WritableView

TOKEN = "token"
"""Their kind, in the table of settings and in the change log."""
REVOCATION = "revocation"
"""A further kind in the log, which wakes whatever waits."""
_NODE_TOKEN = "node_token"


@attrs.frozen
class TokenRow:
    """A token as it is stored."""

    token: AccessToken
    digest: bytes = attrs.field(repr=False)


def _read(view: View, token_id: str) -> TokenRow | None:
    body = read_named(view.link, TOKEN, [token_id]).get(token_id)
    return unpack(body, TokenRow) if body else None


_BY_ID = RowCache(_read, 4096)


def find_token(view: View, token_id: str) -> TokenRow | None:
    """Return the token of this ID, or None."""
    return _BY_ID.get(view, token_id)


def list_tokens(view: View) -> list[AccessToken]:
    """List the tokens, oldest first."""
    found = (unpack(body, TokenRow).token for body in read_named(view.link, TOKEN).values())
    return sorted(found, key=lambda each: (each.create_time, each.id))


def has_had_tokens(view: View) -> bool:
    """Say whether a token was ever made, even if it has been revoked since."""
    return view.has_logged(TOKEN)


def save_token(tx: WritableView, row: TokenRow) -> None:
    """Store a token in place of any of its ID."""
    _write(tx, row.token.id, pack(row))


def bind_token(tx: WritableView, row: TokenRow, node_id: str) -> AccessToken:
    """Give an agent's token its node."""
    save_token(tx, row := attrs.evolve(row, token=attrs.evolve(row.token, node_id=node_id)))
    write_named(tx.link, _NODE_TOKEN, {node_id: row.token.id.encode()})
    return row.token


def last_bound_to(view: View, node_id: str) -> str:
    """Return the ID of the last token that was given a node, even if it is revoked; or nothing."""
    return read_named(view.link, _NODE_TOKEN, [node_id]).get(node_id, b"").decode()


def delete_token(tx: WritableView, token_id: str) -> None:
    """Forget a token."""
    tx.log(REVOCATION, {token_id: None})
    _write(tx, token_id, None)


def _write(tx: WritableView, token_id: str, body: bytes | None) -> None:
    tx.log(TOKEN, {token_id: None})
    write_named(tx.link, TOKEN, {token_id: body})
    _BY_ID.entries(tx).pop(token_id, None)
