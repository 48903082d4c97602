"""Every public name and member says what it is. A field does so in a string on the next line."""

import ast
import inspect
import re
import sys
from functools import cache, cached_property
from importlib import import_module
from itertools import pairwise
from pathlib import Path

NAMES = Path(__file__).with_name("surface.txt").read_text("utf-8").split("\n#")[0]
PUBLIC = re.findall(r"(?m)^(\w+)\.(\w+)(?:\.(\w+))?", NAMES)


@cache
def described_in(module):
    """The variables that a string follows, each with its class, or with "" at the top."""
    tree, found = ast.parse(inspect.getsource(module)), set()
    for scope in (tree, *(each for each in ast.walk(tree) if isinstance(each, ast.ClassDef))):
        inner = [*ast.walk(scope)] if scope is not tree else [tree]
        for body in (each.body for each in inner if isinstance(getattr(each, "body", 0), list)):
            for line, after in pairwise(body):
                targets = getattr(line, "targets", None) or [getattr(line, "target", None)]
                if isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant):
                    name = getattr(targets[0], "id", None) or getattr(targets[0], "attr", None)
                    found.add((getattr(scope, "name", ""), name))
    return found


def has_own_doc(value):
    doc = vars(value).get("__doc__") if inspect.isclass(value) else value.__doc__
    return bool(doc) and not doc.startswith(f"{getattr(value, '__name__', '')}(")


def is_described(package, name, member):
    value = getattr(import_module(f"steppe.{package}"), name)
    if not member:
        if inspect.isclass(value) or inspect.isroutine(value):
            return has_own_doc(value)
        modules = (m for key, m in [*sys.modules.items()] if key.startswith(f"steppe.{package}."))
        return any(("", name) in described_in(each) for each in modules if hasattr(each, name))
    for base in (each for each in value.__mro__ if each.__module__.startswith("steppe.")):
        own = vars(base).get(member)
        if (base.__name__, member) in described_in(sys.modules[base.__module__]):
            return True
        is_code = isinstance(own, property | cached_property | classmethod | staticmethod)
        if (is_code or inspect.isfunction(own)) and own.__doc__:
            return True
    return False


def test_every_public_member_has_a_docstring():
    assert len(PUBLIC) > 500
    assert [".".join(filter(None, each)) for each in PUBLIC if not is_described(*each)] == []
