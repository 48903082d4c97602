"""Who used what."""

from datetime import UTC, datetime
from typing import Any

from ...control import Cluster
from ...control.api_json import usage_json
from ...structs.nomad.api_allocs import Json
from ...structs.syntax.dates import parse_bound
from ..calls import Call, HttpError
from ..routing import Routes

routes = Routes()


@routes.work("usage", ["GET"], ["since", "until", "by"])
def usage(call: Call, cluster: Cluster) -> list[Json]:
    """Add up the ledger over a period. A date that names no zone is in UTC."""
    by: Any = [key for key in call.query.get("by", "queue").split(",") if key]
    totals = cluster.usage(since=_bound(call, "since"), until=_bound(call, "until"), by=by)
    return [*map(usage_json, totals)]


def _bound(call: Call, name: str) -> datetime | None:
    try:
        return parse_bound(text, UTC, is_end=name == "until") if (text := call.text(name)) else None
    except ValueError as error:
        raise HttpError(f"the parameter {name}: {error}") from None
