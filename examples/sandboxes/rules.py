"""How a sandbox becomes a job, and which nodes it prefers."""

from collections.abc import Iterator

from pydantic import BaseModel, Field

from steppe.scheduler import Query, Score
from steppe.structs import Job, Resources, Task, TaskGroup


class Order(BaseModel):
    """What a tenant asks for."""

    tenant: str = Field(pattern=r"^[a-z0-9-]{1,40}$")
    image: str = Field(pattern=r"^[\w./:@-]{1,200}$")
    cpu: int = Field(default=500, ge=1, le=1_000_000)
    memory: int = Field(default=512, ge=10, le=10_000_000)


def job_for(sandbox_id: str, order: Order) -> Job:
    """Its node runs no other tenant's work. Once it has ended, it is not started again."""
    resources = Resources(cpu=order.cpu, memory=order.memory)
    task = Task(name="sandbox", driver="docker", config={"image": order.image}, resources=resources)
    return Job(
        id=sandbox_id,
        type="batch",
        run_once=True,
        meta={"tenant": order.tenant, "image": order.image},
        exclusive_by="tenant",
        groups=[TaskGroup(name="main", tasks=[task])],
    )


def image_locality(query: Query) -> Iterator[Score]:
    """Prefer the nodes that have pulled the image, and list it in their meta `images`."""
    if image := query.job.meta.get("image"):
        has_it = [image in node.meta.get("images", "").split() for node in query.nodes]
        yield Score("image", [float(each) for each in has_it], weight=2)
