"""Node files. What an entry means, and whether it is valid, is decided in `structs`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..structs import Node, nodes_from_entries
from .api_json import places_in, unwrap
from .decoder import check_labels, repeated
from .hcl.json_syntax import is_json, load_json
from .hcl.source import Place, Source
from .hcl.syntax import Attribute, Block
from .hcl.values import to_plain
from .locations import Located, pointing_into
from .reading import Document, File, read_body, read_source

_MAX_SIZE = 16 * 2**20  # a list of every node in a cluster is longer than any job
_PLURALS = {"device": "devices", "host_volume": "host_volumes", "csi_plugin": "csi_plugins"}


def load_nodes(source: File) -> list[Node]:
    """Read a node file, JSON or HCL, from a path or a binary stream.

    Raises ParseError, or InvalidInput with the place of every fault.
    """
    text = read_source(source, _MAX_SIZE)
    entries, places = _from_json(text) if is_json(text) else _from_hcl(text)
    with pointing_into(text.name, places, {"node_class": ("class",)}):
        return nodes_from_entries(entries)


def _from_json(source: Source) -> tuple[list[Any], Callable[[], Any]]:
    entries = unwrap(load_json(source, unique_keys=True), "nodes")
    if not isinstance(entries, list):
        raise Place(source, 0).error(
            'expected a list of nodes; write [{...}] or {"Nodes": [{...}]}'
        )
    if not entries:
        raise Place(source, 0).error('the list has no nodes; add one, such as {"name": "a", ...}')
    return entries, lambda: places_in(source, "nodes")


def _from_hcl(source: Source) -> tuple[list[Any], Callable[[], Any]]:
    document = Document(read_body(source, loose=True), {"node": 1}, base_dir=Path())
    entries = [_named(each, document) for each in document.blocks]
    return to_plain(entries), lambda: entries


def _named(block: Block, document: Document) -> Located:
    fields = _fields(block, document)
    if "name" in fields:
        raise fields.place("name").error("the block's label is already the name; remove this")
    fields["name"] = block.labels[0]
    return fields


def _fields(block: Block, document: Document) -> Located:
    result = Located(block.at)
    repeatable = set()
    for item in block.body.items:
        key = _PLURALS.get(item.name, item.name) if isinstance(item, Block) else item.name
        if key in result and not (isinstance(item, Block) and key in repeatable):
            raise repeated(item, result.place(key))
        result.places.setdefault(key, item.at)
        if isinstance(item, Attribute):
            result[key] = document.decoder.value(item, to_plain, document.scope)
        elif key == "devices":
            repeatable.add(key)
            result.setdefault(key, []).append(_device(item, document))
        elif item.labels:
            repeatable.add(key)
            _add_labelled(result.setdefault(key, Located(item.at)), item, document)
        else:
            result[key] = _fields(item, document)
    return result


def _device(block: Block, document: Document) -> Located:
    """It may be labelled as a job asks for it: `device "nvidia/gpu/A100"`."""
    fields = _fields(block, document)
    if not block.labels:
        return fields
    parts = "/".join(block.labels).split("/", 2)
    for key, part in zip(
        ("vendor", "type", "name") if parts[1:] else ("name",), parts, strict=False
    ):
        if fields.setdefault(key, part) != part:
            raise fields.place(key).error(f"the block's label gives another {key}; remove one")
    return fields


def _add_labelled(mapping: Located, block: Block, document: Document) -> None:
    check_labels(block, 1)
    (label,) = block.labels
    if label in mapping:
        raise repeated(block._replace(name=label), mapping.place(label))
    mapping.put(label, _fields(block, document), block.at)
