"""The routes. Any number of worker processes may serve them on one database."""

import gc
import os
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from typing import Annotated, Any, cast

from fastapi import Depends, FastAPI, HTTPException, Path, Request
from fastapi.responses import JSONResponse
from sqlalchemy import Engine, create_engine, delete, insert, select

from steppe.control import AsyncCluster, Batch, Cluster, Placement
from steppe.structs import (
    Conflict,
    InvalidInput,
    NotFound,
    Report,
    SteppeError,
    from_json,
    nodes_from_entries,
    to_json,
)

from .rules import Order, image_locality, job_for
from .tables import Base, Sandbox

STATUSES: dict[type[Exception], int] = {InvalidInput: 422, NotFound: 404, Conflict: 409}


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncGenerator[dict[str, object]]:
    engine = create_engine(os.environ.get("SANDBOX_DB", "sqlite:///sandboxes.db"))
    async with await AsyncCluster.open(engine, scorers=[image_locality]) as cluster:
        # Batches take turns, so workers that start together do not both make the table.
        await cluster.run_batch(lambda _, batch: Base.metadata.create_all(batch.connection))
        async with cluster.scheduling():
            gc.freeze()  # a full collection then skips all that was imported, and stalls less
            yield {"cluster": cluster, "engine": engine}
    engine.dispose()


def cluster_of(request: Request) -> AsyncCluster:
    return cast("AsyncCluster", request.state.cluster)


def engine_of(request: Request) -> Engine:
    return cast("Engine", request.state.engine)


app = FastAPI(lifespan=lifespan)
Steppe = Annotated[AsyncCluster, Depends(cluster_of)]
SandboxId = Annotated[str, Path(pattern=r"^[a-z0-9-]{1,60}$")]


@app.exception_handler(SteppeError)
def refusal(_: Request, error: SteppeError) -> JSONResponse:
    status = next((code for kind, code in STATUSES.items() if isinstance(error, kind)), 503)
    return JSONResponse({"detail": str(error)}, status)


@app.put("/sandboxes/{sandbox_id}", status_code=201)
async def create(sandbox_id: SandboxId, order: Order, cluster: Steppe) -> Any:
    def both(cluster: Cluster, batch: Batch) -> Placement:
        if not (placement := cluster.place(job_for(sandbox_id, order), check_index=0)):
            raise HTTPException(503, "no node has room for it")
        row = {"id": sandbox_id, "tenant": order.tenant, "image": order.image}
        batch.connection.execute(insert(Sandbox).values(row))
        return placement

    return to_json((await cluster.run_batch(both)).allocations[0])


@app.get("/sandboxes/{sandbox_id}")
async def read(sandbox_id: SandboxId, cluster: Steppe) -> Any:
    return to_json(await cluster.job_summary(sandbox_id))


@app.delete("/sandboxes/{sandbox_id}", status_code=204)
async def remove(sandbox_id: SandboxId, cluster: Steppe) -> None:
    def both(cluster: Cluster, batch: Batch) -> None:
        cluster.stop_job(sandbox_id, purge=True)
        batch.connection.execute(delete(Sandbox).filter_by(id=sandbox_id))

    await cluster.run_batch(both)


@app.get("/tenants/{tenant}/sandboxes")
def of_tenant(tenant: SandboxId, engine: Annotated[Engine, Depends(engine_of)]) -> list[str]:
    with engine.connect() as connection:
        return sorted(connection.scalars(select(Sandbox.id).where(Sandbox.tenant == tenant)))


@app.put("/nodes", status_code=204)
async def join(entries: list[dict[str, Any]], cluster: Steppe) -> None:
    await cluster.register_nodes(nodes_from_entries(entries))


@app.get("/nodes/{node}/allocations")
async def work_of(node: str, cluster: Steppe) -> Any:
    """What the node's executor is to run, and what it is to stop and report on."""
    return to_json([each for each in await cluster.node_allocations(node) if not each.ended])


@app.post("/reports", status_code=204)
async def report(reports: list[dict[str, Any]], cluster: Steppe) -> None:
    await cluster.report(from_json(list[Report], reports))
