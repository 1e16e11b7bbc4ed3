"""Pairs each checkpoint of a run with its golden, opens both and has them judged."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from .boxes import Shape
from .dtypes import DType
from .dumps.checkpoints import Dump, choose, list_checkpoints, natural_key
from .dumps.header import Header, read_header
from .dumps.reader import ambiguity_message, open_dump, possible_dtypes, stored_shape
from .dumps.verify import VerifyFolder
from .errors import UnreadableError
from .goldens.folder import GoldenFolder
from .goldens.reader import open_golden
from .judge import judge, tolerance_of, would_pass
from .report import Checkpoint, Finding
from .settings import Settings
from .tensor import Retyped, Tensor
from .words import listing

_MAX_MAPS = 100  # Each takes up to 200 KB, and nobody looks at more.


class Pairing:
    def __init__(self, run: Path, goldens: GoldenFolder, settings: Settings) -> None:
        self.dumps = list_checkpoints(run)
        self.verify = VerifyFolder(run)
        self.goldens = goldens
        self.settings = settings
        self.fp8_by_golden: list[str] = []
        """The checkpoints whose FP8 format only the golden showed."""
        self._map_count = 0

    def describe(self, name: str) -> Checkpoint:
        """What is known of a checkpoint without reading tensor data."""
        return self._with_header(name, lambda checkpoint, dump, header: checkpoint)

    def compare(self, name: str) -> Checkpoint:
        return self._with_header(name, self._compare)

    def read_dump(self, dump: Dump, dtype_name: str | None) -> Tensor | None:
        """The dump, if it has this dtype and there is just one way to read it."""
        try:
            header = read_header(dump.csv)
            for dtype in possible_dtypes(header, self.verify):
                if dtype.name == dtype_name:
                    first, *others = self._readings(dump, header, dtype).values()
                    return None if others else first
        except UnreadableError:
            pass  # Callers look for evidence, and a damaged file is none.
        return None

    def _with_header(
        self, name: str, then: Callable[[Checkpoint, Dump, Header], Checkpoint]
    ) -> Checkpoint:
        dumps, golden = self.dumps[name], self.goldens.find(name)
        checkpoint = Checkpoint(
            name=name, dump_count=len(dumps), golden_file=str(golden) if golden else None
        )
        try:
            position = choose(dumps, self.settings.iteration)
            dump = dumps[position]
            header = read_header(dump.csv)
            dtype, *others = possible_dtypes(header, self.verify)
            checkpoint = replace(
                checkpoint,
                dtype="fp8" if others else dtype.name,
                shape=header.shape,
                dump_file=str(dump.data),
                iteration=position,
            )
            return then(checkpoint, dump, header)
        except UnreadableError as error:
            return replace(checkpoint, status="unreadable", message=str(error))

    def _compare(self, checkpoint: Checkpoint, dump: Dump, header: Header) -> Checkpoint:
        if checkpoint.golden_file is None:
            message = self.goldens.missing_message(checkpoint.name, self.dumps)
            return replace(checkpoint, status="missing", message=message)

        dtype, *others = possible_dtypes(header, self.verify)
        path = Path(checkpoint.golden_file)
        golden, is_typed = open_golden(path, dtype, stored_shape(header.shape, dtype))
        judge_as = partial(self._judge_as, checkpoint, dump, header)
        if not others:
            return judge_as(dtype, golden)
        if is_typed:
            if golden.dtype in (dtype, *others):
                self.fp8_by_golden.append(checkpoint.name)
                dtype = golden.dtype
            return judge_as(dtype, golden)

        first, second = (judge_as(fp8, Retyped(golden, fp8)) for fp8 in (dtype, *others))
        if first.status != second.status:
            raise UnreadableError(
                f"Neither the run nor {path.name} shows whether {dump.data.name} is E4M3 or "
                "E5M2, and the verdict depends on it. Save the golden with torch.save."
            )
        message = f"No file shows the FP8 format. Read as {second.dtype}, the status is the same."
        return replace(first, message=first.message or message)

    def _judge_as(
        self, checkpoint: Checkpoint, dump: Dump, header: Header, dtype: DType, golden: Tensor
    ) -> Checkpoint:
        (rtol, atol), source = self.settings.tolerance_for(checkpoint.name, dtype)
        checkpoint = replace(
            checkpoint, dtype=dtype.name, rtol=rtol, atol=atol, tolerance_source=source
        )
        readings = self._readings(dump, header, dtype)
        actual, *others = readings.values()
        if others:
            # Which layout fits the golden must not decide, so only a failure of all counts.
            message = ambiguity_message(dump, list(readings))
            if any(would_pass(r, golden, tolerance_of(checkpoint)) for r in readings.values()):
                raise UnreadableError(message)
            checkpoint = judge(checkpoint, actual, golden, explain=False)
            if checkpoint.status == "fail":
                message += " It fails in each of them; the figures are those of the first."
            return replace(checkpoint, message=checkpoint.message or message)

        checkpoint = judge(checkpoint, actual, golden, details=self.settings.details)
        if checkpoint.details:
            self._map_count += 1
            if self._map_count > _MAX_MAPS:
                checkpoint = replace(
                    checkpoint, details=replace(checkpoint.details, error_map=None)
                )
        return self._with_other_iteration(checkpoint, golden) if checkpoint.failed else checkpoint

    def _readings(self, dump: Dump, header: Header, dtype: DType) -> Mapping[Shape, Tensor]:
        raw_shape = self.settings.raw_shape_for(dump.name)
        return open_dump(dump, header, dtype, self.verify, raw_shape)

    def _with_other_iteration(self, checkpoint: Checkpoint, golden: Tensor) -> Checkpoint:
        for position, dump in enumerate(self.dumps[checkpoint.name]):
            if position == checkpoint.iteration:
                continue
            other = self.read_dump(dump, checkpoint.dtype)
            if other and would_pass(other, golden, tolerance_of(checkpoint)):
                cause = Finding(
                    "other_iteration",
                    f"The golden matches iteration {position} of {checkpoint.dump_count}, not "
                    f"iteration {checkpoint.iteration}. Save the same block on both sides, or "
                    f"give --iteration {position}.",
                )
                kept = (f for f in checkpoint.findings if f.kind not in ("region", "near_miss"))
                return replace(checkpoint, findings=(cause, *kept))
        return checkpoint

    def unused_golden_notices(self) -> list[Finding]:
        unused = sorted(self.goldens.files.keys() - self.dumps.keys(), key=natural_key)
        files = listing((self.goldens.files[name] for name in unused), 12)
        text = f"No dump was found for {files}, so nothing checks {'them' if unused[1:] else 'it'}."
        remedy = "Check the name and the cond of pass_verify_save, or delete what is left over."
        return [Finding("unused_golden", f"{text} {remedy}")] if unused else []
