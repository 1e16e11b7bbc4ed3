"""All that the harness knows of a kernel language, and all that a language knows of the harness."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from ..reference.pass_check import PassCheck
from ..report import Finding


@dataclass
class CallResult:
    """It is filled in as the call goes on, so that one that raises still says how far it came."""

    run: Path | None = None
    """The folder for this call."""
    program: dict[str, Any] | None = None
    """What `frontends.load` takes, if our evaluator ran it."""
    outputs: dict[int, Tensor] = field(default_factory=dict)
    """By position, for the arguments that the kernel writes to."""
    unread: set[int] = field(default_factory=set)
    """The positions of the arguments that it is known never to read."""
    source_files: Collection[str] = ()
    notices: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    doubt: str | None = None
    """Why wrong outputs would prove nothing."""
    passes: PassCheck | None = None


@dataclass
class Launch(ABC):
    """One call of a kernel."""

    function: FunctionType
    """As its author wrote it."""
    names: Sequence[str]
    tensors: Sequence[Tensor]
    keywords: Mapping[str, Any]
    """The arguments that are no tensors."""
    on_device: Callable[[], None] | None
    """Runs it as it would run without us, if it is meant for a device and there is one."""
    goldens: Sequence[Any] = ()
    """By position, if the test has handed them to the language's own check."""
    result: CallResult = field(default_factory=CallResult)

    @abstractmethod
    def compute(self) -> None:
        """Fills in `result`, on the CPU. The tensors stay as they are."""


class Host(NamedTuple):
    launch: Callable[[Launch], None]
    """Is called in place of each launch."""
    note: Callable[[str], None]
    has_device: bool
    engine: str = "own"
    passes_folder: Path | None = None
    """Where to work, if the compiler's passes are to be checked."""


class FrontEnd(Protocol):
    def __init__(self, host: Host) -> None: ...

    def notes(self) -> Iterable[str]:
        """Why kernels may have run without reaching the host."""
