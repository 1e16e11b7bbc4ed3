"""Evaluates steps of a tape again: as they ran, with some of them changed, or in float64."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import CompareError
from .functions import dtype_named, function_named
from .saved import SavedInFile
from .tape import (
    INPUT,
    KERNEL,
    MOVES,
    OPAQUE,
    UNSET,
    Named,
    Ref,
    Result,
    Step,
    Tape,
    leaves,
    mapped,
)

_NARROW = (torch.float16, torch.bfloat16, torch.float32)
"""Rounding to these is an error. Rounding to 8 bits or to integers is the purpose of the code."""


class ReplayError(CompareError):
    def __init__(self, step: Step, cause: object) -> None:
        place = f" in `{step.site.text}`" if step.site else ""
        reason = str(cause).strip().partition("\n")[0].rstrip(".")
        name = "a step" if step.op == OPAQUE else step.name
        super().__init__(f"{name}{place} cannot be evaluated again ({reason})")


@dataclass
class Variant:
    """How a replay differs from the run that was recorded."""

    replaced: Mapping[Step, Callable[[Step, Any, Any], Any]] = field(default_factory=dict)
    """Functions that take a step with its arguments and options, and give its result."""
    memories: Mapping[int, Tensor] = field(default_factory=dict)
    """Other contents for these nodes."""
    kernels: Mapping[int, Callable[[list[Tensor]], Sequence[Tensor]]] = field(default_factory=dict)
    """By the call's number. Each takes the arguments, and gives the results."""
    rounding: Collection[Step] | None = None
    """If given, the only steps that round; the rest is computed in float64."""
    fixed: Collection[Step] = ()
    """Steps that give what they gave, even where all else is in float64."""
    on_result: Callable[[Step, Any, Any, list[Tensor]], None] | None = None
    """It gets each step's arguments, options and results. No saved value stands in for one,
    unless it cannot be evaluated again."""

    @property
    def changes_values(self) -> bool:
        return self.rounding is not None or bool(self.replaced or self.memories or self.kernels)


def replay(
    tape: Tape, saved: SavedInFile, refs: Sequence[Ref], variant: Variant | None = None
) -> list[Tensor]:
    with torch.no_grad():
        return _Replay(tape, saved, variant or Variant()).run(refs)


