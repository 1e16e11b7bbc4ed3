"""The sketches of a bench's kernels, if they compute what PyPTO's graphs did."""

from contextlib import suppress

from ..base.facts import Fact, fact
from ..errors import CompareError
from ..explain.bench import Bench, Setup
from ..explain.runner import Runner
from ..ir.graph import Kernel
from ..source.index import SourceIndex
from .edits import Edit
from .sketch.names import Names
from .sketch.statements import Parameter, Sketcher
from .sketch.values import SketchError

_CALIBRATION = 3
"""A sketch must be so many times nearer to the kernel's output than that is to the golden."""


class Sketches(dict[int, Sketcher]):
    """By the call's number."""

    def __init__(self, bench: Bench, sources: SourceIndex) -> None:
        self.trouble: Fact | None = None
        """Why a kernel has none."""
        for runner in bench.runners:
            try:
                sketcher = _sketcher(runner, sources)
                if not _is_faithful(bench, Setup({runner.number: sketcher.kernel})):
                    raise SketchError("something in it as PyPTO does")
                self[runner.number] = sketcher
            except SketchError as error:
                self.trouble = fact("unreadable_kernel", kernel=runner.call.kernel, what=str(error))

    def edited(self, edit: Edit) -> dict[int, Kernel]:
        return {
            number: sketcher.kernel
            if sketcher.seen.keys().isdisjoint(edit.changes)
            else sketcher.edited(edit.changes)
            for number, sketcher in self.items()
        }


def _sketcher(runner: Runner, sources: SourceIndex) -> Sketcher:
    call, parameters = runner.call, []
    for place, given in enumerate(call.arguments):
        if given.before is None:
            raise SketchError(f"its argument {given.name}")
        dtype = runner.kernel.arguments[place].variable.dtype if runner.kernel else None
        shape = given.before.shape or (1,)
        parameters.append(Parameter(given.name, dtype or given.before.dtype, shape))
    return Sketcher(sources, Names(sources, call.kernel, call.function), parameters)


def _is_faithful(bench: Bench, setup: Setup) -> bool:
    with suppress(CompareError):
        return all(
            target.between(values, target.actual)
            <= min(target.noise, target.base_error / _CALIBRATION if target.is_failing else 1)
            for target, values in zip(bench.targets, bench.results(setup), strict=True)
        )
    return False
