"""The tables for `service`, with its checks and its service mesh."""

from .common_schema import IDENTITY, LOGS, RESOURCES, VOLUME_MOUNT
from .schema import BOOL, DURATION, INT, INTS, TEXT, TEXTS, Attr, Free, Many, One, Pairs, Schema

_UPSTREAM = Schema(
    {
        "destination_name": TEXT,
        "destination_namespace": TEXT,
        "destination_partition": TEXT,
        "destination_peer": TEXT,
        "destination_type": TEXT,
        "datacenter": TEXT,
        "local_bind_address": TEXT,
        "local_bind_port": INT,
        "local_bind_socket_path": TEXT,
        "local_bind_socket_mode": TEXT,
        "mesh_gateway": One(Schema({"mode": TEXT}, zeros=True)),
        "config": Free(),
    },
    zeros=True,
)
_EXPOSED_PATH = Schema(
    {"path": TEXT, "protocol": TEXT, "local_path_port": INT, "listener_port": TEXT}, zeros=True
)
_EXPOSE = Schema({"path": Many(_EXPOSED_PATH, "Paths")}, api={"Path": Many(_EXPOSED_PATH)})
_TRANSPARENT_PROXY = Schema(
    {
        "uid": TEXT,
        "outbound_port": INT,
        "exclude_inbound_ports": TEXTS,
        "exclude_outbound_ports": INTS,
        "exclude_outbound_cidrs": Attr(TEXTS, "ExcludeOutboundCIDRs"),
        "exclude_uids": Attr(TEXTS, "ExcludeUIDs"),
        "no_dns": BOOL,
    },
    zeros=True,
)
_PROXY = Schema(
    {
        "local_service_address": TEXT,
        "local_service_port": INT,
        "expose": One(_EXPOSE),
        "upstreams": Many(_UPSTREAM),
        "transparent_proxy": One(_TRANSPARENT_PROXY),
        "config": Free(),
    },
    zeros=True,
    api={"ExposeConfig": One(_EXPOSE)},
)
_SIDECAR_SERVICE = Schema(
    {
        "tags": TEXTS,
        "port": TEXT,
        "proxy": One(_PROXY),
        "disable_default_tcp_check": BOOL,
        "meta": Pairs(),
    },
    zeros=True,
)
_SIDECAR_TASK = Schema(
    {
        "name": TEXT,
        "driver": TEXT,
        "user": TEXT,
        "config": Free(),
        "env": Pairs(),
        "meta": Pairs(),
        "resources": One(RESOURCES),
        "logs": One(LOGS, "LogConfig"),
        "kill_signal": TEXT,
        "kill_timeout": Attr(DURATION, default=None),
        "shutdown_delay": Attr(DURATION, default=None),
        "volume_mount": Many(VOLUME_MOUNT, "VolumeMounts"),
        "identity": Many(IDENTITY, "Identities"),
    },
    zeros=True,
)

_BIND_ADDRESS = Schema({"address": TEXT, "port": INT}, label="Name", zeros=True)
_GATEWAY_PROXY = Schema(
    {
        "connect_timeout": Attr(DURATION, default=None),
        "envoy_gateway_bind_tagged_addresses": BOOL,
        "envoy_gateway_bind_addresses": Many(_BIND_ADDRESS, by_label=True),
        "envoy_gateway_no_default_bind": BOOL,
        "envoy_dns_discovery_type": TEXT,
        "config": Free(),
    },
    zeros=True,
)
_TLS = Schema(
    {
        "enabled": BOOL,
        "tls_min_version": TEXT,
        "tls_max_version": TEXT,
        "cipher_suites": TEXTS,
        "sds": One(Schema({"cluster_name": TEXT, "cert_resource": TEXT}, zeros=True)),
    },
    zeros=True,
)
_HEADER_CHANGES = Schema({"add": Pairs(), "set": Pairs(), "remove": TEXTS})
_INGRESS_SERVICE = Schema(
    {
        "name": Attr(TEXT, default=""),
        "hosts": TEXTS,
        "tls": One(_TLS),
        "request_headers": One(_HEADER_CHANGES),
        "response_headers": One(_HEADER_CHANGES),
        "max_connections": INT,
        "max_pending_requests": INT,
        "max_concurrent_requests": INT,
    }
)
_LISTENER = Schema(
    {"port": INT, "protocol": TEXT, "service": Many(_INGRESS_SERVICE, "Services")}, zeros=True
)
_LINKED_SERVICE = Schema(
    {
        "name": TEXT,
        "ca_file": Attr(TEXT, "CAFile"),
        "cert_file": TEXT,
        "key_file": TEXT,
        "sni": TEXT,
    },
    zeros=True,
)
_GATEWAY = Schema(
    {
        "proxy": One(_GATEWAY_PROXY),
        "ingress": One(Schema({"tls": One(_TLS), "listener": Many(_LISTENER, "Listeners")})),
        "terminating": One(Schema({"service": Many(_LINKED_SERVICE, "Services")})),
        "mesh": One(Schema({})),
    }
)
_CONNECT = Schema(
    {
        "native": BOOL,
        "gateway": One(_GATEWAY),
        "sidecar_service": One(_SIDECAR_SERVICE),
        "sidecar_task": One(_SIDECAR_TASK),
    },
    zeros=True,
)

_CHECK_RESTART = Schema(
    {"limit": INT, "grace": Attr(DURATION, default=None), "ignore_warnings": BOOL}, zeros=True
)
_CHECK = Schema(
    {
        "name": TEXT,
        "type": TEXT,
        "command": TEXT,
        "args": TEXTS,
        "path": TEXT,
        "protocol": TEXT,
        "port": Attr(TEXT, "PortLabel"),
        "expose": BOOL,
        "address_mode": TEXT,
        "advertise": TEXT,
        "interval": DURATION,
        "timeout": DURATION,
        "initial_status": TEXT,
        "notes": TEXT,
        "tls_server_name": TEXT,
        "tls_skip_verify": BOOL,
        "header": Pairs(kind=TEXTS),
        "method": TEXT,
        "body": TEXT,
        "check_restart": One(_CHECK_RESTART),
        "grpc_service": TEXT,
        "grpc_use_tls": BOOL,
        "task": Attr(TEXT, "TaskName"),
        "success_before_passing": INT,
        "failures_before_critical": INT,
        "failures_before_warning": INT,
        "on_update": TEXT,
    },
    zeros=True,
)
SERVICE = Schema(
    {
        "name": TEXT,
        "provider": TEXT,
        "cluster": TEXT,
        "kind": TEXT,
        "tags": TEXTS,
        "canary_tags": TEXTS,
        "enable_tag_override": BOOL,
        "port": Attr(TEXT, "PortLabel"),
        "address": TEXT,
        "address_mode": TEXT,
        "task": Attr(TEXT, "TaskName"),
        "on_update": TEXT,
        "check": Many(_CHECK, "Checks"),
        "check_restart": One(_CHECK_RESTART),
        "connect": One(_CONNECT),
        "identity": One(IDENTITY),
        "weights": One(Schema({"passing": INT, "warning": INT}, zeros=True)),
        "meta": Pairs(),
        "canary_meta": Pairs(),
        "tagged_addresses": Pairs(),
    },
    zeros=True,
    api={"Namespace": None},
)
