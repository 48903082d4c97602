"""Reading the long lists a page at a time. A page decodes only its own items."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import TypeVar

from ...state.reads import Reads
from ...state.tables import listing
from ...structs import Allocation, Deployment, Evaluation, Fault, InvalidInput, Node
from ...structs.alloc import ClientStatus
from ...structs.evaluation import EvalStatus
from ...structs.faults import Faults
from ...structs.names import ClientStatusName, EvalStatusName
from ..values import JobListing, Page, Paging

T = TypeVar("T")


class PageReads(Reads):
    """The reads of pages. Jobs and nodes are in order of ID, and the others oldest first."""

    def job_page(self, paging: Paging) -> Page[JobListing]:
        """Read a page of jobs, each with its summary."""
        namespace, _, job_id = paging.next_token.partition(".")
        with self._snapshot() as snapshot:
            found = listing.jobs(snapshot, _window(paging), (namespace, job_id) if job_id else None)
            entries = (
                (".".join(job.key), JobListing(job=job, summary=s, children=snapshot.children(job)))
                for job, s in found
            )
            return _page(entries, paging)

    def node_page(self, paging: Paging, *, pool: str | None = None) -> Page[Node]:
        """Read a page of the nodes, or of those in one pool."""
        with self._snapshot() as snapshot:
            found = listing.nodes(snapshot, _window(paging), paging.next_token or None, pool)
            return _page(((node.id, node) for node in found), paging)

    def allocation_page(
        self,
        paging: Paging,
        *,
        job_id: str | None = None,
        node_id: str | None = None,
        eval_id: str | None = None,
        status: ClientStatus | ClientStatusName | None = None,
        live: bool = False,
    ) -> Page[Allocation]:
        """Read a page of the allocations that match, or of only the `live` ones.

        `status` is the client's.
        """
        window = _window(paging)._replace(live=bool(live))
        equal = {"job_id": job_id, "node_id": node_id, "eval_id": eval_id, "client_status": status}
        with self._snapshot() as snapshot:
            rows = listing.allocations(snapshot, window, _position(paging), **equal)
            return _page(((row.seq, row.full) for row in rows), paging)

    def allocation_index_page(self, paging: Paging, *, node_id: str) -> Page[tuple[str, int]]:
        """Read the ID and `modify_index` of a node's allocations, of every namespace.

        Whoever follows a node need then read only the allocations that have changed.
        """
        with self._snapshot() as snapshot:
            found = listing.indexes_on(snapshot, _window(paging), _position(paging), node_id)
            return _page(found, paging)

    def evaluation_page(
        self,
        paging: Paging,
        *,
        job_id: str | None = None,
        status: EvalStatus | EvalStatusName | None = None,
    ) -> Page[Evaluation]:
        """Read a page of the evaluations that match."""
        window, start = _window(paging), _position(paging)
        with self._snapshot() as snapshot:
            found = listing.evaluations(snapshot, window, start, job_id=job_id, status=status)
            return _page(found, paging)

    def deployment_page(self, paging: Paging, *, job_id: str | None = None) -> Page[Deployment]:
        """Read a page of deployments, of one job or of all."""
        with self._snapshot() as snapshot:
            found = listing.deployments(snapshot, _window(paging), _position(paging), job_id=job_id)
            return _page(found, paging)


def _window(paging: Paging) -> listing.Window:
    (faults := Faults()).between("size", 1 if paging.size is None else paging.size, 1)
    faults.raise_any("the page")
    limit = paging.size and paging.size + 1  # the one after them gives the next token
    return listing.Window(paging.namespace, paging.prefix, paging.reverse, limit)


def _position(paging: Paging) -> int | None:
    if not re.fullmatch("[0-9]{0,18}", paging.next_token):
        raise InvalidInput("the page", [Fault("next_token", "is not one that this list gave")])
    return int(paging.next_token) if paging.next_token else None


def _page(found: Iterable[tuple[object, T]], paging: Paging) -> Page[T]:
    entries = iter(found)
    items = {str(token): item for token, item in islice(entries, paging.size)}
    return Page(items=items, next_token=next((str(token) for token, _ in entries), ""))
