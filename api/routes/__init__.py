"""Nomad's `/v1` routes, a module for each subject."""

from importlib import import_module

# Routes are tried in order. An executor's are asked for most, and `node/pools` precedes `node/ID`.
_SUBJECTS = (
    *("executor", "scopes", "nodes", "jobs", "job_changes", "allocs", "queues", "capacity"),
    *("deployments", "volumes", "usage", "system", "agent", "absent"),
)
ROUTES = sorted(
    (route for each in _SUBJECTS for route in import_module(f".{each}", __name__).routes),
    # An ID may hold slashes, so `job/ID/summary` must be tried before `job/ID`.
    key=lambda route: route.path.endswith(":path}"),
)
