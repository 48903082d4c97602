"""What the tests of deployments share. The job is always `app`, and its first group `web`."""

from attrs import evolve

from steppe import mock
from steppe.structs import UpdateStrategy

from .lifecycle import live, service

RUNNING = "running", "Deployment is running"
MANUAL = "running", "Deployment is running but requires manual promotion"
AUTOMATIC = "running", "Deployment is running pending automatic promotion"
PAUSED = "paused", "Deployment is paused"
SUCCESSFUL = "successful", "Deployment completed successfully"
UNHEALTHY = "failed", "Failed due to unhealthy allocations"
LATE = "failed", "Failed due to progress deadline"
MARKED = "failed", "Deployment marked as failed"


def web(count=3, image=0, group=None, **update):
    """Another `image` is a destructive change."""
    job = service(count, update=UpdateStrategy(**update), **(group or {}))
    return mock.with_task(job, config={"image": image})


def agent(image=0, cpu=500, group=None, **update):
    job = mock.with_group(mock.system_job(id="app"), update=UpdateStrategy(**update), **group or {})
    return mock.with_resources(mock.with_task(job, config={"image": image}), cpu=cpu)


def with_api(first, second):
    """The group of the second job joins the first, as `api`."""
    return evolve(first, groups=[*first.groups, evolve(second.groups[0], name="api")])


def latest(harness):
    return harness.cluster.deployments("app")[-1]


def state(harness):
    deployment = latest(harness)
    return deployment.status, deployment.status_description


def progress(harness, group="web"):
    return latest(harness).groups[group]


def versions(harness, group="web"):
    """Those of the live allocations, by index, with a `c` after a canary's."""
    allocs = (each for each in live(harness) if each.group == group)
    return " ".join(f"{each.job.version}{'c' * each.canary}" for each in allocs)


def by_node(harness):
    allocs = sorted(live(harness), key=lambda each: each.node_name)
    return " ".join(f"{a.node_name}{a.job.version}{'*' * a.canary}" for a in allocs)


def undecided(harness):
    return [each for each in live(harness) if each.healthy is None]


def canaries(harness):
    return [each for each in live(harness) if each.canary]


def judge(harness, allocs=None, healthy=True):
    """Give the executor's verdict, by default on all that have none."""
    harness.report(undecided(harness) if allocs is None else allocs, "running", healthy)
    harness.settle()


def finish(harness):
    while undecided(harness):
        judge(harness)


def start(harness, job):
    harness.submit(job)
    harness.settle()


def establish(harness, job):
    """Roll a version out to its end, and return its allocations."""
    start(harness, job)
    finish(harness)
    assert state(harness) == SUCCESSFUL
    return live(harness)


def steer(harness, action, **options):
    """Promote, pause, resume or fail the latest deployment."""
    update = getattr(harness.cluster, f"{action}_deployment")(latest(harness).id, **options)
    harness.settle()
    return update


def notes(harness, group="web"):
    label = f"deployment {latest(harness).id[:8]}"
    found = harness.cluster.explain("app").group(group).notes
    return [each.replace(label, "deployment") for each in found]
