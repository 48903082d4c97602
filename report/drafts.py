"""A page before it is drawn. What may be slow to get is added by whoever can wait for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from .. import control
from ..control.values import JobKey
from ..structs import ExpectedStart
from .links import Links
from .output import OutputSource
from .render import policy_for, render

SHEET, SCRIPT = "cluster.css", "follow.js"
Starts = Mapping[JobKey, ExpectedStart | None]
"""One that is None is still being worked out."""


class Visit(NamedTuple):
    """One request for a page."""

    cluster: control.Cluster
    """A view, as the visitor may use it."""
    links: Links
    name: str = ""
    """Of the job, node or queue in the path."""

    def asked(self, parameter: str) -> str:
        return self.links.query.get(parameter, "")


@attrs.frozen
class Draft:
    """A template, and what the store says for it."""

    template: str
    values: Mapping[str, Any]
    waiting: Sequence[JobKey] = ()
    """The jobs whose expected starts it shows."""
    source: OutputSource | None = None
    """The task whose output it shows."""

    def html(self, starts: Starts, output: Mapping[str, str] | None = None) -> str:
        """Draw it. Output that is None is marked as yet to come."""
        script = SCRIPT if self.values["to"] else None
        parts = {"starts": starts, "source": self.source, "output": output}
        return render(
            self.template, SHEET, policy_for(SHEET, script), script, **self.values, **parts
        )


def frame(cluster: control.Cluster, links: Links | None) -> dict[str, Any]:
    """Gather what every page has. One without links is a file."""
    due, now = cluster.next_due(), cluster.now()
    return {
        "to": links,
        "now": now,
        "index": cluster.index,
        "overdue": due is not None and due <= now,
        "actor": cluster.whoami(),
    }


def served_policy() -> str:
    """Return the Content-Security-Policy of the pages that a server gives."""
    return f"{policy_for(SHEET, SCRIPT)}; frame-ancestors 'none'"
