"""A lead: one line that the evidence points at."""

from typing import Literal, NamedTuple, TypeAlias

from ..dumps.listing import Line
from .program import Step

Certainty: TypeAlias = Literal["proven", "likely", "possible"]


class Lead(NamedTuple):
    step: Step
    evidence: str | None = None
    certainty: Certainty = "likely"
    loop: Line | None = None
    """If it is not the step that is suspected, but the count of this loop around it."""
    handed_on: Step | None = None
    """If it is the line that hands this value to the step's iteration."""
    is_repair: bool = False
