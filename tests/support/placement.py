"""Short ways to set up a placement and to read its result."""

from itertools import count as numbers

from steppe import mock
from steppe.structs import (
    Constraint,
    EphemeralDisk,
    Job,
    Network,
    Port,
    Resources,
    SchedulerConfig,
    Task,
    TaskGroup,
)

DISTINCT_HOSTS = Constraint(operator="distinct_hosts")
_SERIAL = numbers()


def add_nodes(harness, **nodes):
    """Each keyword names a mock node, with 3,900 MHz and 7,936 MB, and gives its other fields."""
    made = [mock.node(name=name, id=name, **fields) for name, fields in nodes.items()]
    return harness.cluster.register_nodes(made)


def with_values(harness, **values):
    """Nodes whose `${meta.x}` has these values, or is missing for None."""
    meta = {name: {} if x is None else {"x": x} for name, x in values.items()}
    return add_nodes(harness, **{name: {"meta": each} for name, each in meta.items()})


def task(name="app", lifecycle=None, **resources):
    size = {"memory": 256} | ({} if "cores" in resources else {"cpu": 500})
    return Task(
        name=name, driver="exec", lifecycle=lifecycle, resources=Resources(**size | resources)
    )


def group(name="main", count=1, *, ports=(), disk=300, tasks=None, **fields):
    """Keywords that a group does not have go to its one task's resources."""
    asked = {key: fields.pop(key) for key in list(fields) if hasattr(Resources(), key)}
    networks = [Network(ports=ports)] if ports else asked.pop("networks", ())
    return TaskGroup(
        name=name,
        count=count,
        tasks=tasks or [task(**asked)],
        disk=disk if isinstance(disk, EphemeralDisk) else EphemeralDisk(size=disk),
        networks=networks,
        **fields,
    )


def job(*groups, **fields):
    return Job(**{"id": f"job-{next(_SERIAL)}", "groups": groups or [group()]} | fields)


def static(number, label="http", **fields):
    return Port(label, number, **fields)


def only_on(name):
    return [Constraint("${node.unique.name}", "=", name)]


def configure(harness, **settings):
    harness.cluster.set_scheduler_config(SchedulerConfig(**settings))


def run(harness, submitted):
    """Register a job and settle. Returns its live allocations, by group, index and node."""
    harness.cluster.submit(submitted)
    harness.settle()
    return sorted(harness.allocs(submitted), key=lambda each: (each.name, each.node_name))


def homes(allocs):
    return [each.node_name for each in allocs]


def failure(harness, failed, group_name="main"):
    """The metrics of the job's latest evaluation."""
    return [each for each in harness.evals if each.job_key == failed.key][-1].failed[group_name]


def refusals(harness, refused):
    """Run a job of which something cannot be placed, and count the reasons."""
    run(harness, refused)
    metrics = failure(harness, refused)
    return {**metrics.constraint_filtered, **metrics.dimension_exhausted}


def admitted(harness, main=None, **fields):
    """The nodes that would take a group. A system job and a service must agree on them."""
    main = main or group()
    everywhere = mock.with_group(job(main, **fields), count=len(harness.cluster.nodes()))
    service = mock.with_group(everywhere, constraints=[*main.constraints, DISTINCT_HOSTS])
    found = []
    for each in (job(main, type="system", **fields), service):
        harness.cluster.submit(each)
        harness.cluster.settle()
        found.append(set(homes(allocs := harness.allocs(each))))
        harness.cluster.stop_job(each.id, namespace=each.namespace)
        harness.cluster.settle()
        harness.report(allocs, "complete")
    assert found[0] == found[1]
    return "".join(sorted(found[0]))
