"""Judges the kernel's final outputs, where the run holds them with their goldens."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...base.words import joined
from ...compare.judge import judge_all
from ...compare.judgement import Judgement
from ...compare.pairing import Pairer
from ...compare.settings import Allowance, Settings
from ...frontends.pypto.dumps.outputs import DumpedOutput, RunOutputs
from ...frontends.pypto.dumps.verify import VerifyFolder
from ...report import Checkpoint, Finding
from ...tensors.dtypes import DType
from ...tensors.tolerance import Tolerance


class JudgedOutputs(NamedTuple):
    counted: list[Judgement]
    tolerated: list[Judgement]
    """They fail our rule, but passed PyPTO's under the tolerance that the user gave it."""

    @property
    def notices(self) -> list[Finding]:
        text = (
            f"{joined(judgement.row.name for judgement in self.tolerated)} fails our rule, but "
            "passed PyPTO's check under the tolerance given to it. If that is meant, give the "
            "same with --tol."
        )
        return [Finding("tolerated_output", text)] if self.tolerated else []


def judge_outputs(
    verify: VerifyFolder,
    outputs: Mapping[str, DumpedOutput],
    checkpoints: Sequence[Checkpoint],
    settings: Settings,
) -> JudgedOutputs:
    def allowance_for(name: str, dtype: DType) -> Allowance:
        own = settings.allowance_for(name, dtype)
        alike = [c for c in checkpoints if c.dtype == dtype.name and c.rtol is not None]
        if settings.names_by_glob(name) or own.ulp is not None or not alike:
            return own
        by_rtol = max(alike, key=lambda c: (c.rtol, c.atol))
        by_atol = max(alike, key=lambda c: (c.atol, c.rtol))
        sources = joined(
            dict.fromkeys(filter(None, (c.tolerance_source for c in (by_rtol, by_atol))))
        )
        widest = Tolerance(by_rtol.rtol or 0.0, by_atol.atol or 0.0)
        return own if widest == own.tolerance else Allowance(widest, sources or None)

    sides = RunOutputs(verify, outputs), RunOutputs(verify, outputs, goldens=True)
    judged = JudgedOutputs([], [])
    for judgement in judge_all(Pairer(*sides, settings, allowance_for), settings.kept(outputs)):
        row = judgement.row
        is_tolerated = row.failed and outputs[row.name].passed_pypto and not row.nonfinite_count
        (judged.tolerated if is_tolerated else judged.counted).append(
            replace(judgement, argument=row.name)
        )
    return judged
