"""Node files. What an entry means, and whether it is valid, is decided in `structs`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ..structs import Fault, InvalidInput, Node, limits, nodes_from_entries
from ..structs.nomad.node_copies import copies_of, is_printed
from .decoder import Decoder, Item, check_labels, note, repeated
from .hcl.evaluator import Scope
from .hcl.json_syntax import is_json, load_json
from .hcl.source import ParseError, Position, Source, quote
from .hcl.syntax import Attribute, Block
from .hcl.values import to_plain
from .jobs import places_in, unwrap
from .locations import Located, pointing_into
from .reading import Document, File, read_body, read_source

_MAX_SIZE = 128 * 2**20  # a list of every node in a cluster is longer than any job
PLURALS = {"device": "devices", "host_volume": "host_volumes", "csi_plugin": "csi_plugins"}


class NodeFile(NamedTuple):
    """The nodes of a file, and whether they are copies of some cluster's."""

    nodes: list[Node]
    are_copies: bool


def load_nodes(source: File) -> list[Node]:
    """Read a node file, JSON or HCL, from a path or a binary stream.

    What `node status --json` prints, or Nomad's, gives simulated copies of those nodes.
    Raises ParseError, or InvalidInput with the place of every fault.
    """
    return read_node_file(source).nodes


def read_node_file(source: File) -> NodeFile:
    """Read a node file as `load_nodes` does, and tell which kind it is."""
    with _entries(source) as entries:
        if any(map(is_printed, entries[:1])):
            return NodeFile(copies_of(entries), are_copies=True)
        return NodeFile(nodes_from_entries(entries), are_copies=False)


def load_entry(source: File) -> dict[str, Any]:
    """Read a node file of one entry, which may leave out what discovery finds."""
    with _entries(source) as entries:
        found = {"name": "a", "cpu": limits.AMOUNT, "memory": limits.AMOUNT, "disk": limits.AMOUNT}
        if len(entries) > 1:
            raise InvalidInput("the node file", [Fault("[1]", "an agent serves only one node")])
        nodes_from_entries([found | each if isinstance(each, dict) else each for each in entries])
        return entries[0]


@contextmanager
def _entries(source: File) -> Iterator[list[Any]]:
    """Give a file's entries, and add its place to each fault that the block finds in them."""
    text = read_source(source, _MAX_SIZE)
    entries, places = _from_json(text) if is_json(text) else _from_hcl(text)
    with pointing_into(text.name, places, {"node_class": ("class",)}):
        yield entries


def _from_json(source: Source) -> tuple[list[Any], Callable[[], Any]]:
    entries = unwrap(plain := load_json(source, unique_keys=True), "nodes")
    if entries is not plain and len(plain) > 1:
        stray = max(reversed(plain), key=lambda key: key.lower() != "nodes")
        at = Position(source, max(source.text.find(f'"{stray}"'), 0))
        raise at.error(f'{quote(stray)} would have no effect beside "Nodes"; remove or move it')
    if is_printed(entries):
        return [entries], lambda: [places_in(source, "nodes")]
    if not isinstance(entries, list):
        raise source.start.error('expected a list of nodes; write [{...}] or {"Nodes": [{...}]}')
    if not entries:
        raise source.start.error('the list has no nodes; add one, such as {"name": "a", ...}')
    return entries, lambda: places_in(source, "nodes")


def _from_hcl(source: Source) -> tuple[list[Any], Callable[[], Any]]:
    document = Document(read_body(source, loose=True), {"node": 1}, base_dir=Path())
    entries = [_named(each, document) for each in document.blocks]
    return to_plain(entries), lambda: entries


def _named(block: Block, document: Document) -> Located:
    fields = _fields(block, document.decoder, document.scope)
    if "name" in fields:
        raise fields.place("name").error("the block's label is already the name; remove this")
    fields["name"] = block.labels[0]
    return fields


def node_fields(
    at: Position,
    items: Iterable[tuple[Item, Scope]],
    decoder: Decoder,
    errors: list[ParseError] | None = None,
) -> Located:
    """The items of a `node` block, as JSON has them. With `errors`, a faulty one is noted there."""
    result, repeatable = Located(at), set[str]()
    for item, scope in items:
        try:
            _add(result, repeatable, item, decoder, scope)
        except ParseError as error:
            note(error, errors)
    return result


def _fields(block: Block, decoder: Decoder, scope: Scope) -> Located:
    return node_fields(block.at, ((item, scope) for item in block.body.items), decoder)


def _add(result: Located, repeatable: set[str], item: Item, decoder: Decoder, scope: Scope) -> None:
    key = PLURALS.get(item.name, item.name) if isinstance(item, Block) else item.name
    if key in result and not (isinstance(item, Block) and key in repeatable):
        raise repeated(item, result.place(key))
    result.places.setdefault(key, item.at)
    if isinstance(item, Attribute):
        result[key] = decoder.value(item, to_plain, scope)
    elif key == "devices":
        repeatable.add(key)
        result.setdefault(key, []).append(_device(item, _fields(item, decoder, scope)))
    elif item.labels:
        repeatable.add(key)
        _add_labelled(result.setdefault(key, Located(item.at)), item, _fields(item, decoder, scope))
    else:
        result[key] = _fields(item, decoder, scope)


def _device(block: Block, fields: Located) -> Located:
    """Give a device what its label says, as in `device "nvidia/gpu/A100"`."""
    if not block.labels:
        return fields
    parts = "/".join(block.labels).split("/", 2)
    keys = ("vendor", "type", "name") if parts[1:] else ("name",)
    for key, part in zip(keys, parts, strict=False):
        if fields.setdefault(key, part) != part:
            raise fields.place(key).error(f"the block's label gives another {key}; remove one")
    return fields


def _add_labelled(mapping: Located, block: Block, fields: Located) -> None:
    check_labels(block, 1)
    (label,) = block.labels
    if label in mapping:
        raise repeated(block._replace(name=label), mapping.place(label))
    mapping.put(label, fields, block.at)
