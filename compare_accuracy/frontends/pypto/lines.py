"""Makes PyPTO give each op the user's line, where it would give one of its own or none."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, TypeAlias

from ...base.facts import Fact, fact
from ...errors import CompareError
from ...source.frames import is_users_file, users_frame
from ...source.lines import Line
from ..interface import Unrolling
from .private import get, hook
from .releases import LOCATION_SETTERS

Tilings: TypeAlias = dict[tuple[str, int], tuple[list[int], list[int]]]
"""The vector and the cube tile shapes in force at each line."""

_UNPLACED = ("loop", "loop_unroll", "assemble", "atomic_add")


class LineHooks:
    def __init__(self, pypto: Any) -> None:
        self._pypto = pypto
        self.files: set[str] = set()
        """The user's files that ops came from."""
        self.tilings: Tilings = {}
        """Of the kernel that was built last. No file of PyPTO's has them."""
        self._setters: dict[tuple[int, ...], Line] = {}
        """The line that last set these tile shapes."""
        self._origins: dict[tuple[str, int], list[Line | None]] = {}
        self.notes_tilings = True
        """That takes a fifth of the time of a build."""
        self.unrolling: Unrolling = "all"
        self.is_compiling = self._is_hooked = self._is_new = False
        self._caller: FrameType | None = None
        self._loop_place: tuple[str, int] | None = None

    def hook(self) -> None:
        hook(LOCATION_SETTERS, self._set_location)
        hook("pypto:pypto_impl.SetScope", self._set_scope)
        with suppress(CompareError):  # Only the new front end has it.
            hook("pypto.pil.ops:_pypto_loop", self._new_loop)

    def tilings_at(self, line: Line | None) -> list[Fact]:
        """Those in force there, with the lines that set them; or else all that are set."""
        if line not in self.tilings:
            return [_tiling(tiles, at) for tiles, at in self._setters.items()]
        pairs = zip(self.tilings[line], self._origins[line], strict=True)
        return [_tiling(tiles, at) for tiles, at in pairs if at]

    def hook_old_front_end(self) -> None:
        """Where it is the only one."""
        self._is_hooked = bool(self._give_lines())

    def _give_lines(self) -> dict[str, Any]:
        """It gives none to a loop or a store. Returns the functions that were replaced."""
        names = [name for name in _UNPLACED if hasattr(self._pypto, name)]
        originals = {name: getattr(self._pypto, name) for name in names}
        for name, original in originals.items():
            if name.startswith("loop"):
                hook(f"pypto:{name}", self._loop)
            else:
                setattr(self._pypto, name, get("pypto._utils:source_location")(original))
        return originals

    @contextmanager
    def compiling(self, *, is_new: bool, is_inline: bool = False) -> Iterator[None]:
        """`is_inline` if the kernel's own lines are those of the calling frame."""
        self._caller, self.is_compiling = None if is_inline else users_frame(), True
        self._is_new, self.tilings, self._origins = is_new, {}, {}
        self._setters = self._setters if is_inline else {}
        # Where both front ends exist, the new one knows these functions by their identity.
        originals = {} if is_new or self._is_hooked else self._give_lines()
        try:
            yield
        finally:
            vars(self._pypto).update(originals)
            self._caller, self.is_compiling = None, False

    def _set_location(self, original: Any, file: str, line: int, *rest: Any) -> None:
        """An op records only its direct caller, which for a composite is PyPTO itself."""
        frame = users_frame() if self.is_compiling and not is_users_file(file) else None
        # A frame from before the kernel's call is no better than PyPTO's own.
        if self._loop_place:
            file, line = self._loop_place
        elif frame and frame is not self._caller:
            file, line = frame.f_code.co_filename, frame.f_lineno
        if is_users_file(file):
            self.files.add(file)
            if self.is_compiling and self.notes_tilings and (file, line) not in self.tilings:
                self.tilings[file, line] = tilings = self._in_force()
                self._origins[file, line] = [self._setters.get(tuple(t)) for t in tilings]
        original(file, line, *rest)

    def _in_force(self) -> tuple[list[int], list[int]]:
        cube = [n for axis in self._pypto.get_cube_tile_shapes()[:3] for n in axis[:2]]
        return list(self._pypto.get_vec_tile_shapes()), cube

    def _set_scope(self, original: Any, options: Any, *rest: Any) -> None:
        original(options, *rest)
        for place, key in enumerate(("vec_tile_shapes", "cube_tile_shapes")):
            if key in options and (line := self.current_line()):
                self._setters[tuple(self._in_force()[place])] = line

    def current_line(self) -> Line | None:
        """Of the kernel that is being built."""
        if self.is_compiling and self._is_new:
            span = get("pypto.pil.pir:BuildContext").current().span
            return Line(span.filename, span.begin_line)
        frame = users_frame()
        return Line(frame.f_code.co_filename, frame.f_lineno) if frame else None

    def _unrolled(self, options: dict[str, Any], *, grows_tiles: bool) -> dict[str, Any]:
        is_kept = self.unrolling == "all" or (self.unrolling == "tiles" and grows_tiles)
        return {name: value for name, value in options.items() if is_kept or name != "unroll_list"}

    def _new_loop(self, original: Any, grows_tiles: bool, *bounds: Any, **options: Any) -> Any:
        return original(grows_tiles, *bounds, **self._unrolled(options, grows_tiles=grows_tiles))

    def _loop(self, original: Any, *arguments: Any, **options: Any) -> Iterator[Any]:
        options = self._unrolled(options, grows_tiles=original.__name__ == "loop_unroll")
        frame = users_frame()
        is_users = frame is not self._caller
        place = (frame.f_code.co_filename, frame.f_lineno) if frame and is_users else ("", 0)

        def indices() -> Iterator[Any]:
            steps = iter(original(*arguments, **options))
            while True:
                self._loop_place = place
                try:
                    step = next(steps, None)
                finally:
                    self._loop_place = None
                if step is None:
                    return
                yield step

        return indices()


def _tiling(tiles: Sequence[int], origin: Line) -> Fact:
    return fact(
        "cube_tiles" if len(tiles) == 6 else "vector_tiles", tiles=list(tiles), place=origin
    )
