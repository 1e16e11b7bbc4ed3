"""Captures the device's work, torch ops and kernels alike, and runs it at each replay."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from . import marks
from .placing import DispatchMode

_captures: list["_Capture"] = []


def launch(run: Callable[[], None]) -> None:
    """Runs a kernel now or, while a graph is being captured, at each of its replays."""
    if _captures:
        _captures[-1].queue(run)
    else:
        run()


def is_current_stream_capturing() -> bool:
    return bool(_captures)


class NPUGraph:
    def __init__(self) -> None:
        self._capture: _Capture | None = None

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global") -> None:
        self._capture = _Capture()
        self._capture.__enter__()  # type: ignore[no-untyped-call]
        _captures.append(self._capture)

    def capture_end(self) -> None:
        _captures.pop().__exit__(None, None, None)  # type: ignore[no-untyped-call]

    def replay(self) -> None:
        if self._capture is None:
            raise RuntimeError("This NPUGraph has captured nothing, so it can't be replayed.")
        for step, is_inference in self._capture.steps:
            # Only inference mode may write to the tensors that were made in it.
            with torch.inference_mode(is_inference or torch.is_inference_mode_enabled()):
                torch.no_grad()(launch)(step)

    def reset(self) -> None:
        self._capture = None

    def pool(self) -> tuple[int, int]:
        return (0, 0)


@contextmanager
def graph(
    npu_graph: NPUGraph,
    pool: Any = None,
    stream: Any = None,
    auto_dispatch_capture: bool = False,
    capture_error_mode: str = "global",
) -> Iterator[None]:
    npu_graph.capture_begin()
    try:
        yield
    finally:
        npu_graph.capture_end()


class _Capture(DispatchMode):
    """Lies above the other modes, so that they see an op only when it is replayed."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: list[tuple[Callable[[], None], bool]] = []

    def queue(self, step: Callable[[], None]) -> None:
        self.steps.append((step, torch.is_inference_mode_enabled()))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        given = [*args, *options.values()]
        index = marks.first_device(given) if marks.state.target is None else marks.state.target
        if index is None:
            return func(*args, **options)
        # Inference mode leaves ops such as `reshape` whole, which are views only sometimes.
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), "CompositeImplicitAutograd"):
            with self:
                return func.decompose(*args, **options)
        if _computes_nothing(func):
            result = func(*args, **options)
        else:
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                result = self._defer(func, args, options)
        marks.mark_new(result, given, index)
        return result

    def _defer(self, op: Any, args: Any, options: dict[str, Any]) -> Any:
        result = _allocate_results(op, args, options)
        if isinstance(result, int | float | complex):
            raise RuntimeError(
                "A tensor's value was read while a graph was being captured. It is computed only "
                "at replay, so read it after that."
            )
        # Aliases keep today's shapes, whatever the script does to its tensors later.
        frozen = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, options, result))
        self.queue(partial(_replay_op, op, *frozen))
        return result


def _computes_nothing(op: Any) -> bool:
    name = op.overloadpacket.__name__
    is_view = op.is_view or torch.Tag.inplace_view in op.tags or name == "_unsafe_view"
    return is_view or name.removeprefix("new_").startswith("empty")


def _allocate_results(op: Any, args: Any, options: dict[str, Any]) -> Any:
    """The op's results as zeros, or the arguments that it writes to, untouched."""
    parameters = op._schema.arguments
    values = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | options
    written = [values.get(p.name) for p in parameters if p.alias_info and p.alias_info.is_write]
    copies = {id(tensor): tensor.clone() for tensor in marks.tensors_in(written)}
    originals = {id(copies[id(tensor)]): tensor for tensor in marks.tensors_in(written)}

    def run_on(convert: Callable[[torch.Tensor], torch.Tensor]) -> Any:
        trial_args, trial_options = tree_map_only(torch.Tensor, convert, (args, options))
        return op(*trial_args, **trial_options)

    def allocate(trial: torch.Tensor) -> torch.Tensor:
        if (original := originals.get(id(trial))) is None:
            return torch.zeros_like(trial, device="cpu")
        return original if original.shape == trial.shape else original.resize_(trial.shape)

    random_state = torch.get_rng_state()
    try:
        trial = run_on(lambda tensor: copies.get(id(tensor), tensor))
    except (RuntimeError, IndexError):
        # Inputs are not computed yet, and may be invalid. Meta tensors are slow to start.
        trial = run_on(lambda tensor: tensor.to("meta"))
    torch.set_rng_state(random_state)
    return tree_map_only(torch.Tensor, allocate, trial)


def _replay_op(op: Any, args: Any, options: dict[str, Any], static: Any) -> None:
    results = marks.tensors_in([op(*args, **options)])
    for target, result in zip(marks.tensors_in([static]), results, strict=True):
        if marks.storages_in([target]) != marks.storages_in([result]):
            target.copy_(result)
