"""Finds the function behind a step's name. A recording can name only those that just compute."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch

from ..base.names import name_set
from .tape import leaves, mapped

NUMPY_FUNCTIONS = name_set(
    "all allclose amax amin any argmax argmin argsort around array array_equal ascontiguousarray "
    "broadcast_to clip concatenate copy count_nonzero cumsum dot einsum expand_dims isclose max "
    "mean median min nan_to_num nanmax nanmean norm outer pad percentile prod ravel repeat "
    "reshape round sort squeeze stack std sum take take_along_axis tile transpose tril triu var "
    "vdot where"
)
ARRAY_METHODS = ("astype", "copy", "flatten", "ravel", "reshape", "__getitem__")
_UFUNC_METHODS = ("reduce", "accumulate", "outer")
_SIDE_EFFECTS = ("from_file", "save", "_print", "print", "warn")


@cache
def function_named(op: str) -> Callable[..., Any]:
    """Raises ValueError for any other name."""
    library, name, *rest = op.split(".")
    if library == "aten" and name not in _SIDE_EFFECTS:
        overloads = getattr(torch.ops.aten, name, None)
        function: Callable[..., Any] | None = getattr(overloads, "".join(rest), None)
        if function:
            return function
    if library == "ndarray" and name in (*ARRAY_METHODS, "__setitem__"):
        return _on_arrays(getattr(np.ndarray, name))
    found = getattr(np.linalg if name == "norm" else np, name, None) if library == "numpy" else None
    if isinstance(found, np.ufunc) and set(rest) <= set(_UFUNC_METHODS):
        return _on_arrays(getattr(found, rest[0]) if rest else found)
    if found and name in NUMPY_FUNCTIONS:
        return _on_arrays(found)
    raise ValueError(f"{op} is no function of torch's or numpy's own")


def dtype_named(name: str) -> torch.dtype:
    dtype = getattr(torch, name, None)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"{name} is no dtype")
    return dtype


def stable_topk(
    input: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Any:
    """torch leaves the order of equal elements open. PyPTO takes the first."""
    ordered = torch.sort(input, stable=True, dim=dim, descending=largest)
    values, indices = (part.narrow(dim, 0, k).contiguous() for part in ordered)
    return torch.return_types.topk((values, indices))


def _on_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    def to_numpy(item: Any) -> Any:
        if isinstance(item, torch.dtype):
            return torch.empty(0, dtype=item).numpy().dtype
        if isinstance(item, torch.Tensor):  # numpy gets bf16 only through a list.
            return (item.float() if item.dtype == torch.bfloat16 else item).numpy()
        return item

    def call(*arguments: Any, **options: Any) -> list[torch.Tensor]:
        # JSON has made lists of all tuples, and numpy wants tuples for axes and indices.
        given = [tuple(x) if isinstance(x, list) else x for x in mapped(arguments, to_numpy)]
        named = {k: tuple(x) if isinstance(x, list) else x for k, x in options.items()}
        with np.errstate(all="ignore"):
            results = function(*given, **mapped(named, to_numpy))
        return [
            torch.from_numpy(np.array(result)) for result in leaves([results]) if result is not None
        ]

    return call
