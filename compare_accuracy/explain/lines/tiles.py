"""The runs of a simulated kernel's ops at one iteration, each with the reference's values."""

from collections.abc import Callable, Iterator, Mapping

from ...ir.simulation import Side, Simulator, Written
from ..case import Case
from .execution import Beside, sought_in_reference
from .samples import Sampler, key_of

CORE = "core"
"""It can be given like the index of a loop."""


def indices_of(side: Side) -> dict[str, int]:
    return {CORE: side["core"][1], **dict(side["iteration"])}


def first_wrong(case: Case, simulator: Simulator) -> dict[str, int]:
    """The indices at which a wrong element is first stored."""
    wrong = {target.name: target.wrong.ravel() for target in case.failing if target.check.is_direct}
    found: list[Side] = []

    def watch(written: Written) -> None:
        mask = wrong.get(written.side["name"])
        if mask is not None and written.elements is not None and not found:
            found.extend([written.side] * bool(mask.take(written.elements, mode="clip").any()))

    simulator.watch(case.bench.runners[-1].passed, watch)
    return indices_of(found[0]) if found else {}


def first_runs(
    case: Case, simulator: Simulator, is_wanted: Callable[[Side], bool], at: Mapping[str, int]
) -> Iterator[tuple[Written, Beside | None]]:
    """Of the ops that are wanted, in the first iteration that has these indices."""
    found: dict[object, tuple[Written, list[Written]]] = {}
    latest: dict[object, dict[object, Written]] = {}
    fixed = dict(at)

    def watch(written: Written) -> None:
        key, indices = key_of(written.side), indices_of(written.side)
        earlier = latest.setdefault(written.side["core"], {})
        earlier[key] = written
        fits = all(fixed.get(name, index) == index for name, index in indices.items())
        if fits and key not in found and is_wanted(written.side):
            fixed.update(indices)
            found[key] = written, list(earlier.values())

    simulator.watch(case.bench.runners[-1].passed, watch)
    for key, (written, earlier) in found.items():
        sampler = Sampler()
        for known in earlier:
            sampler.add(known)
        ops = list(sampler.ops.values())
        yield written, sought_in_reference(case, ops, sampler.ops[key]) if case.targets else None
