"""Makes PyPTO give each op the user's line, where it would give one of its own or none."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, TypeAlias

from ...source.frames import is_users_file, users_frame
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
        self.tilings: Tilings | None = None
        """Filled only if it is not None."""
        self.is_compiling = False
        self._caller: FrameType | None = None
        self._loop_place: tuple[str, int] | None = None

    def hook(self) -> None:
        hook(LOCATION_SETTERS, self._set_location)

    def hook_old_front_end(self) -> dict[str, Any]:
        """It gives no line to a loop or a store. Returns the functions that were replaced."""
        names = [name for name in _UNPLACED if hasattr(self._pypto, name)]
        originals = {name: getattr(self._pypto, name) for name in names}
        for name, original in originals.items():
            if name.startswith("loop"):
                hook(f"pypto:{name}", self._loop)
            else:
                setattr(self._pypto, name, get("pypto._utils:source_location")(original))
        return originals

    @contextmanager
    def compiling(self, kernel: Any) -> Iterator[None]:
        self._caller, self.is_compiling = users_frame(), True
        # Where both front ends exist, the new one knows these functions by their identity.
        originals = {} if getattr(kernel, "_use_new_ir", True) else self.hook_old_front_end()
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
            if self.tilings is not None:  # No file of PyPTO's has the tensor graph's tile shapes.
                cube = [n for axis in self._pypto.get_cube_tile_shapes()[:3] for n in axis[:2]]
                self.tilings[file, line] = list(self._pypto.get_vec_tile_shapes()), cube
        original(file, line, *rest)

    def _loop(self, original: Any, *arguments: Any, **options: Any) -> Iterator[Any]:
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
