"""The `service` block, with its checks and its service mesh."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from ..fields import JsonObject, field
from ..fields.bounds import at_least, one_of
from ..frozen import EMPTY
from ..job import Resources
from ..policies import A_SECOND_OR_MORE, NO_TIME
from .task import IdentityBlock, LogsBlock, MountBlock

_ON_UPDATE = one_of("require_healthy", "ignore_warnings", "ignore")


class _MeshGateway(JsonObject):
    mode: str = ""


class _Upstream(JsonObject):
    destination_name: str = ""
    destination_namespace: str = ""
    destination_partition: str = ""
    destination_peer: str = ""
    destination_type: str = ""
    datacenter: str = ""
    local_bind_address: str = ""
    local_bind_port: int = 0
    local_bind_socket_path: str = ""
    local_bind_socket_mode: str = ""
    mesh_gateway: _MeshGateway | None = None
    config: Mapping[str, Any] = EMPTY


class _ExposedPath(JsonObject):
    path: str = ""
    protocol: str = ""
    local_path_port: int = 0
    listener_port: str = ""


class _Expose(JsonObject):
    paths: Sequence[_ExposedPath] = ()
    older_paths: Sequence[_ExposedPath] = field((), json="Path", hcl=None)


class _TransparentProxy(JsonObject):
    uid: str = field("", json="UID")
    outbound_port: int = 0
    exclude_inbound_ports: Sequence[str] = ()
    exclude_outbound_ports: Sequence[int] = ()
    exclude_outbound_cidrs: Sequence[str] = field((), json="ExcludeOutboundCIDRs")
    exclude_uids: Sequence[str] = field((), json="ExcludeUIDs")
    no_dns: bool = field(False, json="NoDNS")


class _Proxy(JsonObject):
    local_service_address: str = ""
    local_service_port: int = 0
    expose: _Expose | None = None
    expose_config: _Expose | None = field(None, hcl=None)
    upstreams: Sequence[_Upstream] = field((), hcl="upstreams")
    transparent_proxy: _TransparentProxy | None = None
    config: Mapping[str, Any] = EMPTY


class _SidecarService(JsonObject):
    tags: Sequence[str] = ()
    port: str = ""
    proxy: _Proxy | None = None
    disable_default_tcp_check: bool = field(False, json="DisableDefaultTCPCheck")
    meta: Mapping[str, str] = EMPTY


class _SidecarTask(JsonObject):
    name: str = ""
    driver: str = ""
    user: str = ""
    config: Mapping[str, Any] = EMPTY
    env: Mapping[str, str] = EMPTY
    meta: Mapping[str, str] = EMPTY
    resources: Resources | None = None
    logs: LogsBlock | None = field(None, json="LogConfig")
    kill_signal: str = ""
    kill_timeout: timedelta | None = None
    shutdown_delay: timedelta | None = None
    volume_mounts: Sequence[MountBlock] = ()
    identities: Sequence[IdentityBlock] = ()


class _BindAddress(JsonObject):
    name: str = field("", label=True)
    address: str = ""
    port: int = 0


class _GatewayProxy(JsonObject):
    connect_timeout: timedelta | None = None
    envoy_gateway_bind_tagged_addresses: bool = False
    envoy_gateway_bind_addresses: Mapping[str, _BindAddress] = field(
        EMPTY, hcl="envoy_gateway_bind_addresses"
    )
    envoy_gateway_no_default_bind: bool = False
    envoy_dns_discovery_type: str = field("", json="EnvoyDNSDiscoveryType")
    config: Mapping[str, Any] = EMPTY


class _SDS(JsonObject):
    cluster_name: str = ""
    cert_resource: str = ""


class _TLS(JsonObject):
    enabled: bool = False
    tls_min_version: str = field("", json="TLSMinVersion")
    tls_max_version: str = field("", json="TLSMaxVersion")
    cipher_suites: Sequence[str] = ()
    sds: _SDS | None = field(None, json="SDS")


class _HeaderChanges(JsonObject):
    add: Mapping[str, str] = EMPTY
    set: Mapping[str, str] = EMPTY
    remove: Sequence[str] = ()


class _IngressService(JsonObject):
    name: str = ""
    hosts: Sequence[str] = ()
    tls: _TLS | None = field(None, json="TLS")
    request_headers: _HeaderChanges | None = None
    response_headers: _HeaderChanges | None = None
    max_connections: int | None = None
    max_pending_requests: int | None = None
    max_concurrent_requests: int | None = None


class _Listener(JsonObject):
    port: int = 0
    protocol: str = ""
    services: Sequence[_IngressService] = ()


class _Ingress(JsonObject):
    tls: _TLS | None = field(None, json="TLS")
    listeners: Sequence[_Listener] = ()


class _LinkedService(JsonObject):
    name: str = ""
    ca_file: str = field("", json="CAFile")
    cert_file: str = ""
    key_file: str = ""
    sni: str = field("", json="SNI")


class _Terminating(JsonObject):
    services: Sequence[_LinkedService] = ()


class _Mesh(JsonObject):
    pass


class _Gateway(JsonObject):
    proxy: _GatewayProxy | None = None
    ingress: _Ingress | None = None
    terminating: _Terminating | None = None
    mesh: _Mesh | None = None


class ConnectBlock(JsonObject):
    """How a service joins Consul's mesh."""

    native: bool = False
    gateway: _Gateway | None = None
    sidecar_service: _SidecarService | None = None
    sidecar_task: _SidecarTask | None = None


