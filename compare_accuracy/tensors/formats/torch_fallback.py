"""Has torch read the tensors that we cannot, such as sparse ones."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from ...errors import UsageError
from ..arrays import as_tensor, is_torch_tensor
from ..boxes import Box, row_major_strides
from ..dtypes import Array, DType
from ..tensor import Tensor
from .inert_pickle import PickleError

# Earlier releases can be made to run code even with weights_only=True.
_FIRST_SAFE_RELEASE = (2, 10)


def load_with_torch(path: Path, what: str) -> Tensor:
    """`what` says what the file holds. Its pickle must name nothing outside torch."""
    advice = "(to_dense() makes a sparse tensor plain)"
    try:
        import torch
    except Exception as error:  # A broken install or device plug-in can raise anything.
        raise PickleError(f"{what}, which needs torch 2.10 or later {advice}") from error
    if not _is_safe(torch.__version__):
        raise PickleError(
            f"{what}, which only torch 2.10 or later reads safely, and this is "
            f"{torch.__version__} {advice}"
        )
    try:
        with torch.sparse.check_sparse_tensor_invariants():  # type: ignore[no-untyped-call]
            (tensor,) = _tensors(torch.load(path, map_location="cpu", weights_only=True))
        if tensor.is_quantized or tensor.is_meta or tensor.is_nested:
            return as_tensor(tensor)  # It says why these are refused.
        return _DenseOnDemand(tensor, as_tensor(torch.empty(0, dtype=tensor.dtype)).dtype)
    except UsageError as error:
        raise PickleError(f"{what}. {str(error).rstrip('.')}") from error
    except Exception as error:  # torch raises many kinds on a damaged file.
        raise PickleError(f"{what}, which torch cannot load safely {advice}") from error


class _DenseOnDemand(Tensor):
    """A small sparse file can declare a huge shape, so it stays sparse unless it is compared."""

    def __init__(self, tensor: Any, dtype: DType) -> None:
        self._tensor = tensor
        self.dtype, self.shape = dtype, tuple(tensor.shape)
        self.strides = row_major_strides(self.shape)

    @cached_property
    def _dense(self) -> Tensor:
        return as_tensor(self._tensor)

    def read(self, box: Box) -> Array:
        return self._dense.read(box)


def _is_safe(version: str) -> bool:
    match = re.match(r"(\d+)\.(\d+)\.(\d+)(a|b|rc|\.dev)?", version)
    if not match:
        return False
    # A pre-release of 2.10.0 may be older than the fix.
    release = (int(match[1]), int(match[2]), int(match[3]), match[4] is None)
    return release >= (*_FIRST_SAFE_RELEASE, 0, True)


def _tensors(value: Any) -> Iterator[Any]:
    if is_torch_tensor(value):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(item)
