"""What the stand-in lacks, and where its values depart from those of plain CPU torch."""

_notes: list[str] = []


class NeedsDeviceError(AttributeError):
    """An AttributeError, so that a script can still ask whether an operator is there."""


def lacking(what: str) -> NeedsDeviceError:
    return NeedsDeviceError(
        f"{what} needs an NPU, and this machine has none. Write that step with plain torch, or "
        "trace the test on a machine with an NPU."
    )


def note(sentence: str) -> None:
    if sentence not in _notes:
        _notes.append(sentence)


def notes() -> list[str]:
    """A sentence for each way in which the stand-in has changed a value in this process."""
    return list(_notes)
