"""What Nomad's client makes of a job that has Steppe's own fields."""

import copy

OWN = {"Queue": "team", "Preemptible": False, "MaxRuntime": 3600 * 10**9, "Gang": {"Grace": -1}}
CARDS = [{"Name": "gpu", "Millicores": 250, "MemoryMB": 1024}, {"Name": "gpu", "Tiles": 1}]


def own_job(name="train"):
    resources = {"Devices": CARDS, "Named": {"cad": 1}}
    task = {"Name": "t", "Driver": "exec", "Resources": resources}
    group = {"Name": "g", "Count": 2, "MinCount": 1, "MaxRunDuration": 10**12, "Tasks": [task]}
    return {"ID": name, "Type": "batch", "TaskGroups": [group]} | OWN


def through_nomads_types(plain):
    """Its types lack Steppe's fields, and have a few of their own."""
    job = copy.deepcopy(plain) | {"NomadTokenID": None}
    parts = [(job, [*OWN, "Topology"])]
    for group in job["TaskGroups"]:
        parts.append((group, ["MinCount", "Topology", "MaxRunDuration"]))
        for resources in (task["Resources"] for task in group["Tasks"]):
            parts.append((resources, ["Named"]))
            parts += [(each, ["Millicores", "MemoryMB", "Tiles"]) for each in resources["Devices"]]
    for part, keys in parts:
        for key in keys:
            part.pop(key, None)
    return job
