"""All that a store's public reads give, as JSON, and how a later reading may differ from it."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from enum import Enum

import attrs

from steppe.control.values import maybe

_CLASS = "$class"


def record(cluster):
    jobs, nodes = cluster.jobs(namespace="*"), cluster.nodes()
    lists = ("allocations", "evaluations", "deployments", "csi_volumes", "host_volumes")
    others = ("namespaces", "node_pools", "queues", "topologies", "reservations", "csi_plugins")
    return _plain(
        {
            "index": cluster.index,
            "nodes": nodes,
            "node_allocations": {
                each.name: [alloc.id for alloc in cluster.node_allocations(each.id)]
                for each in nodes
            },
            "jobs": {f"{each.namespace}/{each.id}": _job(cluster, each) for each in jobs},
            **{name: getattr(cluster, name)(namespace="*") for name in lists},
            **{name: getattr(cluster, name)() for name in others},
            "queue_resources": {each.queue.name: each.resources for each in cluster.queue_status()},
            "scheduler_config": cluster.scheduler_config(),
            "capacity_config": cluster.capacity.config(),
            "managed_nodes": cluster.capacity.status().nodes,
            "tokens": cluster.tokens(),
            "ledger": cluster.ledger(),
            "past_job": maybe(cluster.past_job, "bygone"),
            "next_due": cluster.next_due(),
            "commits": cluster.commits(limit=cluster.index),
        }
    )


def _job(cluster, job):
    where = {"namespace": job.namespace}
    versions = cluster.job_versions(job.id, **where)
    return {
        "job": job,
        "versions": versions,
        "sources": [cluster.job_source(job.id, each.version, **where) for each in versions],
        "summary": cluster.job_summary(job.id, **where),
        "scaling_events": cluster.scaling_events(job.id, **where),
    }


def _plain(value):
    """Fields at their defaults are written too, as a store leaves those out."""
    if attrs.has(kind := type(value)):
        names = [each.name for each in attrs.fields(kind) if not each.name.startswith("_")]
        return {_CLASS: kind.__name__} | {name: _plain(getattr(value, name)) for name in names}
    if hasattr(value, "_asdict"):
        return {_CLASS: kind.__name__} | _plain(value._asdict())
    match value:
        case Enum():
            return value.value
        case Mapping():
            return {str(key): _plain(each) for key, each in value.items()}
        case set() | frozenset():
            return sorted(map(_plain, value))
        case list() | tuple():
            return [_plain(each) for each in value]
        case datetime():
            return value.isoformat()
        case timedelta():
            return f"{value.total_seconds()}s"
        case bytes():
            return f"0x{value.hex()}"
    return value


def differences(recorded, found, path=""):
    """A value may have gained fields. Nothing else may differ."""
    if isinstance(recorded, dict) and isinstance(found, dict):
        for key, each in recorded.items():
            if key in found:
                yield from differences(each, found[key], f"{path}.{key}")
            else:
                yield f"{path}.{key} is gone"
        if _CLASS not in recorded:
            yield from (f"{path}.{key} is new" for key in found if key not in recorded)
    elif isinstance(recorded, list) and isinstance(found, list):
        if len(recorded) != len(found):
            yield f"{path} had {len(recorded)} items, and has {len(found)}"
        for at, pair in enumerate(zip(recorded, found, strict=False)):
            yield from differences(*pair, f"{path}[{at}]")
    elif (type(recorded), recorded) != (type(found), found):
        yield f"{path} was {recorded!r}, and is {found!r}"
