"""Finds the tensors that a pickle from `torch.save` describes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ...base.words import excerpt, joined
from ..boxes import MAX_RANK, Shape
from ..dtypes import BY_LIBRARY_NAME, DType
from .inert_pickle import Name, Persistent, Pickle, PickledCall, PickleError, check_nesting
from .numpy_pickle import describes_values, is_array

_STORAGES = {
    "DoubleStorage": ("float64", 8),
    "FloatStorage": ("float32", 4),
    "HalfStorage": ("float16", 2),
    "BFloat16Storage": ("bfloat16", 2),
    "LongStorage": ("int64", 8),
    "IntStorage": ("int32", 4),
    "ShortStorage": ("int16", 2),
    "CharStorage": ("int8", 1),
    "ByteStorage": ("uint8", 1),
    "BoolStorage": ("bool", 1),
    "UntypedStorage": ("uint8", 1),
    "ComplexFloatStorage": ("complex64", 8),
    "ComplexDoubleStorage": ("complex128", 16),
}
_WRAPPERS = {"DTensor": "full_tensor()", "MaskedTensor": "to_tensor(0)"}
_ORDERED_DICT = Name("collections", "OrderedDict")
_NPU_REBUILD = Name("torch_npu.utils.storage", "_rebuild_npu_tensor")
# These may stand beside a tensor. They are never called, like everything else.
_HARMLESS = {
    _ORDERED_DICT,
    _NPU_REBUILD,
    Name("torch_npu.npu._format", "Format"),
    Name("_codecs", "encode"),
    *(Name(module, name) for module in ("builtins", "__builtin__") for name in ("set", "bytes")),
}


class NeedsTorchError(PickleError):
    """A tensor of a kind that only torch can rebuild."""


class WrappedTensorError(PickleError):
    """The message includes the remedy."""


class ForeignTensorError(PickleError):
    """Of a dtype that no dump can have."""


class Storage(NamedTuple):
    key: str
    dtype_name: str
    width: int
    byte_count: int


class SavedTensor(NamedTuple):
    storage: Storage
    dtype: DType
    offset: int
    shape: Shape
    strides: Shape
    negated: bool

    @property
    def end(self) -> int:
        """How many of the storage's bytes the tensor reaches."""
        last = sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))
        return 0 if 0 in self.shape else (self.offset + last + 1) * self.dtype.stored.itemsize


def _in_torch(name: Name) -> bool:
    return name.module.partition(".")[0] == "torch"


def names_only_torch(pickle: Pickle) -> bool:
    # Every tensor's pickle has an OrderedDict, for its hooks.
    return all(_in_torch(name) or name == _ORDERED_DICT for name in pickle.names)


class PickledTensor(NamedTuple):
    keys: tuple[str | int, ...]
    """That lead to it through dicts and lists."""
    call: PickledCall


def tensors_in(pickle: Pickle) -> list[PickledTensor]:
    """Tensors and numpy arrays. Whatever else the pickle holds is left out."""
    check_nesting(pickle.value)
    return list(_tensors(pickle.value, ()))


def only_tensor(pickle: Pickle) -> PickledCall:
    found = tensors_in(pickle)
    subclasses = [_subclass(call) for _, call in found]
    foreign = [
        name
        for name in pickle.names
        if not (
            _in_torch(name) or name in _HARMLESS or describes_values(name) or name in subclasses
        )
    ]
    if foreign:
        raise PickleError(
            f"would run {joined((str(name)[:80] for name in foreign), 3)}, "
            "and code in a golden is never run"
        )
    if not found:
        raise PickleError("holds no tensor")
    if len(found) > 1:
        paths = joined("".join(f"[{_key_text(key)}]" for key in keys) for keys, _ in found)
        raise PickleError(f"holds {len(found)} tensors, {paths}, where it should hold one")
    return found[0].call


def _key_text(key: str | int) -> str:
    return excerpt(key) if isinstance(key, str) else str(key)


def _subclass(call: PickledCall) -> Name | None:
    """A subclass of Tensor is only named, as the type to give the values."""
    match call.function, call.arguments:
        case Name("torch._tensor", "_rebuild_from_type_v2"), (_, Name() as subclass, *_):
            return subclass
    return None


