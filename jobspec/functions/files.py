"""Functions that touch this machine. All are refused when there is no base folder."""

import base64
import glob
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from ..hcl.calls import Caller, Function
from ..hcl.limits import MAX_SIZE
from ..hcl.source import quote
from ..hcl.values import Set, Value, make_set, to_string

_BRACES = re.compile(r"\{([^{}]*)\}")


def _local(run: Callable[..., Value], arguments: int = 1) -> Function:
    """Wrap `run(caller, base_dir, *texts)`."""

    def guarded(caller: Caller, *texts: str) -> Value:
        if caller.base_dir is None:
            raise ValueError(
                "file functions are off for a job sent as text; pass the content as a variable"
            )
        caller.spend(10)
        try:
            return run(caller, caller.base_dir, *texts)
        except OSError as error:
            raise ValueError(f"cannot read {quote(texts[0])}: {error.strerror}") from None

    return Function(guarded, (to_string,) * arguments, takes_caller=True)


def _expand(path: str) -> str:
    if not path.startswith("~"):
        return path
    if path[1:2] not in ("", "/", os.sep):
        raise ValueError("only your own home folder can be written with ~; give the full path")
    return os.path.normpath(f"{Path.home()}/{path[1:]}")


def _exists(_: Caller, base: Path, name: str) -> bool:
    path = base / _expand(name)
    if path.exists() and not path.is_file():
        raise ValueError(f"{quote(name)} is a folder or a device; name a file")
    return path.exists()


def _read(caller: Caller, base: Path, name: str) -> bytes:
    path = Path(_expand(name))
    if not _exists(caller, base, name):
        origin = "" if path.is_absolute() else f"; paths start from {base.absolute()}"
        raise ValueError(f"there is no file {quote(name)}{origin}")
    with (base / path).open("rb") as file:
        data = file.read(MAX_SIZE + 1)
    caller.reserve(len(data))
    return data


def _file(caller: Caller, base: Path, name: str) -> str:
    try:
        return _read(caller, base, name).decode()
    except UnicodeDecodeError:
        raise ValueError(f"{quote(name)} is not UTF-8; save it so, or use filebase64()") from None


def _filebase64(caller: Caller, base: Path, name: str) -> str:
    return base64.b64encode(_read(caller, base, name)).decode()


def _alternatives(caller: Caller, pattern: str) -> Iterator[str]:
    """Expand braces: `*.{a,b}` gives `*.a` and `*.b`."""
    left = [pattern]
    while left:
        pattern = left.pop()
        if not (found := _BRACES.search(pattern)):
            yield pattern
            continue
        for choice in found[1].split(","):
            caller.spend(10 + len(pattern) // 64)
            left.append(pattern[: found.start()] + choice + pattern[found.end() :])


def _fileset(caller: Caller, base: Path, folder: str, pattern: str) -> Set:
    root, names = base / folder, []
    for each in _alternatives(caller, pattern.replace("[^", "[!").lstrip("/")):
        # Path.glob has no way to match files with a final "**" before Python 3.13.
        for name in glob.iglob(each, root_dir=root, recursive=True, include_hidden=True):  # noqa: PTH207
            caller.spend(1)
            if (root / name).is_file():
                names.append(Path(name).as_posix())
    return make_set(names)


def _abspath(_: Caller, base: Path, path: str) -> str:
    return Path(os.path.normpath(base.absolute() / path)).as_posix()


def _basename(_: Caller, __: Path, path: str) -> str:
    return posixpath.basename(path.rstrip("/")) or path[:1] or "."


def _dirname(_: Caller, __: Path, path: str) -> str:
    return posixpath.normpath(posixpath.dirname(path)).replace("//", "/")


FUNCTIONS = {
    "abspath": _local(_abspath),
    "basename": _local(_basename),
    "dirname": _local(_dirname),
    "file": _local(_file),
    "filebase64": _local(_filebase64),
    "fileexists": _local(_exists),
    "fileset": _local(_fileset, 2),
    "pathexpand": _local(lambda _caller, _base, path: _expand(path)),
}
