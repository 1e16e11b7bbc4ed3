"""How much more an edited kernel may do than the recorded one. A wrong bound or length could
otherwise take all the time and memory there is."""

import math
from collections.abc import Iterable

from ..explain.bench import Setup
from ..explain.case import Case
from ..ir.graph import LOAD, VIEW, Kernel

_TIMES, _MORE_ITERATIONS, _MORE_ELEMENTS = 4, 64, 1 << 20


class Limits:
    def __init__(self, case: Case) -> None:
        """The fault may be that the kernel hardly runs, so what it should store counts too."""
        kernels = [runner.kernel for runner in case.bench.runners if runner.kernel]
        direct = (target for target in case.failing if target.check.is_direct)
        unstored = (t for t in direct if t in case.gaps or t not in case.stores_of_failing)
        rows = sum(math.prod(target.golden.shape[:-1]) for target in unstored)
        ops = sum(len(kernel.ops) for kernel in kernels)
        self._stores = len(case.stores or ())
        self._iterations = _TIMES * (case.steps + rows + ops) + _MORE_ITERATIONS
        outputs = sum(target.golden.size for target in case.failing)
        self._elements = _TIMES * (sum(map(_elements, kernels)) + outputs) + _MORE_ELEMENTS

    def iterations(self, holding: Setup | None) -> int:
        """Beside an edit that holds, a bound that is far wider only adds idle rounds."""
        if not (holding and holding.most_iterations_run):
            return self._iterations
        needed = max(holding.most_iterations_run, self._stores)
        return min(self._iterations, _TIMES * needed + _MORE_ITERATIONS)

    def allow(self, kernels: Iterable[Kernel]) -> bool:
        return sum(map(_elements, kernels)) <= self._elements


def _elements(kernel: Kernel) -> int:
    """Of the tiles and the scratch that it computes."""
    ops = (op for op in kernel.ops if op.opcode not in (LOAD, VIEW))
    own = {v.id for op in ops if "isInplace" not in op.attributes for v in op.outputs}
    own -= {given.variable.id for given in kernel.arguments}
    return sum(abs(math.prod(kernel.variables[key].tile)) for key in own)
