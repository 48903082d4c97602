"""The page of a simulation."""

from collections.abc import Sequence

from ..structs.simulation import SimulationResult
from .charts import charts
from .comparison import compare
from .render import policy_for, render


def simulation_page(results: Sequence[SimulationResult]) -> str:
    """Make one HTML page that compares the variants. The same results give the same text."""
    return render(
        "simulation.html",
        "simulation.css",
        policy_for(None),  # the plots are styled element by element
        results=results,
        parts=compare(results),
        charts=charts(results),
    )
