"""From what a person typed, be it a name, an ID or the start of one, to the thing meant."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from operator import attrgetter

from ...state.tables import listing
from ...state.tables.alloc_reads import rows_where
from ...state.tables.queries import Within
from ...structs import Allocation, Deployment, Evaluation, HostVolume, Job, Node, NotFound
from ...structs.access import current_actor
from ...structs.errors import Fault, InvalidInput, brief
from ...structs.faults import suggest
from ...structs.validation.typecheck import require_type
from ..values import Volume
from .jobs import JobReads
from .nodes import NodeReads

_LISTED = 10
_PATTERN = re.compile(r"[*?\[]")
# Below this, a mistyped name such as "db" would too often be the start of something else's ID.
_LEAST_PREFIX = 4
_TOO_SHORT = f"; of an ID, give at least {_LEAST_PREFIX} characters"


class Lookups(JobReads, NodeReads):
    """The reads that find one match, or raise NotFound with advice for the command line."""

    def lookup_job(self, typed: str, *, namespace: str = "default", whole: bool = False) -> Job:
        """Find a job by its ID or, unless it must be `whole`, by the start of that."""
        if found := self._named_job(typed, namespace):
            return found
        with self._snapshot() as snapshot:
            found = listing.jobs(snapshot, listing.Window(namespace, typed), None) if typed else ()
            starting = [job for job, _ in found]
        matches = [each for each in starting if each.id == typed] or ([] if whole else starting)
        # Whatever starts a parent's ID starts those of its children too.
        keys = {each.key for each in matches}
        if matches := [each for each in matches if (each.namespace, each.parent_id) not in keys]:
            _require_one("job", typed, [_scoped(each, namespace) for each in matches])
            return matches[0]
        homes = (e.name for e in self.namespaces() if self.find_job(typed, namespace=e.name))
        hint = _elsewhere(homes) or suggest(typed, (e.id for e in self.jobs(namespace=namespace)))
        if starting and not hint:
            hint = f'; give the whole ID, such as "{starting[0].id}"'
        raise _missing("job", typed, hint, namespace)

    def lookup_deployment(self, typed: str, *, namespace: str = "default") -> Deployment:
        """Find a deployment by the start of its ID, or the latest of a job.

        A job's whole ID comes before the start of a deployment's.
        """
        if (job := self._named_job(typed, namespace)) is None:
            if len(typed) >= _LEAST_PREFIX and self._ids_starting("deployment", typed):
                return self.deployment(self._full_id("deployment", typed, "deployment"))
            try:
                job = self.lookup_job(typed, namespace=namespace)
            except NotFound as error:
                hint = _TOO_SHORT if len(typed) < _LEAST_PREFIX else ""
                raise _missing("deployment", typed, f"{hint}\nAs for jobs, {error}") from None
        if found := self.latest_deployment(job.id, namespace=job.namespace):
            return found
        why = f"; a {job.type} job never has one" if job.type.finishes else ""
        raise NotFound(
            f'job "{job.id}" has no deployment{why}', "deployment", job.id, job.namespace
        )

    def lookup_node(self, typed: str) -> Node:
        """Find a node by its name, or by the start of its ID."""
        with self._snapshot() as snapshot:
            matches = snapshot.find_nodes("id", [typed]) or snapshot.find_nodes("name", [typed])
            if not matches:
                matches = snapshot.find_nodes("id", self._ids_starting("node", typed))
                if len(matches) == 1 and len(typed) < _LEAST_PREFIX:
                    raise _missing("node", typed, _TOO_SHORT)
        if not matches:
            raise _missing("node", typed, suggest(typed, (each.name for each in self.nodes())))
        _require_one("node", typed, [f"{each.id} ({each.name})" for each in matches])
        return matches[0]

    def match_nodes(self, patterns: Sequence[str]) -> list[Node]:
        """List the nodes that some names, IDs or patterns such as `h100-r4-*` mean, each once.

        A pattern has `*`, `?` and `[1-4]` as a shell does. Raises NotFound if one matches nothing.
        """
        require_type(patterns, Sequence[str], "the list of nodes")
        if not patterns:
            raise InvalidInput("the list of nodes", [Fault("", "must name at least one")])
        return [*{n.id: n for each in patterns for n in self._matching(each)}.values()]

    def _matching(self, typed: str) -> list[Node]:
        if not _PATTERN.search(typed):
            return [self.lookup_node(typed)]
        nodes = self.nodes()
        found = [each for each in nodes if typed in (each.name, each.id)]
        if not (found := found or [each for each in nodes if fnmatchcase(each.name, typed)]):
            raise NotFound(f'no node\'s name matches "{brief(typed)}"', "node", typed)
        return found

    def lookup_allocation(self, typed: str, *, namespace: str = "default") -> Allocation:
        """Find an allocation by the start of its ID, or the latest with a name in a namespace."""
        if not typed.endswith("]"):
            return self.allocation(self._full_id("allocation", typed, "alloc"))
        with self._snapshot() as snapshot:
            rows = rows_where(snapshot, namespace, name=typed)
        own = (each for each in rows if current_actor().works_in(each.job.namespace))
        if not (latest := {e.job.key: e.id for e in sorted(own, key=attrgetter("seq"))}):
            hint = "; a name is JOB.GROUP[INDEX], and an element has none until it is placed"
            raise _missing("allocation", typed, hint, namespace)
        _require_one("allocation", typed, [f"{v} (namespace {k[0]})" for k, v in latest.items()])
        return self.allocation(*latest.values())

    def lookup_evaluation(self, typed: str) -> Evaluation:
        """Find an evaluation by the start of its ID."""
        return self.evaluation(self._full_id("evaluation", typed, "eval"))

    def lookup_volume(
        self,
        typed: str,
        *,
        namespace: str = "default",
        type: str | None = None,
        whole: bool = False,
    ) -> Volume:
        """Find a volume by its name, or by the start of its ID.

        With `whole`, the start of a CSI volume's ID, which its owner chose, is not enough.
        """
        if namespace != "*":
            self.namespace(namespace)
        known = self.volumes(namespace=namespace, type=type)
        abbreviable = [each for each in known if isinstance(each, HostVolume) or not whole]
        if matches := (
            [each for each in known if each.id == typed]
            or [each for each in known if each.name == typed]
            or [each for each in abbreviable if typed and each.id.startswith(typed)]
        ):
            _require_one("volume", typed, [_scoped(each, namespace) for each in matches])
            return matches[0]
        everywhere = self.volumes(namespace="*", type=type)
        hint = _elsewhere(each.namespace for each in everywhere if typed in (each.id, each.name))
        names = {name for each in known for name in (each.id, each.name)}
        raise _missing("volume", typed, hint or suggest(typed, names), namespace)

    def _named_job(self, typed: str, namespace: str) -> Job | None:
        with self._snapshot() as snapshot:
            known = namespace != "*" and snapshot.namespace(namespace)
            return snapshot.find_job((namespace, typed)) if known else None

    def _ids_starting(self, kind: str, typed: str) -> list[str]:
        with self._snapshot() as snapshot:
            actor = current_actor()
            within = "*" if actor.is_operator or kind == "node" else Within(actor.namespaces)
            return snapshot.ids_starting(kind, typed, _LISTED + 1, within) if typed else []

    def _full_id(self, kind: str, typed: str, noun: str) -> str:
        if not (matches := self._ids_starting(kind, typed)):
            raise _missing(kind, typed, f"; `steppe {noun} list` shows their IDs")
        if typed not in matches:
            _require_one(kind, typed, matches)
        return matches[0]


def _scoped(found: Job | Volume, within: str) -> str:
    return f"{found.id} (namespace {found.namespace})" if within == "*" else found.id


def _elsewhere(homes: Iterable[str]) -> str:
    first = next(filter(current_actor().works_in, homes), None)
    return f'; there is one in "{first}", so add --namespace {first}' if first else ""


def _missing(kind: str, typed: str, hint: str, within: str = "") -> NotFound:
    where = "" if within in ("", "default", "*") else f' in namespace "{within}"'
    return NotFound(f'there is no {kind} "{brief(typed)}"{where}{hint}', kind, typed, within)


def _require_one(kind: str, typed: str, matches: Sequence[str]) -> None:
    if len(matches) > 1:
        listed = [*matches[:_LISTED], *(["and more"] if len(matches) > _LISTED else [])]
        raise NotFound(
            "\n  ".join([f'more than one {kind} matches "{brief(typed)}":', *listed]), kind, typed
        )
