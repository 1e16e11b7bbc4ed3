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


class Trial(NamedTuple):
    run: Callable[[Mapping[str, str]], TrialResult]
    """Runs the user's test with these texts for its files."""
    begin: Callable[[Mapping[str, str]], None]
    """Returns at once, and `run` then only waits. It ends a trial of other texts."""


Rerun: TypeAlias = Callable[[int | None], Trial]
"""Takes the number of the call that an edit is to mend. None if it is to have a kernel compiled."""
