"""Seeded nodes and jobs of which no two are alike, as node file entries and in Nomad's JSON."""

from random import Random
from typing import Any

from steppe.structs import Job

Json = dict[str, Any]


def varied_nodes(count: int, dice: Random, *, gpus: int = 0, start: int = 0) -> list[Json]:
    """Machines of five sizes in three datacenters, whose figures all differ a little."""
    entries = []
    for number in range(start, start + count):
        cores = dice.choice((32, 48, 64) if gpus else (8, 16, 32, 48, 64))
        entry = {
            "name": f"n{number}",
            "datacenter": f"dc{dice.randint(1, 3)}",
            "cores": cores,
            "cpu": cores * dice.randint(880, 1040),
            "memory": cores * 4096 - dice.randint(0, 700),
            "disk": dice.randint(100_000, 900_000),
            "attributes": {
                "cpu.arch": "arm64" if dice.random() < 0.3 else "amd64",
                "os.version": f"{dice.randint(20, 26)}.{dice.choice(('04', '10'))}",
            },
            "meta": {"rack": f"r{number % 50}", "storage": dice.choice(("nvme", "sata"))},
        }
        cards = {"vendor": "nvidia", "type": "gpu", "name": "A100", "count": gpus}
        entries.append(entry | {"devices": [cards]} if gpus else entry)
    return entries


def plain_job(name: str, count: int = 1, kind: str = "batch", **resources: Any) -> Json:
    """A job of one group and one task, for the uniform best cases and as a start for others."""
    wanted = {"CPU": 500, "MemoryMB": 512} | resources
    task = {"Name": "app", "Driver": "docker", "Config": {"image": "app"}, "Resources": wanted}
    group = {"Name": "main", "Count": count, "Tasks": [task]}
    return {"ID": name, "Name": name, "Type": kind, "TaskGroups": [group]}


def gpus(count: int) -> list[Json]:
    return [{"Name": "nvidia/gpu", "Count": count}]


def varied_job(
    name: str,
    dice: Random,
    count: int = 1,
    kind: str = "batch",
    *,
    picky: bool = True,
    **resources: Any,
) -> Json:
    """A job with its own size, image and environment. If `picky`, half refuse some nodes.

    A service also has a second task, ports, and one rule about where its allocations go.
    """
    size = {"CPU": dice.randint(100, 1500), "MemoryMB": dice.randint(128, 4096)}
    job = plain_job(name, count, kind, **size | resources)
    (group,) = job["TaskGroups"]
    (task,) = group["Tasks"]
    task["Config"] = {"image": f"{name}:{dice.getrandbits(32):x}"}
    task["Env"] = {f"SETTING_{n}": f"{dice.getrandbits(64):x}" for n in range(dice.randint(2, 8))}
    job["Meta"] = {"team": f"team{dice.randint(1, 40)}"}
    if picky and dice.random() < 0.5:
        job["Constraints"] = [
            _rule("${attr.cpu.arch}", "=", "amd64"),
            _rule("${attr.os.version}", "version", f">= {dice.randint(20, 23)}"),
        ]
    if kind == "service":
        small = {"CPU": dice.randint(40, 200), "MemoryMB": dice.randint(32, 128)}
        group["Tasks"].append(task | {"Name": "logs", "Resources": small})
        group["Networks"] = [{"DynamicPorts": [{"Label": "web"}, {"Label": "metrics"}]}]
        wishes = {
            "Spreads": {"Attribute": "${node.datacenter}", "Weight": 100},
            "Affinities": _rule("${meta.storage}", "=", "nvme") | {"Weight": 60},
            "Constraints": _rule("", "distinct_hosts", "true"),
        }
        wish = dice.choice([*wishes])
        group[wish] = [wishes[wish]]
    return job


def picky_first(jobs: list[Job]) -> list[Job]:
    """Order jobs so that all fit. Those that take any node would fill the few that others need."""
    return sorted(jobs, key=lambda job: (not job.constraints, not job.groups[0].constraints))


def _rule(left: str, operator: str, right: str) -> Json:
    return {"LTarget": left, "Operand": operator, "RTarget": right}
