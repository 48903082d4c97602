"""What programs may rely on, listed in surface.txt. Run this file to write that list again."""

import ast
import difflib
import inspect
import textwrap
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta
from enum import Enum
from functools import cached_property
from importlib import import_module
from pathlib import Path

import attrs
import click
import pytest

from steppe.api.app import App
from steppe.api.runtime import Runtime
from steppe.cli import root
from steppe.control import Cluster

LISTED = Path(__file__).with_name("surface.txt")
PACKAGES = sorted(each.parent.name for each in LISTED.parents[1].glob("*/__init__.py"))
PRIVATE = {
    "AllocatedResources": "charge footprint with_device",
    "Allocation": "phase",
    "Context": "caches checks foreign scorers witness",
    "Evaluation": "crashes follow_up waits",
    "Job": "spec",
    "Plan": "evicting_on victims_wait",
    "SchedulerConfig": "for_pool preempts",
    "Score": "on_node skips_zero",
    "Topology": "depth",
    "Verdict": "lasting name rule_at shortfall",
    "VolumeRequest": "source_for",
    "Waiting": "is_bound",
}
"""Members that docs/python.md leaves out of the promise, though they have no underscore."""
MADE_BY_STEPPE = {"Capacity", "Cluster", "Context", "Subscription"}
PROTOCOLS = {"__bool__", "__call__", "__enter__", "__iter__", "__len__", "__next__"}


class Shown(str):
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
            default=each.empty if each.default is each.empty else Shown(shown(each.default)),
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
    private = PRIVATE.get(kind.__name__, "").split()
    public = (name for name in found if name in PROTOCOLS or not name.startswith("_"))
    return sorted(f".{name}{found[name]}" for name in public if name not in private)


def is_written(constructor):
    """In Steppe's source, and not by attrs or `typing`."""
    code = getattr(constructor, "__code__", None)
    return (
        bool(code) and constructor.__module__.startswith("steppe.") and code.co_filename[0] != "<"
    )


def described(value):
    if not inspect.isclass(value):
        return [signature(value) if callable(value) else f" = {shown(value)}"]
    if issubclass(value, Enum):
        return [" (enum)", *sorted(f".{k} = {v.value!r}" for k, v in value.__members__.items())]
    if issubclass(value, Exception):
        return [f" (a kind of {', '.join(b.__name__ for b in value.__bases__)})", *members(value)]
    if is_written(value.__init__) and value.__name__ not in MADE_BY_STEPPE:
        return [signature(value.__init__, skip=1), *members(value)]
    return ["", *members(value)]


def names():
    for package in PACKAGES:
        module = import_module(f"steppe.{package}")
        for name in sorted(module.__all__):
            yield from (f"{package}.{name}{each}" for each in described(getattr(module, name)))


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


def routes():
    methods = defaultdict(set)
    with Cluster.open(":memory:") as cluster:
        for route in App(Runtime(cluster, "127.0.0.1:4646", None))._router.routes:
            methods[route.path] |= route.methods - {"HEAD"}
    return [f"{path} {' '.join(sorted(methods[path]))}" for path in sorted(methods)]


def surface():
    parts = {"Names, under `steppe`": names(), "Commands": commands(), "Routes": routes()}
    return "\n".join("\n".join([f"# {title}", *lines, ""]) for title, lines in parts.items())


def test_the_surface_is_as_listed():
    listed, found = LISTED.read_text("utf-8").splitlines(), surface().splitlines()
    if listed != found:
        diff = difflib.unified_diff(listed, found, LISTED.name, "the code", n=0, lineterm="")
        advice = (
            "A line that goes or changes may break a user's program, and one that comes is there "
            "for good.\nIf this is meant, write the list again: python tests/test_surface.py"
        )
        pytest.fail("\n".join([*diff, "", advice]), pytrace=False)


if __name__ == "__main__":
    LISTED.write_text(surface(), "utf-8")
