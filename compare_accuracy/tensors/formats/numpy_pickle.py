"""Rebuilds a numpy array from the description of its pickle, without calling anything in it."""

import math
import re
from typing import Any

import numpy as np

from ..boxes import MAX_RANK
from ..sources import Untyped
from ..tensor import InMemory, Tensor
from .inert_pickle import Name, PickledCall, PickleError
from .npy import array_type, possibly_bits

_ARRAY_MAKERS = ("_reconstruct", "_frombuffer")
_DESCRIBING_NAMES = (*_ARRAY_MAKERS, "ndarray", "dtype", "scalar")


def describes_values(name: Name) -> bool:
    """Whether it is one of those by which numpy pickles an array or a scalar."""
    return name.module.partition(".")[0] == "numpy" and name.name in _DESCRIBING_NAMES


def is_array(call: PickledCall) -> bool:
    function = call.function
    return (
        isinstance(function, Name) and describes_values(function) and function.name in _ARRAY_MAKERS
    )


def array_of(call: PickledCall, file_name: str) -> Tensor | Untyped:
    match call.state, call.arguments:
        case (_, tuple(shape), PickledCall() as described, bool(is_column_major), content), _:
            pass
        case None, (content, PickledCall() as described, tuple(shape), "C" | "F" as order):
            is_column_major = order == "F"
        case _:
            raise PickleError("has a damaged description of its numpy array")
    match described.arguments, described.state:
        case (str(code), *_), (_, str(byte_order), *_) if re.fullmatch(r"[A-Za-z]\d{1,4}", code):
            dtype, is_opaque = array_type(file_name, code[0], int(code[1:]))
        case _:
            raise PickleError("holds a numpy array of an unknown dtype")

    data = _bytes_of(content)
    is_shape = len(shape) <= MAX_RANK and all(type(n) is int and 0 <= n < 1 << 48 for n in shape)
    if not is_shape or len(data) != math.prod(shape) * dtype.stored.itemsize:
        raise PickleError("holds a numpy array whose data does not fit its shape")
    stored = np.frombuffer(data, dtype.stored).reshape(shape, order="F" if is_column_major else "C")
    array = InMemory(stored.byteswap() if byte_order == ">" else stored, dtype)
    return possibly_bits(file_name, array, is_opaque=is_opaque)


def _bytes_of(content: Any) -> bytes | bytearray:
    match content:
        case bytes() | bytearray():
            return content
        # The protocol that torch.save uses has no bytes, so they are pickled as text.
        case PickledCall(Name("_codecs", "encode"), (str(text), "latin1")):
            return text.encode("latin-1", "ignore")
        case PickledCall(Name(name="bytes"), ()):
            return b""
    raise PickleError("holds a numpy array of objects")