class _CheckRestart(JsonObject):
    limit: int = field(0, at_least(0))
    grace: timedelta | None = None
    ignore_warnings: bool = False


class CheckBlock(JsonObject):
    """A health check of a service."""

    name: str = ""
    type: str = field("", required=True)
    command: str = ""
    args: Sequence[str] = ()
    path: str = ""
    protocol: str = ""
    port: str = field("", json="PortLabel")
    expose: bool = False
    address_mode: str = field("", one_of("host", "driver", "alloc", "alloc_ipv6"))
    advertise: str = ""
    interval: timedelta = field(NO_TIME, A_SECOND_OR_MORE, required=True)
    timeout: timedelta = field(NO_TIME, A_SECOND_OR_MORE, required=True)
    initial_status: str = field("", one_of("passing", "warning", "critical"))
    notes: str = ""
    tls_server_name: str = field("", json="TLSServerName")
    tls_skip_verify: bool = field(False, json="TLSSkipVerify")
    header: Mapping[str, Sequence[str]] = EMPTY
    method: str = ""
    body: str = ""
    check_restart: _CheckRestart | None = None
    grpc_service: str = field("", json="GRPCService")
    grpc_use_tls: bool = field(False, json="GRPCUseTLS")
    task: str = field("", json="TaskName")
    success_before_passing: int = 0
    failures_before_critical: int = 0
    failures_before_warning: int = 0
    on_update: str = field("", _ON_UPDATE)


class _Weights(JsonObject):
    passing: int = 0
    warning: int = 0


class ServiceBlock(JsonObject):
    """A service that a group or a task registers."""

    name: str = ""
    provider: str = field("", one_of("consul", "nomad"))
    cluster: str = ""
    kind: str = ""
    tags: Sequence[str] = ()
    canary_tags: Sequence[str] = ()
    enable_tag_override: bool = False
    port: str = field("", json="PortLabel")
    address: str = ""
    address_mode: str = ""
    task: str = field("", json="TaskName")
    on_update: str = field("", _ON_UPDATE)
    checks: Sequence[CheckBlock] = ()
    check_restart: _CheckRestart | None = None
    connect: ConnectBlock | None = None
    identity: IdentityBlock | None = None
    weights: _Weights | None = None
    meta: Mapping[str, str] = EMPTY
    canary_meta: Mapping[str, str] = EMPTY
    tagged_addresses: Mapping[str, str] = EMPTY
    namespace: str | None = field(None, hcl=None)
