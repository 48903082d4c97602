"""The cluster as a whole: its configuration, search and garbage."""

import re
from collections.abc import Callable, Iterable
from datetime import timedelta
from itertools import islice
from typing import Any

import attrs

from ...control import Cluster
from ...control.values import Paging
from ...structs.codec.nomad_json import write
from ...structs.errors import brief
from ...structs.fields import JsonObject, field, other_than, unused
from ...structs.nomad.api_allocs import Json
from ...structs.nomad.api_settings import changed_usage, scheduler_config_json
from ...structs.settings import Algorithm, SchedulerConfig
from ..calls import Call, HttpError, RequestBody
from ..routing import PUT, Routes
from .jobs import policies_in

routes = Routes()
_MOST_MATCHES = 20
_CONFIGURATION = "operator/scheduler/configuration"
_QUERY_OPTIONS = ("AllowStale", "WaitIndex", "WaitTime", "Params", "Headers", "AuthToken")
"""Nomad's clients put these in a search's body."""


class _Preemption(JsonObject, json_paths=True):
    system_scheduler_enabled: bool = False
    sys_batch_scheduler_enabled: bool = False
    service_scheduler_enabled: bool = False
    batch_scheduler_enabled: bool = False


class _Usage(JsonObject, json_paths=True):
    enabled: bool | None = None
    window: timedelta | None = None
    half_life: timedelta | None = None
    k: float | None = None


class _Settings(RequestBody, ignored=["CreateIndex", "ModifyIndex"]):
    scheduler_algorithm: Algorithm | None = None
    memory_oversubscription_enabled: bool | None = None
    preemption_config: _Preemption | None = None
    default_queue: Any = None
    """Not `str`, which would take "" for absent."""
    reclaim_margin: float | None = None
    max_moves: int | None = None
    search_budget: int | None = None
    usage: _Usage = _Usage()
    ledger_retention: timedelta | None = None
    node_limit_for_feasibility_checks: Any = unused("has no effect: Steppe ranks every node")
    pause_eval_broker: bool = field(False, other_than(True, "is not supported"))
    reject_job_registration: bool = field(False, other_than(True, "is not supported"))
    scheduler_config: Any = field(None, lambda given: "send what is inside it" if given else None)


class _Search(RequestBody, ignored=_QUERY_OPTIONS):
    prefix: str = ""
    context: str = "all"


@routes.read(_CONFIGURATION, "scheduler_config")
def configuration(call: Call, cluster: Cluster) -> Json:
    """Read the scheduler's configuration."""
    return scheduler_config_json(cluster.scheduler_config()) | {"Index": call.index}


@routes.write(_CONFIGURATION, ["cas"])
def configure(call: Call, cluster: Cluster, body: _Settings) -> Json:
    """Change the scheduler's configuration. Steppe's own settings are kept if they are left out."""
    call.require_body()
    current, usage = cluster.scheduler_config(), body.usage
    policy = changed_usage(current.usage, usage.enabled, usage.window, usage.half_life, usage.k)
    names = ("default_queue", "reclaim_margin", "max_moves", "search_budget", "ledger_retention")
    own = {name: value for name in names if (value := getattr(body, name)) is not None}
    if updated := call.number("cas") in (None, current.modify_index or 1):
        cluster.set_scheduler_config(attrs.evolve(_with_nomads(current, body), usage=policy, **own))
    return {"Updated": updated}


def _with_nomads(config: SchedulerConfig, body: _Settings) -> SchedulerConfig:
    """Take Nomad's own settings. As there, any of them replaces all, and turns the others off."""
    given = body.scheduler_algorithm, body.memory_oversubscription_enabled, body.preemption_config
    if given == (None, None, None):
        return config
    preempt = body.preemption_config or _Preemption()
    return attrs.evolve(
        config,
        algorithm=body.scheduler_algorithm or Algorithm.BINPACK,
        memory_oversubscription=bool(body.memory_oversubscription_enabled),
        preempt_system=preempt.system_scheduler_enabled,
        preempt_sysbatch=preempt.sys_batch_scheduler_enabled,
        preempt_service=preempt.service_scheduler_enabled,
        preempt_batch=preempt.batch_scheduler_enabled,
    )


@routes.work("system/gc")
def collect(_: Call, cluster: Cluster) -> Json:
    """Collect the garbage."""
    return write(cluster.collect_garbage())


@routes.constant("system/reconcile/summaries", PUT)
def reconcile_summaries(_: Call) -> None:
    """Do nothing: summaries are written with the allocations that they count, and cannot drift."""


def _finders(cluster: Cluster, at: Paging) -> dict[str, Callable[[], Iterable[str]]]:
    """Give, by Nomad's name for each kind, what finds the IDs that may have the prefix."""
    # Every job must be read for its policies, whose IDs are UUIDs.
    policies = policies_in(cluster, at.namespace) if re.fullmatch("[0-9a-f-]*", at.prefix) else ()
    return {
        "jobs": lambda: (each.job.id for each in cluster.job_page(at).items.values()),
        "allocs": lambda: (each.id for each in cluster.allocation_page(at).items.values()),
        "evals": lambda: (each.id for each in cluster.evaluation_page(at).items.values()),
        "deployment": lambda: (each.id for each in cluster.deployment_page(at).items.values()),
        "nodes": lambda: (each.id for each in cluster.node_page(at).items.values()),
        "node_pools": lambda: (each.name for each in cluster.node_pools()),
        "namespaces": lambda: (each.name for each in cluster.namespaces()),
        "plugins": cluster.csi_plugins,
        "volumes": lambda: (each.id for each in cluster.csi_volumes(namespace=at.namespace)),
        "host_volumes": lambda: (each.id for each in cluster.host_volumes(namespace=at.namespace)),
        "scaling_policy": lambda: (each["ID"] for each in policies),
        "vars": list,
    }


@routes.work("search")
def search(call: Call, cluster: Cluster, body: _Search) -> Json:
    """Find the IDs that have a prefix."""
    namespace, most = call.namespace_of("the search", body.namespace), _MOST_MATCHES + 1
    with cluster.reading() as view:
        finders = _finders(view, Paging(namespace=namespace, prefix=body.prefix, size=most))
        if (context := body.context) != "all" and context not in finders:
            raise HttpError(f'Context must be all, {", ".join(finders)}; got "{brief(context)}"')
        matches = {
            kind: list(islice((each for each in find() if each.startswith(body.prefix)), most))
            for kind, find in finders.items()
            if context in ("all", kind)
        }
    return {
        "Matches": {kind: ids[:_MOST_MATCHES] or None for kind, ids in matches.items()},
        "Truncations": {kind: len(ids) > _MOST_MATCHES for kind, ids in matches.items()},
    }
