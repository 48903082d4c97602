"""Each operation of `Cluster`, with the command and the request that do the same.

In an argument, `{name}` and a function stand for what a `Turn` has.
"""

from datetime import timedelta
from operator import attrgetter
from typing import Any, NamedTuple

from steppe.control.values import Paging
from steppe.structs import (
    CSIVolume,
    DeviceRequest,
    Namespace,
    NodePool,
    Queue,
    Report,
    Resources,
    TypicalTask,
    nodes_from_entries,
)
from steppe.structs.nomad.api_jobs import job_from_api

from .operation_stage import racks
from .varied import varied_job


class Case(NamedTuple):
    operation: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    cli: str
    """`{file}` is one that holds the `body`."""
    http: str
    body: Any
    note: str
    whole: bool
    """Whether its answer or its work must grow with the store."""

    @property
    def title(self) -> str:
        return f"{self.operation}, {self.note}" if self.note else self.operation


CASES: list[Case] = []


def _with_cards(turn: Any) -> Any:
    return next(each for each in turn.cluster.nodes() if each.devices)


def _a_card(turn: Any) -> str:
    return _with_cards(turn).devices[0].instances[0].id


def case(
    operation: str,
    /,
    *arguments: Any,
    cli: str = "",
    http: str = "",
    body: Any = None,
    note: str = "",
    whole: bool = False,
    **options: Any,
) -> None:
    CASES.append(Case(operation, arguments, options, cli, http, body, note, whole))


def new_job(turn: Any) -> Any:
    return job_from_api(turn.spec)


PAGE, NEW_JOB, LARGE = Paging(size=20), {"Job": attrgetter("spec")}, "a large job"
NAME, RACK = {"Name": "{name}"}, {"Name": "rack", "Meta": "rack"}

# fmt: off
# Reading jobs
case("job", "j0", cli="job inspect j0", http="GET job/j0")
case("find_job", "j0")
case("missing_rules")
case("forget_rules", cli="operator forget-rules")
case("lookup_job", "nigh", cli="job status nigh", note="by prefix")
case("job_listing", "j0", cli="job status j0")
case("job_listing", "parent", cli="job status parent", http="GET job/parent/summary",
     note="a parent")
case("job_summary", "wide", http="GET job/wide/summary")
case("job_health", "wide", cli="job status wide", http="GET job/wide/scale", note=LARGE, whole=True)
case("job_source", "j0", 0)
case("job_version", "tagged", "build-0", cli="job inspect --version 0 tagged")
case("job_versions", "tagged", cli="job history tagged", http="GET job/tagged/versions", whole=True)
case("job_diffs", "{job}", cli="job history -p {job}", http="GET job/{job}/versions?diffs=true")
case("scaling_events", "j0", cli="job scaling-events j0", http="GET job/j0/scale")
case("jobs", cli="job status --all", http="GET jobs", whole=True)
case("job_briefs", whole=True)
case("job_overview", 20, cli="job status")
case("job_page", PAGE, http="GET jobs?per_page=20")
case("job_page", Paging(prefix="nigh"), http="PUT search", body={"Prefix": "nigh"}, note="a search")
case("gate", "j3")
case("expected_starts", [("default", "j3")], http="GET job/j3/expected-start")
case("explain", "j3", cli="job explain j3", http="GET job/j3/explain")
case("explain", "wide", cli="job explain wide", http="GET job/wide/explain", note=LARGE)
case("validate", new_job, cli="job validate {file}", http="PUT validate/job", body=NEW_JOB)
case("plan", new_job, cli="job plan {file}", http="PUT job/{name}/plan", body=NEW_JOB)
case("mend_job", new_job, attrgetter("spec"))

# Changing jobs
case("submit", new_job, cli="job run {file}", http="PUT jobs", body=NEW_JOB)
case("submit", lambda t: job_from_api(t.after_change), cli="job run {file}", http="PUT jobs",
     body={"Job": attrgetter("after_change")}, note="after a node changed")
case("submit_all", lambda t: [new_job(t)])
case("place", new_job)
case("adopt", lambda t: job_from_api(varied_job(t.name, t.dice, CPU=100, MemoryMB=64)),
     node="{spare}")
case("evaluate", "wide", cli="eval create wide", http="PUT job/wide/evaluate", note=LARGE)
case("evaluate", "agent", cli="eval create agent", http="PUT job/agent/evaluate",
     note="a system job")
