"""Finds which element of which output each element of a moved or cast tensor is."""

import bisect
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from ...reference.recording import Output
from ...reference.replay import apply
from ...reference.tape import COPIES, KERNEL, Named, Ref, Step, leaves, mapped
from ...tensors.boxes import row_major_strides
from ..tape.recorder import Recorder


def is_in_order(ref: Ref) -> bool:
    steps = zip(ref.shape, ref.strides, row_major_strides(ref.shape), strict=True)
    return all(length == 1 or step == plain for length, step, plain in steps)


class Positions:
    """It takes the tensor's own steps again, on numbers that stand for the outputs' elements."""

    def __init__(self, recorder: Recorder, outputs: Mapping[Output, Ref]) -> None:
        self._recorder, self._outputs = recorder, outputs
        self._firsts = [0]
        for ref in outputs.values():
            self._firsts.append(self._firsts[-1] + ref.size)

    def whole_output(self, ref: Ref) -> Output | None:
        """If it holds all of one, in order. That needs no numbers."""
        while is_in_order(ref):
            for output, known in self._outputs.items():
                if (known.node, known.offset, known.size) == (ref.node, ref.offset, ref.size):
                    return output
            step = self._recorder.tape.makers[ref.node]
            made = step.results[0].ref
            is_whole = is_in_order(made) and (made.offset, made.size) == (ref.offset, ref.size)
            if step.name not in COPIES or not is_whole or step.operands[-1].size != ref.size:
                return None
            ref = step.operands[-1]
        return None

    def of(self, ref: Ref) -> Iterator[tuple[Output, Tensor, Tensor]]:
        """For each output: the places in this tensor, flattened, and those in the output."""
        recorder = self._recorder
        memories: dict[int, Tensor] = {}
        for step in recorder.tape.behind([ref], lambda step: not self._is_moved(step)):
            self._take(step, memories)
        numbers = _part(memories[ref.node], ref).reshape(-1)
        last = bisect.bisect(self._firsts, int(numbers.max()))
        for output, first, end in zip(
            self._outputs, self._firsts[:last], self._firsts[1:], strict=False
        ):
            if len(places := ((numbers >= first) & (numbers < end)).nonzero().view(-1)):
                yield output, places, numbers[places] - first

    def _is_moved(self, step: Step) -> bool:
        nodes = (
            result.previous if step.op == KERNEL else result.ref.node for result in step.results
        )
        return any(node in self._recorder.flows for node in nodes)

    def _take(self, step: Step, memories: dict[int, Tensor]) -> None:
        is_moved = self._is_moved(step) and step.op != KERNEL and step.operands
        flow = self._recorder.flows.of(step.results[0].ref)
        for result in step.results:
            old = memories.get(result.previous or 0)
            if result.ref.node in self._recorder.flows and result.ref.node not in memories:
                blank = torch.full((result.capacity,), -1) if old is None else old.clone()
                memories[result.ref.node] = blank
        if is_moved and flow.is_moved and step.results[0].ref.node in memories:
            made = step.results[0].ref
            _part(memories[made.node], made).copy_(self._moved(step, memories))
        for (_, ref), first in zip(self._outputs.items(), self._firsts, strict=False):
            if any(result.ref.node == ref.node for result in step.results):
                numbers = torch.arange(first, first + ref.size).view(ref.shape)
                _part(memories[ref.node], ref).copy_(numbers)

    def _moved(self, step: Step, memories: Mapping[int, Tensor]) -> Tensor:
        def numbers(ref: Ref) -> Tensor:
            known = memories.get(ref.node)
            return torch.full(ref.shape, -1) if known is None else _part(known, ref)

        if step.name in COPIES:
            source, shape = numbers(step.operands[-1]), step.results[0].ref.shape
            return source if step.name == "copy_" else source.reshape(shape)

        def index(item: object) -> object:
            if isinstance(item, Named):
                return ...
            return self._recorder.values_of([item])[0] if isinstance(item, Ref) else item

        data, *rest = step.arguments
        moved = apply(step, [mapped(data, numbers), *mapped(rest, index)], step.options)
        return torch.as_tensor(next(leaves([moved])))


def _part(memory: Tensor, ref: Ref) -> Tensor:
    return memory.as_strided(ref.shape, ref.strides, ref.offset)
