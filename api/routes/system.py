"""The cluster as a whole: its configuration, search and garbage."""

from collections.abc import Callable, Iterable
from itertools import islice

import attrs

from ...control import Cluster
from ...state.snapshot import Snapshot
from ...state.tables import listing
from ...structs import Algorithm, SchedulerConfig
from ...structs.codec.key_check import Key, keys
from ...structs.codec.nomad.api_allocs import Json
from ...structs.codec.nomad.api_settings import scheduler_config_json
from ...structs.codec.nomad.nomad_json import lookup, write
from ...structs.codec.nomad.setting_json import changed_usage
from ...structs.validation.faults import Faults, brief
from ..calls import Call, Fields, Refusal
from ..intake import body
from ..routing import PUT, Routes
from .policies import policies_in

routes = Routes()
_MOST_MATCHES = 20
_QUERY_OPTIONS = ("AllowStale", "WaitIndex", "WaitTime", "Params", "Headers", "AuthToken")
"""Nomad's clients put these in a search's body."""
_CONFIGURATION = "operator/scheduler/configuration"
_NOMADS = ("SchedulerAlgorithm", "MemoryOversubscriptionEnabled", "PreemptionConfig")
_PREEMPTION = keys(
    *(f"{kind}SchedulerEnabled" for kind in ("System", "SysBatch", "Service", "Batch"))
)
_SETTINGS = body(
    *_NOMADS,
    Key("PreemptionConfig", _PREEMPTION),
    *("DefaultQueue", "ReclaimMargin", "MaxMoves", "SearchBudget"),
    Key("Usage", keys("Enabled", "Window", "HalfLife", "K")),
    Key("NodeLimitForFeasibilityChecks", unused="has no effect: Steppe ranks every node"),
    *("PauseEvalBroker", "RejectJobRegistration", "SchedulerConfig", "CreateIndex", "ModifyIndex"),
)


@routes.read(_CONFIGURATION, "scheduler_config")
def configuration(call: Call, snapshot: Snapshot) -> Json:
    return scheduler_config_json(snapshot.scheduler_config()) | {"Index": call.index}


@routes.write(_CONFIGURATION, _SETTINGS, ["cas"])
def configure(call: Call, cluster: Cluster) -> Json:
    given, current = call.required_body, cluster.scheduler_config()
    config = _with_sharing(_with_nomads(current, given), given)
    if updated := call.number("cas") in (None, current.modify_index or 1):
        cluster.set_scheduler_config(config)
    return {"Updated": updated}


def _with_sharing(config: SchedulerConfig, given: Fields) -> SchedulerConfig:
    """Nomad's clients know none of these, so what is left out is kept."""
    usage = given.object("Usage")
    settings = {
        "default_queue": given.get("DefaultQueue", str),
        "reclaim_margin": given.real("ReclaimMargin"),
        "max_moves": given.get("MaxMoves", int),
        "search_budget": given.get("SearchBudget", int),
    }
    times = usage.duration("Window"), usage.duration("HalfLife")
    policy = changed_usage(config.usage, usage.get("Enabled", bool), *times, usage.real("K"))
    return attrs.evolve(
        config, usage=policy, **{k: v for k, v in settings.items() if v is not None}
    )


def _with_nomads(config: SchedulerConfig, given: Fields) -> SchedulerConfig:
    """As in Nomad, a request with any of these replaces all, so what is left out is turned off."""
    faults, preempt = Faults(), given.object("PreemptionConfig")
    algorithm = given.text("SchedulerAlgorithm") or Algorithm.BINPACK
    faults.one_of("SchedulerAlgorithm", algorithm, list(Algorithm))
    for name in ("PauseEvalBroker", "RejectJobRegistration"):
        faults.refuse(given.flag(name), name, "is not supported")
    faults.refuse(
        lookup(given.plain, "SchedulerConfig"), "SchedulerConfig", "send what is inside it"
    )
    faults.raise_any("the configuration")
    if all(lookup(given.plain, name) is None for name in _NOMADS):
        return config
    return attrs.evolve(
        config,
        algorithm=Algorithm(algorithm),
        memory_oversubscription=given.flag("MemoryOversubscriptionEnabled"),
        preempt_system=preempt.flag("SystemSchedulerEnabled"),
        preempt_sysbatch=preempt.flag("SysBatchSchedulerEnabled"),
        preempt_service=preempt.flag("ServiceSchedulerEnabled"),
        preempt_batch=preempt.flag("BatchSchedulerEnabled"),
    )


@routes.work("system/gc", body())
def collect(_: Call, cluster: Cluster) -> Json:
    return write(cluster.collect_garbage())


@routes.constant("system/reconcile/summaries", PUT)
def reconcile_summaries(_: Call) -> None:
    """Summaries are written with the allocations that they count, so they cannot drift."""


def _finders(snapshot: Snapshot, at: listing.Window) -> dict[str, Callable[[], Iterable[str]]]:
    """By Nomad's name for each kind, the IDs that may have the prefix."""
    space = at.namespace
    return {
        "jobs": lambda: (job.id for job, _ in listing.jobs(snapshot, at, None)),
        "allocs": lambda: (row.id for _, row in listing.allocations(snapshot, at, None)),
        "evals": lambda: (each.id for _, each in listing.evaluations(snapshot, at, None)),
        "deployment": lambda: (each.id for _, each in listing.deployments(snapshot, at, None)),
        "nodes": lambda: snapshot.ids_starting("node", at.prefix, _MOST_MATCHES + 1),
        "node_pools": lambda: (each.name for each in snapshot.node_pools()),
        "namespaces": lambda: (each.name for each in snapshot.namespaces()),
        "plugins": snapshot.csi_plugins,
        "volumes": lambda: (each.id for each in snapshot.csi_volumes(namespace=space)),
        "host_volumes": lambda: (each.id for each in snapshot.host_volumes(namespace=space)),
        "scaling_policy": lambda: (each["ID"] for each in policies_in(snapshot, space)),
        "vars": list,
    }


@routes.work("search", body("Prefix", "Context", *_QUERY_OPTIONS))
def search(call: Call, cluster: Cluster) -> Json:
    prefix, context = call.body.text("Prefix"), call.body.text("Context") or "all"
    with cluster._engine.snapshot() as snapshot:
        finders = _finders(snapshot, listing.Window(call.namespace_of("the search"), prefix))
        if context != "all" and context not in finders:
            raise Refusal(f'Context must be all, {", ".join(finders)}; got "{brief(context)}"')
        matches = {
            kind: list(islice((i for i in find() if i.startswith(prefix)), _MOST_MATCHES + 1))
            for kind, find in finders.items()
            if context in ("all", kind)
        }
    return {
        "Matches": {kind: ids[:_MOST_MATCHES] or None for kind, ids in matches.items()},
        "Truncations": {kind: len(ids) > _MOST_MATCHES for kind, ids in matches.items()},
    }
