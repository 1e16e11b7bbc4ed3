"""The two modes through which we see what the script does in torch. They change no result."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ...reference.tape import INPUT, OPAQUE, UNSET, leaves
from ..npu import marks
from ..verdict.observations import Observations
from .arrays import Arrays
from .recorder import Recorder, can_record

_ALIASES = ("_unsafe_view", "lift_fresh", "set_", "resize_", "resize_as_", "record_stream")
_MIN_BYTES_TO_DRAW_AGAIN = 1 << 16
_NUMBERS = ("item", "__bool__", "__float__", "__int__", "is_nonzero", "__repr__", "__format__")
_EXPORTS = ("numpy", "__array__", "tolist")
_STATISTICS = ("running_mean", "running_var")
_IMPORTS = ("tensor", "as_tensor")


class _Traits(NamedTuple):
    name: str
    is_silent: bool
    """Whether it only gives another view of a tensor, or no tensor."""
    is_composite: bool
    is_random: bool
    takes_only_a_shape: bool
    """From its first argument, as zeros_like does."""
    written: tuple[tuple[int, str], ...]
    """The positions and names of the arguments that it writes to."""


@cache
def _traits(op: Any, is_training: bool) -> _Traits:
    name, schema = op.overloadpacket.__name__, op._schema
    written = tuple(
        (at, p.name)
        for at, p in enumerate(schema.arguments)
        # A batch norm updates these, though its schema does not say so.
        if (p.alias_info and p.alias_info.is_write) or (is_training and p.name in _STATISTICS)
    )
    gives_tensors = any("Tensor" in str(result.type) for result in schema.returns)
    is_view = op.is_view or name in _ALIASES or torch.Tag.inplace_view in op.tags
    return _Traits(
        UNSET if name.removeprefix("new_").startswith("empty") else str(op),
        op.namespace == "aten" and (is_view or not (written or gives_tensors)),
        torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd"),
        torch.Tag.nondeterministic_seeded in op.tags and "attention" not in name,
        name.endswith("_like") or name.startswith("new_"),
        written,
    )


@cache
def _place_of_training(op: Any) -> int | None:
    return next((at for at, p in enumerate(op._schema.arguments) if p.name == "training"), None)


class OpMode(TorchDispatchMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._recorder = recorder

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or torch would import its compiler, which takes longer than most tests.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        if self._recorder.is_paused or func.namespace in ("prim", "profiler"):
            return func(*args, **options)
        at = _place_of_training(func)
        traits = _traits(func, at is not None and any(args[at : at + 1]))
        if traits.is_composite:  # Inference mode leaves these whole.
            with self:
                if (result := func.decompose(*args, **options)) is not NotImplemented:
                    return result
        if traits.is_silent:
            return func(*args, **options)
        if func.namespace != "aten" and (key := _python_kernel(func)):
            with self:  # A script's own operator, whose steps are the ones that count.
                return func._op_dk(key, *args, **options)
        return record(self._recorder, traits, func, args, options)


def _python_kernel(op: Any) -> Any:
    for name in ("CPU", "CompositeExplicitAutograd") if op.namespace != "npu" else ():
        if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), name):
            return getattr(torch._C.DispatchKey, name)
    return None


def record(
    recorder: Recorder,
    traits: _Traits,
    function: Callable[..., Any],
    args: Sequence[Any],
    options: Mapping[str, Any],
) -> Any:
    given = (args[at] if at < len(args) else options.get(key) for at, key in traits.written)
    written = [tensor for tensor in leaves(list(given)) if can_record(tensor)]
    op, state = None, None
    encoded: Any = (), {}
    with recorder.aside():
        if recorder.has_room_for([args, options]):
            needs_blank = traits.takes_only_a_shape and can_record(args[0])
            read = [recorder.blank_like(args[0]), *args[1:]] if needs_blank else args
            op, encoded = _described(recorder, traits.name, read, options)
        if traits.is_random:
            generator = options.get("generator") or torch.default_generator
            state = generator.get_state() if generator.device.type == "cpu" else None
    result = function(*args, **options)
    with recorder.aside():
        shared = {id(t.untyped_storage()) for t in leaves([args, options]) if can_record(t)}
        fresh = [
            tensor
            for tensor in leaves([result])
            if can_record(tensor) and id(tensor.untyped_storage()) not in shared
        ]
        if op is None:
            for tensor in written:
                recorder.forget(tensor)
        elif traits.is_random:
            _add_draw(recorder, op, encoded, written, fresh, state)
        elif written or fresh:
            is_saved = op == OPAQUE or any(recorder.node_of(t) is None for t in written)
            recorder.add(op, *encoded, written=written, fresh=fresh, is_saved=is_saved)
    return result


def _described(
    recorder: Recorder, op: str, args: Sequence[Any], options: Mapping[str, Any]
) -> tuple[str, Any]:
    if op == UNSET:
        return op, ((), {})
    try:
        if op.startswith("aten."):
            return op, (recorder.encoded(tuple(args)), recorder.encoded(dict(options)))
    except TypeError:
        pass
    return OPAQUE, ([recorder.ref(t) for t in leaves([args, options]) if can_record(t)], {})


def _add_draw(
    recorder: Recorder,
    op: str,
    encoded: Any,
    written: Sequence[Tensor],
    fresh: Sequence[Tensor],
    state: Tensor | None,
) -> None:
    """A generator's state takes far less room than what is drawn from it."""
    tensors = [*written, *fresh]
    is_large = len(tensors) == 1 and tensors[0].nbytes >= _MIN_BYTES_TO_DRAW_AGAIN
    if state is not None and is_large and op != OPAQUE and tensors[0].device.type == "cpu":
        recorder.add(op, *encoded, written=written, fresh=fresh, state=recorder.save(state).id)
    else:
        recorder.add(INPUT, (), {}, fresh=tensors, is_saved=True)


