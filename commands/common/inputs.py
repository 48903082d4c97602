"""Reading the files that a command names. All are read before the store is opened."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO, TypeVar

import attrs
import click

from ...structs import Conflict, CSIVolume, HostVolume, Job, SteppeError
from ...structs.errors import Notice, collecting_warnings
from . import remote, store, terminal

T = TypeVar("T")
Scoped = TypeVar("Scoped", bound=Job | CSIVolume | HostVolume)

# The hyphen keeps setuptools from taking the folder for a package.
SAMPLES = Path(__file__).parents[1] / "sample-files"

files = click.argument(
    "files", metavar="FILE...", nargs=-1, required=True, type=click.Path(readable=False)
)


def sources(names: Sequence[str]) -> list[str | BinaryIO]:
    """Turn names into what a loader takes. `-` is standard input."""
    if names.count("-") > 1:
        raise click.UsageError('Standard input ("-") can be read only once.')
    return [_standard_input() if name == "-" else name for name in names]


@contextmanager
def warning_once() -> Iterator[list[Notice]]:
    """Print each of a block's warnings once, when it ends."""
    with collecting_warnings() as notices:
        yield notices
    for text in dict.fromkeys(map(str, notices)):
        terminal.warn(text)


def load_all(names: Sequence[str], load: Callable[[str | BinaryIO], T]) -> list[T]:
    """Load each file, or raise one error that tells of every file that is at fault."""
    values, problems = [], []
    for name, source in zip(names, sources(names), strict=True):
        try:
            with store.crashes_as_warnings():
                values.append(load(source))
        except SteppeError as error:
            # A fault in a variable's value points at the value, not at the job that reads it.
            unnamed = len(names) > 1 and name not in str(error)
            problems.append(f"{name}: {error}" if unnamed else str(error))
    if len(problems) > 1:
        problems.insert(0, f"{len(problems)} of the {len(names)} files cannot be used")
    if problems:
        raise SteppeError("\n".join(problems))
    return values


def read_bytes(name: str, what: str, most: int) -> bytes:
    """Read a file of at most so many bytes. It reads no further, as a file may be endless."""
    with nullcontext(_standard_input()) if name == "-" else open(name, "rb") as file:  # noqa: PTH123
        content = file.read(most + 1)
    if len(content) > most:
        source = "standard input" if name == "-" else name
        raise SteppeError(f"{source} is too large: {what} is at most {most:,} bytes")
    return content


def moved_to(namespace: str | None, value: Scoped) -> Scoped:
    """Apply `--namespace`."""
    if (chosen := namespace_for(namespace, value.name, value.namespace)) == value.namespace:
        return value
    return attrs.evolve(value, namespace=chosen)


def namespace_for(namespace: str | None, name: str, own: str) -> str:
    """Choose between `--namespace`, a file's own and the default. The first two must agree."""
    if namespace is None:
        return remote.default_namespace() if own == "default" else own
    if own not in ("default", namespace):
        raise Conflict(
            f'"{name}" is in the namespace "{own}" by its file, '
            f'but --namespace is "{namespace}"; leave one out'
        )
    return namespace


def _standard_input() -> BinaryIO:
    if sys.stdin is None:
        raise SteppeError("cannot read standard input: it is closed")
    return sys.stdin.buffer
