"""What the tests of jobs over time share."""

from datetime import timedelta

from attrs import evolve

from steppe import mock
from steppe.control import ManualClock
from steppe.scheduler import BatchScheduler, GenericScheduler, SysbatchScheduler, SystemScheduler
from steppe.structs import DisconnectStrategy, ReschedulePolicy, UpdateStrategy

UNNEEDED = "alloc not needed due to job update"
UPDATING = "alloc is being updated due to job update"
TAINTED = "alloc not needed as node is tainted"
LOST = "alloc is lost since its node is down"
MIGRATING = "alloc is being migrated"
RESCHEDULED = "alloc was rescheduled because it failed"
RECONNECTED = "alloc not needed due to disconnected client reconnect"

AT_ONCE = UpdateStrategy(max_parallel=0)
"""An update block that asks for no deployment."""
START = ManualClock().now()
SCHEDULERS = {
    "service": GenericScheduler,
    "batch": BatchScheduler,
    "system": SystemScheduler,
    "sysbatch": SysbatchScheduler,
}


def seconds(number):
    return timedelta(seconds=number)


def ids(values):
    return {each.id for each in values}


def indexes(allocs):
    return sorted(each.index for each in allocs)


def statuses(alloc):
    return alloc.desired_status, alloc.client_status


def fate(harness, alloc):
    """The desired status, the client status and the reason, as they are stored now."""
    stored = harness.state.allocation(alloc.id)
    return *statuses(stored), stored.desired_description


def service(count=1, **group):
    """The job `app`, each allocation of which takes 500 MHz."""
    return mock.with_group(mock.job(id="app"), count=count, **group)


def batch(count=1, **group):
    return mock.with_group(mock.batch_job(id="app"), count=count, **group)


def changed(job):
    """A version that running tasks would notice."""
    return mock.with_task(job, config={"command": "/bin/other"})


def touched(job):
    """A version that they would not."""
    return evolve(job, priority=job.priority - 1)


def retries(attempts, delay=5, interval=3600, **fields):
    return ReschedulePolicy(
        attempts=attempts, delay=seconds(delay), interval=seconds(interval), **fields
    )


def patient(lost_after=3600, **fields):
    return DisconnectStrategy(lost_after=seconds(lost_after), **fields)


def store_nodes(harness, count, **fields):
    return harness.state.upsert_nodes(mock.node(**fields) for _ in range(count))


def add_nodes(harness, *names, **fields):
    harness.cluster.register_nodes(mock.node(name=name, **fields) for name in names)
    harness.settle()


def set_status(harness, node, status):
    harness.cluster.set_node_status(node, status)
    harness.settle()


def report(harness, allocs, status):
    harness.report(allocs, status)
    harness.settle()


def live(harness):
    """The allocations of `app` that are not terminal, by index."""
    return sorted(harness.allocs("app"), key=lambda each: each.index)


def run(harness, job):
    harness.cluster.submit(job)
    harness.settle()
    return live(harness)


def deploy(harness, job):
    """Run a job, and report its allocations running and healthy."""
    harness.report(run(harness, job), "running", healthy=True)
    harness.settle()
    return live(harness)


def held(job, node, **fields):
    """An allocation of a stored job, as if it had been placed on the node."""
    make = mock.sysbatch_alloc if job.type == "sysbatch" else mock.alloc
    return make(job=job, node_id=node.id, node_name=node.name, **fields)


def process(harness, job, trigger="job-register", scheduler=None, **fields):
    """Run one evaluation, which must be updated exactly once, to `complete`."""
    before = len(harness.evals)
    evaluation = mock.evaluation(job, trigger, **fields)
    done = harness.process(scheduler or SCHEDULERS[job.type], evaluation)
    assert [(e.id, e.status) for e in harness.evals[before:]] == [(evaluation.id, "complete")]
    return done


def assert_at_rest(harness, job=None):
    """Another evaluation changes no allocation, and sets no further timer."""
    job = job or harness.state.job("app")
    plans, created = len(harness.plans), len(harness.created_evals)
    process(harness, job)
    assert harness.plans[plans:] == []
    assert [each for each in harness.created_evals[created:] if each.status != "blocked"] == []
