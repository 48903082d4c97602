"""The score of a GPU ask in a queue or a gang: best where the fewest GPUs would be left free."""

from ...state.columns.fleet import GPU, Floats
from ...state.columns.table import Load
from ...structs.resources import Footprint
from ..feasibility.counts import charge_for
from ..feasibility.stack import Stack


class GpuPacking:
    def __init__(self, stack: Stack) -> None:
        self._fleet = fleet = stack.builder.fleet
        self._has, self._ask = fleet.chargeable[2], charge_for(stack).gpu
        self._most = fleet.remember("most GPUs", lambda: int(self._has.max(initial=1)))

    def left(self, row: int, held: Footprint) -> int:
        return int(self._has[row]) - self._fleet.gpus_in(row, held) - self._ask

    def at(self, row: int, held: Footprint) -> float:
        return 1 - self.left(row, held) / self._most

    def everywhere(self, load: Load) -> Floats:
        return 1 - (self._has - load.amounts[GPU] - self._ask) / self._most
