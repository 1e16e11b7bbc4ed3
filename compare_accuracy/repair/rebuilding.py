"""Has the language's own front end build a call's kernels from edited source."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from .. import frontends
from ..base.facts import Fact, fact
from ..errors import CompareError
from ..explain.case import Case
from ..explain.runner import Runner
from ..harness.process.workshop import EDIT_SECONDS, Pending, Workshop
from ..ir.graph import Kernel
from ..ir.outline import outline
from .edits import Edit, edited_texts
from .values import Values


class Rebuilder:
    def __init__(self, case: Case) -> None:
        self._case, self._scratch = case, case.recording.scratch or Path()
        self.values: dict[int, Values] = {}
        """By the number of the standby."""
        self.troubles: list[Fact] = []
        self._drafts: dict[int | None, Pending] = {}
        self._runners = [r for r in case.bench.runners if r.call.standby is not None]
        if case.recording.scratch is None:
            self.troubles.append(fact("no_standby"))
            return
        for runner in {runner.call.standby: runner for runner in self._runners}.values():
            assert runner.call.standby is not None
            try:
                self.values[runner.call.standby] = self._probed(runner.number, runner.call.standby)
            except CompareError as error:
                self.troubles.append(fact("no_edits", kernel=runner.call.kernel, reason=str(error)))

    def _probed(self, number: int, standby: int) -> Values:
        workshop, source = Workshop(self._scratch, standby), self._case.source
        listing, built = workshop.ask("files"), workshop.ask("program")
        source.add(texts := _checked(listing.reply())["files"])
        probe, on_host = (workshop.ask(job, files=list(texts)) for job in ("probe", "probe_host"))
        self._drafts[standby] = workshop.ask("program", unrolling="none", is_on_host=False)
        own = next(runner.kernel for runner in self._runners if runner.number == number)
        if own and outline(self._loaded(number, _checked(built.reply()))) != outline(own):
            raise CompareError("it is built differently each time")
        return Values(source, {"seen_on_host": (), **on_host.reply(), **_checked(probe.reply())})

    def drafts(self) -> dict[int, Kernel]:
        """The kernels with no edit and no loop unrolled. Raises CompareError as `start` does."""
        return self._awaited(self._runners, self._drafts)

    def start(
        self, edit: Edit, *others: Case, is_draft: bool = False
    ) -> Callable[[], dict[int, Kernel]]:
        """Returns at once. The function waits, and gives the kernels that the edit can change, by
        their calls' numbers. It raises CompareError if one of them is refused."""
        texts = edited_texts(self._case.source, edit)
        runners = [runner for case in others for runner in case.bench.runners] or [
            runner
            for runner in self._runners
            if (values := self.values.get(runner.call.standby or 0))
            and not values.statements.isdisjoint(map(values.statement_that_ran, edit.changes))
        ]
        standbys = {runner.call.standby for runner in runners} - {None}
        pending = {
            standby: Workshop(self._scratch, standby or 0).ask(
                "program",
                texts,
                EDIT_SECONDS,
                is_on_host=self._is_on_host(edit, standby),
                unrolling="none" if is_draft else "all",
            )
            for standby in standbys
        }
        return lambda: self._awaited(runners, pending)

    def _awaited(
        self, runners: Iterable[Runner], pending: Mapping[int | None, Pending]
    ) -> dict[int, Kernel]:
        replies = {standby: job.reply() for standby, job in pending.items()}
        own = (runner for runner in runners if runner.call.standby in replies)
        return {r.number: self._loaded(r.number, _checked(replies[r.call.standby])) for r in own}

    def _is_on_host(self, edit: Edit, standby: int | None) -> bool:
        values = self.values.get(standby or 0)
        return not (
            values and set(map(values.statement_that_ran, edit.changes)) <= values.kernel_statements
        )

    def _loaded(self, number: int, reply: Mapping[str, Any]) -> Kernel:
        recording = self._case.recording
        return frontends.load(reply["program"], recording.program(recording.calls[number]))


def _checked(reply: Mapping[str, Any]) -> Mapping[str, Any]:
    if "trouble" in reply or "refusal" in reply:
        raise CompareError(reply.get("trouble") or reply["refusal"]["reason"])
    return reply
