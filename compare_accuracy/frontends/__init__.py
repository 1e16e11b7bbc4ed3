"""The kernel languages. A new one is a folder here, and a name in `_LANGUAGES`.

Each has a module `hooks` with a class `Hooks`, which implements `interface.FrontEnd`, and the
module `program.loader`; one whose kernels are graphs has `suspicions` too. Only the hooks need
the language to be installed.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..base.facts import Fact
    from ..ir.graph import Kernel
    from ..ir.simulation import Simulator
    from ..source.index import SourceIndex
    from ..source.lines import Line
    from .interface import FrontEnd, Host

_LANGUAGES = ("pypto", "pypto_pro")


def install(host: "Host") -> list["FrontEnd"]:
    """Takes over the launch of each kernel in this process."""
    installed = (name for name in _LANGUAGES if find_spec(name))
    return [import_module(f".{name}.hooks", __name__).Hooks(host) for name in installed]


def load(program: dict[str, Any], call: dict[str, Any] | None = None) -> "Kernel":
    """From what a launch has left in a recording. With `call`, for that one's arguments."""
    kernel: Kernel = _loaded(program, call)
    return kernel


def simulator(program: dict[str, Any], call: dict[str, Any] | None = None) -> "Simulator":
    """The same, for a call that `is_simulated`."""
    found: Simulator = _loaded(program, call)
    return found


def _loaded(program: dict[str, Any], call: dict[str, Any] | None) -> Any:
    loader = _module(program, "program.loader")
    return loader.load_program(loader.with_arguments_of(call, program) if call else program)


def suspicions(
    program: dict[str, Any], kernel: str, source: "SourceIndex", lines: set["Line"]
) -> list[tuple["Line", "Fact"]]:
    """What the language takes in silence, though its author cannot have meant it."""
    return list(_module(program, "suspicions").suspicions(program, kernel, source, lines))


def _module(program: dict[str, Any], name: str) -> Any:
    language = _LANGUAGES[_LANGUAGES.index(program.get("language", "pypto"))]
    return import_module(f".{language}.{name}", __name__)
