"""The Python API's functions for tests and notebooks."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from .arrays import as_tensor, is_torch_tensor, plain_cpu_tensor
from .atomic import replacing
from .boxes import whole
from .compare import compare_run
from .dtypes import Array
from .dumps.checkpoints import Dump, Iteration, choose, dump_at, list_checkpoints
from .dumps.header import read_header
from .dumps.reader import ambiguity_message, open_dump, possible_dtypes
from .dumps.runs import PathLike, find_run
from .dumps.verify import VerifyFolder
from .errors import CompareError, UnreadableError, UsageError
from .goldens.folder import golden_file_name
from .judge import judge
from .report import Checkpoint, Report
from .settings import Settings, checked_iteration, checked_shape, flag_overrides
from .tensor import comparable
from .words import listing


def compare_tensors(
    actual: Any,
    golden: Any,
    *,
    name: str = "tensor",
    rtol: float | None = None,
    atol: float | None = None,
    details: bool = False,
) -> Checkpoint:
    """Apply the rule to two numpy arrays or torch tensors, and explain a failure."""
    ours, theirs = as_tensor(actual), as_tensor(golden)
    tolerance, source = Settings(flag_overrides(rtol, atol, None)).tolerance_for(name, ours.dtype)
    checkpoint = Checkpoint(
        name=name,
        dtype=ours.dtype.name,
        shape=ours.shape,
        rtol=tolerance.rtol,
        atol=tolerance.atol,
        tolerance_source=source,
    )
    return judge(checkpoint, ours, theirs, details=details)


def assert_run_matches(
    work_dir: PathLike | None = None, golden_dir: PathLike | None = None, **options: Any
) -> Report:
    """Raise an AssertionError that holds the whole report, unless the verdict is a pass.

    The arguments are those of `compare_run`.
    """
    __tracebackhide__ = True  # pytest shows the caller's line instead of ours.
    report = compare_run(work_dir, golden_dir, **options)
    if not report.passed:
        from .render.sections import headline

        raise AssertionError(f"{headline(report)}\n\n{report}")
    return report


def load_checkpoint(
    checkpoint: PathLike,
    work_dir: PathLike | None = None,
    *,
    run: PathLike | None = None,
    iteration: int | Literal["first", "last"] = "last",
    raw_shape: Sequence[int] | None = None,
) -> Array:
    """A dump's values without its padding, given the checkpoint's name or its .data file.

    A float type that numpy lacks comes as float32, which holds it exactly. 4-bit values are
    unpacked; int4 and the codes of hf4 come as int8.
    """
    dump = _find_dump(os.fspath(checkpoint), work_dir, run, checked_iteration(iteration))
    header, verify = read_header(dump.csv), VerifyFolder(dump.data.absolute().parent.parent)
    dtype, *others = possible_dtypes(header, verify)
    if others:
        raise UnreadableError(
            f"{dump.data.name} may be E4M3 or E5M2: only the run's verify folder shows which. "
            "Keep that folder beside tensor/."
        )
    buffer = None if raw_shape is None else checked_shape(raw_shape)
    readings = open_dump(dump, header, dtype, verify, buffer)
    if len(readings) > 1:
        raise UnreadableError(ambiguity_message(dump, list(readings)))

    (tensor,) = readings.values()
    if dtype.packed:
        values = comparable(tensor).values() if tensor.size else np.zeros(header.shape, "f4")
        if header.shape and not dtype.name.endswith("x2"):
            values = values[..., : header.shape[-1]]
        return values.astype(np.int8 if dtype.kind == "int" else np.float32)
    stored = tensor.read(whole(tensor.shape))
    if dtype.kind == "float" and dtype.stored.kind == "u":
        return np.asarray(dtype.decode(stored))
    return stored.astype(bool if dtype.kind == "bool" else stored.dtype, order="C", copy=False)


def _find_dump(
    wanted: str, work_dir: PathLike | None, run: PathLike | None, iteration: Iteration
) -> Dump:
    if os.path.isfile(wanted) and (dump := dump_at(Path(wanted))):
        return dump
    found = find_run(work_dir, run)
    by_name = list_checkpoints(found.path)
    if wanted not in by_name:
        known = f"Choose from {listing(by_name, 12)}." if by_name else "It has none at all."
        raise CompareError(f"{found.path} has no checkpoint {wanted!r}. {known}")
    return by_name[wanted][choose(by_name[wanted], iteration)]


def save_golden(name: str, tensor: Any, directory: PathLike = "golden_data") -> Path:
    """Save a torch tensor or numpy array as the golden of checkpoint `name`. Needs torch."""
    if not isinstance(name, str) or not name or "/" in name or "\0" in name:
        raise UsageError(f"name={name!r} cannot be part of a file's name. Give the checkpoint's.")
    try:
        import torch
    except ImportError as error:
        raise CompareError(
            f"save_golden needs torch. Install it, or use numpy.save('golden_{name}.npy', array)."
        ) from error

    if is_torch_tensor(tensor):
        tensor = plain_cpu_tensor(tensor)
        as_tensor(tensor)  # Refuses now what could not be compared later.
        # torch.save writes all of a view's storage, so give it one that holds just these values.
        values = tensor.as_subclass(torch.Tensor).clone(memory_format=torch.contiguous_format)
    else:
        checked = as_tensor(tensor)
        stored = checked.read(whole(checked.shape)).copy()
        values = torch.from_numpy(stored.view(f"i{stored.itemsize}"))
        values = values.view(getattr(torch, np.asarray(tensor).dtype.name))

    path = Path(directory, golden_file_name(name))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            torch.save(values, file)
    except OSError as error:
        raise CompareError(f"{path} cannot be written: {error.strerror}. Check it.") from error
    return path
