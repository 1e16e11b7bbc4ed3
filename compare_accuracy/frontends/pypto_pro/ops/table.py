"""The table of ops, and what most of them share.

An op's function runs when its core comes to it. It settles which bytes it is about, as the valid
shapes are then, and issues the rest to a pipe.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from ....tensors.dtypes import Array
from ..machine.cores import Core
from ..machine.memory import Region
from ..machine.pipes import Call, Pipe
from ..machine.tiles import Pair, Tile

Function = TypeVar("Function", bound=Callable[..., Any])

OPS: dict[str, tuple[Callable[..., Any], set[str]]] = {}
"""By name, each with the options that it knows. It gets the core, the call and the arguments."""


def op(*names: str, options: str = "") -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        OPS.update(dict.fromkeys(names, (function, set(options.split()))))
        return function

    return register


class Issuer:
    """Issues the work of one op to one pipe."""

    def __init__(self, core: Core, call: Call, pipe: str = "V") -> None:
        self.core, self.call, self.pipe = core, call, pipe
        self.is_sound = True
        """An op that would reach outside its memory is noted, and left out."""

    def part(self, tile: Tile, shape: Pair | None = None, start: Pair = (0, 0)) -> Region:
        """By default, what is valid."""
        shape = shape or tile.valid
        if (region := tile.regions.get((shape, start))) is None:
            for axis, (first, count, length) in enumerate(
                zip(start, shape, tile.shape, strict=True)
            ):
                if min(first, count) < 0 or first + count > length:
                    self.outside(tile.owner.name, (axis, first, first + count, length))
            region = self.checked(tile.region(shape if self.is_sound else (0, 0), start))
            if self.is_sound:
                tile.regions[shape, start] = region
        return region

    def checked(self, region: Region) -> Region:
        self.is_sound = self.is_sound and self.core.fits(self.call, self.pipe, region)
        return region

    def outside(self, name: str, span: tuple[int, int, int, int]) -> None:
        self.core.outside(self.call, self.pipe, name, span)
        self.is_sound = False

    def issue(self, action: Callable[..., None], *arguments: Any) -> None:
        if self.is_sound:
            self.core.issue(self.pipe, self.call, action, *arguments)

    def compute(self, target: Region, function: Callable[..., Any], *operands: Any) -> None:
        """The function gets the values of each operand that is a region."""
        if not target.is_empty:
            self.issue(_compute, target, function, operands)

    def copy(
        self, target: Region, source: Region, how: Callable[[Array], Array] | None = None
    ) -> None:
        """Of bit patterns, which `how` may put in another order."""
        self.issue(_copy, target, source, how)


def _compute(pipe: Pipe, target: Region, function: Callable[..., Any], operands: Any) -> None:
    pipe.write(target, function(*[pipe.read(x) if isinstance(x, Region) else x for x in operands]))


def _copy(pipe: Pipe, target: Region, source: Region, how: Callable[[Array], Array] | None) -> None:
    bits = pipe.read_bits(source)
    pipe.write_bits(target, how(bits) if how else bits)
