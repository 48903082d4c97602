"""Specification files for volumes, node pools and namespaces, as Nomad's command line takes."""

import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any, TypeVar

from ..structs import CSIVolume, HostVolume, Namespace, NodePool
from ..structs.codec.keys import KeyFindings
from ..structs.fields.declaration import fields_beside
from ..structs.nomad import api_settings
from . import job_schema  # noqa: F401  (it adjusts a host volume's constraints)
from .decoder import Decoder
from .functions import FUNCTIONS
from .hcl.evaluator import Evaluator
from .hcl.json_syntax import as_body, is_json, load_json, parse_json
from .hcl.limits import Budget
from .hcl.source import Source, quote
from .hcl.syntax import Attribute, Block, BlockBody, Tuple
from .hcl.values import Value, to_plain, to_string
from .jobs import places_in, refuse_keys
from .locations import Located, aliases_in, pointing_into
from .reading import Document, File, read_body, read_source
from .schema import Attr, Field, Kind, Many, One, Pairs, Schema, adjust, schema_of

T = TypeVar("T")

_SIZE = re.compile(r"([0-9]{1,30}(?:\.[0-9]{1,30})?) ?(?:([kmgtpe])(i?))?b?")
_ALIASES = aliases_in(Namespace, CSIVolume, HostVolume) | {"algorithm": ("SchedulerConfiguration",)}


def _bytes(value: Value) -> int:
    text = to_string(value)
    if not (found := _SIZE.fullmatch(text.strip().lower())):
        raise ValueError(f'{quote(text)} is not a size; write one such as "10GiB" or "500MB"')
    power = "kmgtpe".index(found[2]) + 1 if found[2] else 0
    return int(Fraction(found[1]) * (1024 if found[3] else 1000) ** power)


def _lift_topologies(request: Located) -> None:
    for key in list(request):
        request[key] = [inner for each in request[key] for inner in each.get("Topology", [])]


def _with_sizes(kind: type, **more: Field) -> Schema:
    """Derive a volume's schema, in which a capacity is a size such as "10GiB"."""
    sizes = (each for each in fields_beside(kind) if each.name.startswith("capacity"))
    return adjust(kind, {each.name: Attr(Kind(_bytes), each.json) for each in sizes} | more)


_TOPOLOGIES = Schema({"topology": Many(Schema({"segments": Pairs("Segments")}), "Topology")})
_TOPOLOGY_REQUEST = Schema(
    {"required": Many(_TOPOLOGIES, "Required"), "preferred": Many(_TOPOLOGIES, "Preferred")},
    finish=_lift_topologies,
)
_CSI_VOLUME = _with_sizes(CSIVolume, topology_request=One(_TOPOLOGY_REQUEST, "RequestedTopologies"))
_HOST_VOLUME = _with_sizes(HostVolume)


def load_volumes(source: File) -> list[CSIVolume | HostVolume]:
    """Read a volume specification, or a JSON list of them. Secrets are not kept."""
    text = read_source(source)
    if is_json(text) and isinstance(load_json(text), list):
        listed = parse_json(text)
        assert isinstance(listed, Tuple)
        if not listed.items:
            raise listed.at.error('the list has no volumes; add one, such as {"type": "csi", ...}')
        return [_volume(as_body(each)) for each in listed.items]
    return [_volume(read_body(text, loose=True))]


def load_node_pool(source: File) -> NodePool:
    """Read a `node_pool "NAME" { ... }` block, or a pool in API JSON."""
    text = read_source(source)
    if is_json(text) and "node_pool" not in load_json(text):
        return _from_api(text, NodePool, api_settings.node_pool_from_api)
    document = Document(read_body(text, loose=True), {"node_pool": 1})
    pool = document.decoder.block(document.only_block(), schema_of(NodePool), document.scope)
    return _build(pool, api_settings.node_pool_from_api)


def load_namespace(source: File) -> Namespace:
    """Read a namespace specification, in HCL or API JSON."""
    text = read_source(source)
    if is_json(text):
        return _from_api(text, Namespace, api_settings.namespace_from_api)
    namespace = _decode("a namespace", read_body(text, loose=True), schema_of(Namespace))
    return _build(namespace, api_settings.namespace_from_api)


def _volume(body: BlockBody) -> CSIVolume | HostVolume:
    types = [each for each in body.items if isinstance(each, Attribute) and each.name == "type"]
    if not types:
        if other := next((each for each in body.items if each.name.lower() == "type"), None):
            raise other.at.error('write keys as HCL has them, such as "type" and "plugin_id"')
        raise body.at.error('a volume needs a type; add type = "csi" or type = "host"')
    kind = Evaluator(Budget()).evaluate_as(to_string, types[0].value, {})
    if kind.lower() == "csi":
        volume = _decode("a CSI volume", body, _CSI_VOLUME)
        return _build(volume, api_settings.csi_volume_from_api)
    if kind.lower() == "host":
        volume = _decode("a host volume", body, _HOST_VOLUME)
        return _build(volume, api_settings.host_volume_from_api)
    raise types[0].value.at.error(f'the type must be "csi" or "host", got {quote(kind)}')


def _decode(subject: str, body: BlockBody, schema: Schema) -> Located:
    decoder = Decoder(Evaluator(Budget(), FUNCTIONS, keep_undefined=True))
    return decoder.block(Block(body.at, subject, (), body), schema, {})


def _build(block: Located, make: Callable[[dict[str, Any]], T]) -> T:
    with pointing_into(block.at.source.name, lambda: block, _ALIASES):
        return make(to_plain(block))


def _from_api(source: Source, kind: type[T], make: Callable[[Any], T]) -> T:
    plain = load_json(source, unique_keys=True)
    if not isinstance(plain, dict):
        raise source.start.error('expected one object, such as {"Name": "prod"}')
    refuse_keys(KeyFindings(kind, plain).faults, source)
    with pointing_into(source.name, lambda: places_in(source, ""), _ALIASES):
        return make(plain)