case("scale_job", "{job}", "main", 1, cli="job scale {job} main 1", http="PUT job/{job}/scale",
     body={"Target": {"Group": "main"}, "Count": 1})
case("note_scaling", "wide", "main", message="busy", http="PUT job/wide/scale",
     body={"Target": {"Group": "main"}, "Message": "busy"})
case("revert_job", "{job}", 0, cli="job revert {job} 0", http="PUT job/{job}/revert",
     body={"JobVersion": 0})
case("set_version_stable", "tagged", 0, http="PUT job/tagged/stable",
     body={"JobVersion": 0, "Stable": True})
case("tag_version", "tagged", "{name}", version=attrgetter("untagged"),
     cli="job tag apply --name {name} --version {untagged} tagged",
     http="PUT job/tagged/versions/{name}/tag", body={"Version": attrgetter("untagged")})
case("untag_version", "tagged", "{tag}", cli="job tag unset --name {tag} tagged",
     http="DELETE job/tagged/versions/{tag}/tag")
case("stop_job", "{job}", cli="job stop {job}", http="DELETE job/{job}")
case("stop_job", "{job}", purge=True, cli="job stop --purge {job}",
     http="DELETE job/{job}?purge=true", note="purging")
case("start_job", "{stopped_job}", cli="job start {stopped_job}")
case("job_elements", "{sweep}", cli="job status {sweep}", http="GET job/{sweep}/elements")
case("hold_job", "{sweep}", cli="job hold {sweep}", http="PUT job/{sweep}/hold")
case("release_job", "{held_sweep}", cli="job release {held_sweep}",
     http="PUT job/{held_sweep}/release")
case("retry_job", "{cancelled_sweep}", cli="job retry {cancelled_sweep}",
     http="PUT job/{cancelled_sweep}/retry")
case("cancel_allocation", "{element}", cli="alloc cancel {element}",
     http="PUT allocation/{element}/cancel")
case("dispatch", "parent", idempotency_token="{name}",
     cli="job dispatch --idempotency-token {name} parent",
     http="PUT job/parent/dispatch?idempotency_token={name}")
case("force_launch", "{launcher}", cli="job periodic force {launcher}",
     http="PUT job/{launcher}/periodic/force")

# Allocations and evaluations
case("allocation", "{alloc}", cli="alloc status {alloc}", http="GET allocation/{alloc}")
case("lookup_allocation", lambda t: t.alloc[:13])
case("allocations", cli="alloc list --all", http="GET allocations", whole=True)
case("allocations", "j0", cli="job allocs j0", http="GET job/j0/allocations", note="a job's")
case("allocations", eval_id="{eval}", cli="eval status {eval}",
     http="GET evaluation/{eval}/allocations", note="an evaluation's")
case("allocation_overview", 20, cli="alloc list", whole=True)
case("allocation_page", PAGE, http="GET allocations?per_page=20")
case("allocation_page", PAGE, job_id="wide", http="GET job/wide/allocations?per_page=20",
     note=LARGE)
case("allocation_index_page", PAGE, node_id="{node}")
case("node_allocations", "{node}", http="GET node/{node}/allocations")
case("last_allocation_change", node_id="{node}")
case("report", lambda t: [Report(t.alloc, "failed")], cli="alloc report --status failed {alloc}",
     http="PUT allocations/status", body={"Allocs": [{"ID": "{alloc}", "ClientStatus": "failed"}]})
case("stop_allocation", "{alloc}", cli="alloc stop {alloc}", http="PUT allocation/{alloc}/stop")
case("resize", "{alloc}", {"app": Resources(cpu=90, memory=60)})
case("evaluation", "{eval}", http="GET evaluation/{eval}")
case("lookup_evaluation", "{eval}")
case("related_evaluations", "{eval}", http="GET evaluation/{eval}?related=true")
case("open_evaluations", "j3")
case("evaluations", cli="eval list --all", http="GET evaluations", whole=True)
case("evaluations", "j0", cli="eval list --job j0", http="GET job/j0/evaluations", note="a job's")
case("evaluation_page", PAGE, cli="eval list", http="GET evaluations?per_page=20")

# Deployments
case("deployment", "{deployment}", cli="deployment status {deployment}",
     http="GET deployment/{deployment}")
