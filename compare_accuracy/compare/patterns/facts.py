"""Causes that carry more than their words, for the steps that know the data flow."""

from dataclasses import dataclass

from ...report import Finding


@dataclass(frozen=True)
class Zeros(Finding):
    """Only the data flow can tell whether they were left unwritten, or computed."""

    text_if_computed: str


@dataclass(frozen=True)
class Noise(Finding):
    dtypes: tuple[str, ...]
    """Whose rounding is of that size."""
