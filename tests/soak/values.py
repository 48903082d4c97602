"""The nodes, jobs, queues and arrays that a history's keywords stand for."""

from datetime import timedelta

from soak.history import NODES, PARENTS, TYPES
from steppe.structs import (
    Allotment,
    CapacityConfig,
    Constraint,
    DeviceRequest,
    DisconnectStrategy,
    Gang,
    Job,
    Level,
    ModelAllotment,
    Network,
    NodeArray,
    Parameterized,
    Periodic,
    Port,
    Proximity,
    Queue,
    ReschedulePolicy,
    Resources,
    Shape,
    Task,
    TaskGroup,
    Topology,
    TopologyRule,
    UpdateStrategy,
    VolumeRequest,
)
from support import cluster as plain

SOLE, SHARED = "single-node-single-writer", "multi-node-multi-writer"
FABRIC = Topology(name="fabric", levels=[Level("zone", "zone"), Level("rack", "rack")])
TOPOLOGIES = {
    None: None,
    "rack": TopologyRule("fabric", required="rack"),
    "zone": TopologyRule("fabric", required="zone", preferred="rack"),
    "near": TopologyRule("fabric", preferred="rack"),
}
RULES = {
    "port": {"networks": [Network(ports=[Port("http", static=80)])]},
    "ports": {"networks": [Network(ports=[Port("x"), Port("y")])]},
    "hosts": {"constraints": [Constraint(operator="distinct_hosts")]},
    "racks": {"constraints": [Constraint("${meta.rack}", "distinct_property")]},
    "zone": {"constraints": [Constraint("${meta.zone}", "=", "z1")]},
}
_CSI = {"type": "csi", "attachment_mode": "file-system"}
VOLUMES = {
    "solo": {**_CSI, "access_mode": "single-node-writer"},
    "shared": {**_CSI, "access_mode": SHARED},
    "shard": {**_CSI, "access_mode": "single-node-writer", "per_alloc": True},
    "scratch": {"access_mode": SOLE},
    "part": {"per_alloc": True},
    "pg": {"sticky": True},
}
LAUNCHES = {
    None: {},
    "periodic": {"periodic": Periodic(crons=["*/5 * * * *"])},
    "alone": {"periodic": Periodic(crons=["*/5 * * * *"], prohibit_overlap=True)},
    "dispatch": {"parameterized": Parameterized()},
}


def span(seconds):
    return None if seconds is None else timedelta(seconds=seconds)


def _cards(count, **fields):
    size = {"attributes": {"memory": "1 GiB", "tiles": 2}}
    return plain.gpus(count, **size, **fields) if count else []


def node(name, cards=0, sick=False, shares=None, attachments=None, unhealthy=False, **more):
    at, ids = NODES.index(name), [f"g{n}" for n in range(cards)]
    zone = {"zone": f"z{at // 4}"}
    plugin = {"max_volumes": attachments, "topology": zone, "healthy": not unhealthy}
    is_real, ttl = more.pop("real", False), more.pop("ttl", None)
    model = more.pop("model", "A100")
    return plain.node(
        name,
        meta=zone | {"rack": f"r{at // 2}"},
        devices=_cards(cards, name=model, ids=ids, unhealthy=ids[:sick], shares=shares),
        csi_plugins={} if attachments is None else {"ebs": plugin},
        named={"cad": 3},
        min_dynamic_port=20000,
        max_dynamic_port=20004,
        simulated=not is_real,
        **more | ({"heartbeat_ttl": f"{ttl}s"} if ttl and is_real else {}),
    )


def queue(name, resource="cpu", quota=0, limit=None, weight=1, **more):
    unit = 1000 if resource == "cpu" else 1
    allotment = Allotment(quota=quota * unit, limit=limit * unit if limit else -1, weight=weight)
    return Queue(
        name=name,
        parent=PARENTS[name],
        priority=more.get("priority", 100),
        reclaim_min_runtime=span(more.get("shield")),
        preempt_min_runtime=span(more.get("shield")),
        reserve_after=span(more.get("reserve_after")),
        gpu_models={"H100": ModelAllotment(**more["h100"])} if "h100" in more else {},
        **{resource: allotment},
    )


