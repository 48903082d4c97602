"""Who is answering: the server, its peers and its region."""

from importlib.metadata import version

from ...structs.nomad.api_allocs import Json
from ..calls import Call
from ..routing import Routes

routes = Routes()


def _address(call: Call) -> str:
    host, port = call.server
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@routes.constant("status/leader")
def leader(call: Call) -> str:
    """Give the address of the server that schedules."""
    return call.servers.leader if call.servers else _address(call)


@routes.constant("status/peers")
def peers(call: Call) -> list[str]:
    """List the servers that share the store."""
    return call.servers.peers if call.servers else [_address(call)]


@routes.constant("regions")
def regions(_: Call) -> list[str]:
    """List the one region."""
    return ["global"]


def _member(call: Call) -> Json:
    host, port = call.server
    tags = {"role": "nomad", "region": "global", "dc": "dc1", "port": str(port), "rpc_addr": host}
    member = {"Name": "steppe.global", "Addr": host, "Port": port, "Status": "alive"}
    return member | {"Tags": tags | {"build": f"steppe-{version('steppe')}"}}


@routes.constant("agent/members")
def members(call: Call) -> Json:
    """Describe this server as the one member."""
    server = {"ServerName": "steppe", "ServerRegion": "global", "ServerDC": "dc1"}
    return server | {"Members": [_member(call)]}


@routes.constant("agent/self")
def own(call: Call) -> Json:
    """Describe this server. With `UI` off, Nomad's command line links to no missing page."""
    leads = str(leader(call) == _address(call)).lower()
    return {
        "config": {
            "Region": "global",
            "Datacenter": "dc1",
            "NodeName": "steppe",
            "Server": {"Enabled": True},
            "Client": {"Enabled": False},
            "ACL": {"Enabled": not call.cluster.actor.is_anonymous},
            "UI": {"Enabled": False, "ShowCLIHints": False},
            "Version": {"Version": version("steppe")},
        },
        "member": _member(call),
        "stats": {"nomad": {"server": "true", "leader": leads, "leader_addr": leader(call)}},
    }
