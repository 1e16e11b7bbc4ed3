"""What running the user's test with an edit has shown."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from ..base.facts import Fact

MAX_TRIALS = 3


class TrialOutcome(Enum):
    PASSED = auto()
    """The whole test passes."""
    PASSED_IN_PART = auto()
    """The case that was explained passes, and others fail for another fault."""
    FAILED = auto()
    UNDECIDED = auto()
    """The test was not run, or did not come to its end."""


class TrialResult(NamedTuple):
    outcome: TrialOutcome
    reasons: Sequence[Fact] = ()
    """What still fails, or what kept the test from deciding."""

    @property
    def gives_patch(self) -> bool:
        return self.outcome in (TrialOutcome.PASSED, TrialOutcome.PASSED_IN_PART)


Trial: TypeAlias = Callable[[Mapping[str, str]], TrialResult]
"""Runs the user's test with these texts for its files."""
Rerun: TypeAlias = Callable[[int | None, Mapping[str, str]], TrialResult]
"""The same, after the number of the call that they are to mend."""
