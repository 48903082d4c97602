"""What programs may rely on: whatever the user docs show, with its signature and defaults.

surface.txt records that, so that a change to it is seen. Run this file to write the list again.
"""

import ast
import difflib
import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta
from enum import Enum
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Literal, get_args, get_origin

import attrs
import click
import pytest

from steppe.api.app import App
from steppe.api.guard import Guard
from steppe.api.routes import absent
from steppe.api.runtime import Runtime
from steppe.cli import root
from steppe.control import Cluster

LISTED = Path(__file__).with_name("surface.txt")
ROOT = LISTED.parents[1]
PACKAGES = sorted(each.parent.name for each in ROOT.glob("*/__init__.py"))
DOCS = {
    page.name: page.read_text("utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if page.name not in ("benchmarks.md", "design.md")
}
NAMESAKES = {
    "StateStore": {"engine"},
    "Job": {"group", "key"},
    "State": {"index"},
    "Verdict": {"name"},
}
"""Private members whose names the docs use nearby for something else."""
MADE_BY_STEPPE = {
    "AsyncCapacity",
    "AsyncCluster",
    "AsyncSubscription",
    "Batch",
    "Capacity",
    "Cluster",
    "Context",
    "StateStore",
    "Subscription",
}
PROTOCOLS = {"__bool__", "__call__", "__enter__", "__iter__", "__len__", "__next__"}

ROW_OF_A_CLASS = re.compile(r"^\| `(?:steppe\.\w+\.)?[A-Z][a-z]\w*`.*\n(?!\|-)", re.MULTILINE)


# What the docs show


def code(text):
    """The words of its Python examples, and of what it has between backticks."""
    found = re.findall(r"(?s)```(\w*)\n(.*?)```|`(.*?)`", text)
    pieces = (span or block for kind, block, span in found if kind == "python" or span)
    return set(re.findall(r"\w+", " ".join(pieces)))


def passages():
    """The words of each section about Python. A class's own row in a table is taken apart."""
    for page, text in DOCS.items():
        for section in re.split(r"(?m)^(?=##+ )", text):
            if page not in ("command-line.md", "nomad.md", "server.md") or "```python" in section:
                yield code(ROW_OF_A_CLASS.sub("", section))
                yield from map(code, ROW_OF_A_CLASS.findall(section))


def section(page, heading):
    return DOCS[page].split(f"# {heading}\n")[1].split("\n#")[0]


PASSAGES = list(passages())
BUILT = code(section("python.md", "What you build"))


def shown_members(kind):
    """What is named in a passage with the class, and every argument of one that users build."""
    names = {kind.__name__, *["Cluster"] * (kind.__name__ == "StateStore")}
    words = PROTOCOLS.union(*(each for each in PASSAGES if each & names))
    if kind.__name__ in BUILT:
        words.update(inspect.signature(kind).parameters)
    return words - NAMESAKES.get(kind.__name__, set())


def exported():
    """Each name of a package's `__all__`, with the package and the value."""
    for package in PACKAGES:
        module = import_module(f"steppe.{package}")
        yield from ((package, name, getattr(module, name)) for name in sorted(module.__all__))


def is_shown(name):
    return any(name in each for each in PASSAGES)


def shown_paths():
    """The routes of nomad.md's table, and those that any page writes out whole."""
    paths, whole = set(), ""
    for each in re.findall(r"`(.*?)`", section("nomad.md", "Supported").split("| Routes |")[1]):
        whole = whole if each.startswith("…") else each
        paths.add("/v1/" + each.replace("…", whole))
    paths = {each for each in paths if " " not in each}
    written = re.findall(
        r"`(?:[A-Z]+ )?(/(?:v1/[^`?]+|ui(?:/[\w/:]+)?|metrics|))[`?]", "".join(DOCS.values())
    )
    return {re.sub(r":\w+", ":id", each) for each in paths.union(written)}


# Describing it


class Verbatim(str):
    __repr__ = str.__str__


def shown(value):
    if isinstance(value, Enum):
        return repr(value.value)
    if attrs.has(kind := type(value)):
        given = (
            f"{each.name}={shown(getattr(value, each.name))}"
            for each in attrs.fields(kind)
            if not isinstance(each.default, attrs.Factory)
            and getattr(value, each.name) != each.default
        )
        return f"{kind.__name__}({', '.join(given)})"
    match value:
        case timedelta():
            return f"{value.total_seconds():.12g}s"
        case datetime():
            return value.isoformat()
        case Mapping():
            return "{" + ", ".join(f"{shown(k)}: {shown(v)}" for k, v in value.items()) + "}"
        case set() | frozenset():
            return "{" + ", ".join(sorted(map(shown, value))) + "}"
        case tuple() | list():
            return "[" + ", ".join(map(shown, value)) + "]"
        case None | str() | bytes() | int() | float():
            return repr(value)
        case Path():
            return repr(str(value))
    return f"<{getattr(value, '__name__', kind.__name__)}>"


def signature(function, skip=0):
    parameters = [
        each.replace(
            annotation=each.empty,
            default=each.empty if each.default is each.empty else Verbatim(shown(each.default)),
        )
        for each in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(parameters[skip:]))


def fields(kind):
    """Each field, with how it is given."""
    if not attrs.has(kind):
        for at, name in enumerate(getattr(kind, "_fields", ())):
            default = kind._field_defaults.get(name, attrs.NOTHING)
            yield name, field(default, at)
        return
    positional = [each.name for each in attrs.fields(kind) if each.init and not each.kw_only]
    for each in attrs.fields(kind):
        at = positional.index(each.name) if each.name in positional else None
        yield each.name, field(each.default, at)


def field(default, position):
    place = "" if position is None else f" (argument {position + 1})"
    if isinstance(default, attrs.Factory):
        return f" = <computed>{place}"
    return place if default is attrs.NOTHING else f" = {shown(default)}{place}"


def attributes(function):
    """What a constructor assigns to."""
    found = inspect.getsource(function)
    nodes = ast.walk(ast.parse(textwrap.dedent(found)))
    stores = (n for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store))
    return [each.attr for each in stores if ast.unparse(each.value) == "self"]


