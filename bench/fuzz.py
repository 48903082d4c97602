"""Feed the job, node and workload readers mutations of valid samples.

An input must be refused with a SteppeError, or load. A job or node that loads is also scheduled
and audited, and that too may raise nothing else.
"""

import argparse
import io
import json
import logging
import random
import re
import signal
import sys
import time
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from steppe.control import Cluster, ManualClock
from steppe.jobspec import load_job, load_nodes, parse_job
from steppe.jobspec.functions import FUNCTIONS
from steppe.sim import load_workload
from steppe.structs import SteppeError

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "tests/faults/samples"
KINDS = ("job-hcl", "job-json", "nodes", "workload")
_PATIENCE = 10
_MOST_NODES = 8

# A mutated path could name any file on the machine.
_READS_FILES = re.compile(rb"file\w*\s*\(")
_TOKEN = re.compile(rb'"[^"\n]*"|[\w.]+|\s+|.', re.DOTALL)
_VALUE = re.compile(rb'(?<== )[^\n{}]+(?=\n| })|(?<=": )(?:"[^"\n]*"|[\w.]+)')
_CELL = re.compile(rb"[^,;\t\n]+")
# A count just within the limits is valid, and takes too long to tell from a hang.
_NUMBERS = [0, 1, -1, 2, 100, 1000, 2**17, 2**31, 2**53, 2**63 - 1, 2**63, -(2**63), 2**64, 10**400]
_FRACTIONS = [0.5, -0.0, 1e-320, 1e18, 1e308, float("inf"), float("nan")]
_TEXTS = [
    *("", " ", "\0", "\n", "\ud800", "é", "²", "٣", "İ", "a" * 300, "9" * 5000, "a/b", "..", "*"),
    *("(", "[", "a{9999999999}", "(?u)(?a)", "\\", "${", "${}", "${meta.}", "{i}", "{0}", "%"),
    *("0s", "1ns", "-1s", "2562047h", "9999999999h", "1e400", "1e-400", "nan", "inf", "1_0", "0x1"),
    *("0 0 30 2 *", "* * * * * * *", "*/0 * * * *", "0 0 L * 5#9", "@yearly", "0 0 0 1 1 * 9999"),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "31.02.2026", "24:00:60", "P9999W"),
    *("1e400 GiB", "0 GiB", "-1 MB", "1-0", "0-99999999999", "::", ">= 1.a", "1,2.3,4", "200%"),
    *("system", "sysbatch", "batch", "service", "semver", "set_contains", "distinct_hosts", "csi"),
    *("Europe", "fibonacci", "bridge", "gpu"),
]
ODD_VALUES: list[Any] = [
    *(*_NUMBERS, *_FRACTIONS, *_TEXTS, None, True, False),
    *([], [None], [[]], [{}], ["a", "a"], [1, "a"], {}, {"": ""}, {"a": None}, {"a": {"b": [1]}}),
]
_MARKS = [*(bytes([each]) for each in b'{}[]()",:;=?.*-#\\\r\n\0\xff'), b"${", b"%{", b"<<A\n"]
_CALLS = sorted(name for name in FUNCTIONS if "file" not in name and name != "bcrypt")
_OPERATORS = ["+", "-", "*", "/", "%", "<", "==", "&&"]


def samples(folders: Sequence[Path] = ()) -> dict[str, list[bytes]]:
    """By kind. `folders` hold more job files, of which those that load are taken."""
    paths = [*SAMPLES.glob("*.job.hcl"), *ROOT.glob("commands/sample-files/*.nomad.hcl")]
    paths += [path for each in folders for path in each.rglob("*") if path.is_file()]
    texts = [path.read_bytes() for path in sorted(paths)] + _examples("job-files.md")[:2]
    jobs = [each for each in texts if _is_job(each)]
    tables = [path.read_bytes() for path in sorted(SAMPLES.glob("*.workload.csv"))]
    return {
        "job-hcl": jobs,
        "job-json": [json.dumps({"Job": parse_job(each)}).encode() for each in jobs],
        "nodes": [_nodes(), *_examples("node-files.md")[:2]],
        "workload": tables + _examples("workloads.md"),
    }


