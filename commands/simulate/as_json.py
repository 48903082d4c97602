"""A simulation's results in the style of the HTTP API: durations in nanoseconds, null for empty."""

from collections.abc import Sequence
from typing import Any

from ...structs import SimulationResult
from ...structs.codec.nomad.nomad_json import write


def results_json(results: Sequence[SimulationResult]) -> list[dict[str, Any]]:
    """A list even of one variant, so that a script need not ask."""
    plain = [write(each) for each in results]
    for result in plain:
        for sample in result["Timeline"] or ():
            sample["GPUsByQueue"] = sample.pop("GpusByQueue")
    return plain
