"""Gives a replay the values that lie in a recording's file."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from ..tensors.dtypes import BY_LIBRARY_NAME, DType
from .functions import dtype_named
from .recording import VALUES, Recording, Value, mapped

_LIBRARY_NAMES = {dtype: name for name, dtype in BY_LIBRARY_NAME.items()}


def torch_dtype(dtype: DType) -> torch.dtype:
    return dtype_named(_LIBRARY_NAMES[dtype])


class SavedInFile:
    def __init__(
        self,
        path: Path,
        values: Mapping[int, Value],
        nodes: Mapping[int, Value],
        results: Callable[[int], Sequence[Value]],
    ) -> None:
        self._path, self._values, self._nodes, self._results = path, values, nodes, results

    @classmethod
    def of(cls, recording: Recording) -> "SavedInFile":
        def results(call: int) -> list[Value]:
            arguments = recording.calls[call].arguments
            return [value for given in arguments if (value := given.on_device or given.after)]

        return cls(recording.folder / VALUES, recording.values, recording.saved_nodes, results)

    def has_memory(self, node: int) -> bool:
        return node in self._nodes and self._nodes[node].start is not None

    def memory(self, node: int) -> torch.Tensor:
        return self._bytes(self._nodes[node])

    def value(self, number: int) -> torch.Tensor:
        value = self._values[number]
        return self._bytes(value).view(torch_dtype(value.dtype)).view(value.shape)

    def results_of(self, call: int) -> list[torch.Tensor]:
        return [self.value(value.id) for value in self._results(call)]

    def _bytes(self, value: Value) -> torch.Tensor:
        if value.start is None:
            raise ValueError("its value was not saved")
        count = value.size * value.dtype.stored.itemsize
        if (content := mapped(self._path, value.start, count)) is None:
            content = np.fromfile(self._path, np.uint8, count, offset=value.start)
        return torch.from_numpy(content)