def members(kind):
    found = {}
    for base in reversed([each for each in kind.__mro__ if each.__module__.startswith("steppe.")]):
        found |= dict.fromkeys(inspect.get_annotations(base), "")
        for name, member in vars(base).items():
            if name == "__init__":
                found |= dict.fromkeys(attributes(member) if is_written(member) else (), "")
            elif isinstance(member, classmethod | staticmethod):
                found[name] = signature(getattr(kind, name))
            elif inspect.isfunction(member):
                found[name] = signature(member, skip=1)
            elif isinstance(member, property | cached_property) or hasattr(member, "__get__"):
                found[name] = " (property)"
            else:
                found[name] = f" = {shown(member)}"
    found |= fields(kind)
    return {name: f".{name}{found[name]}" for name in sorted(found)}


def public_members(kind):
    words = shown_members(kind)
    return [line for name, line in members(kind).items() if name in words]


def is_written(constructor):
    """In Steppe's source, and not by attrs or `typing`."""
    code = getattr(constructor, "__code__", None)
    return (
        bool(code) and constructor.__module__.startswith("steppe.") and code.co_filename[0] != "<"
    )


def described(value):
    if get_origin(value) is Literal:
        return [f" (one of {', '.join(get_args(value))})"]
    if not inspect.isclass(value):
        return [signature(value) if callable(value) else f" = {shown(value)}"]
    if issubclass(value, Enum):
        known = sorted(shown_members(value).intersection(value.__members__))
        return [" (enum)", *(f".{name} = {value[name].value!r}" for name in known)]
    if issubclass(value, Exception):
        return [
            f" (a kind of {', '.join(b.__name__ for b in value.__bases__)})",
            *public_members(value),
        ]
    if is_written(value.__init__) and value.__name__ not in MADE_BY_STEPPE:
        return [signature(value.__init__, skip=1), *public_members(value)]
    return ["", *public_members(value)]