def _tensors(value: Any, keys: tuple[str | int, ...]) -> Iterator[PickledTensor]:
    if isinstance(value, PickledCall):
        function = value.function
        if is_array(value) or (isinstance(function, Name) and function.name.startswith("_rebuild")):
            yield PickledTensor(keys, value)
            return
        # A named tuple, such as topk's result, holds its fields as arguments.
        arguments = value.arguments if isinstance(value.arguments, tuple) else ()
        is_one_sequence = len(arguments) == 1 and isinstance(arguments[0], list | tuple)
        fields, items = arguments[0] if is_one_sequence else arguments, value.items
        if function == _ORDERED_DICT and all(map(_is_pair, fields)):  # As Python 2 saved it.
            fields, items = (), [*fields, *items]
        yield from _tensors(fields, keys)
        for position, (key, item) in enumerate(items):
            is_plain = isinstance(key, str) or _is_count(key)
            yield from _tensors(item, (*keys, key if is_plain else position))
    elif isinstance(value, list | tuple):
        for position, item in enumerate(value):
            yield from _tensors(item, (*keys, position))


def describe(function: Any, arguments: Any) -> SavedTensor:
    match function, arguments:
        case Name("torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state"), (
            PickledCall() as data,
            *_,
        ):
            return describe(data.function, data.arguments)
        case Name("torch._tensor", "_rebuild_from_type_v2"), (_, Name(name=kind), _, _) if (
            kind in _WRAPPERS
        ):
            raise WrappedTensorError(f"holds a {kind}. Save its {_WRAPPERS[kind]} instead")
        case Name("torch._tensor", "_rebuild_from_type_v2"), (rebuild, Name(), inner, _):
            return describe(rebuild, inner)
        case Name("torch._utils", "_rebuild_tensor_v3"), (_, _, _, _, _, _, Name() as dtype, *rest):
            return _saved_tensor(arguments[:4], dtype.name, rest)
        case Name("torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2"), (*_,):
            return _saved_tensor(arguments[:4], None, arguments[6:])
        case Name(), (*_,) if function == _NPU_REBUILD:
            # The last argument tags a device format, but the bytes are in ordinary order.
            return _saved_tensor(arguments[:4], None, arguments[6:])
        case Name(name=name), _:
            raise NeedsTorchError(f"holds a special tensor ({name[:80].removeprefix('_rebuild_')})")
    raise PickleError("has a damaged pickle")


def _saved_tensor(layout: Any, dtype_name: str | None, extras: Any) -> SavedTensor:
    match layout:
        case (Persistent(reference), offset, tuple(shape), tuple(strides)) if len(shape) == len(
            strides
        ) and all(map(_is_count, (offset, *shape, *strides))):
            storage = storage_of(reference)
        case _:
            raise PickleError("has a damaged description of its tensor")
    if len(shape) > MAX_RANK:
        raise PickleError(f"holds a tensor of {len(shape)} axes, over the limit of {MAX_RANK}")
    dtype_name = dtype_name or storage.dtype_name
    if dtype_name not in BY_LIBRARY_NAME:
        raise ForeignTensorError(f"holds {dtype_name[:80]} values, which no dump can have")
    flags = [pair for extra in extras if isinstance(extra, PickledCall) for pair in extra.items]
    negated = any(key == "neg" and value is True for key, value in flags)
    tensor = SavedTensor(storage, BY_LIBRARY_NAME[dtype_name], offset, shape, strides, negated)
    if tensor.end > storage.byte_count:
        raise PickleError(
            f"holds a tensor that reaches byte {tensor.end} of a storage of {storage.byte_count}"
        )
    return tensor


def storage_of(reference: Any) -> Storage:
    match reference:
        # The old format adds a view of the storage, which torch has not used since 0.4.
        case ("storage", Name(name=kind), str(key), _, count, *view) if (
            kind in _STORAGES and _is_count(count) and not any(view)
        ):
            dtype_name, width = _STORAGES[kind]
            return Storage(key, dtype_name, width, count * width)
    raise PickleError("has a damaged or unknown storage")


def _is_pair(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 1 << 48
