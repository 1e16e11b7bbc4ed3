"""Follows values out of torch: into numpy's arrays and Python's lists, and back.

An array is of a subclass that computes and is saved as its base is, and knows a tensor that holds
its values. That tensor stands for it on the tape. A list is plain: its values identify it.
"""

import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ...base.wrapping import wrap
from ...reference.functions import ARRAY_METHODS, NUMPY_FUNCTIONS
from ...reference.tape import OPAQUE, leaves, mapped
from ...source.frames import is_users_file
from ..verdict.observations import Observations
from .recorder import Recorder, can_record

_RECENT_LISTS = 8
_REDUCTIONS = ("max", "min", "sum", "mean", "std", "var")
_TESTS = ("allclose", "array_equal")


class Arrays:
    """There is one for a process."""

    current: ClassVar["Arrays"]

    def __init__(self, recorder: Recorder, observations: Observations) -> None:
        self.recorder, self.observations = recorder, observations
        self._listed: deque[Tensor] = deque(maxlen=_RECENT_LISTS)
        Arrays.current = self
        for name in ("array", "asarray", "ascontiguousarray"):
            wrap(np, name, self._convert)
        from_numpy = torch.from_numpy  # No mode of torch's sees it.
        torch.from_numpy = lambda ndarray: self.imported(from_numpy(ndarray), ndarray)

    def imported(self, result: Tensor, array: Any) -> Tensor:
        """What torch made of an array or a list."""
        if not isinstance(array, FollowedArray | list) or self.recorder.is_paused:
            return result
        with self.recorder.aside():
            if isinstance(array, list):
                if (listed := self.listed_as(result)) is not None:
                    self._add("aten._to_copy.default", [listed], {"dtype": result.dtype}, [result])
                return result
            view = array.as_tensor()
            if view is None or view.dtype != self.tensor_of(array.dtype):
                return result
            if result.data_ptr() == view.data_ptr():  # The tape knows memory by its storage.
                place = view.storage_offset(), view.shape, view.stride()
                return torch.empty(0, dtype=view.dtype).set_(view.untyped_storage(), *place)
            self._add("aten._to_copy.default", [view], {"dtype": result.dtype}, [result])
        return result

    def exported(self, result: Any, tensor: Tensor) -> Any:
        """What `numpy()` or `tolist()` gave."""
        if not isinstance(result, np.ndarray | list):
            return self.observations.of_number(tensor, result)
        with self.recorder.aside():
            if not can_record(tensor):
                return result
            if isinstance(result, np.ndarray):
                return _followed(result, tensor)
            # Integers that are listed before any kernel has run are sizes and tables.
            if tensor.is_floating_point() or self.recorder.results:
                self._listed.append(copy := tensor.detach().clone())
                self._add("aten.clone.default", [tensor], {}, [copy])
                self.observations.of_elements(copy)
        return result

    def listed_as(self, values: Tensor) -> Tensor | None:
        """The tensor whose `tolist()` had these values. Of equal ones, each gets its turn."""
        for place, listed in enumerate(self._listed):
            if listed.shape == values.shape and listed.numel() > 1:
                sides = (side.cpu().double().nan_to_num() for side in (listed, values))
                if torch.equal(*sides):
                    del self._listed[place]
                    self._listed.append(listed)
                    return listed
        return None

    def read_by_element(self, item: "FollowedArray") -> None:
        """Its elements are plain numbers, as following each would take too long."""
        frame = sys._getframe(2)
        place = frame.f_code, frame.f_lineno
        if place not in item.read_at and not self.recorder.is_paused:
            item.read_at |= {place}
            self._read(item)

    def _read(self, item: Any) -> None:
        with self.recorder.aside():
            self.observations.of_elements(self.tensor_of(item))

    def assigned(self, array: "FollowedArray", key: Any, value: Any) -> None:
        """Assigns to some of its elements, and puts that on the tape."""
        recorder, target, arguments = self.recorder, None, None
        if recorder.is_paused:
            np.ndarray.__setitem__(array, key, value)
            return
        with recorder.aside(), suppress(TypeError):
            target = array.as_tensor()
            if target is not None and recorder.is_from_kernel(target):
                arguments = recorder.encoded(
                    [target, *mapped([_index(key), value], self.tensor_of)]
                )
        recorder.unrecorded(np.ndarray.__setitem__)(array, key, value)
        with recorder.aside():
            if target is not None and arguments:
                recorder.add("ndarray.__setitem__", arguments, {}, written=[target])
            elif array.home is not None:
                recorder.forget(array.home)

    def tensor_of(self, item: Any) -> Any:
        """The tensor that stands for it, or else the item itself."""
        if isinstance(item, FollowedArray) and (view := item.as_tensor()) is not None:
            return view
        if isinstance(item, np.ndarray):
            return torch.from_numpy(np.array(item.view(np.ndarray), item.dtype.newbyteorder("=")))
        if isinstance(item, np.dtype | type):
            return torch.from_numpy(np.empty(0, item)).dtype
        return item

    def call(
        self, op: str, function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        """Gives what the function gives for plain values, and puts that on the tape."""
        recorder = self.recorder
        result = recorder.unrecorded(function)(*mapped(args, _plain), **mapped(options, _plain))
        if recorder.is_paused:
            return result
        name = op.split(".")[1]
        if name in _TESTS:
            sides = []
            with recorder.aside():
                sides = [self.tensor_of(side) for side in args[:2]]
            return self.observations.of_test(name, sides, args, options, result)
        results = list(result) if isinstance(result, tuple) else [result]
        if not all(isinstance(x, np.ndarray | np.generic | int | float) for x in results):
            return result
        tensors: list[Tensor] = []
        with recorder.aside():
            for written in leaves([options.get("out")]):
                if isinstance(written, FollowedArray):
                    written.home = None
            if all(np.asarray(x).dtype.kind in "biuf" for x in results):
                tensors = [_tensor_over(np.asarray(x)) for x in results]
                self._add(op, args, options, tensors)
        if not tensors:
            return result
        followed = [self._follow(*pair) for pair in zip(results, tensors, strict=True)]
        return tuple(followed) if isinstance(result, tuple) else followed[0]

    def _follow(self, value: Any, tensor: Tensor) -> Any:
        if isinstance(value, np.ndarray):
            return _followed(value, tensor)
        number = value.item() if isinstance(value, np.generic) else value
        seen = self.observations.of_number(tensor, number, is_from_torch=False)
        return value if seen is number else type(value)(seen)

    def _add(
        self, op: str, args: Sequence[Any], options: Mapping[str, Any], results: Sequence[Tensor]
    ) -> None:
        recorder = self.recorder
        given = mapped(
            [list(args), {k: v for k, v in options.items() if k != "out"}], self.tensor_of
        )
        if recorder.has_room_for(given):
            try:
                is_saved = op.startswith(OPAQUE)
                recorder.add(op, *recorder.encoded(given), fresh=results, is_saved=is_saved)
            except TypeError:
                refs = [recorder.ref(tensor) for tensor in leaves(given) if can_record(tensor)]
                recorder.add(OPAQUE, refs, {}, fresh=results, is_saved=True)

    def _convert(self, convert: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """numpy's converters give a plain array, whatever they get."""
        result, caller = convert(*args, **options), sys._getframe(2)
        source = args[0] if args and not self.recorder.is_paused else None
        is_users = is_users_file(caller.f_code.co_filename)
        if is_users and isinstance(source, list) and result.dtype.kind in "biuf":
            with self.recorder.aside():
                source = self.listed_as(_tensor_over(result))
        if isinstance(source, FollowedArray | Tensor):
            if is_users:
                return self.call("numpy.array", lambda *_: result, [source, result.dtype], {})
            if caller.f_globals.get("__name__", "").startswith("_pytest"):
                self._read(source)  # pytest.approx goes on to read each element.
        return result


def _tensor_over(array: "np.ndarray[Any, Any]") -> Tensor:
    """In the array's own memory, if torch can address that."""
    is_addressable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if is_addressable else array.copy())


def _index(key: Any) -> Any:
    """The tape does not tell a list from a tuple, and as indices they differ."""
    return np.asarray(key) if isinstance(key, list) else key


def _plain(item: Any) -> Any:
    return item.view(np.ndarray) if isinstance(item, FollowedArray) else item


def _followed(array: "np.ndarray[Any, Any]", tensor: Tensor) -> "FollowedArray":
    followed = array.view(FollowedArray)
    followed.home = tensor.detach()
    return followed


class FollowedArray(np.ndarray[Any, Any]):
    home: Tensor | None = None
    """A tensor in whose memory it lies."""
    read_at: frozenset[object] = frozenset()

    def __array_finalize__(self, source: Any) -> None:
        self.home = getattr(source, "home", None)

    def as_tensor(self) -> Tensor | None:
        if self.home is None or min(self.strides, default=0) < 0:
            return None
        storage, width = self.home.untyped_storage(), self.itemsize
        start = self.__array_interface__["data"][0] - storage.data_ptr()
        if width != self.home.element_size() or not 0 <= start < storage.nbytes():
            return None
        return self.home.as_strided(self.shape, [s // width for s in self.strides], start // width)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        op = f"numpy.{ufunc.__name__}" + ("" if method == "__call__" else f".{method}")
        options = {k: v for k, v in options.items() if not (k == "where" and v is True)}
        return Arrays.current.call(op, getattr(ufunc, method), args, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        name = function.__name__
        op = f"numpy.{name}" if name in NUMPY_FUNCTIONS else f"{OPAQUE}.{name}"
        return Arrays.current.call(op, function, args, options)

    def __setitem__(self, key: Any, value: Any) -> None:
        Arrays.current.assigned(self, key, value)

    def __repr__(self) -> str:
        return repr(_plain(self))

    def __str__(self) -> str:
        return str(_plain(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _plain(self).__reduce_ex__(protocol)


def _array_method(name: str) -> Callable[..., Any]:
    method = getattr(np.ndarray, name)

    def call(self: FollowedArray, *args: Any, **options: Any) -> Any:
        result = method(self, *args, **options)
        if isinstance(result, np.generic):
            Arrays.current.read_by_element(self)
        elif isinstance(result, FollowedArray) and not np.may_share_memory(
            _plain(self), _plain(result)
        ):
            plain = _plain(result)
            given = [_index(args[0])] if name == "__getitem__" else args
            return Arrays.current.call(
                f"ndarray.{name}", lambda *_, **__: plain, [self, *given], options
            )
        return result

    return call


def _reduction(name: str) -> Callable[..., Any]:
    """numpy's own method would go on with the plain number that its first step gives."""
    return lambda self, *args, **options: getattr(np, name)(self, *args, **options)


for _name in ARRAY_METHODS:
    setattr(FollowedArray, _name, _array_method(_name))
for _name in _REDUCTIONS:
    setattr(FollowedArray, _name, _reduction(_name))