_IS_CLOSE = _Traits("aten.isclose.default", False, False, False, False, ())


def _is_host_operator(name: str, types: Any, storages: list[Any]) -> bool:
    """Indexing or arithmetic, in which neither the stand-in nor a subclass has a part."""
    is_plain = not types or types == (Tensor,)
    return name.startswith("__") and is_plain and marks.first_index(storages) is None


class FunctionMode(TorchFunctionMode):
    """Sees where values leave torch, and the tolerances that its ops no longer show."""

    def __init__(self, recorder: Recorder, observations: Observations, arrays: Arrays) -> None:
        super().__init__()
        self._recorder, self._observations, self._arrays = recorder, observations, arrays

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        recorder, options, name = self._recorder, kwargs or {}, getattr(func, "__name__", "")
        if recorder.is_paused:
            return func(*args, **options)
        if recorder.is_full and name not in _EXPORTS:
            storages = marks.storages_in((*args, *options.values()))
            if not recorder.follows_any(storages):
                # Seeing an op takes far longer than running a small one.
                with torch._C._DisableTorchDispatch():
                    if not _is_host_operator(name, types, storages):
                        return func(*args, **options)
                    with torch._C.DisableTorchFunction():
                        return func(*args, **options)
        if name == "isclose" and len(args) >= 2:
            return record(recorder, _IS_CLOSE, recorder.unrecorded(func), args, options)
        if name in ("allclose", "equal"):
            sides = [x for x in (*args, *options.values()) if isinstance(x, Tensor)]
            outcome = recorder.unrecorded(func)(*args, **options)
            return self._observations.of_test(name, sides, args, options, outcome)
        if name in _NUMBERS:
            result = recorder.unrecorded(func)(*args, **options)
            return self._observations.of_number(args[0], result)
        result = func(*args, **options)
        if name in _IMPORTS and args:
            return self._arrays.imported(result, args[0])
        return self._arrays.exported(result, args[0]) if name in _EXPORTS else result