def apply(step: Step, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    return function_named(step.op)(*arguments, **options)


def passing_on(place: int) -> Callable[[Step, Any, Any], Any]:
    """Stands for a step that is left out."""
    return lambda step, arguments, options: arguments[place].clone()


class _Replay:
    def __init__(self, tape: Tape, saved: SavedInFile, variant: Variant) -> None:
        self._tape, self._saved, self._variant = tape, saved, variant
        self._memories: dict[int, Tensor] = {}
        self._dtypes: dict[int, torch.dtype] = {}
        """As each node was recorded, whatever it is held in now."""
        self._borrowed: set[int] = set()
        self._uses: Counter[int] = Counter()

    def run(self, refs: Sequence[Ref]) -> list[Tensor]:
        stale = self._stale_steps(refs)
        steps = self._tape.behind(refs, lambda step: self._is_saved(step, stale))
        if not self._variant.changes_values:
            stale -= {step for step in steps if step.op.startswith(OPAQUE)}
        computed = [step for step in steps if not self._is_saved(step, stale)]
        self._uses.update(ref.node for step in computed for ref in step.operands)
        self._uses.update(ref.node for ref in refs)
        for step in steps:
            try:
                if self._is_saved(step, stale):
                    self._load(step)
                else:
                    self._compute(step)
            except (RuntimeError, ValueError, IndexError) as error:
                raise ReplayError(step, error) from error
        return [self._tensor(ref) for ref in refs]

    def _stale_steps(self, refs: Sequence[Ref]) -> set[Step]:
        """Those whose saved results no longer hold."""
        variant, stale = self._variant, set[Step]()
        is_all = variant.rounding is not None or variant.on_result is not None
        if not (is_all or variant.changes_values):
            return stale
        for step in self._tape.behind(refs):
            if step.op == KERNEL and step.state not in variant.kernels:
                stale.update([step] if not stale.isdisjoint(self._previous_of(step)) else [])
                continue
            if (
                (is_all and step.operands and step not in variant.fixed)
                or step.op == KERNEL
                or step in variant.replaced
                or any(ref.node in variant.memories for ref in step.operands)
                or not stale.isdisjoint(self._tape.sources(step))
            ):
                stale.add(step)
        return stale

    def _previous_of(self, step: Step) -> list[Step]:
        return [self._tape.makers[result.previous] for result in step.results if result.previous]

    def _is_saved(self, step: Step, stale: Collection[Step]) -> bool:
        nodes = [result.ref.node for result in step.results]
        if all(node in self._variant.memories for node in nodes):
            return True
        return step not in stale and all(map(self._saved.has_memory, nodes))

    def _load(self, step: Step) -> None:
        for result in step.results:
            node, dtype = result.ref.node, dtype_named(result.ref.dtype)
            if self._uses[node]:
                other = self._variant.memories.get(node)
                self._keep(result, self._saved.memory(node).view(dtype) if other is None else other)
                self._borrowed.add(node)

    def _keep(self, result: Result, memory: Tensor) -> None:
        self._memories[result.ref.node] = memory
        self._dtypes[result.ref.node] = dtype_named(result.ref.dtype)

    def _tensor(self, ref: Ref) -> Tensor:
        memory, dtype = self._memories[ref.node], dtype_named(ref.dtype)
        if dtype != self._dtypes[ref.node]:
            memory = memory.to(self._dtypes[ref.node]).view(dtype)
        return memory.as_strided(ref.shape, ref.strides, memory.storage_offset() + ref.offset)

    def _compute(self, step: Step) -> None:
        variant = self._variant
        is_wide = variant.rounding is not None and step not in variant.fixed
        # A lookup in a large table need not widen all of it.
        widens = is_wide and step.op != KERNEL and step.name not in MOVES
        readers = Counter(ref.node for ref in step.operands)
        originals = {r.previous: self._memories[r.previous] for r in step.results if r.previous}
        for node, memory in originals.items():
            is_shared = node in self._borrowed or self._uses[node] > readers[node]
            dtype = torch.float64 if is_wide and memory.dtype in _NARROW else memory.dtype
            self._memories[node] = memory.to(dtype, copy=is_shared)

        def operand(item: Any) -> Any:
            if isinstance(item, Named):
                item = getattr(torch, item.name) if item.name != "..." else ...
                return torch.float64 if is_wide and item in _NARROW else item
            if not isinstance(item, Ref):
                return item
            tensor = self._tensor(item)
            return tensor.double() if widens and tensor.dtype in _NARROW else tensor

        arguments, options = mapped(step.arguments, operand), mapped(step.options, operand)
        made = iter(self._results(step, arguments, options, is_wide))
        for result in step.results:
            if result.previous:
                self._keep(result, self._memories[result.previous])
            else:
                self._keep(result, _as_memory(next(made), result, is_wide))
        tensors = [self._own_tensor(result.ref) for result in step.results]
        for tensor, result in zip(tensors, step.results, strict=True):
            if is_wide and step in (variant.rounding or ()):
                tensor.copy_(tensor.to(dtype_named(result.ref.dtype)))
        if variant.on_result:
            variant.on_result(step, arguments, options, tensors)
        self._memories.update(originals)
        for node in (result.ref.node for result in step.results):
            if node in variant.memories:
                self._memories[node] = variant.memories[node]
                self._borrowed.add(node)
        self._uses.subtract(readers)
        for node in (*readers, *(result.ref.node for result in step.results)):
            if self._uses[node] <= 0:
                self._memories.pop(node, None)

    def _own_tensor(self, ref: Ref) -> Tensor:
        memory = self._memories[ref.node]
        return memory.as_strided(ref.shape, ref.strides, memory.storage_offset() + ref.offset)

    def _results(self, step: Step, arguments: Any, options: Any, is_wide: bool) -> list[Tensor]:
        """The new tensors that it makes. It writes the others in place."""
        if step.op == INPUT:
            raise ValueError("its value was not saved")
        if step.op.startswith(OPAQUE):
            raise ValueError("we saved only its result")
        if step.op == UNSET:
            return [torch.zeros(r.ref.shape, dtype=dtype_named(r.ref.dtype)) for r in step.results]
        if step.op == KERNEL:
            self._call_kernel(step, arguments)
            return []
        compute: Callable[..., Any] = self._variant.replaced.get(step, apply)
        if step.state is not None:
            returned = self._draw(step, arguments, options)
        elif is_wide and not step.operands and "dtype" in str(_schema_of(step)):
            is_float = dtype_named(step.results[0].ref.dtype) in _NARROW
            wide = {"dtype": torch.float64} if is_float else {}
            returned = compute(step, arguments, options | wide)
        else:
            returned = compute(step, arguments, options)
        tensors = [torch.as_tensor(x) for x in leaves([returned]) if x is not None]
        return tensors[len(tensors) - sum(not result.previous for result in step.results) :]

    def _call_kernel(self, step: Step, arguments: list[Tensor]) -> None:
        call = step.state or 0
        run = self._variant.kernels.get(call)
        results = run(arguments) if run else self._saved.results_of(call)
        for result, values in zip(step.results, results, strict=True):
            self._keep(result, self._memories[result.previous or 0])
            self._own_tensor(result.ref).copy_(values.reshape(result.ref.shape))

    def _draw(self, step: Step, arguments: Any, options: Any) -> Any:
        """The same numbers come only from the same state, in the same dtype."""
        narrow = mapped([step.arguments, step.options], self._as_recorded)
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self._saved.value(step.state or 0))
            drawn = apply(step, *narrow)
        return arguments[0].copy_(drawn) if step.results[0].previous else drawn

    def _as_recorded(self, item: Any) -> Any:
        if isinstance(item, Ref):
            return self._tensor(item).to(dtype_named(item.dtype))
        return getattr(torch, item.name) if isinstance(item, Named) else item


def _schema_of(step: Step) -> object:
    return getattr(function_named(step.op), "_schema", "")


def _as_memory(tensor: Tensor, result: Result, is_wide: bool) -> Tensor:
    """Later steps address it by the strides that it had when it was recorded."""
    ref, dtype = result.ref, dtype_named(result.ref.dtype)
    if tuple(tensor.shape) != ref.shape:
        raise ValueError(f"its result has the shape {list(tensor.shape)}, not {list(ref.shape)}")
    if tensor.is_complex() and not dtype.is_complex:
        raise ValueError("its result is complex")
    dtype = torch.float64 if is_wide and dtype in _NARROW else dtype
    is_laid_out = tensor.stride() == ref.strides and tensor.dtype == dtype and not ref.offset
    if is_laid_out and tensor.numel() == result.capacity and tensor._base is None:
        return tensor.as_strided((result.capacity,), (1,))
    memory = torch.zeros(result.capacity, dtype=dtype)
    memory.as_strided(ref.shape, ref.strides, ref.offset).copy_(tensor)
    return memory


def as_array(tensor: Tensor) -> "np.ndarray[Any, Any]":
    """Its values, with narrow floats as float32."""
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if is_narrow else tensor).numpy()
