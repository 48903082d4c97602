"""Filling in a template. Whatever is not marked as markup comes out as text."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from ..structs.errors import brief, printable
from . import words


def render(template: str, sheet: str, policy: str, **values: Any) -> str:
    """Fill in a template, with a style sheet and a Content-Security-Policy."""
    page = _environment().get_template(template)
    return page.render(style=Markup(_style(sheet)), policy=policy, **values)


def policy_for(sheet: str | None) -> str:
    """Make a policy that allows no script and no request; with a sheet, no other style."""
    digest = sheet and b64encode(sha256(_style(sheet).encode()).digest()).decode()
    style = f"'sha256-{digest}'" if digest else "'unsafe-inline'"
    # The one image is an empty icon, which keeps a browser from asking for one.
    return (
        f"default-src 'none'; style-src {style}; img-src data:; base-uri 'none'; form-action 'none'"
    )


def name(text: str) -> str:
    """Put a user's name for something on one line, and bound its length."""
    return brief(printable(text))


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
    environment.filters |= {each.__name__: each for each in (*shown, words.span, words.unit, name)}
    return environment


def _visible(value: object) -> object:
    """Escape control characters, which could reorder text, and halves of surrogate pairs."""
    if type(value) is not str or value.isprintable():
        return value
    return "\n".join(map(printable, value.split("\n")))
