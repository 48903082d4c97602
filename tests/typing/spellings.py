"""A program for the type checkers, which is never run. They must refuse just the marked lines."""

from typing import assert_type

from steppe.control import AsyncCluster, Cluster, Paging
from steppe.scheduler import BatchScheduler
from steppe.structs import (
    Allocation,
    ClientStatusName,
    Conflict,
    CSIVolume,
    Deployment,
    Evaluation,
    Event,
    HostVolume,
    Job,
    Node,
    NotFound,
    Report,
    TaskState,
    from_json,
    to_json,
)


def comparisons(alloc: Allocation, node: Node, evaluation: Evaluation, deploy: Deployment) -> None:
    print(alloc.client_status == "running", alloc.client_status in ("failed", "lost"))
    print(alloc.desired_status != "run", alloc.eviction_cause == "reclaim")
    print(alloc.job.type == "batch", alloc.job.status == "dead", node.status == "down")
    print(evaluation.status == "blocked", evaluation.triggered_by == "node-drain")
    print(deploy.status == "cancelled", alloc.task_states["app"].state == "dead")
    print(alloc.client_status == "runing")  # refused
    print(alloc.desired_status != "running")  # refused
    print(alloc.eviction_cause == "reclaimed")  # refused
    print(alloc.job.type == "servce")  # refused
    print(alloc.job.status == "stopped")  # refused
    print(alloc.task_states["app"].state == "complete")  # refused
    print(node.status == "up")  # refused
    print(evaluation.status == "cancelled")  # refused
    print(evaluation.triggered_by == "node_drain")  # refused
    print(deploy.status == "canceled")  # refused


def arguments(cluster: Cluster, alloc: Allocation, status: ClientStatusName) -> None:
    Job(id="web", type="batch")
    Job(id="web", type=alloc.job.type)
    cluster.report(
        [Report("id", "running"), Report("id", status), Report("id", alloc.client_status)]
    )
    cluster.set_node_status("a", "down")
    cluster.set_node_status("a", cluster.node("b").status)
    print(cluster.jobs(type="system"), cluster.evaluations(status="blocked"))
    print(cluster.subscribe(kinds=["node"]), cluster.commits(kinds=["job", "allocation"]))
    print(cluster.allocation_page(Paging(size=5), status="lost"))
    print(cluster.explain("web").groups[0].outlook == "full")
    Cluster.open(":memory:", schedulers={"batch": BatchScheduler()})
    Job(id="web", type="bach")  # refused
    Report("id", "runing")  # refused
    TaskState(state="runing")  # refused
    cluster.set_node_status("a", "dwon")  # refused
    cluster.jobs(type="sytem")  # refused
    cluster.evaluations(status="block")  # refused
    cluster.subscribe(kinds=["nodes"])  # refused
    cluster.commits(kinds=["alloc"])  # refused
    cluster.allocation_page(Paging(), status="gone")  # refused
    print(cluster.explain("web").groups[0].outlook == "ful")  # refused
    Cluster.open(":memory:", schedulers={"bach": BatchScheduler()})  # refused


async def awaited(cluster: AsyncCluster, csi: CSIVolume, host: HostVolume) -> None:
    assert_type(await cluster.register_volume(csi), CSIVolume)
    assert_type(await cluster.register_volume(host), HostVolume)
    await cluster.register_volume("data")  # refused
    await cluster.scale_job("web", "main", "2")  # refused
    await cluster.set_node_status("a", "down")
    assert_type(await cluster.allocations(live=True), list[Allocation])
    await cluster.set_node_status("a", "dwon")  # refused
    cluster.subscribe(kinds=["nodes"])  # refused


def events(event: Event) -> None:
    print(event.kind == "alloc")  # refused
    print(event.value.client_status)  # refused
    if event.kind == "allocation":
        assert_type(event.value, Allocation)
    elif event.kind == "node":
        assert_type(event.value, Node)
    match event.kind:
        case "job":
            assert_type(event.value, Job)
        case _:
            pass


def values(cluster: Cluster) -> None:
    assert_type(from_json(Job, to_json(cluster.job("web"))), Job)
    assert_type(from_json(list[Allocation], []), list[Allocation])
    try:
        assert_type(cluster.node_usage("a").cards[0].free.memory, int)
    except (NotFound, Conflict) as error:
        assert_type(error.key, str)
