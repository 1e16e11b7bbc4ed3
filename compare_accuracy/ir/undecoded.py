"""A large input of narrow floats, of which a kernel may view only a part, as of a paged cache."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..tensors.dtypes import Array
from .graph import LOAD, VIEW, Kernel

_WHOLE_COST = 8
"""To decode into fresh memory takes about so many times as long as a slice at a time does."""


class Undecoded:
    """Stands for a read-only array of float32, and decodes each slice as it is taken.

    Any other use decodes all of it, once. So do slices that have cost as much.
    """

    dtype = np.dtype("f4")

    def __init__(self, stored: Array, decode: Callable[[Array], Array]) -> None:
        self._stored, self._decode = stored, decode
        self.shape, self.ndim, self.size = stored.shape, stored.ndim, stored.size
        self._taken = 0
        self._whole: Array | None = None

    def mapped(self, function: Callable[[Array], Array]) -> "Undecoded":
        """With a function of each element."""
        return Undecoded(self._stored, lambda part: function(self._decode(part)))

    def __getitem__(self, box: tuple[slice, ...]) -> Array:
        self._taken += (part := self._stored[box]).size
        is_cheaper = self._whole is None and self._taken <= _WHOLE_COST * self.size
        return read_only(self._decode(part)) if is_cheaper else self.__array__()[box]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self._whole is None:
            self._whole = read_only(self._decode(self._stored))
        return self._whole.astype(dtype or self.dtype, copy=bool(copy))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Such as the protocols that numpy asks for before `__array__`.
            raise AttributeError(name)
        return getattr(self.__array__(), name)


def read_only(values: Array) -> Array:
    if not isinstance(values, Undecoded):
        values = values.view()
        values.flags.writeable = False
    return values


def is_only_viewed(kernel: Kernel, argument: int) -> bool:
    """By its variable's id."""
    readers = kernel.readers.get(argument, ())
    loaded = (op.output.id for op in readers if op.opcode == LOAD)
    uses = [op for op in readers if op.opcode != LOAD]
    uses += (op for variable in loaded for op in kernel.readers.get(variable, ()))
    return argument not in kernel.writers and all(op.opcode == VIEW for op in uses)
