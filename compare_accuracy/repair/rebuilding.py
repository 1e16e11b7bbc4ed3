"""Has the language's own front end build a call's kernels from edited source."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from .. import frontends
from ..base.facts import fact
from ..errors import CompareError
from ..explain.case import Case
from ..explain.runner import Runner
from ..harness.process.workshop import EDIT_SECONDS, Pending, Workshop
from ..ir.graph import Kernel
from ..ir.outline import outline
from .edits import Edit, edited_texts
from .values import Values

_SLOWER, _SPARE_SECONDS = 5, 4


class _Unedited(NamedTuple):
    files: Pending
    program: Pending
    draft: Pending


class Rebuild(NamedTuple):
    """Of the kernels that an edit can change."""

    runners: Sequence[Runner]
    jobs: Mapping[int | None, Pending]
    """By standby."""

    @property
    def is_done(self) -> bool:
        return all(job.is_done for job in self.jobs.values())

    def kernels(self) -> dict[int, Kernel]:
        """By their calls' numbers. It waits, and raises CompareError if one of them is refused."""
        own = (runner for runner in self.runners if runner.call.standby in self.jobs)
        return {r.number: _loaded(r, self.jobs[r.call.standby].reply()) for r in own}


class Rebuilder:
    def __init__(self, case: Case) -> None:
        self._case, self._scratch = case, case.recording.scratch or Path()
        self._runners = [r for r in case.bench.runners if r.call.standby is not None]
        self.troubles = [] if case.recording.scratch else [fact("no_standby")]
        """Whole once `values` is known."""
        own = {runner.call.standby or 0: runner for runner in self._runners}
        self._by_standby = own if case.recording.scratch else {}
        self._unedited = cache(self._ask_unedited)
        self._probes = cache(self._ask_probes)

    def begun(self) -> "Rebuilder":
        """Returns at once, and has the first builds made meanwhile."""
        for standby in self._by_standby:
            self._unedited(standby)
        return self

    def begin_probes(self) -> None:
        """Waits only until it is known which files they are for."""
        for standby in self._by_standby:
            with suppress(CompareError):  # `values` will say so.
                self._probes(standby)

    def _ask_probes(self, standby: int) -> tuple[Pending, Pending]:
        files = list(_checked(self._unedited(standby).files.reply())["files"])
        ask = Workshop(self._scratch, standby).ask
        return ask("probe", files=files), ask("probe_host", files=files)

    def _ask_unedited(self, standby: int) -> _Unedited:
        ask = Workshop(self._scratch, standby).ask
        return _Unedited(ask("files"), ask("program"), ask("program", unrolling="none"))

    @cached_property
    def values(self) -> dict[int, Values]:
        """By the number of the standby."""
        found = {}
        for standby, runner in self._by_standby.items():
            try:
                found[standby] = self._probed(runner, standby)
            except CompareError as error:
                self.troubles.append(fact("no_edits", kernel=runner.call.kernel, reason=str(error)))
        return found

    def _probed(self, runner: Runner, standby: int) -> Values:
        (probe, on_host), (listing, built, _) = self._probes(standby), self._unedited(standby)
        self._case.source.add(listing.reply()["files"])
        again = _loaded(runner, built.reply()) if runner.kernel else None
        if again and runner.kernel and outline(again) != outline(runner.kernel):
            raise CompareError("it is built differently each time")
        seen = {"seen_on_host": (), **on_host.reply(), **_checked(probe.reply())}
        return Values(self._case.source, seen)

    def drafts(self) -> dict[int, Kernel]:
        """The kernels with no edit and no loop unrolled. Raises CompareError if one is refused."""
        return Rebuild(
            self._runners, {at: self._unedited(at).draft for at in self.values}
        ).kernels()

    def start(self, edit: Edit, *others: Case, is_draft: bool = False) -> Rebuild:
        """Returns at once."""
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
                self._patience(standby or 0, is_draft=is_draft),
                is_on_host=self._is_on_host(edit, standby),
                unrolling="none" if is_draft else "all",
            )
            for standby in standbys
        }
        return Rebuild(runners, pending)

    def _patience(self, standby: int, *, is_draft: bool) -> float:
        """An edit may make a loop of Python's nearly endless, and would then hold a core."""
        _, program, draft = self._unedited(standby)
        usual: float = (draft if is_draft else program).reply().get("seconds", EDIT_SECONDS)
        return min(EDIT_SECONDS, _SPARE_SECONDS + _SLOWER * usual)

    def _is_on_host(self, edit: Edit, standby: int | None) -> bool:
        values = self.values.get(standby or 0)
        return not (
            values and set(map(values.statement_that_ran, edit.changes)) <= values.kernel_statements
        )


def _loaded(runner: Runner, reply: Mapping[str, Any]) -> Kernel:
    return frontends.load(_checked(reply)["program"], runner.program)


def _checked(reply: Mapping[str, Any]) -> Mapping[str, Any]:
    if "trouble" in reply or "refusal" in reply:
        raise CompareError(reply.get("trouble") or reply["refusal"]["reason"])
    return reply
