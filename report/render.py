"""Filling in a template. Whatever is not marked as markup comes out as text."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from operator import contains
from typing import Any

import jinja2
from markupsafe import Markup

from ..structs.errors import printable
from . import words

_ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"


def render(template: str, sheet: str, policy: str, script: str | None = None, **values: Any) -> str:
    """Fill in a template, with a style sheet, a Content-Security-Policy and perhaps a script."""
    page, code = _environment().get_template(template), script and Markup(_source(script))
    return page.render(style=Markup(_style(sheet)), policy=policy, script=code, **values)


def policy_for(sheet: str | None, script: str | None = None) -> str:
    """Make a policy that allows no script and no request; with a sheet, no other style.

    With a script, it allows that one, and requests and forms to the page's own server.
    """
    style = _digest(_style(sheet)) if sheet else "'unsafe-inline'"
    active = "form-action 'none'"
    if script:
        active = f"script-src {_digest(_source(script))}; connect-src 'self'; form-action 'self'"
    # The one image is an empty icon, which keeps a browser from asking for one.
    return f"default-src 'none'; style-src {style}; img-src data:; base-uri 'none'; {active}"


def _digest(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


def name(text: str, most: int = 80) -> str:
    """Put a user's name for something on one line. A long one loses its middle, not its end."""
    text = text if text.isprintable() else printable(text)
    return text if len(text) <= most else text[: most // 2 - 1] + _ELLIPSIS + text[-(most // 2) :]


@cache
def _source(file: str) -> str:
    return files("steppe.report").joinpath("templates", file).read_text("utf-8")


@cache
def _style(sheet: str) -> str:
    return _source("page.css") + _source(sheet)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_source),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    shown = (words.amount, words.count, words.moment, words.money, words.number, words.percent)
    more = (words.asks, words.minute, words.needs, words.remarks, words.span, words.unit, name)
    environment.filters |= {each.__name__: each for each in (*shown, *more)}
    environment.tests["contains"] = contains
    return environment


def _visible(value: object) -> object:
    """Escape control characters, which could reorder text, and halves of surrogate pairs."""
    if type(value) is not str or value.isprintable():
        return value
    return "\n".join(map(printable, value.split("\n")))
