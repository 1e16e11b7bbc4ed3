"""Does what `pass_verify_save` and `pass_verify_print` do under PyPTO's verification."""

import re
import time
from pathlib import Path

import numpy as np

from ...base.words import shape_text
from ...errors import CompareError
from ...ir.evaluator import Options
from ...ir.graph import CHECKPOINT, Kernel, Op
from ...ir.numbers import encoded
from ...ir.scalars import State, compiled, compiled_all
from .releases import Release


class Checkpoints:
    def __init__(self, run: Path, release: Release) -> None:
        self._folder, self._timestamp = run / "tensor", 0
        self._codes = {dtype: code for code, dtype in release.dtypes.items()}

    def options(self, kernel: Kernel) -> Options:
        watched = {op for op in kernel.ops if op.opcode == CHECKPOINT}
        return Options(watcher=self._watch, watched=watched)

    def _watch(self, op: Op, state: State) -> None:
        condition, scalars = op.scalars["cond"], op.scalars["scalars"]
        if not compiled(condition)(state):  # type: ignore[arg-type]
            return
        values = {
            "{S}": iter(compiled_all(scalars)(state)),  # type: ignore[arg-type]
            "{T}": (state[variable.id] for variable in op.inputs),
        }
        template = op.attributes.get("fname") or op.attributes["format"]
        text = re.sub(r"\{[ST]\}", lambda blank: str(next(values[blank[0]], "")), template)
        if "fname" in op.attributes:
            self._save(text, op, state)
        else:
            print(text)

    def _save(self, name: str, op: Op, state: State) -> None:
        values, dtype = state[op.inputs[0].id], op.inputs[0].dtype
        # Two in one microsecond would overwrite each other.
        self._timestamp = max(self._timestamp + 1, time.time_ns() // 1000)
        stem = f"{self._folder}/{name}_{self._timestamp}"
        try:
            self._folder.mkdir(exist_ok=True)
            Path(f"{stem}.data").write_bytes(np.ascontiguousarray(encoded(values, dtype)).tobytes())
            Path(f"{stem}.csv").write_text(
                f"key,value\ndtype,{self._codes[dtype]}\nshape,{shape_text(values.shape)}\n"
                f"element_count,{values.size}\n"
            )
        except OSError as error:
            raise CompareError(
                f"The checkpoint {name} cannot be saved in {self._folder}: {error.strerror}."
            ) from error
