"""Short ways to build jobs with rules about other jobs."""

from contextlib import contextmanager

from steppe.structs import Proximity
from support.cluster import job, node


def racks(cluster, names="abcd", **fields):
    """Two nodes to a rack. Unless they are simulated, a stop awaits its report."""
    made = (node(n, meta={"rack": f"r{at // 2}"}, **fields) for at, n in enumerate(names))
    cluster.register_nodes([*made])


def tenant(name, value, count=1, **fields):
    return job(name, count, meta={"tenant": value}, exclusive_by="tenant", **fields)


def app(name, count=1, **fields):
    return job(name, count, meta={"app": name.rstrip("0123456789")}, **fields)


def rule(name, *, rack=False, weight=None):
    return [Proximity(jobs={"app": name}, within="${meta.rack}" * rack, weight=weight)]


@contextmanager
def counting_tries(cluster):
    """Give a list of the IDs of the jobs that are handed to a scheduler."""
    worker, tried = cluster._worker, []
    propose = worker.propose

    def counted(context, scheduler=None):
        tried.append(context.evaluation.job_id)
        return propose(context, scheduler)

    worker.propose = counted
    yield tried
    del worker.propose
