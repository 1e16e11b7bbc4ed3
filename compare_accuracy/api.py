"""The Python API's functions for tests and notebooks."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from .base.atomic import replacing
from .base.words import joined
from .commands.checkpoints.report import RunCheck
from .commands.config import Config, read_config
from .compare.judge import judge
from .compare.pairing import Pairer
from .compare.settings import Iteration, Settings, checked_dtype, checked_iteration, checked_shape
from .errors import CompareError, UnreadableError, UsageError
from .frontends.pypto.dumps.checkpoints import Dump, dump_at, list_checkpoints
from .frontends.pypto.dumps.header import read_header
from .frontends.pypto.dumps.reader import ambiguity_message, open_dump, possible_dtypes
from .frontends.pypto.dumps.runs import PathLike, find_run, work_dir_of
from .frontends.pypto.dumps.verify import VerifyFolder
from .reference.traced_runs import recording_of
from .report import Checkpoint, Report, Shown
from .tensors.arrays import as_tensor, is_torch_tensor, plain_cpu_tensor
from .tensors.boxes import whole
from .tensors.dtypes import Array
from .tensors.formats.folder import golden_file_name
from .tensors.sources import NamedEntries, Ready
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
    verify_dir: PathLike | None = None,
    align: bool | None = None,
    ignore: Sequence[str] = (),
    ulp: int | None = None,
) -> Report:
    """Compare a run's checkpoints with their goldens, as the command does. Writes nothing.

    The arguments are the command's flags: `run` is -o, `details` is -v and `list_only` is -l;
    `tol` and `raw_shape` map globs to values. A wrong argument or config file raises UsageError.
    Trouble with the run itself, such as there being none, gives the verdict "error".
    """
    team = read_config(None if config is None else Path(config), work_dir_of(work_dir))
    settings = team.settings(
        rtol=rtol,
        atol=atol,
        tol=tol,
        ulp=ulp,
        iteration=iteration,
        raw_shape=raw_shape,
        align=align,
        ignore=ignore,
        strict=strict,
        details=details,
    )
    goldens = team.golden_dir if golden_dir is None else Path(golden_dir)
    try:
        moved = None if verify_dir is None else Path(verify_dir)
        found = find_run(work_dir, run)
        if folder := recording_of(found.path):
            from .commands.trace.report import check_recording
            from .reference.recording import Recording

            if list_only:
                raise CompareError(
                    f"{found.path} was traced, so it has no checkpoints to list. Leave --list out."
                )
            report = check_recording(Recording(folder), settings)
            return replace(report, findings=(*found.notices, *report.findings))
        check = RunCheck(found, goldens, moved, settings)
        return check.list_checkpoints() if list_only else check.compare()
    except CompareError as error:
        return Report(verdict="error", error=str(error))


def compare_files(
    actual: PathLike,
    golden: PathLike,
    *,
    exact: PathLike | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    tol: Mapping[str, tuple[float, float]] | None = None,
    ulp: int | None = None,
    align: bool | None = None,
    ignore: Sequence[str] = (),
    dtype: str | None = None,
    shape: Sequence[int] | None = None,
    iteration: int | Literal["first", "last"] = "last",
    raw_shape: Mapping[str, Sequence[int]] | None = None,
    strict: bool | None = None,
    config: PathLike | None = None,
    details: bool = False,
) -> Report:
    """Compare two files, folders or runs, as `compare-accuracy diff` does. Writes nothing.

    `exact` is a third side, against which both are measured; it has no say in the verdict. `dtype`
    and `shape` are those of raw .bin files. The rest is as for `compare_run`.
    """
    from .commands.diff.report import diff
    from .commands.diff.sides import RawType

    settings = read_config(None if config is None else Path(config), Path()).settings(
        rtol=rtol,
        atol=atol,
        tol=tol,
        ulp=ulp,
        iteration=iteration,
        raw_shape=raw_shape,
        align=align,
        ignore=ignore,
        strict=strict,
        details=details,
    )
    raw = RawType(
        None if dtype is None else checked_dtype(dtype),
        None if shape is None else checked_shape(shape, "shape"),
    )
    try:
        third = None if exact is None else Path(exact)
        return diff(Path(actual), Path(golden), third, settings, raw)
    except CompareError as error:
        return Report(verdict="error", error=str(error), job="diff")


def compare_tensors(
    actual: Any,
    golden: Any,
    *,
    name: str = "tensor",
    rtol: float | None = None,
    atol: float | None = None,
    details: bool = False,
    align: bool = False,
    ulp: int | None = None,
) -> Checkpoint:
    """Apply the rule to two numpy arrays or torch tensors, and explain a failure."""
    settings = Config().settings(rtol=rtol, atol=atol, align=align, ulp=ulp)
    ours, theirs = (NamedEntries("", {name: Ready(as_tensor(side))}) for side in (actual, golden))
    row = judge(Pairer(ours, theirs, settings).pair(name), details=details).row
    return replace(row, dump_file=None, golden_file=None, dump_count=None, iteration=None)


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


def show(
    name: str,
    work_dir: PathLike | None = None,
    *,
    at: Mapping[str, int] | None = None,
    call: int | None = None,
    run: PathLike | None = None,
) -> list[Shown]:
    """A variable, an argument or a FILE:LINE of the kernel in the last trace, beside the reference.

    `at` gives loop indices. There is one item for each line, and each use of a helper, that gives
    the variable in that iteration.
    """
    from .commands.trace import show as showing
    from .reference.recording import Recording

    found = find_run(work_dir, run)
    if not (folder := recording_of(found.path)):
        raise CompareError(f"{found.path} was not traced. Run `compare-accuracy trace` first.")
    return showing.show(Recording(folder), name, at or {}, call)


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