def _nodes() -> bytes:
    return (SAMPLES / "every-field.nodes.json").read_bytes()


def _examples(page: str) -> list[bytes]:
    text = (ROOT / "docs" / page).read_bytes()
    return re.findall(rb"```(?:hcl|json|csv)\r?\n(.*?)```", text, re.DOTALL)


def _is_job(text: bytes) -> bool:
    with suppress(SteppeError):
        return not _READS_FILES.search(text) and bool(load_job(io.BytesIO(text)))
    return False


def mutate(rng: random.Random, kind: str, sample: bytes) -> bytes:
    """Most changes keep the syntax, or few inputs would get past the parser."""
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        if rng.random() < 0.2:
            sample = _garble(rng, sample)
        elif (tree := _as_json(sample)) is not None:
            sample = json.dumps(_graft(rng, tree)).encode()
        elif kind == "workload" and not sample.startswith(b"{"):
            cell = str(rng.choice(ODD_VALUES)).encode(errors="backslashreplace")
            sample = _replace(rng, _CELL, sample, cell)
        else:
            value = _expression(rng) if kind != "workload" else json.dumps(rng.choice(ODD_VALUES))
            sample = _replace(rng, _VALUE, sample, value.encode())
    return sample


def _as_json(text: bytes) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)


def _replace(rng: random.Random, pattern: re.Pattern[bytes], text: bytes, new: bytes) -> bytes:
    start, end = rng.choice([each.span() for each in pattern.finditer(text)] or [(0, 0)])
    return text[:start] + new + text[end:]


def _garble(rng: random.Random, text: bytes) -> bytes:
    pieces = rng.choice([_TOKEN.findall(text), text.splitlines(keepends=True)]) or [b""]
    at, mark = rng.randrange(len(pieces)), rng.choice(_MARKS)
    before, own, after = pieces[:at], pieces[at], pieces[at + 1 :]
    middle = rng.choice([b"", own * 2, rng.choice(pieces), mark, mark + own, mark * 2000 + own])
    return b"".join([*before, middle, *(after if rng.random() < 0.9 else [])])


def _expression(rng: random.Random, depth: int = 2) -> str:
    roll = rng.random() if depth else 1
    if roll < 0.25:
        arguments = [_expression(rng, depth - 1) for _ in range(rng.choice([1, 1, 2, 2, 3]))]
        return f"{rng.choice(_CALLS)}({', '.join(arguments)})"
    if roll < 0.35:
        left, right = _expression(rng, depth - 1), _expression(rng, depth - 1)
        forms = [f"{left} {rng.choice(_OPERATORS)} {right}", f"{left}[{right}]"]
        return rng.choice([*forms, f"true ? {left} : {right}", f"[for x in {left} : {right}]"])
    return json.dumps(rng.choice(ODD_VALUES))


def slots(tree: Any) -> list[tuple[Any, Any]]:
    """Each place in a JSON value, as its container and its key there."""
    keys = tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ()
    return [slot for key in keys for slot in [(tree, key), *slots(tree[key])]]


def _graft(rng: random.Random, tree: Any) -> Any:
    if not (places := slots(tree)):
        return tree
    (parent, key), (donor, name), roll = rng.choice(places), rng.choice(places), rng.random()
    if roll < 0.1:
        del parent[key]
    elif roll < 0.2:
        parent[key] = json.loads(json.dumps(donor[name]))
    elif roll < 0.3 and isinstance(parent, dict):
        parent[rng.choice(_TEXTS)] = parent.pop(key)
    else:
        alike = [each for each in ODD_VALUES if type(each) is type(parent[key])]
        parent[key] = rng.choice(alike if alike and roll < 0.7 else ODD_VALUES)
    return tree


