"""The exceptions that a user can meet."""


class CompareError(Exception):
    """Something that the user can put right. The message says what, and how."""


class UsageError(CompareError, ValueError):
    """An argument or a setting is wrong."""


class UnreadableError(CompareError):
    """A file cannot be read as what it should be."""


class ForeignDtypeError(UnreadableError):
    """A file holds a tensor of a dtype that no dump can have."""


class InternalError(Exception):
    """A fault of ours. It is no CompareError, so that nothing takes it for one of the user's."""

    def __init__(self, cause: object) -> None:
        shown = f"{cause!r:.200}" if isinstance(cause, Exception) else cause
        super().__init__(f"compare-accuracy met {shown}. Please report this.")
