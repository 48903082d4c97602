"""Jobs to and from Nomad's API JSON."""

from collections.abc import Mapping
from typing import Any

from . import defaults, nomad_json
from .errors import InvalidJob
from .faults import brief
from .job import Gang, Job, JobType, Network, Periodic, TaskGroup
from .nomad_json import fields_of, lookup, read_never, read_value, without_unset, write, write_never
from .reading import expect

Plain = dict[str, Any]


def job_from_api(plain: Mapping[str, Any]) -> Job:
    """Read a job, with or without its `Job` wrapper, and fill in the defaults.

    Raises InvalidJob if fields have the wrong type. `validate_job` judges their values.
    """
    body = lookup(plain, "Job") or plain
    name = given if isinstance(given := lookup(body, "ID"), str) else ""
    return defaults.with_defaults(read_value(body, Job, f'job "{brief(name)}"', InvalidJob))


def _layered(*blocks: Any) -> Any:
    """Merge blocks field by field, the last winning. A non-object is left for the reader."""
    merged: Plain = {}
    for block in blocks:
        if isinstance(block, Mapping):
            merged |= {key: value for key, value in fields_of(block).items() if value != ""}
        elif block is not None:
            return block
    return merged


def _each_object(items: Any, change: nomad_json.Reshape) -> Any:
    if not isinstance(items, list):
        return items
    return [change(fields_of(each)) if isinstance(each, Mapping) else each for each in items]


def _read_job(job: Plain) -> Plain:
    """A group's block overrides the job's, which overrides the defaults of the job's type."""
    kind = next((each for each in JobType if each == job.get("type")), JobType.SERVICE)
    # A stored job with no update block of its own is written with a `MaxParallel` of 0.
    if kind.finishes and not lookup(job, "update", "MaxParallel"):
        job.pop("update", None)

    def read_group(group: Plain) -> Plain:
        for key, inherited, default in [
            ("update", job.get("update"), None),
            ("migrate", job.get("migrate"), None),
            ("reschedulepolicy", job.get("reschedule"), defaults.reschedule_policy(kind)),
        ]:
            if inherited is not None or key in group:
                group[key] = _layered(write(default), inherited, group.get(key))
        restart = _layered(write(defaults.restart_policy(kind)), group.get("restartpolicy"))
        tasks = _each_object(group.get("tasks", []), lambda task: read_task(task, restart))
        return group | {"restartpolicy": restart, "tasks": tasks}

    def read_task(task: Plain, restart: Any) -> Plain:
        return task | {"restartpolicy": _layered(restart, task.get("restartpolicy"))}

    if not job.get("datacenters"):
        job.pop("datacenters", None)
    return job | {"taskgroups": _each_object(job.get("taskgroups", []), read_group)}


def _read_group(group: Plain) -> Plain:
    if "count" not in group and (least := lookup(group, "scaling", "Min")) is not None:
        group["count"] = least
    if isinstance(volumes := group.get("volumes"), Mapping):
        group["volumes"] = {key: _layered({"Name": key}, each) for key, each in volumes.items()}
    return group


def _read_network(network: Plain) -> Plain:
    lists = (network.get(key, []) for key in ("reservedports", "dynamicports"))
    static, dynamic = (expect(each, list, "given its ports in lists") for each in lists)
    return network | {"ports": static + _each_object(dynamic, lambda port: port | {"value": 0})}


def _write_network(network: Plain) -> Plain:
    ports = network.pop("Ports") or []
    return network | {
        "ReservedPorts": [port for port in ports if port["Value"]] or None,
        "DynamicPorts": [port for port in ports if not port["Value"]] or None,
    }


def _read_periodic(periodic: Plain) -> Plain:
    if periodic.get("spec") and periodic.get("specs"):
        raise ValueError("give cron or crons, not both")
    return periodic | ({"specs": [periodic["spec"]]} if periodic.get("spec") else {})


def _write_job(job: Plain) -> Plain:
    job = without_unset(job, nomad_json.OPTIONAL_IN_JOB)
    return job | {"SubmitTime": job["SubmitTime"] or 0, "StatusDescription": ""}


nomad_json.reshapers |= {
    Job: _read_job,
    TaskGroup: _read_group,
    Network: _read_network,
    Periodic: _read_periodic,
    Gang: lambda gang: {key: read_never(value) for key, value in gang.items()},
}
nomad_json.writers |= {
    Job: _write_job,
    TaskGroup: lambda group: without_unset(group, nomad_json.OPTIONAL_IN_GROUP),
    Gang: lambda gang: {"Grace": write_never(gang["Grace"])},
    Network: _write_network,
    Periodic: lambda periodic: periodic | {"Spec": "", "SpecType": "cron"},
}
