"""All that the harness knows of a kernel language, and all that a language knows of the harness."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from torch import Tensor

from ..base.facts import Fact
from ..reference.pass_check import PassCheck
from ..source.lines import Line
from ..tensors.dtypes import Array

Unrolling: TypeAlias = Literal["all", "tiles", "none"]
"""Which loops are unrolled as the source says. `tiles` are those whose body sees the factor."""


class RefusedError(Exception):
    """The language does not take a kernel."""

    def __init__(self, refusal: Fact) -> None:
        self.refusal = refusal


class Build(ABC):
    """The making of one kernel from its source. A fork of the test can do it again."""

    name: str
    place: Line
    """Where its definition starts."""
    parameters: Sequence[str] = ()
    key: Hashable
    """A device compiles once for each, and runs that binary in all later calls."""
    can_be_compiled = True
    """Whether `compile` tells more than that the kernel has a program."""

    @abstractmethod
    def program(self, folder: Path, unrolling: Unrolling = "all") -> dict[str, Any]:
        """What `frontends.load` takes. It writes only to `folder`, and raises RefusedError."""

    @abstractmethod
    def compile(self, folder: Path) -> None:
        """Goes on through the compiler, as far as that works without a device."""

    def outer_names(self) -> Mapping[str, Any]:
        """The variables of the function that defines the kernel."""
        return {}

    @abstractmethod
    def rebind(self, outer: Mapping[str, Any], arguments: Mapping[str, Any]) -> None:
        """Gives other values to names from around it, and to arguments that are no tensors."""

    @abstractmethod
    def files(self) -> Collection[str]:
        """Those that the kernel's ops came from."""

    @abstractmethod
    def described(self, value: Any) -> Any:
        """A `tensor` or a `symbol` of the language, as data. None for any other value."""

    @abstractmethod
    def library(self) -> dict[str, Any]:
        """The `functions` of the language, each with its parameters' defaults, and its `enums`."""


@dataclass
class CallResult:
    """It is filled in as the call goes on, so that one that raises still says how far it came."""

    run: Path | None = None
    """The folder for this call."""
    standby: int | None = None
    """As the host has numbered it."""
    chip: str | None = None
    program: dict[str, Any] | None = None
    """What `frontends.load` takes, if our evaluator ran it."""
    is_simulated: bool = False
    """Whether the kernel orders its own pipes and cores. Then the program is a `Simulator`'s."""
    outputs: dict[int, Tensor] = field(default_factory=dict)
    """By position, for the arguments that the kernel writes to."""
    undefined: Mapping[int, Array] = field(default_factory=dict)
    """By position, which elements of an output a device leaves undefined."""
    faults: list[Fact] = field(default_factory=list)
    """What fails the call whatever its outputs hold, such as a store outside a tensor."""
    refusal: Fact | None = None
    stale: Fact | None = None
    """If it ran an earlier call's binary, and its source would now give another."""
    unread: set[int] = field(default_factory=set)
    """The positions of the arguments that it is known never to read."""
    source_files: Collection[str] = ()
    notes: list[str] = field(default_factory=list)
    doubt: str | None = None
    """Why wrong outputs would prove nothing."""
    passes: PassCheck | None = None


@dataclass
class Launch(ABC):
    """One call of a kernel."""

    kernel: str
    identity: Hashable
    """The same for all calls of one kernel."""
    names: Sequence[str]
    tensors: Sequence[Tensor]
    on_device: Callable[[], None] | None
    """Runs it as it would run without us, if it is meant for a device and there is one."""
    goldens: Sequence[Any] = ()
    """By position, if the test has handed them to the language's own check."""
    unset: Collection[int] = ()
    """The positions of the tensors that were only allocated."""
    result: CallResult = field(default_factory=CallResult)

    @abstractmethod
    def compute(self) -> None:
        """Fills in `result`, on the CPU. The tensors stay as they are."""


class Host(NamedTuple):
    launch: Callable[[Launch], None]
    """Is called in place of each launch."""
    stand_by: Callable[[Build], int | None]
    """Is called just before a kernel is built."""
    note: Callable[[str], None]
    has_device: bool
    chip: str | None = None
    """If the user has chosen one."""
    engine: str = "own"
    passes_folder: Path | None = None
    """Where to work, if the results of the compiler's passes are to be checked."""


class FrontEnd(Protocol):
    def __init__(self, host: Host) -> None: ...

    def chip(self) -> str | None:
        """The one that its kernels are for, if the test uses this language."""

    def notes(self) -> Iterable[str]:
        """Why kernels may have run without reaching the host."""

    def end_test(self) -> None:
        """Forgets what a runner's next test would not see, if each had a process of its own."""


def library_of(module: ModuleType) -> dict[str, Any]:
    """For `Build.library`. A default is a number, an enum's name and member, or else None."""
    functions, enums = {}, {}
    for name, member in list(vars(module).items()):
        if hasattr(member, "__members__"):
            enums[name] = list(member.__members__)
        elif inspect.isfunction(member):
            parameters = inspect.signature(member).parameters.values()
            functions[name] = [(given.name, _default(given.default)) for given in parameters]
    return {"name": module.__name__, "functions": functions, "enums": enums}


def _default(value: Any) -> Any:
    if hasattr(type(value), "__members__"):
        return {"enum": value.name, "of": type(value).__name__}
    return value if isinstance(value, int | float) else None
