"""Who may use the API.

A browser lets any page send requests to loopback, and a page's owner can point its host name there
too. So a request from another origin is refused, and with no token so is an unknown host name.
"""

import hmac
import ipaddress
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from ..structs.faults import brief

_OPEN_PATHS = ("/v1/agent/health", "/v1/status/leader")
"""Load balancers ask these, and they tell nothing of the cluster."""


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, hosts: Collection[str]) -> None:
        self._app, self._token = app, token
        self._hosts = {"localhost", *(each.lower().rstrip(".") for each in hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        objection = self._objection(scope) if scope["type"] == "http" else None
        app = PlainTextResponse(objection, 403) if objection else self._app
        await app(scope, receive, send)

    def _objection(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if _is_cross_site(headers, host):
            return "Permission denied: the request comes from a page of another origin"
        if self._token is None:
            hint = "use the server's address, or start it with --allow-host"
            known = self._is_known(host)
            return None if known else f'Permission denied: unknown host "{brief(host)}"; {hint}'
        if scope["path"] in _OPEN_PATHS or self._has_token(headers, self._token):
            return None
        return "Permission denied: give the server's token as X-Nomad-Token or as a Bearer token"

    def _is_known(self, host: str) -> bool:
        """An address, unlike a name, cannot be pointed elsewhere. Browsers always send a host."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return not host or name.rstrip(".") in self._hosts or bool(ipaddress.ip_address(name))
        except ValueError:
            return False

    @staticmethod
    def _has_token(headers: Headers, token: str) -> bool:
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        offered = [headers.get("x-nomad-token", ""), bearer if scheme.lower() == "bearer" else ""]
        return any(hmac.compare_digest(e.strip().encode(), token.encode()) for e in offered)


def _is_cross_site(headers: Headers, host: str) -> bool:
    """Either scheme will do for the origin, since a proxy may have taken the TLS off."""
    if headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return True
    own = (f"{scheme}://{host}".lower() for scheme in ("http", "https"))
    return "origin" in headers and headers["origin"].lower() not in own
