"""The Python API's functions for tests and notebooks."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from .base.atomic import replacing
from .base.words import joined
from .dumps.checkpoints import Dump, dump_at, list_checkpoints
from .dumps.header import read_header
from .dumps.reader import ambiguity_message, open_dump, possible_dtypes
from .dumps.runs import PathLike, find_run, work_dir_of
from .dumps.verify import VerifyFolder
from .errors import CompareError, UnreadableError, UsageError
from .files.folder import golden_file_name
from .jobs.checkpoints import check_run
from .judging.judge import judge
from .judging.pairing import from_bytes
from .judging.pairs import Label, Pair
from .options.config import read_config
from .options.settings import (
    Iteration,
    Settings,
    checked_iteration,
    checked_raw_shapes,
    checked_shape,
    flag_overrides,
)
from .report import Checkpoint, Report
from .tensors.arrays import as_tensor, is_torch_tensor, plain_cpu_tensor
from .tensors.boxes import whole
from .tensors.dtypes import Array
from .tensors.tensor import comparable


def compare_run(
    work_dir: PathLike | None = None,
    golden_dir: PathLike | None = None,
    *,
    run: PathLike | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    tol: Mapping[str, tuple[float, float]] | None = None,
    iteration: int | Literal["first", "last"] = "last",
    raw_shape: Mapping[str, Sequence[int]] | None = None,
    strict: bool | None = None,
    config: PathLike | None = None,
    details: bool = False,
    list_only: bool = False,
) -> Report:
    """Compare a run's checkpoints with their goldens, as the command does. Writes nothing.

    The arguments are the command's flags: `run` is -o, `details` is -v and `list_only` is -l;
    `tol` and `raw_shape` map globs to values. A wrong argument or config file raises UsageError.
    Trouble with the run itself, such as there being none, gives the verdict "error".
    """
    team = read_config(None if config is None else Path(config), work_dir_of(work_dir))
    settings = Settings(
        overrides=(*team.overrides, *flag_overrides(rtol, atol, tol)),
        raw_shapes=checked_raw_shapes(raw_shape),
        iteration=checked_iteration(iteration),
        strict=team.strict if strict is None else strict,
        details=details,
    )
    goldens = team.golden_dir if golden_dir is None else Path(golden_dir)
    try:
        return check_run(find_run(work_dir, run), goldens, settings, list_only=list_only)
    except CompareError as error:
        return Report(verdict="error", error=str(error))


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
    allowance = Settings(flag_overrides(rtol, atol, None)).allowance_for(name, ours.dtype)
    pair = Pair(
        Label(name, ours.dtype.name, ours.shape), ours, from_bytes(theirs, ours.dtype), allowance
    )
    return judge(pair, details=details).row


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
        known = f"Choose from {joined(by_name, 12)}." if by_name else "It has none at all."
        raise CompareError(f"{found.path} has no checkpoint {wanted!r}. {known}")
    return by_name[wanted][
        Settings(iteration=iteration).position_among(len(by_name[wanted]), wanted)
    ]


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
