"""Nomad's `/v1` routes, a module for each subject."""

from . import (
    absent,
    agent,
    allocs,
    capacity,
    deployments,
    executor,
    job_changes,
    jobs,
    nodes,
    policies,
    queues,
    scopes,
    system,
    volumes,
)

_MODULES = (
    executor,  # routes are tried in order, and these are asked for most
    scopes,  # `node/pools` must come before `node/ID`
    nodes,
    jobs,
    job_changes,
    allocs,
    queues,
    capacity,
    deployments,
    volumes,
    policies,
    system,
    agent,
    absent,
)

ROUTES = sorted(
    (route for module in _MODULES for route in module.routes),
    # An ID may hold slashes, so `job/ID/summary` must be tried before `job/ID`.
    key=lambda route: route.path.endswith(":path}"),
)