case("lookup_deployment", "j0")
case("latest_deployment", "j0", cli="job deployments --latest j0", http="GET job/j0/deployment")
case("deployments", cli="deployment list --all", http="GET deployments", whole=True)
case("deployment_page", PAGE, cli="deployment list", http="GET deployments?per_page=20")
case("deployment_health", "{wide_deployment}", cli="deployment status {wide_deployment}",
     http="GET deployment/allocations/{wide_deployment}", note=LARGE, whole=True)
case("promote_deployment", "{deployment}", cli="deployment promote {deployment}",
     http="PUT deployment/promote/{deployment}", body={"All": True})
case("pause_deployment", "{deployment}", cli="deployment pause {deployment}",
     http="PUT deployment/pause/{deployment}", body={"Pause": True})
case("resume_deployment", "{paused}", cli="deployment resume {paused}",
     http="PUT deployment/pause/{paused}", body={"Pause": False})
case("fail_deployment", "{deployment}", cli="deployment fail {deployment}",
     http="PUT deployment/fail/{deployment}")
case("set_deployment_health", "{deployment}", lambda t: {t.canary: False},
     http="PUT deployment/allocation-health/{deployment}",
     body={"UnhealthyAllocationIDs": ["{canary}"]})

# Nodes
case("node", "{node}", cli="node status {node}", http="GET node/{node}")
case("find_node", "n0")
case("lookup_node", lambda t: t.node[:8])
case("nodes", cli="node status --all", http="GET nodes", whole=True)
case("node_page", PAGE, cli="node status", http="GET nodes?per_page=20")
case("node_usage", "{node}")
case("node_loads", whole=True)
case("usage_by_node", ["{node}"])
case("gpu_fragmentation", [TypicalTask(device=DeviceRequest("gpu", count=2))], whole=True)
case("register_nodes", lambda t: nodes_from_entries([t.entry]), cli="node register {file}",
     http="PUT nodes", body={"Nodes": [attrgetter("entry")]})
case("register_nodes", lambda t: nodes_from_entries([t.changed_entry]), cli="node register {file}",
     http="PUT nodes", body={"Nodes": [attrgetter("changed_entry")]}, note="other meta")
case("check_in", "{node}")
case("node_work", "{node}")
case("answer_logs", "{node}", [])
case("read_log", "{answered}", attrgetter("task"), timeout=0)
case("set_node_status", "{node}", "ready", cli="node set-status {node} ready",
     http="PUT node/{node}/status", body={"Status": "ready"}, note="a heartbeat")
case("set_node_status", "{node}", "down", cli="node set-status {node} down",
     http="PUT node/{node}/status", body={"Status": "down"}, note="a loss")
case("set_node_eligibility", "{node}", False, cli="node eligibility --disable {node}",
     http="PUT node/{node}/eligibility", body={"Eligibility": "ineligible"})
case("evaluate_node", "{node}", http="PUT node/{node}/evaluate")
case("plan_drain", ["{node}"], cli="node drain --enable --dry-run {node}")
case("drain_node", "{node}", cli="node drain --enable {node}", http="PUT node/{node}/drain",
     body={"DrainSpec": {}})
case("cancel_drain", "{draining_node}", cli="node drain --disable {draining_node}",
     http="PUT node/{draining_node}/drain", body={"MarkEligible": True})
case("match_nodes", ["*"])
case("book_window", ["{node}"], duration=timedelta(hours=1),
     cli="node drain --enable --for 1h {node}", http="PUT nodes/windows",
     body={"Nodes": ["{node}"], "Duration": 3600 * 10**9})
case("cancel_windows", ["{node}"], http="PUT nodes/windows/cancel", body={"Nodes": ["{node}"]})
case("disable_device", lambda turn: _with_cards(turn).id, _a_card)
case("enable_device", lambda turn: _with_cards(turn).id, _a_card)
case("purge_node", "{spare_node}", cli="node purge {spare_node}",
     http="PUT node/{spare_node}/purge")

# Namespaces, pools and volumes
case("namespace", "default", cli="namespace status default", http="GET namespace/default")
case("namespaces", cli="namespace list", http="GET namespaces")
case("apply_namespace", lambda t: Namespace(name=t.name), cli="namespace apply {name}",
     http="PUT namespace/{name}", body=NAME)
case("delete_namespace", "{namespace}", cli="namespace delete {namespace}",
     http="DELETE namespace/{namespace}")
