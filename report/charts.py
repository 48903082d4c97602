"""Which plots a simulation's page has, and which variants share each."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from markupsafe import Markup

from ..structs.simulation import Sample, SimulationResult
from . import plots, words
from .plots import COLOURS, DASHES, Frame, Series

_WIDEST_RATIO = 5
"""On the time axis of a run that is longer by more than this, a run would be a sliver."""
Results = Sequence[SimulationResult]


class LegendKey(NamedTuple):
    """An entry of a legend."""

    label: str
    colour: str
    dashes: Sequence[float] | None = None
    """None for an area."""


class Panel(NamedTuple):
    """One plot, with its legend."""

    svg: Markup
    keys: Sequence[LegendKey]
    title: str = ""


class Chart(NamedTuple):
    """One figure of every variant. All its panels have the same vertical axis."""

    title: str
    panels: Sequence[Panel]


class Figure(NamedTuple):
    """What a chart shows of each sample."""

    title: str
    read: Callable[[Sample], float]
    is_part: bool = False
    applies: Callable[[SimulationResult], bool] = lambda _: True


class PlottedRun(NamedTuple):
    """A variant's result, with the look and the time axis that it is drawn in."""

    result: SimulationResult
    look: int
    seconds: float
    """The length of its time axis."""

    def series(self, read: Callable[[Sample], float], look: int) -> Series:
        samples = self.result.timeline
        edges = [samples[0].start, *(each.end for each in samples)]
        return Series([each.total_seconds() for each in edges], [*map(read, samples)], look)


def charts(results: Results) -> list[Chart]:
    """Plot every figure that applies to these results."""
    results = [each for each in results if each.timeline]
    groups = _sharing_time(results)
    overlaid = [_overlaid(figure, groups) for figure in _figures(results)]
    return [each for each in (*overlaid, _by_queue(groups)) if each.panels]


def _seconds(result: SimulationResult) -> float:
    return result.timeline[-1].end.total_seconds()


def _sharing_time(results: Results) -> list[list[PlottedRun]]:
    """Group runs of like length, in order, and no more together than there are dashes."""
    axis, longest = {}, float("inf")
    for seconds in sorted(map(_seconds, results), reverse=True):
        longest = axis[seconds] = longest if seconds * _WIDEST_RATIO >= longest else seconds
    groups: dict[tuple[float, int], list[PlottedRun]] = {}
    for at, result in enumerate(results):
        turn, look = divmod(at, len(DASHES))
        run = PlottedRun(result, look, axis[_seconds(result)])
        groups.setdefault((run.seconds, turn), []).append(run)
    return [*groups.values()]


def _figures(results: Results) -> Iterator[Figure]:
    for resource, title in words.RESOURCES.items():
        yield Figure(
            f"{title} utilisation",
            lambda sample, key=resource: sample.utilisation.get(key, 0),
            True,
            lambda result, key=resource: key in result.utilisation,
        )
    yield Figure("Waiting jobs", lambda sample: sample.waiting)
    yield Figure(
        "GPU fragmentation", lambda s: s.fragmentation, True, lambda r: r.fragmentation is not None
    )
    yield Figure("Running allocations", lambda sample: sample.running)
    for figure in (
        Figure("Ready nodes", lambda sample: sample.nodes),
        Figure("Cost per hour", lambda s: s.hourly_cost, False, lambda r: r.cost is not None),
    ):
        if len({round(figure.read(s), 6) for each in results for s in each.timeline}) > 1:
            yield figure


def _overlaid(figure: Figure, groups: Sequence[Sequence[PlottedRun]]) -> Chart:
    groups = [own for runs in groups if (own := [r for r in runs if figure.applies(r.result)])]
    series = [[run.series(figure.read, run.look) for run in runs] for runs in groups]
    top = max((max(each.values) for own in series for each in own), default=0)
    panels = [
        Panel(
            plots.lines(own, Frame(runs[0].seconds, top, figure.is_part), f"{figure.title} {at}"),
            [LegendKey(run.result.variant, COLOURS[run.look], DASHES[run.look]) for run in runs],
        )
        for at, (runs, own) in enumerate(zip(groups, series, strict=True))
    ]
    return Chart(figure.title, panels)


def _by_queue(groups: Sequence[Sequence[PlottedRun]]) -> Chart:
    runs = [run for own in groups for run in own]
    samples = [sample for run in runs for sample in run.result.timeline]
    layers = _layers(samples)
    top = max((sum(each.gpus_by_queue.values()) for each in samples), default=0)
    panels = [_stack(run, layers, top, f"queues {at}") for at, run in enumerate(runs) if layers]
    return Chart("GPUs by queue", panels)


def _layers(samples: Sequence[Sample]) -> dict[tuple[str, ...], str]:
    """Choose the queues of each layer, and its label. The smallest share the last colour."""
    held: Counter[str] = Counter()
    for sample in samples:
        held.update(sample.gpus_by_queue)
    names = sorted(+held, key=lambda name: (-held[name], name))
    if not any(names):
        return {}
    alone = names if len(names) <= len(COLOURS) else names[: len(COLOURS) - 1]
    layers: dict[tuple[str, ...], str] = {(name,): name or "(no queue)" for name in alone}
    if others := names[len(alone) :]:
        layers[tuple(others)] = words.count(len(others), "other queue")
    return layers


def _stack(run: PlottedRun, layers: dict[tuple[str, ...], str], top: float, key: str) -> Panel:
    series = [
        run.series(lambda s, names=names: sum(s.gpus_by_queue.get(n, 0) for n in names), look)
        for look, names in enumerate(layers)
    ]
    keys = list(map(LegendKey, layers.values(), COLOURS))
    return Panel(plots.stacked(series, Frame(run.seconds, top), key), keys, run.result.variant)
