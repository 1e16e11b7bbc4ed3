"""One call of a kernel: its arguments before and after, and their place in the recording."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ..dumps.outputs import final_value_files, last_stored_file, remove_stand_in_goldens
from ..dumps.verify import VerifyFolder
from ..errors import CompareError
from ..files.traced_runs import MARKER
from .comparisons import GIVEN, Watched, are_identical
from .recorder import Recorder
from .values import can_record


class KernelCall:
    def __init__(
        self,
        name: str,
        tensors: Sequence[torch.Tensor],
        names: Sequence[str],
        recorder: Recorder | None,
    ) -> None:
        self._name, self._tensors, self._names, self._recorder = name, tensors, names, recorder
        self.before = [tensor.detach().cpu() for tensor in tensors]
        self._run: Path | None = None
        self._after: dict[int, torch.Tensor] = {}
        """By position, for the arguments that the interpreter changed."""
        self._is_on_device = self._has_finished = False
        self._ids: list[int | None] = [None] * len(tensors)
        if recorder:
            with recorder.aside():
                self._ids = [recorder.values.id_of(t) if can_record(t) else None for t in tensors]
            recorder.journal.flush()  # PyPTO may take the process down.

    def claim(self, run: Path) -> None:
        """If the kernel did not even compile, the last run is an earlier call's."""
        if run.is_dir() and not (run / MARKER).exists():
            (run / MARKER).touch()
            self._run = run

    def read_results(self) -> None:
        verify = VerifyFolder(self._run) if self._run else None
        if verify is None or verify.path is None:
            raise CompareError(
                f"PyPTO wrote no verify folder for {self._name}, so its results are unknown."
            )
        files = final_value_files(verify)
        for position, before in enumerate(self.before):
            path = files.get(position) or last_stored_file(verify, self._names[position])
            if path is None or not before.numel():
                continue
            if (size := path.stat().st_size) != before.nbytes:
                raise CompareError(
                    f"{path} has {size} bytes, but {self._names[position]} has {before.nbytes}. "
                    "The disk may be full."
                )
            after = torch.frombuffer(bytearray(path.read_bytes()), dtype=before.dtype).view(
                before.shape
            )
            if not are_identical(after, before):
                self._after[position], self.before[position] = after, before.clone()
        remove_stand_in_goldens(verify, keep=self._after)

    def write_back(self) -> None:
        for position, after in self._after.items():
            self._tensors[position].detach().copy_(after)
        self._has_finished = True

    def run_on_device(self, launch: Callable[[], None]) -> None:
        launch()
        self._is_on_device = self._has_finished = True

    def record(
        self,
        number: int,
        loops: Mapping[str, tuple[str, int]],
        files: Iterable[str],
        goldens: Sequence[Any],
    ) -> None:
        if (recorder := self._recorder) is None:
            return
        for file in files:
            recorder.values.add_source(file)
        arguments = [
            self._argument(recorder, number, position) for position in range(len(self._names))
        ]
        run = str(self._run) if self._run else None
        recorder.journal.add(
            "call",
            kernel=self._name,
            run=run,
            arguments=arguments,
            loops=loops,
            finished=self._has_finished,
        )
        with recorder.aside():
            for position, tensor in enumerate(self._tensors):
                if self._has_finished and can_record(tensor):
                    self._watch(
                        recorder,
                        number,
                        position,
                        goldens[position] if position < len(goldens) else None,
                    )
        recorder.journal.flush()

    def _argument(self, recorder: Recorder, number: int, position: int) -> dict[str, Any]:
        tensor, values = self._tensors[position], recorder.values
        after = device = None
        if self._has_finished and position in self._after and can_record(tensor):
            values.state_of(tensor).calls |= {number}
            after = values.add_result("kernel", tensor, [], is_needed=True)
            if self._is_on_device:
                device, after = after, values.add_copy("kernel", self._after[position])
        return {
            "name": self._names[position],
            "before": self._ids[position],
            "after": after,
            "device": device,
        }

    def _watch(self, recorder: Recorder, number: int, position: int, golden: Any) -> None:
        tensor, before = self._tensors[position], self.before[position]
        after = self._after.get(position, before)
        inputs = {known for known in self._ids if known is not None}
        watched = Watched(
            number, position, before, after, inputs, is_changed=position in self._after
        )
        recorder.comparisons.watch(tensor, watched)
        if watched.is_changed:
            recorder.comparisons.note_export(tensor)  # It may share its memory with an array.
        if can_record(golden) and golden.numel() == after.numel():
            origin = recorder.values.id_of(golden, is_needed=True)
            recorder.comparisons.add(watched, torch.arange(after.numel()), golden, origin, GIVEN)