case("create_token", "agent")
case("revoke_token", lambda t: t.token.token.id)
case("authenticate", lambda t: t.token.secret)
case("tokens")
case("has_had_tokens")
case("whoami")
case("node_pool", "default", cli="node pool info default", http="GET node/pool/default")
case("node_pools", cli="node pool list", http="GET node/pools")
case("apply_node_pool", lambda t: NodePool(name=t.name), cli="node pool apply {file}",
     http="PUT node/pools", body=NAME)
case("delete_node_pool", "{pool}", cli="node pool delete {pool}", http="DELETE node/pool/{pool}")
case("csi_volume", "v0", http="GET volume/csi/v0")
case("lookup_volume", "v0")
case("volume_status", lambda t: t.cluster.csi_volume("v0"), cli="volume status v0")
case("volumes", cli="volume status", http="GET volumes?type=csi", whole=True)
case("csi_volumes", whole=True)
case("host_volumes")
case("csi_plugins", http="GET plugins?type=csi")
case("register_volume", lambda t: CSIVolume(id=t.name, plugin_id="ebs"),
     http="PUT volume/csi/{name}", body={"Volumes": [{"ID": "{name}", "PluginID": "ebs"}]})
case("deregister_volume", "{volume}", cli="volume deregister {volume}",
     http="DELETE volume/csi/{volume}")

# Queues, topologies and capacity
case("queue", "q0")
case("queues")
case("queue_loads", whole=True)
case("reservations")
case("queue_status", cli="queue status", http="GET queues")
case("queue_status", "q0", cli="queue status q0", http="GET queue/q0", note="one queue")
case("apply_queues", lambda t: [Queue(name=t.name)], cli="queue apply {file}", http="PUT queues",
     body={"Queues": [NAME]})
case("apply_queues", topologies=lambda t: [racks(t.name)], cli="topology apply {file}",
     http="PUT queues", body={"Topologies": [NAME | {"Levels": [RACK]}]}, note="a topology")
case("delete_queue", "{queue}", cli="queue delete {queue}", http="DELETE queue/{queue}")
case("topology", "racks")
case("topologies", http="GET topologies")
case("topology_status", "racks", cli="topology status racks", http="GET topology/racks")
case("delete_topology", "{topology}", cli="topology delete {topology}",
     http="DELETE topology/{topology}")
case("capacity.config")
case("capacity.nodes")
case("capacity.status", cli="capacity status", http="GET capacity")
case("capacity.plan", cli="capacity plan", http="GET capacity/plan", whole=True)
case("capacity.apply", lambda t: t.stage.capacity(t.name), cli="capacity apply {file}",
     http="PUT capacity", body=lambda t: t.stage.capacity_json(t.name))
case("capacity.delete_array", "{array}", cli="capacity delete {array}",
     http="DELETE capacity/array/{array}")
case("capacity.delete_region", "{array}", cli="capacity delete --region {array}",
     http="DELETE capacity/region/{array}")
case("capacity.allocate", attrgetter("request"), whole=True)
case("capacity.release", "{granted}")
case("capacity.keep_alive", "{managed_node}", cli="capacity keep-alive {managed_node}",
     http="PUT capacity/node/{managed_node}/keep-alive")
case("capacity.simulate_boot", "{managed_node}", None)

# The store as a whole
case("scheduler_config", cli="operator scheduler get-config",
     http="GET operator/scheduler/configuration")
case("set_scheduler_config", lambda t: t.cluster.scheduler_config(),
     cli="operator scheduler set-config --scheduler-algorithm binpack",
     http="PUT operator/scheduler/configuration", body={"SchedulerAlgorithm": "binpack"},
     whole=True)
case("settle", cli="eval process")
case("commits", attrgetter("recent"), cli="events --index {recent}")
case("activity", attrgetter("recent"))
case("last_change", ["job"])
case("wait_for_change", 0)
case("wait", lambda turn: [turn.ended_job], cli="job wait {ended_job}")
case("job_progress", "{job}")
for bare in ("next_due", "is_overdue", "has_missed_deadline", "oldest_index", "now", "store_name"):
    case(bare)
case("usage", cli="usage", http="GET usage", whole=True)
case("usage_over_time", "q0", whole=True)
case("ledger", whole=True)
case("totals", http="GET metrics", whole=True)
case("check", cli="operator check", whole=True)
case("collect_garbage", cli="operator gc", http="PUT system/gc", whole=True)
case("past_job", "{collected}", cli="job status {collected}")