class _Undo(Exception):
    pass


class _Crashes(logging.Handler):
    """A scheduler or a timer that raises is only logged."""

    def __init__(self) -> None:
        super().__init__()
        self.errors: list[BaseException] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1]:
            self.errors.append(record.exc_info[1])


class Target:
    """A small cluster, which each input finds as the first did."""

    def __init__(self) -> None:
        self._clock, self._crashes = ManualClock(), _Crashes()
        self._start = self._clock.now()
        self._cluster = Cluster.open(":memory:", clock=self._clock, seed=1)
        self._nodes = load_nodes(io.BytesIO(_nodes().replace(b'"30s"', b'"9000h"')))
        self._jobs = [load_job(each) for each in sorted(SAMPLES.glob("*.job.hcl"))]
        logging.getLogger("steppe").addHandler(self._crashes)

    def close(self) -> None:
        logging.getLogger("steppe").removeHandler(self._crashes)
        self._cluster.close()

    def feed(self, kind: str, data: bytes) -> bool:
        """Whether it was accepted. Whatever this raises is a finding."""
        if _READS_FILES.search(data):
            return False
        try:
            if kind == "workload":
                load_workload(io.BytesIO(data))
            elif kind == "nodes":
                self._schedule(load_nodes(io.BytesIO(data))[:_MOST_NODES], self._jobs)
            else:
                self._schedule(self._nodes, [load_job(io.BytesIO(data))])
        except SteppeError as error:
            str(error)
            return False
        return True

    def _schedule(self, nodes: Sequence[Any], jobs: Sequence[Any]) -> None:
        cluster = self._cluster
        self._crashes.errors.clear()
        self._clock.advance(self._start - self._clock.now())
        with suppress(_Undo), cluster.batch():
            cluster.register_nodes(nodes)
            cluster.submit_all(jobs)
            for seconds in (0, 20, 290, 40):
                self._clock.advance(timedelta(seconds=seconds))
                cluster.settle()
            if self._crashes.errors:
                raise self._crashes.errors[0]
            if faults := cluster.check():
                raise AssertionError(faults)
            raise _Undo


def inputs(seed: int, valid: dict[str, list[bytes]]) -> Iterator[tuple[str, bytes]]:
    rng = random.Random(seed)
    while True:
        for kind, own in valid.items():
            yield kind, mutate(rng, kind, rng.choice(own))


class _Hang(BaseException):
    """Not an Exception, which the scheduler would catch."""


@contextmanager
def _patience() -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise _Hang(f"no answer in {_PATIENCE} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(_PATIENCE)
    try:
        yield
    finally:
        signal.alarm(0)


def _tell(error: BaseException, path: Path, data: bytes, seen: set[str]) -> None:
    """Once for each line that raises."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    place = " < ".join(f"{Path(each.filename).name}:{each.lineno}" for each in reversed(frames))
    if place not in seen:
        seen.add(place)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        print(f"{path}: {error!r:.200}\n  at {place}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--samples", type=Path, nargs="*", default=[], help="folders of job files")
    parser.add_argument("--keep", type=Path, default=Path("findings"), help="where findings go")
    options = parser.parse_args()
    tried, accepted, seen = Counter[str](), Counter[str](), set[str]()
    stream = inputs(options.seed, samples(options.samples))
    end = time.monotonic() + options.seconds
    with closing(Target()) as target:
        while time.monotonic() < end:
            kind, data = next(stream)
            tried[kind] += 1
            try:
                with _patience():
                    accepted[kind] += target.feed(kind, data)
            except (Exception, _Hang) as error:
                _tell(error, options.keep / f"{options.seed}-{tried[kind]}.{kind}", data, seen)
    for kind in KINDS:
        print(f"{kind}: {tried[kind]:,} tried, {accepted[kind]:,} accepted")
    print(f"{tried.total():,} inputs, {len(seen)} findings")
    return 1 if seen else 0


if __name__ == "__main__":
    sys.exit(main())
