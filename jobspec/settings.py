"""Specification files for volumes, node pools and namespaces, as Nomad's command line takes."""

import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any, TypeVar

import attrs

from ..structs import CSIVolume, HostVolume, Namespace, NodePool
from ..structs.codec.key_check import KeyCheck
from ..structs.codec.nomad.api_keys import keys_of
from ..structs.codec.nomad.setting_json import (
    csi_volume_from_api,
    host_volume_from_api,
    namespace_from_api,
    node_pool_from_api,
)
from .api_json import keys_with, places_in, refuse_keys
from .common_schema import CONSTRAINT, MOUNT_OPTIONS
from .decoder import Decoder
from .functions import FUNCTIONS
from .hcl.evaluator import Evaluator
from .hcl.json_syntax import as_body, is_json, load_json, parse_json
from .hcl.limits import Budget
from .hcl.source import Place, Source, quote
from .hcl.syntax import Attribute, Block, Body, Tuple
from .hcl.values import Value, to_plain, to_string
from .locations import Located, pointing_into
from .reading import Document, File, read_body, read_source
from .schema import BOOL, TEXT, TEXTS, Attr, Kind, Many, One, Pairs, Schema

T = TypeVar("T")
S = TypeVar("S", Namespace, NodePool)

_SIZE = re.compile(r"([0-9]{1,30}(?:\.[0-9]{1,30})?) ?(?:([kmgtpe])(i?))?b?")
_API_KEYS = {
    "algorithm": ("SchedulerConfiguration",),
    "capabilities": ("RequestedCapabilities", "Capabilities"),
    "consul": ("ConsulConfiguration",),
    "node_pools": ("NodePoolConfiguration",),
    "path": ("HostPath",),
    "vault": ("VaultConfiguration",),
}


def _bytes(value: Value) -> int:
    text = to_string(value)
    if not (found := _SIZE.fullmatch(text.strip().lower())):
        raise ValueError(f'{quote(text)} is not a size; write one such as "10GiB" or "500MB"')
    power = "kmgtpe".index(found[2]) + 1 if found[2] else 0
    return int(Fraction(found[1]) * (1024 if found[3] else 1000) ** power)


def _lift_topologies(request: Located) -> None:
    for key in list(request):
        request[key] = [inner for each in request[key] for inner in each.get("Topology", [])]