def array(most=1, least=0, zone="z0", cards=0):
    entry = {"devices": _cards(cards), "named": {"cad": 3}, "meta": {"zone": zone, "rack": "cloud"}}
    entry["csi_plugins"] = {"ebs": {"topology": {"zone": zone}}}
    shape = Shape(name="s", cores=4, cpu=4000, memory=8192, disk=100_000, price=1, node=entry)
    return CapacityConfig(
        arrays=[NodeArray(name="cloud", shapes=[shape], min_count=least, max_count=most)]
    )


def job(name, groups, grace=None, topology=None, launches=None, max_runtime=None, **fields):
    kind = TYPES[name.partition("-")[0].rstrip("0123456789")]
    meta = {key: fields.pop(key) for key in ("tenant", "app") if key in fields}
    # A group's own meta hides the job's from its tasks, so that can change in place.
    masks = {"meta": {"tenant": "", "app": ""}} if fields.pop("masked", False) else {}
    fields |= {"meta": meta} | _proximities(fields)
    if grace == "all":  # it restarts whole, and so has no extras
        gang, groups = Gang(restart="all"), [each | {"least": None} for each in groups]
    else:
        gang = None if grace is None else Gang(grace=span(grace))
    return Job(
        id=name,
        type=kind,
        groups=[_group(f"g{at}", kind, **each | masks) for at, each in enumerate(groups)],
        gang=gang,
        topology=TOPOLOGIES[topology],
        max_runtime=span(max_runtime),
        **LAUNCHES[launches] | fields,
    )


def _proximities(given):
    def rules(app, within=None, weight=None):
        return [
            Proximity(
                jobs={"app": app}, within=f"${{meta.{within}}}" if within else "", weight=weight
            )
        ]

    return {name: rules(**given[name]) for name in ("near", "apart") if name in given}


def _group(name, kind, count=1, least=None, volume=None, topology=None, **more):
    fields = RULES.get(more.get("rule"), {}) | _proximities(more) | {"meta": more.get("meta", {})}
    if kind in ("service", "batch"):
        limited = ReschedulePolicy(attempts=1, interval=timedelta(hours=1))
        fields["reschedule"] = limited if more.get("retries") else ReschedulePolicy(unlimited=True)
    if update := more.get("update"):
        spans = {key: span(update[key]) for key in update if key == "progress_deadline"}
        fields["update"] = UpdateStrategy(**update | spans)
    if volume:
        fields["volumes"] = {"v": VolumeRequest(source=volume, **VOLUMES[volume])}
    return TaskGroup(
        name=name,
        count=1 if volume == "solo" else count,
        min_count=least,
        max_concurrent=more.get("max_concurrent"),
        max_run_duration=span(more.get("max_run_duration")),
        tasks=[_task(**more)],
        topology=TOPOLOGIES[topology],
        disconnect=_disconnect(more.get("disconnect")),
        **fields,
    )


def _task(cpu=500, cards=None, rule=None, image=0, run_for=None, exit_code=0, **_):
    resources = Resources(
        **{"cores": 1} if rule == "cores" else {"cpu": cpu},
        devices=[_request(**cards)] if cards else [],
        named={"cad": 2} if rule == "licence" else {},
    )
    ending = {} if run_for is None else {"run_for": f"{run_for}s", "exit_code": exit_code}
    return Task(name="app", driver="exec", config={"image": image} | ending, resources=resources)


def _request(model=None, **size):
    return DeviceRequest(f"nvidia/gpu/{model}" if model else "gpu", **size)


def _disconnect(rule):
    if rule == "stop":
        return DisconnectStrategy(stop_on_client_after=span(10))
    terms = {"replace": False} if rule == "wait" else {"reconcile": rule}
    return rule and DisconnectStrategy(lost_after=span(120), **terms)
