"""numpy arrays and torch tensors, as our tensors."""

import sys
from typing import Any

import numpy as np

from ..errors import UsageError
from .boxes import MAX_RANK
from .dtypes import BY_LIBRARY_NAME, Array, DType
from .tensor import InMemory


def is_torch_tensor(value: object) -> bool:
    # Whoever holds a torch tensor has imported torch; nobody else should wait for it.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def plain_cpu_tensor(tensor: Any) -> Any:
    """A torch tensor's values: dense, on the CPU and out of the autograd graph."""
    if tensor.is_meta or tensor.is_nested:
        raise UsageError("A meta or nested tensor has no array of values. Use a plain tensor.")
    if tensor.is_quantized:
        raise UsageError("A quantized tensor is ambiguous. Use its int_repr() or dequantize().")
    if hasattr(tensor, "full_tensor"):
        raise UsageError("A DTensor holds only one rank's shard. Use its full_tensor().")
    if hasattr(tensor, "get_mask"):
        raise UsageError("A masked tensor has no value where it is masked. Use its to_tensor(0).")
    return tensor.detach().cpu().to_dense().resolve_neg()


def as_tensor(value: Any) -> InMemory:
    if is_torch_tensor(value):
        tensor = plain_cpu_tensor(value)
        dtype = _dtype_named(str(tensor.dtype).removeprefix("torch."))
        # numpy lacks some of torch's types, so the elements cross over as integers.
        array = tensor.view(getattr(sys.modules["torch"], f"int{8 * tensor.element_size()}"))
        stored = array.numpy()
    else:
        array = _plain_array(value)
        dtype = _dtype_named(array.dtype.name)
        stored = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
    if stored.ndim > MAX_RANK:
        raise UsageError(f"The tensor has {stored.ndim} axes; the limit is {MAX_RANK}. Reshape it.")
    return InMemory(stored.view(dtype.stored), dtype)


def _plain_array(value: Any) -> Array:
    masked = sys.modules.get("numpy.ma")
    if masked and masked.is_masked(value):
        raise UsageError("A masked array has no value where it is masked. Use its filled(0).")
    try:
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UsageError(
            f"This {type(value).__name__} is not one array of numbers. Give one tensor, as "
            "torch.stack or torch.cat makes from several."
        ) from error


def _dtype_named(name: str) -> DType:
    if name not in BY_LIBRARY_NAME:
        raise UsageError(f"PyPTO has no dtype like {name}. Cast the tensor to the kernel's dtype.")
    return BY_LIBRARY_NAME[name]
