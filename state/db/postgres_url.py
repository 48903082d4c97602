"""Reading a PostgreSQL URL with libpq. No message here repeats what may be a password."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import Conninfo
from sqlalchemy import URL
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from ...structs import StoreError
from .database import unreadable_url

_HOST = r"(?:\[[^\]]*\]|[^:/?@,\[]*)(?::[0-9]*)?"
_NO_LOGIN = re.compile(rf"{_HOST}(?:,{_HOST})*(?:/[^?@]*)?\?\w+=")
"""Any @ after this is in an option."""
_LOGIN = re.compile(r"([^:/@]*(?:@[^:/@]*(?=:[^@/?]*@))?):([^@]*)@")
"""A user may be `me@corp`, and its password then has no bare / or ?."""
_USER = re.compile(r"([^:/?]*)@")
_SHOWN = ("user", "host", "port", "dbname")


class Address(NamedTuple):
    """Where a PostgreSQL store is, and how to log in."""

    options: dict[str, str]
    """libpq's."""
    schema: str
    name: str
    """Fit to show: it has no password."""


def read_url(url: str) -> Address:
    """Read a URL as libpq does, but for `schema`, and that a password may have a bare / or ?."""
    login, rest = _split_login(url.partition("://")[2])
    place, _, query = rest.partition("?")
    pairs = [each.partition("=") for each in query.split("&") if each]
    schema = [unquote(value) for key, _, value in pairs if key == "schema"][-1:] or ["steppe"]
    pairs = [pair for pair in pairs if pair[0] != "schema"]
    if "@" in place or ":" in place.partition("/")[2]:
        raise unreadable_url(", with %40 for any other @")
    _refuse_unknown([unquote(key) for key, _, _ in pairs], url)
    query = "&".join(f"{key}{sign}{quote(value, safe='%')}" for key, sign, value in pairs)
    try:
        found = conninfo_to_dict(f"postgresql://{login}{place}?{query}")
    except (psycopg.Error, UnicodeError):  # its words quote the URL
        raise unreadable_url() from None
    options = {key: str(value) for key, value in found.items()}
    named = [*schema, *(value for key, value in options.items() if not key.endswith("password"))]
    if "password=" in " ".join(named).lower() or not _are_ports(options.get("port", "")):
        raise unreadable_url()
    return Address(options, schema[0], _name(options, schema[0]))


def address_of(url: URL, schema: str | None) -> Address:
    """Read the URL of a SQLAlchemy engine, whatever its driver."""
    _, found = PGDialect_psycopg().create_connect_args(url)
    options, schema = {key: str(value) for key, value in found.items()}, schema or "steppe"
    return Address(options, schema, _name(options, schema))


def _split_login(text: str) -> tuple[str, str]:
    """Split off the user and password, encoded and with their @."""
    if _NO_LOGIN.match(text):
        return "", text
    if login := _LOGIN.match(text):
        rest = text[login.end() :]
        if "@" in rest and not _NO_LOGIN.match(rest):
            raise unreadable_url(", with %40 for any other @")
        return f"{_encoded(login[1])}:{_encoded(login[2])}@", rest
    if user := _USER.match(text):
        return f"{_encoded(user[1])}@", text[user.end() :]
    return "", text


def _encoded(text: str) -> str:
    return quote(unquote(text), safe="", errors="replace")


def _are_ports(text: str) -> bool:
    return re.fullmatch(r"[0-9]{0,5}(?:,[0-9]{0,5})*", text) is not None


def _refuse_unknown(keys: list[str], url: str) -> None:
    known = {each.keyword.decode() for each in Conninfo.get_defaults()} | {"ssl", "requiressl"}
    if unknown := sorted(set(keys) - known):
        # What follows a bare & in a password is read as an option.
        is_safe = "password" not in unquote(url).lower() and url.count("@") < 2
        named = f": {', '.join(unknown)}" if is_safe else ""
        raise StoreError(f"the store's URL has an option that libpq does not know{named}")


def _name(options: dict[str, str], schema: str) -> str:
    user, hosts, ports, database = (options.get(key, "") for key in _SHOWN)
    names, numbers = (hosts or options.get("hostaddr", "")).split(","), ports.split(",")
    numbers = numbers if len(numbers) == len(names) else numbers[:1] * len(names)
    places = ",".join(
        (f"[{name}]" if ":" in name else quote(name, safe="")) + (f":{port}" if port else "")
        for name, port in zip(names, numbers, strict=True)
    )
    shown = {"service": options.get("service"), "schema": schema != "steppe" and schema}
    query = "&".join(f"{key}={_encoded(value)}" for key, value in shown.items() if value)
    login, path = user and f"{quote(user, safe='')}@", database and f"/{quote(database)}"
    return f"postgresql://{login}{places}{path}{query and '?'}{query}"
