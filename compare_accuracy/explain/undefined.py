"""Says what a kernel does that a device leaves undefined: on which line, when, and where."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..base.facts import Fact, fact
from ..ir.dependence import cause
from ..ir.graph import LOAD, STORE, VIEW, Kernel, Op, Variable
from ..ir.undefined import described
from ..reference.tape import COPIES, KERNEL, UNSET
from ..source.lines import Line
from ..source.statements import declaration_of, index_name
from ..tensors.dtypes import Array
from .case import Case
from .ranking import Lead, Rank, Strength
from .runner import Runner


def undefined_behaviour(case: Case) -> tuple[Fact, list[Lead]] | None:
    """What goes wrong, and the lines that have a part in it."""
    runner, name = case.bench.runners[-1], next(iter(case.names), None)
    if fault := next(iter(case.call.faults), None):
        return fact(f"{fault['kind']}_found", **_about(fault)), list(_leads(case, runner, fault))
    if not case.undefined or not (found := _origin(case, runner, case.undefined)):
        return None
    runner, hazard = found
    source = fact(f"{hazard['kind']}_source", **_about(hazard))
    return fact("depends_on", name=name, source=source), list(_leads(case, runner, hazard))


def _left_undefined(case: Case, runner: Runner) -> dict[int, Array]:
    """By argument, a mask of the elements that a call leaves so."""
    masks = enumerate(argument.undefined for argument in runner.call.arguments)
    return {at: np.atleast_1d(case.recording.stored(mask)) != 0 for at, mask in masks if mask}


def _about(hazard: Fact) -> dict[str, object]:
    return {key: value for key, value in hazard.items() if key != "kind"}


def _origin(case: Case, runner: Runner, wanted: Mapping[int, Array]) -> tuple[Runner, Fact] | None:
    """An argument may be unset because an earlier kernel left it so."""
    if not runner.kernel or not (hazard := cause(runner.kernel, runner.passed, wanted)):
        return None
    found = described(hazard)
    for given in runner.call.arguments if hazard.kind == "unset" else ():
        steps = case.bench.tape.behind(filter(None, [given.ref]), lambda s: s.op == KERNEL)
        for step in (s for s in steps if s.op == KERNEL and given.name == found["name"]):
            earlier = Runner(case.recording, step.state or 0)
            left = _left_undefined(case, earlier)
            if deeper := left and _origin(case, earlier, left):
                return deeper
    return runner, found


def _leads(case: Case, runner: Runner, hazard: Fact) -> Iterator[Lead]:
    iteration = [(index_name(case.source, Line(*at)), n) for at, n in hazard["iteration"]]
    evidence = [{**hazard, "iteration": iteration}]
    found: list[tuple[Line, str, Sequence[Fact]]] = []
    if hazard["kind"] == "unset":
        found += _of_unset(case, runner, hazard["name"], evidence)
    elif hazard["place"]:
        place = Line(*hazard["place"])
        found.append((place, hazard["opcode"], evidence))
        ops = [op for op in runner.kernel.ops if op.line == place] if runner.kernel else []
        declared = declaration_of(case.source, place, hazard["name"])
        if declared and hazard["kind"] == "store_outside":
            found.append((declared, "SCALAR", [fact("gives_shape", name=hazard["name"])]))
        if runner.kernel and hazard["span"] and hazard["kind"] in ("store_outside", "padding"):
            op, kind = _giving_valid_shape(runner.kernel, ops)
            found += [(op.line, op.opcode, [fact(kind)])] if op and op.line else []
        # A loop that went well at first may only run too long.
        loops = [Line(*at) for at, index in hazard["iteration"] if index and hazard["span"]]
        users = [*(line for line, *_ in found), *loops[-1:]]
        scalars = [(at, "SCALAR", ()) for line in users for at in case.scalar_lines(line)]
        reads = [s for s in scalars if f"{hazard['name']}[" in (case.source.at(s[0]).source or "")]
        if hazard["kind"] == "entry_outside" and reads:
            found.insert(0, (reads[0][0], "SCALAR", evidence))
        found += scalars
    if other := hazard.get("other"):
        found.insert(1, (Line(*other), hazard["other_opcode"], ()))
    for distance, (line, opcode, facts) in enumerate(found):
        is_shown = distance <= 1 and (facts or opcode != "SCALAR")
        strength = Strength.SHOWN if is_shown else Strength.POINTED
        traits = ("undefined", f"{hazard['kind']}, {opcode if distance else 'itself'}")
        yield Lead(Rank(strength, distance=distance - 3), line, opcode, facts, traits)


def _giving_valid_shape(kernel: Kernel, ops: Sequence[Op]) -> tuple[Op | None, str]:
    """The op from which the tile has its valid shape, and the kind of fact that says how."""
    behind = [op for op in kernel.upstream(ops) if op.line and op not in ops]
    if not any(_is_tail(op.inputs[0]) for op in ops if op.opcode == STORE):
        computing = (op for op in behind if op.opcode != VIEW and not _is_tail(op.output))
        if losing := next((op for op in computing if any(map(_is_tail, op.inputs))), None):
            return losing, "loses_valid_shape"
    views = sorted((op for op in behind if op.opcode == VIEW), key=lambda v: not _is_tail(v.output))
    return next(iter(views), None), "gives_valid_shape"


def _is_tail(variable: Variable) -> bool:
    return variable.valid != variable.tile and min(variable.tile) >= 0


def _of_unset(
    case: Case, runner: Runner, name: str, evidence: Sequence[Fact]
) -> Iterator[tuple[Line, str, Sequence[Fact]]]:
    """Where the kernel reads it, or else stores it; and where the test allocates it."""
    kernel = runner.kernel
    place = [given.name for given in runner.call.arguments].index(name)
    if kernel:
        loads = kernel.readers.get(kernel.arguments[place].variable.id, [])
        readers = [
            r for op in loads if op.opcode == LOAD for r in kernel.readers.get(op.output.id, ())
        ]
        for op in [op for op in (*readers, *kernel.stores_to(place)) if op.line][:1]:
            assert op.line
            yield op.line, op.opcode, () if op.opcode == STORE else [fact("reads_unset", name=name)]
    ref = runner.call.arguments[place].ref
    for step in case.bench.tape.behind(filter(None, [ref]), lambda step: step.name not in COPIES):
        if step.op == UNSET and step.site:
            yield step.site.place, "empty", evidence
