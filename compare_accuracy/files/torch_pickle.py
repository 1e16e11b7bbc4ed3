"""Finds the one tensor that a pickle from `torch.save` describes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..base.words import excerpt, joined
from ..tensors.boxes import MAX_RANK, Shape
from ..tensors.dtypes import BY_LIBRARY_NAME, DType
from .inert_pickle import Call, Name, Persistent, Pickle, PickleError, check_nesting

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
_ORDERED_DICT = Name("collections", "OrderedDict")
_NPU_REBUILD = Name("torch_npu.utils.storage", "_rebuild_npu_tensor")
# These may stand beside a tensor. They are never called, like everything else.
_HARMLESS = {
    _ORDERED_DICT,
    _NPU_REBUILD,
    Name("torch_npu.npu._format", "Format"),
    Name("_codecs", "encode"),
    *(Name(module, "set") for module in ("builtins", "__builtin__")),
}


class NeedsTorchError(PickleError):
    """A tensor of a kind that only torch can rebuild."""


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


def only_tensor(pickle: Pickle) -> SavedTensor:
    if foreign := [n for n in pickle.names if not _in_torch(n) and n not in _HARMLESS]:
        raise PickleError(
            f"would run {joined((str(name)[:80] for name in foreign), 3)}, "
            "and code in a golden is never run"
        )
    check_nesting(pickle.value)
    tensors = list(_tensors(pickle.value, ""))
    if not tensors:
        raise PickleError("holds no tensor")
    if len(tensors) > 1:
        paths = joined(path for path, _ in tensors)
        raise PickleError(f"holds {len(tensors)} tensors, {paths}, where it should hold one")
    ((_, call),) = tensors
    return _describe(call.function, call.arguments)


def _tensors(value: Any, path: str) -> Iterator[tuple[str, Call]]:
    if isinstance(value, Call):
        if isinstance(value.function, Name) and value.function.name.startswith("_rebuild"):
            yield path, value
            return
        # A named tuple, such as topk's result, holds its fields as arguments.
        arguments = value.arguments if isinstance(value.arguments, tuple) else ()
        for argument in arguments:
            yield from _tensors(argument, path)
        for key, item in value.items:
            label = excerpt(key) if isinstance(key, str) else key if _is_count(key) else "..."
            yield from _tensors(item, f"{path}[{label}]")
    elif isinstance(value, list | tuple):
        for position, item in enumerate(value):
            yield from _tensors(item, f"{path}[{position}]")


def _describe(function: Any, arguments: Any) -> SavedTensor:
    match function, arguments:
        case Name("torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state"), (
            Call() as data,
            *_,
        ):
            return _describe(data.function, data.arguments)
        case Name("torch._tensor", "_rebuild_from_type_v2"), (rebuild, Name("torch"), inner, _):
            return _describe(rebuild, inner)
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
        raise PickleError(f"holds {dtype_name[:80]} values, which PyPTO has no dtype for")
    flags = [pair for extra in extras if isinstance(extra, Call) for pair in extra.items]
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


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 1 << 48