_BYTES = Kind(_bytes)
_TOPOLOGIES = Schema({"topology": Many(Schema({"segments": Pairs()}))})
_TOPOLOGY_REQUEST = Schema(
    {"required": Many(_TOPOLOGIES), "preferred": Many(_TOPOLOGIES)}, finish=_lift_topologies
)
_CAPABILITY = Schema({"access_mode": TEXT, "attachment_mode": TEXT})
_ANY_VOLUME = {
    "type": TEXT,
    "id": TEXT,
    "name": TEXT,
    "namespace": TEXT,
    "plugin_id": TEXT,
    "capability": Many(_CAPABILITY, "RequestedCapabilities"),
    "parameters": Pairs(),
}
_CSI_VOLUME = Schema(
    {
        **_ANY_VOLUME,
        "external_id": TEXT,
        "snapshot_id": TEXT,
        "clone_id": TEXT,
        "capacity_min": Attr(_BYTES, "RequestedCapacityMin"),
        "capacity_max": Attr(_BYTES, "RequestedCapacityMax"),
        "mount_options": One(MOUNT_OPTIONS),
        "topology_request": One(_TOPOLOGY_REQUEST, "RequestedTopologies"),
        "context": Pairs(),
        "secrets": Pairs(),
    },
)
_HOST_VOLUME = Schema(
    {
        **_ANY_VOLUME,
        "node_id": TEXT,
        "node_pool": TEXT,
        "host_path": TEXT,
        "capacity": Attr(_BYTES, "CapacityBytes"),
        "capacity_min": Attr(_BYTES, "RequestedCapacityMinBytes"),
        "capacity_max": Attr(_BYTES, "RequestedCapacityMaxBytes"),
        "constraint": Many(CONSTRAINT, "Constraints"),
    }
)
_SCHEDULER = Schema({"scheduler_algorithm": TEXT, "memory_oversubscription_enabled": BOOL})
_NODE_POOL = Schema(
    {
        "description": TEXT,
        "node_identity_ttl": TEXT,
        "meta": Pairs(),
        "scheduler_config": One(_SCHEDULER, "SchedulerConfiguration"),
    },
    label="Name",
)
_ALLOWED = Schema({"default": TEXT, "allowed": TEXTS, "denied": TEXTS})
_NAMESPACE_CAPABILITIES = Schema(
    {
        "enabled_task_drivers": TEXTS,
        "disabled_task_drivers": TEXTS,
        "enabled_network_modes": TEXTS,
        "disabled_network_modes": TEXTS,
    }
)
_NAMESPACE = Schema(
    {
        "name": TEXT,
        "description": TEXT,
        "quota": TEXT,
        "meta": Pairs(),
        "capabilities": One(_NAMESPACE_CAPABILITIES),
        "node_pool_config": One(_ALLOWED, "NodePoolConfiguration"),
        "vault": One(_ALLOWED, "VaultConfiguration"),
        "consul": One(_ALLOWED, "ConsulConfiguration"),
        "required_extra_claims": Pairs(),
        "optional_extra_claims": Pairs(),
    }
)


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
        return _from_api(text, NodePool, _NODE_POOL, node_pool_from_api)
    document = Document(read_body(text, loose=True), {"node_pool": 1})
    pool = document.decoder.block(document.only_block(), _NODE_POOL, document.scope)
    return _build(pool, node_pool_from_api)


def load_namespace(source: File) -> Namespace:
    """Read a namespace specification, in HCL or API JSON."""
    text = read_source(source)
    if is_json(text):
        return _from_api(text, Namespace, _NAMESPACE, namespace_from_api)
    return _build(
        _decode("a namespace", read_body(text, loose=True), _NAMESPACE), namespace_from_api
    )


def _volume(body: Body) -> CSIVolume | HostVolume:
    types = [each for each in body.items if isinstance(each, Attribute) and each.name == "type"]
    if not types:
        if other := next((each for each in body.items if each.name.lower() == "type"), None):
            raise other.at.error('write keys as HCL has them, such as "type" and "plugin_id"')
        raise body.at.error('a volume needs a type; add type = "csi" or type = "host"')
    kind = Evaluator(Budget()).evaluate_as(to_string, types[0].value, {})
    if kind.lower() == "csi":
        return _build(_decode("a CSI volume", body, _CSI_VOLUME), csi_volume_from_api)
    if kind.lower() == "host":
        return _build(_decode("a host volume", body, _HOST_VOLUME), host_volume_from_api)
    raise types[0].value.at.error(f'the type must be "csi" or "host", got {quote(kind)}')


def _decode(subject: str, body: Body, schema: Schema) -> Located:
    decoder = Decoder(Evaluator(Budget(), FUNCTIONS, keep_undefined=True))
    return decoder.block(Block(body.at, subject, (), body), schema, {})


def _build(block: Located, make: Callable[[dict[str, Any]], T]) -> T:
    with pointing_into(block.at.source.name, lambda: block, _API_KEYS):
        return make(to_plain(block))


def _from_api(source: Source, kind: type[S], schema: Schema, make: Callable[[Any], S]) -> S:
    plain = load_json(source, unique_keys=True)
    if not isinstance(plain, dict):
        raise Place(source, 0).error('expected one object, such as {"Name": "prod"}')
    refuse_keys(KeyCheck(plain, keys_with(schema, keys_of(kind))).faults, source)
    with pointing_into(source.name, lambda: places_in(source, ""), _API_KEYS):
        return attrs.evolve(make(plain), create_index=0, modify_index=0)
