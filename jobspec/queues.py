"""Files of queues and topologies. Reading goes on past a fault, so that all are named at once."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..structs import Fault, InvalidInput, Queue, SteppeError, Topology
from ..structs.codec.nomad_json import lookup
from ..structs.errors import printable
from ..structs.faults import Faults
from ..structs.nomad.api_queues import Entry, entries, label, read_entry
from ..structs.queues import ModelAllotment
from .hcl.json_syntax import is_json, load_json
from .hcl.source import ParseError, Position, Source
from .hcl.values import to_plain
from .jobs import places_in
from .locations import Located, follow, locate
from .reading import Document, File, Problem, name_of, read_body, read_source, refuse_if_any
from .schema import Many, derive, schema_of
from .variables import BLOCKS

_KINDS: dict[str, type[Entry]] = {"queue": Queue, "topology": Topology}
_MODEL = derive(ModelAllotment, label="_model", finish=lambda block: block.pop("_model"))
_SCHEMAS = {
    Queue: derive(
        Queue,
        {"gpu_model": Many(_MODEL, "GPUModels", by_label=True)},
        if_labelled={"gpu": "gpu_model"},
    ),
    Topology: schema_of(Topology),
}


class QueueSet(NamedTuple):
    """The queues and topologies of some files."""

    queues: list[Queue]
    topologies: list[Topology]


def load_queues(*sources: File) -> QueueSet:
    """Read the queues and topologies of these files, for `Cluster.apply_queues`.

    Raises InvalidInput with the place of every fault that shows without a cluster.
    """
    files = QueueFiles(*sources)
    files.refuse_if_faulty()
    return files.found


class QueueFiles:
    """What could be read of some files, and the faults in the rest."""

    def __init__(self, *sources: File) -> None:
        self.found = QueueSet([], [])
        self._names = [name_of(each) for each in sources]
        self._problems: list[Problem] = []
        self._seen: set[tuple[type[Entry], str]] = set()
        self._blocks: dict[str, Located] = {}
        """By the label with which its faults begin, the places in each entry."""
        unread = [each for each in sources if not self._read(each)]
        if unread:
            # A cluster would miss whatever those files define, and blame the others.
            self.refuse_if_faulty()

    @property
    def is_faulty(self) -> bool:
        """Whether the files are refused, whatever a cluster adds to their faults."""
        return bool(self._problems)

    def apply_with(self, apply: Callable[..., list[str]]) -> list[str]:
        """Call a cluster's `apply_queues` inside a batch, which a fault in the files rolls back."""
        warnings = []
        try:
            warnings = apply(self.found.queues, topologies=self.found.topologies)
        except InvalidInput as error:
            known = {Fault(*map(printable, each.fault)) for each in self._problems}
            new = (each for each in error.faults if each not in known)
            self._problems += [Problem.at(each, self._place(each)) for each in new]
        self.refuse_if_faulty()
        return warnings

    def refuse_if_faulty(self) -> None:
        refuse_if_any(self._problems, self._names)

    def _read(self, file: File) -> bool:
        """Read a file, and say whether it could be read to its end."""
        try:
            source = read_source(file)
            if is_json(source) and not _is_hcl(load_json(source)):
                self._read_json(source)
            else:
                self._read_hcl(source)
        except SteppeError as error:
            self._problems.append(Problem.of(error))
            return False
        return True

    def _read_hcl(self, source: Source) -> None:
        errors: list[ParseError] = []
        document = Document(read_body(source, loose=True), dict.fromkeys(_KINDS, 1), errors=errors)
        self._note(errors)
        for block in document.blocks:
            kind = _KINDS[block.name]
            decoded = document.decoder.block(block, _SCHEMAS[kind], document.scope)
            self._note(errors, label(kind, block.labels[0]))
            self._add(kind, block.name, to_plain(decoded), decoded)

    def _note(self, errors: list[ParseError], path: str = "") -> None:
        """Move the errors out of their list, and into the problems."""
        self._problems += [Problem.of(each, path) for each in errors]
        errors.clear()

    def _read_json(self, source: Source) -> None:
        places, faults = places_in(source, ""), Faults()
        listed = list(_listed(load_json(source, unique_keys=True), faults))
        faults.refuse(not (listed or faults.found), "", "the file has no queue or topology")
        for fault in faults.found:
            place = locate(places, fault.path, {}) or source.start
            self._problems.append(Problem.at(fault, place))
        for kind, path, each in listed:
            inner, place = follow(places, path, {})
            nearest = Located(place or source.start)
            self._add(kind, path, each, inner if isinstance(inner, Located) else nearest)

    def _add(self, kind: type[Entry], path: str, plain: Any, places: Located) -> None:
        entry, name = read_entry(plain, kind, faults := Faults(), path), lookup(plain, "Name")
        prefix = label(kind, name) if isinstance(name, str) and name else path
        same = self.found.queues if kind is Queue else self.found.topologies
        if entry and (kind, entry.name) in self._seen:
            faults.add(prefix, "is given more than once")
        elif entry:
            self._seen.add((kind, entry.name))
            self._blocks[prefix] = places
            same.append(entry)  # pyright: ignore[reportArgumentType]
        for fault in faults.found:
            place = locate(places, fault.path.removeprefix(prefix), {})
            self._problems.append(Problem.at(fault, place))

    def _place(self, fault: Fault) -> Position | None:
        """Place a fault. A stored queue that cannot have a child is blamed where that names it."""
        start, quote, rest = fault.path.rpartition('"')
        if (prefix := start + quote) in self._blocks:
            return locate(self._blocks[prefix], rest, {})
        children = (each for each in self.found.queues if label(Queue, each.parent) == prefix)
        child = next(children, None)
        return child and locate(self._blocks[label(Queue, child.name)], "parent", {})


def _is_hcl(plain: Any) -> bool:
    return isinstance(plain, dict) and not plain.keys().isdisjoint([*_KINDS, *BLOCKS])


def _listed(plain: Any, faults: Faults) -> Iterator[tuple[type[Entry], str, Any]]:
    """Walk the entries of a request's body, a list or one entry. A topology has levels."""
    if plain == {} or any(lookup(plain, key) is not None for key in ("Queues", "Topologies")):
        yield from entries(plain, faults)
        return
    items = faults.each("", plain) if isinstance(plain, list) else [(faults, plain)]
    for at, each in items:
        yield Queue if lookup(each, "Levels") is None else Topology, at.path, each
