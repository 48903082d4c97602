"""What each leaf queue's live allocations hold now, and what they have held, span by span."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from ...structs import Allocation
from ...structs.codec.packing import pack_plain, unpack_plain
from ...structs.frozen import EMPTY
from ...structs.resources import NO_CHARGE, Charge, gpus_by_model
from ...structs.syntax.gpu_models import by_model
from ..db import schema as s
from ..db.link import matching
from ..times import from_column
from ..view import RowCache, View, WritableView
from .rows import AllocRow

_ALL = sa.select(s.holdings)
_SAVE = s.upsert(s.holdings), ("queue", "body")
_DELETE = sa.delete(s.holdings).where(matching(s.holdings, "queue"))
_NO_USE = (0.0, 0.0, 0.0)


class Holding(NamedTuple):
    """What a leaf queue holds, and has used of late."""

    held: Charge = NO_CHARGE
    non_preemptible: Charge = NO_CHARGE
    """The part of it that is not preemptible."""
    used: tuple[float, ...] = _NO_USE
    """Resource-seconds from the last `take_use` up to `since`."""
    since: int = 0
    grown: int = 0
    """When it last took more."""

    @property
    def grown_at(self) -> datetime:
        return from_column(self.grown)

    def at(self, time: int) -> "Holding":
        seconds = max(0, time - self.since) / 1e6
        used = tuple([u + h * seconds for u, h in zip(self.used, self.held, strict=True)])
        return Holding(self.held, self.non_preemptible, used, time, self.grown)


def _read(view: View, _: None) -> Mapping[str, Holding]:
    plain = ((queue, unpack_plain(body)) for queue, body in view.link.rows(_ALL))
    return {
        queue: Holding(Charge(*held), Charge(*non_preemptible), tuple(used), *times)
        for queue, (held, non_preemptible, used, *times) in plain
    }


_BY_QUEUE = RowCache(_read)


def holdings(view: View) -> Mapping[str, Holding]:
    """Return what each leaf queue holds, and under a `model_key`, what it holds of a GPU model."""
    return _BY_QUEUE.get(view, None)


def model_key(queue: str, model: str) -> str:
    """Name a queue's account for one GPU model. A queue's name holds no slash."""
    return f"{queue}/{model}"


def net_charges(
    added: Iterable[Allocation | AllocRow],
    removed: Iterable[AllocRow] = (),
    models: Mapping[str, tuple[str, ...]] = EMPTY,
) -> dict[tuple[str, bool], Charge]:
    """Add up live allocations' charges by queue, and by whether they are non-preemptible.

    `models` has by pool the GPU models that are charged under their `model_key` too.
    """
    net: dict[tuple[str, bool], Charge] = {}
    for allocs, sign in ((added, 1), (removed, -1)):
        for each in allocs:
            if (job := each.job).queue and not each.terminal:
                key = job.queue, not job.evictable
                net[key] = net.get(key, NO_CHARGE).plus(each.charge, sign)
                if models and each.charge.gpu and (governed := models.get(job.node_pool)):
                    cards = gpus_by_model(each.resources.footprint)
                    for own, charge in model_charges(key, cards, governed).items():
                        net[own] = net.get(own, NO_CHARGE).plus(charge, sign)
    return net


def model_charges(
    key: tuple[str, bool], cards: Mapping[str, int], governed: tuple[str, ...]
) -> dict[tuple[str, bool], Charge]:
    """Give what goes with a key of `net_charges`, for so many millicores of each kind of card."""
    own = by_model(cards, governed).items()
    return {(model_key(key[0], model), key[1]): Charge(gpu=amount) for model, amount in own}


def shift_holdings(tx: WritableView, net: Mapping[tuple[str, bool], Charge]) -> None:
    """Add the result of `net_charges` to what the queues hold."""
    changed: dict[str, Holding] = {}
    for (queue, non_preemptible), charge in net.items():
        if any(charge):
            own = changed.get(queue) or holdings(tx).get(queue, Holding()).at(tx.time)
            changed[queue] = own._replace(
                held=own.held.plus(charge),
                non_preemptible=own.non_preemptible.plus(charge, int(non_preemptible)),
                grown=tx.time if max(charge) > 0 else own.grown,
            )
    _save(tx, changed)


def take_use(tx: WritableView) -> dict[str, tuple[float, ...]]:
    """Return each leaf's resource-seconds since the last call."""
    current = {queue: own.at(tx.time) for queue, own in holdings(tx).items()}
    _save(tx, {queue: own._replace(used=_NO_USE) for queue, own in current.items()})
    return {queue: own.used for queue, own in current.items() if any(own.used)}


def drop_holding(tx: WritableView, queue: str) -> None:
    """Forget a queue that is deleted."""
    _drop(tx, [key for key in holdings(tx) if key.partition("/")[0] == queue])


def recount_models(
    tx: WritableView, live: Iterable[AllocRow], models: Mapping[str, tuple[str, ...]]
) -> None:
    """Count afresh what the queues hold of single GPU models, now that they govern other ones."""
    _drop(tx, [key for key in holdings(tx) if "/" in key])
    shift_holdings(tx, {k: n for k, n in net_charges(live, (), models).items() if "/" in k[0]})


def _drop(tx: WritableView, keys: Iterable[str]) -> None:
    for key in keys:
        tx.link.run(_DELETE, queue=key)
    _BY_QUEUE.entries(tx).clear()


def _save(tx: WritableView, changed: Mapping[str, Holding]) -> None:
    if changed:
        _BY_QUEUE.put(tx, {None: {**holdings(tx), **changed}})
        tx.link.write_tuples(*_SAVE, [(queue, pack_plain(own)) for queue, own in changed.items()])


Use = Mapping[str, Sequence[float]]
"""By leaf, an amount for each resource."""

_SPANS = sa.select(s.use_history.c.spans).where(matching(s.use_history, "pool"))
_RECENT = sa.select(s.use_history.c.recent).where(matching(s.use_history, "pool"))
_SAVE_HISTORY = s.upsert(s.use_history), ("pool", "spans", "recent")


class Span(NamedTuple):
    """What was used in one span of time. Times are in seconds, and amounts in resource-seconds."""

    start: float
    end: float
    capacity: Sequence[float]
    used: Use


def spans_of(view: View, pool: str) -> list[Span]:
    """List a pool's spans, oldest first."""
    body = view.link.value(_SPANS, pool=pool)
    return [Span(*each) for each in unpack_plain(body)] if body else []


def recent_use(view: View, pool: str) -> Use:
    """Return what a pool's leaves have used of late, as parts of its capacity."""
    body = view.link.value(_RECENT, pool=pool)
    return unpack_plain(body) if body else {}


def save_history(tx: WritableView, pool: str, spans: Sequence[Span], recent: Use) -> None:
    """Replace a pool's spans, and the recent use that follows from them."""
    tx.link.write_tuples(*_SAVE_HISTORY, [(pool, pack_plain(spans), pack_plain(recent))])


def clear_history(tx: WritableView) -> None:
    """Forget every pool's history."""
    tx.link.run(sa.delete(s.use_history))
