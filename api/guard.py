"""Who may use the API.

A browser lets any page send requests to loopback, and a page's owner can point its host name there
too. So a request from another origin is refused, and with no token so is an unknown host name.
"""

import hmac
import ipaddress
from base64 import b64decode
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

from ..structs.errors import brief
from .replies import Reply, text_reply

Headers = Mapping[str, str]
"""By their names in lower case."""
_OPEN_PATHS = ("/v1/agent/health", "/v1/status/leader")
"""Load balancers ask these, and they tell nothing of the cluster."""
_PAGE_PATHS = ("/", "/ui", "/ui/")
"""For people. A browser sends a password unasked once it has it, so it opens only these."""
_NO_TOKEN = "Permission denied: give the server's token as X-Nomad-Token or as a Bearer token"
_NO_PASSWORD = "Permission denied: give the server's token as the password, with any user name"


class Guard:
    """Refuses the requests that may not reach the application."""

    def __init__(self, token: str | None, hosts: Collection[str]) -> None:
        self._token, self._hosts = token, {"localhost", *(h.lower().rstrip(".") for h in hosts)}
        self._last_known = ""
        """Most requests name the server alike, and reading an address is slow."""

    def refusal(self, method: str, path: str, headers: Headers) -> Reply | None:
        """Give the reply to a request that is refused."""
        host = headers.get("host", "")
        is_page = path in _PAGE_PATHS and method in ("GET", "HEAD")
        if _is_cross_site(headers, host) and not (is_page and _follows_a_link(headers)):
            return _denied("Permission denied: the request comes from a page of another origin")
        if self._token is None:
            if host == self._last_known or self._is_known(host):
                self._last_known = host
                return None
            hint = "use the server's address, or start it with --allow-host"
            return _denied(f'Permission denied: unknown host "{brief(host)}"; {hint}')
        if path in _OPEN_PATHS or self._has_token(headers, self._token):
            return None
        if not is_page:
            return _denied(_NO_TOKEN)
        if hmac.compare_digest(_password(headers), self._token.encode()):
            return None
        return text_reply(_NO_PASSWORD, 401, {"WWW-Authenticate": 'Basic realm="Steppe"'})

    def _is_known(self, host: str) -> bool:
        """Whether the host is allowed, is an address, or is absent, as no browser leaves it."""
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


def _denied(text: str) -> Reply:
    return text_reply(text, 403)


def _password(headers: Headers) -> bytes:
    scheme, _, encoded = headers.get("authorization", "").partition(" ")
    try:
        return b64decode(encoded).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""


def _follows_a_link(headers: Headers) -> bool:
    """Whether it opens a page outside any frame, where the linking page cannot read it."""
    mode, destination = headers.get("sec-fetch-mode"), headers.get("sec-fetch-dest")
    return mode == "navigate" and destination == "document"


def _is_cross_site(headers: Headers, host: str) -> bool:
    """Whether another origin sent it. Either scheme will do, as a proxy may end the TLS."""
    if headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return True
    own = (f"{scheme}://{host}".lower() for scheme in ("http", "https"))
    return "origin" in headers and headers["origin"].lower() not in own
