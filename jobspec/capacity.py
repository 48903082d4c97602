"""Files of node arrays and their limits. Reading goes on past a fault, to name all at once."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from ..structs import CapacityConfig, ClusterLimit, Fault, NodeArray, Region, Shape, SteppeError
from ..structs.capacity import SET_BY_SHAPE, SET_BY_STEPPE
from ..structs.codec.nomad_json import lookup
from ..structs.errors import brief
from ..structs.faults import Faults
from ..structs.nomad.api_capacity import read_capacity
from ..structs.validation.node_entries import ENTRY_FIELDS
from .decoder import repeated
from .hcl.json_syntax import is_json, load_json
from .hcl.source import ParseError, Source
from .hcl.syntax import Block
from .hcl.values import to_plain
from .jobs import places_in
from .locations import Located, follow, locate
from .nodes import PLURALS, node_fields
from .reading import Document, File, Problem, name_of, read_body, read_source, refuse_if_any
from .schema import Raw, adjust, schema_of
from .variables import BLOCKS

_NODE = {name: Raw("_node") for name in (*ENTRY_FIELDS, *PLURALS) if name not in SET_BY_STEPPE}
adjust(Shape, {name: each for name, each in _NODE.items() if name not in SET_BY_SHAPE})
adjust(NodeArray, _NODE)
_BLOCK_NAMES = {"arrays": "array", "shapes": "shape", "regions": "region", "families": "family"}
_LISTED = re.compile(rf"\.?({'|'.join(_BLOCK_NAMES)})\[(\d+)\]")
_ALIASES = {"node_class": ("class",)}


def load_capacity(*sources: File) -> CapacityConfig:
    """Read the arrays, regions and cluster limit of these files, for `Cluster.capacity.apply`.

    Raises InvalidInput with the place of every fault.
    """
    files = [_CapacityFile(each) for each in sources]
    problems = [problem for each in files for problem in each.problems]
    refuse_if_any([*problems, *_repeats(files)], [name_of(each) for each in sources])
    return CapacityConfig(
        arrays=[array for each in files for array in each.config.arrays],
        regions=[region for each in files for region in each.config.regions],
        cluster=next((each.config.cluster for each in files if each.config.cluster), None),
    )


class _CapacityFile:
    def __init__(self, file: File) -> None:
        self.config, self.problems = CapacityConfig(), list[Problem]()
        self._plain: Any = None
        self._places: Any = None
        try:
            self._read(read_source(file))
        except SteppeError as error:
            self.problems.append(Problem.of(error))

    def _read(self, source: Source) -> None:
        self._start = source.start
        if is_json(source) and not _is_hcl(load_json(source)):
            self._plain, self._places = load_json(source, unique_keys=True), places_in(source, "")
        else:
            self._places = self._decode(source)
            self._plain = to_plain(self._places)
        if self._plain or not self.problems:
            self.config = read_capacity(self._plain, faults := Faults())
            self.problems += [self.placed(each) for each in faults.found if self._is_news(each)]

    def _decode(self, source: Source) -> Located:
        errors: list[ParseError] = []
        kinds = {"array": 1, "region": 1, "cluster": 0}
        document = Document(read_body(source, loose=True), kinds, errors=errors)
        found = Located(self._start)
        self.problems += map(Problem.of, errors)
        for block in document.blocks:
            errors.clear()
            _add_block(found, block, document, errors)
            label = " ".join([block.name, *(f'"{brief(each)}"' for each in block.labels)])
            self.problems += [Problem.of(each, label) for each in errors]
        return found

    def _is_news(self, fault: Fault) -> bool:
        """Say whether a fault is new. A field that could not be evaluated is not also missing."""
        outer, _, field = fault.path.rpartition(".")
        block = follow(self._places, outer, {})[0]
        if fault.message != "is required" or not isinstance(block, Located):
            return True
        lines = {at.line for key, at in block.places.items() if key.lower() == field}
        return all(each.line not in lines for each in self.problems)

    def placed(self, fault: Fault) -> Problem:
        place = locate(self._places, fault.path, _ALIASES) or self._start
        return Problem.at(fault._replace(path=self.named(fault.path)), place)

    def named(self, path: str) -> str:
        """Turn `arrays[0].shapes[1].node.pool` into `array "htc".shape "F4".pool`."""
        parts, plain = [], self._plain
        while found := _LISTED.match(path):
            listed = lookup(plain, found[1])
            if not (isinstance(listed, list) and int(found[2]) < len(listed)):
                break
            if not isinstance(name := lookup(plain := listed[int(found[2])], "Name"), str):
                break
            parts.append(f'{_BLOCK_NAMES[found[1]]} "{brief(name)}"')
            path = path[found.end() :]
        rest = path.removeprefix(".node.").removeprefix(".")
        return ".".join([*parts, rest] if rest else parts)


def _add_block(found: Located, block: Block, document: Document, errors: list[ParseError]) -> None:
    decoder, scope = document.decoder, document.scope
    if block.name == "region":
        found.setdefault("Regions", []).append(decoder.block(block, schema_of(Region), scope))
    elif block.name == "array":
        array = decoder.block(block, schema_of(NodeArray), scope)
        found.setdefault("Arrays", []).append(array)
        for each in (array, *array.get("Shapes", ())):
            each["Node"] = node_fields(each.at, each.pop("_node", ()), decoder, errors)
    elif "Cluster" in found:
        errors.append(repeated(block, found["Cluster"].at))
    else:
        found["Cluster"] = decoder.block(block, schema_of(ClusterLimit), scope)


def _is_hcl(plain: Any) -> bool:
    """Tell HCL's JSON from the API's. Both have `cluster`, and only the API's match in any case."""
    if not isinstance(plain, dict) or any(key.lower() in _BLOCK_NAMES for key in plain):
        return False
    return not plain.keys().isdisjoint(["array", "region", "cluster", *BLOCKS])


def _repeats(files: Sequence[_CapacityFile]) -> Iterator[Problem]:
    """Find what an earlier file has given already."""
    seen: set[str] = set()
    for file in files:
        config = file.config
        paths = [f"arrays[{number}]" for number in range(len(config.arrays))]
        paths += [f"regions[{number}]" for number in range(len(config.regions))]
        own = {file.named(path): path for path in paths + ["cluster"] * bool(config.cluster)}
        for name, path in own.items():
            if name in seen and (name != path or name == "cluster"):
                yield file.placed(Fault(path, "is also given in an earlier file"))
        seen.update(own)
