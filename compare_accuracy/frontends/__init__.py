"""The kernel languages. A new one is a folder here, and a name in `_LANGUAGES`.

Each has a module `hooks` with a class `Hooks`, which implements `interface.FrontEnd`, and a module
`program.loader` with `load_program`. Only the hooks need the language to be installed.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..ir.graph import Kernel
    from .interface import FrontEnd, Host

_LANGUAGES = ("pypto",)


def install(host: "Host") -> list["FrontEnd"]:
    """Takes over the launch of each kernel in this process."""
    installed = (name for name in _LANGUAGES if find_spec(name))
    return [import_module(f".{name}.hooks", __name__).Hooks(host) for name in installed]


def load(program: dict[str, Any]) -> "Kernel":
    """From what a launch has left in a recording."""
    name = _LANGUAGES[_LANGUAGES.index(program.get("language", "pypto"))]
    kernel: Kernel = import_module(f".{name}.program.loader", __name__).load_program(program)
    return kernel
