"""Who may use the API.

A browser lets any page send requests to loopback, and a page's owner can point its host name there
too. So a request from another origin is refused, and with no token so is an unknown host name.
"""

import asyncio
import hmac
import ipaddress
from base64 import b64decode
from collections.abc import Collection, Mapping
from datetime import datetime
from functools import partial
from hashlib import sha256
from urllib.parse import urlsplit

from ..client.messages import MEDIA_TYPE
from ..control import ActingCluster
from ..control.hosting import REVOCATION
from ..structs.access import ANONYMOUS, SECRET_PREFIX, current_actor
from ..structs.errors import PermissionDenied, brief
from .replies import Reply, text_reply
from .runtime import Runtime

Headers = Mapping[str, str]
"""By their names in lower case."""
_OPEN_PATHS = ("/v1/agent/health", "/v1/status/leader")
"""Load balancers ask these, and they tell nothing of the cluster."""
_NO_TOKEN, _UNKNOWN_TOKEN = "a token is needed, and none was given", "the token is not known"
_WHICH_HEADERS = "; give one as X-Nomad-Token or as a Bearer token"
_NO_PASSWORD = "Permission denied: give a token as the password, with any user name"
_LONGEST_SLEEP = 600
"""Seconds. The clock may be set meanwhile."""


class Guard:
    """Finds out whose a request is. A server asks for a token if it has one, or its store has had.

    It remembers whose each secret is. Whether a token still holds is checked by each operation.
    """

    def __init__(self, runtime: Runtime, token: str | None, hosts: Collection[str]) -> None:
        self._runtime, self._token = runtime, token
        self._hosts = {"localhost", *(each.lower().rstrip(".") for each in hosts)}
        self._last_known = ""
        """Most requests name the server alike, and reading an address is slow."""
        self._anonymous = ActingCluster(runtime.cluster, ANONYMOUS)
        self._operator = ActingCluster(runtime.cluster, current_actor())
        self._by_digest: dict[bytes, ActingCluster] = {}

    async def admit(self, method: str, path: str, headers: Headers) -> ActingCluster | Reply:
        """Give the cluster as the request's caller may use it, or else the refusal."""
        host = headers.get("host", "")
        is_page = _is_for_people(path) and method in ("GET", "HEAD")
        if _is_cross_site(headers, host) and not (is_page and _follows_a_link(headers)):
            return _denied("the request comes from a page of another origin")
        is_client = headers.get("content-type") == MEDIA_TYPE
        problem = _NO_TOKEN if is_client else _NO_TOKEN + _WHICH_HEADERS
        for secret in filter(None, _secrets(headers, is_page)):
            problem = _UNKNOWN_TOKEN
            try:
                if cluster := await self._cluster_for(secret, afresh=is_page):
                    return cluster
            except PermissionDenied as error:
                problem = str(error)
        if self._token is None and not self._runtime.host.has_had_tokens:
            return self._anonymous_at(host)
        if path in _OPEN_PATHS:
            return self._anonymous
        if is_page:
            return text_reply(_NO_PASSWORD, 401, {"WWW-Authenticate": 'Basic realm="Steppe"'})
        return _denied(problem)

    async def _cluster_for(self, secret: bytes, *, afresh: bool) -> ActingCluster | None:
        """A stored token is judged by the store, even if the server was started with it."""
        if not secret.startswith(SECRET_PREFIX.encode()):
            is_own = self._token and hmac.compare_digest(secret, self._token.encode())
            return self._operator if is_own else None
        if (digest := sha256(secret).digest()) not in self._by_digest or afresh:
            cluster = self._runtime.cluster
            actor = await self._runtime.read(
                partial(cluster.authenticate, secret.decode("latin-1"))
            )
            if digest not in self._by_digest:
                self._by_digest[digest] = ActingCluster(cluster, actor)
                if actor.expire_time:
                    self._wake_waiters_at(actor.expire_time)
        return self._by_digest[digest]

    def _wake_waiters_at(self, time: datetime) -> None:
        """Have each request that waits look at its token then, as after a revocation."""
        if (left := (time - self._runtime.cluster.now()).total_seconds()) > 0:
            loop = asyncio.get_running_loop()
            loop.call_later(min(left, _LONGEST_SLEEP), self._wake_waiters_at, time)
        else:
            self._runtime.waiters.announce([(REVOCATION, "")])

    def _anonymous_at(self, host: str) -> ActingCluster | Reply:
        if host == self._last_known or self._is_known(host):
            self._last_known = host
            return self._anonymous
        hint = "use the server's address, or start it with --allow-host"
        return _denied(f'unknown host "{brief(host)}"; {hint}')

    def _is_known(self, host: str) -> bool:
        """Whether the host is allowed, is an address, or is absent, as no browser leaves it."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return not host or name.rstrip(".") in self._hosts or bool(ipaddress.ip_address(name))
        except ValueError:
            return False


def _is_for_people(path: str) -> bool:
    """A browser sends a password unasked once it has it, so that opens only the pages."""
    return path in ("/", "/ui") or path.startswith("/ui/")


def _denied(problem: str) -> Reply:
    return text_reply(str(PermissionDenied(problem)), 403)


def _secrets(headers: Headers, is_page: bool) -> list[bytes]:
    """List what a request offers as its token."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    offered = [headers.get("x-nomad-token", "").encode()]
    if scheme.lower() == "bearer":
        offered.append(credentials.encode())
    elif scheme.lower() == "basic" and is_page:
        offered.append(_password(credentials))
    return [each.strip() for each in offered if each]


def _password(credentials: str) -> bytes:
    try:
        return b64decode(credentials).partition(b":")[2]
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
