"""`/ui`: the page of the store, for a browser."""

import asyncio
from functools import partial

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from ..control import Cluster
from ..structs import SteppeError
from .calls import Call, HttpError
from .runtime import Runtime


class ClusterPage:
    """The endpoints of `/ui` and `/`."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._drawing = asyncio.Lock()
        """Reloads must not take all the threads that plans and explanations need."""

    async def show(self, request: Request, _: Call) -> Response:
        async with self._drawing:
            if await request.is_disconnected():
                raise HttpError("the request was given up")
            return await self._runtime.work(partial(_reply, self._runtime.cluster))

    @staticmethod
    async def lead_there(_: Request, __: Call) -> Response:
        """Redirect to the page, by a relative address, as a proxy may add a prefix."""
        return RedirectResponse("ui")


def _reply(cluster: Cluster) -> Response:
    try:
        from ..report.cluster import cluster_page, cluster_policy
    except SteppeError as error:
        raise HttpError(str(error), 501) from None
    headers = {
        "Content-Security-Policy": f"{cluster_policy()}; frame-ancestors 'none'",
        "Cross-Origin-Opener-Policy": "same-origin",
        "Cache-Control": "no-store",
    }
    return HTMLResponse(cluster_page(cluster), headers=headers)
