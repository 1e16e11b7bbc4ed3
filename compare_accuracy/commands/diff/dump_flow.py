"""Tells the ops of an msprobe dump that bring an error in from those that inherit it."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ...base.words import counted, joined, number
from ...compare.judgement import Judgement
from ...report import Checkpoint, SuspectOp
from ...tensors.formats.msprobe import Op, OpTensor, Process, optional_json
from ...tensors.sources import Source

_FRAME = re.compile(r"File (.+?), line (\d{1,9}), in [^\n]*\n(.*)", re.DOTALL)
_INSTALLED = re.compile(r"/(site|dist)-packages/")


class Flow:
    """A dump does not say which tensor goes where, but a wrong one is known again by its errors."""

    def __init__(self, judgements: Sequence[Judgement], dump: Source, other: Source) -> None:
        self._judgements, self._other = judgements, other
        self._rows = {t: j.row for j in judgements if (t := _tensor(dump, j.row.name))}
        self._wrong = dict.fromkeys(
            t for j in judgements if j.has_wrong_values and (t := _tensor(dump, j.row.name))
        )
        self._sent: dict[str | None, list[OpTensor]] = defaultdict(list)
        for tensor in self._wrong:
            if tensor.is_input and _is_collective(tensor.op):
                self._sent[tensor.process.step].append(tensor)
        self._assumed: list[str] = []
        self._stacks = cache(_stacks)
        self._roots = self._find_roots()

    def judgements(self) -> list[Judgement]:
        changes = {self._rows[tensor].name: self._changes(tensor) for tensor in self._wrong}
        return [j.with_row(**changes.get(j.row.name, {})) for j in self._judgements]

    def first(self) -> str | None:
        """Ranks run side by side, so it is the one that the fewest tensors of its rank precede."""
        roots = [tensor for tensor in self._wrong if self._roots[tensor] is tensor]
        roots = [tensor for tensor in roots if tensor.process.step == roots[0].process.step]
        processes = {tensor.process for tensor in roots}
        places = {t: place for process in processes for place, t in enumerate(process.tensors())}
        return self._rows[min(roots, key=places.__getitem__)].name if roots else None

    def notes(self) -> Iterator[str]:
        if self._assumed:
            yield (
                f"No dumped op gives {joined(self._assumed, 3)}. Such an input is taken to be "
                "computed from the latest failure before it."
            )

    def _find_roots(self) -> dict[OpTensor, OpTensor]:
        roots: dict[OpTensor, OpTensor] = {}
        by_errors: dict[tuple[Process, Hashable], OpTensor] = {}
        inside: dict[Op, OpTensor] = {}
        latest: dict[Process, OpTensor] = {}
        for tensor in self._wrong:
            op, process = tensor.op, tensor.process
            same = by_errors.get(key := (process, _errors(self._rows[tensor])))
            if not tensor.is_input:
                is_module = op.name.startswith(("Module.", "Cell."))
                source = (
                    (same if is_module else None)
                    or next((t for t in _used_by(op) if t in self._wrong), None)
                    or inside.get(op)
                    or self._sender(tensor)
                )
                inside.update(dict.fromkeys(op.nest()[1:], tensor))
            elif not (source := same):
                earlier = (t for p, t in reversed(latest.items()) if p.step != process.step)
                # A module's weights do not change within a step.
                own = None if ".parameters." in tensor.path.name else latest.get(process)
                if source := own or next(earlier, None):
                    # Two inputs of one op are not computed from each other.
                    if source.is_input and source.op is op and roots[source] is source:
                        source = None
                    else:
                        self._assumed.append(self._rows[tensor].name)
            roots[tensor] = roots.get(source, source) if source else tensor
            by_errors[key] = latest[process] = tensor

        # What another rank sent may not have had its turn by then.
        for tensor in roots:
            seen = {tensor}
            while (root := roots[roots[tensor]]) not in seen:
                seen.add(root)
                roots[tensor] = root
        return roots

    def _sender(self, tensor: OpTensor) -> OpTensor | None:
        """A wrong input of another rank: of the same collective, or the very tensor received."""
        if not _is_collective(tensor.op):
            return None
        sent = [t for t in self._sent[tensor.process.step] if t.process is not tensor.process]
        errors = _errors(self._rows[tensor])
        return next((t for t in sent if t.op.name == tensor.op.name), None) or next(
            (t for t in sent if _errors(self._rows[t]) == errors), None
        )

    def _changes(self, tensor: OpTensor) -> dict[str, Any]:
        row, op = self._rows[tensor], tensor.op
        if (root := self._roots[tensor]) is not tensor:
            return {"inherited_from": self._rows[root].name}
        used = [self._rows.get(given) for given in _used_by(op)]
        compared = [given for given in used if given is not None and (given.passed or given.failed)]
        if tensor.is_input:
            remark = (
                f"It is wrong before {op.name} runs, and no dumped op gives it. Check that both "
                "sides have the same data, weights and seed, and the code before this op."
            )
        elif op.name.endswith(".debug"):
            return {}
        elif not op.has_all_inputs or len(compared) < len(used):
            remark = f"Not all inputs of {op.name} were compared, so it may only inherit the error."
        else:
            evidence = " ".join(self._evidence(tensor, compared))
            return {"suspect_ops": (self._suspect(tensor, evidence),)}
        return {"message": " ".join(filter(None, (row.message, remark)))}

    def _evidence(self, tensor: OpTensor, inputs: Iterable[Checkpoint]) -> Iterator[str]:
        yield "Its inputs agree, and its output does not."
        if gap := max((row.max_abs_diff or 0 for row in inputs), default=0):
            yield f"They are up to {number(gap)} apart, which it may only magnify."
        if other := _tensor(self._other, self._rows[tensor].name):
            ours, theirs = ((op.forward or op).arguments for op in (tensor.op, other.op))
            for key in ours:
                if key in theirs and (here := repr(ours[key])) != (there := repr(theirs[key])):
                    yield f"Its argument {key} is {here:.40}, but {there:.40} on the other side."

    def _suspect(self, tensor: OpTensor, evidence: str) -> SuspectOp:
        op = tensor.op
        stack = self._stacks(tensor.process.folder).get((op.forward or op).name, ())
        frames = [match for frame in stack if (match := _FRAME.fullmatch(str(frame)))]
        frames = [frame for frame in frames if "/torch/" not in frame[1]]
        for frame in sorted(frames, key=lambda frame: bool(_INSTALLED.search(frame[1]))):
            return SuspectOp(op.name, frame[1], int(frame[2]), frame[3].strip(), evidence=evidence)
        return SuspectOp(op.name, evidence=evidence)


def dump_warnings(ours: Source, theirs: Source) -> Iterator[str]:
    """Calls are paired by their number, which one more call of the same op shifts."""
    tensors = [
        (tensor, _tensor(other, name))
        for side, other in ((ours, theirs), (theirs, ours))
        for name in side.names
        if (tensor := _tensor(side, name))
    ]
    paired = {tensor.op for tensor, other in tensors if other}
    kinds = {(tensor.process, _kind(tensor.op)) for tensor, other in tensors if other}
    extra = dict.fromkeys(
        tensor.op.name
        for tensor, _ in tensors
        if tensor.op not in paired and (tensor.process, _kind(tensor.op)) in kinds
    )
    if extra:
        yield (
            f"Only one side has {counted(len(extra), 'call')} of ops that both run: "
            f"{joined(extra, 3)}. Calls are paired by their number, so other calls of these ops "
            "may be paired wrongly."
        )


def _kind(op: Op) -> str:
    return re.sub(r"\.\d+(?=(\.(for|back)ward)?$)", "", op.name)


def _tensor(source: Source, name: str) -> OpTensor | None:
    return next((entry for entry in source.entries(name) if isinstance(entry, OpTensor)), None)


def _errors(row: Checkpoint) -> Hashable:
    """These survive a reshape or a transposition, which msprobe may not dump."""
    if row.warn_count is None:
        return row.dtype, row.shape
    return row.max_abs_diff, row.max_rel_diff, row.warn_count, row.fail_count, row.nonfinite_count


def _used_by(op: Op) -> list[OpTensor]:
    given = op.parent.inputs if op.parent and ".parameters_grad" in op.name else op.inputs
    return [*given, *op.forward.inputs, *op.forward.outputs] if op.forward else given


def _is_collective(op: Op) -> bool:
    return "Distributed" in op.name.partition(".")[0]


def _stacks(folder: Path) -> dict[str, list[Any]]:
    """Each op's frames, from the inside out. Later releases list a stack once, with its ops."""
    stacks = {}
    for key, value in optional_json(folder / "stack.json").items():
        match value:
            case [[*names], [*frames]]:
                stacks.update(dict.fromkeys(map(str, names), frames))
            case [*frames]:
                stacks[key] = frames
    return stacks
