"""Records every torch op of the script, and changes none of its results."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from . import fused
from .comparisons import BY_DIFFERENCE, BY_TEST, Comparisons
from .journal import Journal
from .values import Values, can_record

_COPIES = ("_to_copy", "clone")
_ALIASES = (
    "_unsafe_view",
    "lift_fresh",
    "detach_",
    "t_",
    "transpose_",
    "squeeze_",
    "unsqueeze_",
    "as_strided_",
)
_OVERWRITERS = ("copy_", "fill_", "zero_", "uniform_", "normal_", "random_")
_UNSET = (
    "empty",
    "empty_like",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
    "resize_",
    "set_",
)
_MAGNITUDES = ("abs", "abs_", "pow", "square", "linalg_vector_norm", "norm", "max", "amax")
_TESTS = ("allclose", "isclose", "equal")
_DISTANCES = ("eq", "ne", "__eq__", "__ne__", "dist", "mse_loss", "l1_loss", "cosine_similarity")
_EXPORTS = ("numpy", "tolist", "__array__")


class Recorder:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.values = Values(journal)
        self.comparisons = Comparisons(journal, self.values)
        self.is_paused = False
        self.trouble: Exception | None = None
        """The first thing that went wrong in recording. The script never sees it."""
        self._inner: list[int] | None = None
        self._difference: tuple[Any, Any, Any] | None = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self.is_paused = self.is_paused, True
        try:
            with torch.no_grad():
                yield
        finally:
            self.is_paused = was_paused

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For our own work beside the script's."""
        try:
            with self.paused():
                yield
        except Exception as error:
            self.trouble = self.trouble or error

    def run_op(self, op: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
        name = op.overloadpacket.__name__
        if self.is_paused or op.is_view or name in _ALIASES or name in _UNSET:
            return op(*arguments, **options)
        given = [*arguments, *(value for key, value in options.items() if key != "out")]
        tensors = list(filter(can_record, _leaves(given)))
        inputs: list[int] = []
        with self.aside():
            read = tensors[1:] if name in _OVERWRITERS else tensors
            inputs += [
                number for tensor in read if (number := self.values.id_of(tensor)) is not None
            ]
            self._follow_difference(name, tensors)
        inputs += self._inner_steps(name, arguments, options)
        result = op(*arguments, **options)
        with self.aside():
            self._add_results(name, given, tensors, inputs, result)
        return result

    def run_function(self, name: str, arguments: Sequence[Any], options: Mapping[str, Any]) -> None:
        """Before a function of torch's that compares two tensors, or hands one out."""
        if self.is_paused or not (name in _TESTS or name in _DISTANCES or name in _EXPORTS):
            return
        given = [
            value for value in (*arguments, *options.values()) if isinstance(value, torch.Tensor)
        ]
        with self.aside():
            if name in _EXPORTS and can_record(given[0]):
                self.comparisons.note_export(given[0])
            elif len(given) >= 2:
                self.comparisons.compare_tensors(
                    given[0], given[1], BY_TEST if name in _TESTS else BY_DIFFERENCE
                )

    def _add_results(
        self,
        name: str,
        given: Sequence[Any],
        tensors: Sequence[torch.Tensor],
        inputs: list[int],
        result: Any,
    ) -> None:
        calls = frozenset().union(*(self.values.state_of(tensor).calls for tensor in tensors))
        fields: dict[str, Any] = {"inner": True} if self._inner is not None else {}
        if scalars := [x for x in given if type(x) in (int, float) and math.isfinite(x)]:
            fields["scalars"] = scalars
        for tensor in filter(can_record, _leaves([result])):
            state = self.values.state_of(tensor)
            state.calls, state.outputs = state.calls | calls, []
            number = self.values.add_result(name, tensor, inputs, **fields)
            if number is not None and self._inner is not None:
                self._inner.append(number)
            if name in _COPIES and tensors:
                self.comparisons.note_copy(tensors[0], tensor)
        is_of_output = len(tensors) == 2 and any(self.values.state_of(t).outputs for t in tensors)
        if name == "sub" and is_of_output and self._inner is None:
            self._difference = (result, tensors[0], tensors[1])

    def _follow_difference(self, name: str, tensors: Sequence[torch.Tensor]) -> None:
        """A difference is a comparison only if its size is taken."""
        if self._difference and tensors:
            result, *sides = self._difference
            is_squared = name == "mul" and len(tensors) == 2 and tensors[0] is tensors[1]
            is_its = tensors[0].untyped_storage() is result.untyped_storage()
            if is_its and (name in _MAGNITUDES or is_squared):
                self._difference = None
                self.comparisons.compare_tensors(sides[0], sides[1], BY_DIFFERENCE)

    def _inner_steps(
        self, name: str, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> list[int]:
        steps = fused.STEPS.get(name.removesuffix("_"))
        is_plain_sum = name.removesuffix("_") in ("add", "sub") and "alpha" not in options
        if steps is None or is_plain_sum or self._inner is not None:
            return []
        inner: list[int] = []
        self._inner = inner
        # Other arguments than we foresaw only cost the steps.
        with suppress(TypeError, RuntimeError, IndexError), torch.no_grad(), OpMode(self):
            steps(*arguments, **options)
        self._inner = None
        return inner


class OpMode(TorchDispatchMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._recorder = recorder

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or torch would import its compiler, which takes longer than most tests.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._recorder.run_op(func, args, kwargs or {})


class FunctionMode(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self._recorder.run_function(getattr(func, "__name__", ""), args, kwargs or {})
        return func(*args, **(kwargs or {}))


def _leaves(items: Sequence[Any]) -> Iterator[Any]:
    for item in items:
        yield from _leaves(item) if isinstance(item, list | tuple) else (item,)