def names():
    for package, name, value in exported():
        if is_shown(name):
            yield from (f"{package}.{name}{each}" for each in described(value))


def parameter(each, position):
    if isinstance(each, click.Argument):
        words = [f"argument {position + 1}: {each.name}", "..." * (each.nargs != 1)]
    else:
        words = [" ".join(each.opts + each.secondary_opts), "VALUE" * (not each.is_flag)]
    if isinstance(each.type, click.Choice):
        words.append("{" + "|".join(str(choice) for choice in each.type.choices) + "}")
    # Versions of Click differ in how they say that there is no default.
    if isinstance(each.default, str | int | float) and each.default is not False:
        words.append(f"= {shown(each.default)}")
    words += ["(required)" * each.required, "(repeats)" * each.multiple]
    return " ".join(filter(None, [*words, each.envvar and f"${each.envvar}"]))


def commands(command=root, path="steppe"):
    yield path
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    options = [each for each in command.params if each not in arguments]
    yield from (f"{path} {parameter(each, at)}" for at, each in enumerate(arguments))
    yield from sorted(f"{path} {parameter(each, None)}" for each in options)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in sorted(command.list_commands(context)):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def served():
    """The methods of each path, but for those that only say what Steppe lacks."""
    methods, stubs = defaultdict(set), {"/ui/", *(f"/v1/{each.path}" for each in absent.routes)}
    with Cluster.open(":memory:") as cluster:
        runtime = Runtime(cluster, "127.0.0.1:4646", None)
        for route in App(runtime, Guard(runtime, None, ()))._router:
            if route.template not in stubs:
                methods[re.sub(r"{.*?}", ":id", route.template)] |= {*route.methods} - {"HEAD"}
    return methods


def routes():
    return [f"{path} {' '.join(sorted(methods))}" for path, methods in sorted(served().items())]


def surface():
    parts = {"Names, under `steppe`": names(), "Commands": commands(), "Routes": routes()}
    return "\n".join("\n".join([f"# {title}", *lines, ""]) for title, lines in parts.items())


def test_the_surface_is_as_listed():
    listed, found = LISTED.read_text("utf-8").splitlines(), surface().splitlines()
    if listed != found:
        diff = difflib.unified_diff(
            listed, found, LISTED.name, "the docs and the code", n=0, lineterm=""
        )
        advice = (
            "A line that goes or changes may break a user's program, and needs an upgrade step in "
            "the changelog. One that comes is a new promise.\n"
            "If this is meant, write the list again: python tests/test_surface.py"
        )
        pytest.fail("\n".join([*diff, "", advice]), pytrace=False)


def test_the_docs_import_only_what_is_exported():
    text = "".join(DOCS.values())
    lines = re.findall(r"from steppe\.(\w+) import (.*)", text)
    used = {(package, name) for package, names in lines for name in names.split(", ")}
    used.update(re.findall(r"`steppe\.(\w+)\.(\w+)", text))
    assert used - {(package, name) for package, name, _ in exported()} == set()


def test_the_table_of_values_names_only_what_exists():
    kinds = {name: value for _, name, value in exported()}
    assert BUILT - {"help"} - kinds.keys() == set()
    for row in ROW_OF_A_CLASS.findall(section("python.md", "What you get back")):
        name, *listed = re.findall(r"`(\w+)", row)
        assert (name, set(listed) - members(kinds[name]).keys()) == (name, set())


def test_the_docs_show_every_option():
    flags = re.compile(r"--[a-z-]+")
    in_docs = set(flags.findall("".join(DOCS.values())))
    assert [line for line in commands() if not in_docs.issuperset(flags.findall(line))] == []


def test_the_docs_show_the_routes_that_are_served():
    assert shown_paths() == set(served())


def test_the_docs_show_all_that_is_exported():
    assert [f"{package}.{name}" for package, name, _ in exported() if not is_shown(name)] == []


if __name__ == "__main__":
    LISTED.write_text(surface(), "utf-8")
