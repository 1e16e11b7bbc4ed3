"""Turns what PyPTO raises at a kernel into the user's line, the reason, and what was in force."""

import re
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ...base.facts import Fact, fact
from ...source.frames import is_users_file
from ...source.lines import Line
from . import private

if TYPE_CHECKING:
    from .hooks import Hooks

_MAX_REASON, _MAX_TILINGS = 600, 3
_NOISE = re.compile(
    r".*\[0x\w+\].*|.*MEM_UNKNOWN.*|/\*.*?\*/|^location: .*|, func \w+, file \S+, line \d+"
    r"|Err[cC]ode: \w+[!,]|Enum: [\w:]+\.?|(CHECK|ASSERT) FAILED:|\[\w+\.\w+\]:|F[Uu]nction\[\w+\]"
    r"|\[(Func|Op)Magic:\d+\]|Dump tensor:.*|pypto\.pypto_impl\.",
    re.MULTILINE,
)
_SAID_PLACE = re.compile(r'(?:location: |/\* |File ")([^\n"*]+?\.py)(?::|", line )(\d+)')
_PASS_ERROR = re.compile(r"\[ERROR\].*?\[PASS\]:(.*)")
_OP_MAGIC = re.compile(r"OpMagic:(\d+)|op: \w+\[(\d+)\]")


def refusal_of(
    error: BaseException, earlier: BaseException | None, kernel: str, hooks: "Hooks", log: str = ""
) -> Fact:
    """`earlier` is what the caller was handling already. `log` has the reasons of the passes."""
    chain = [error]
    while (cause := chain[-1].__context__) and cause is not earlier:
        chain.append(cause)
    # Cleaning up after the first error often raises another.
    root, logged = chain[-1], _PASS_ERROR.findall(log)
    said = logged[0] if logged and "Run pass failed" in str(root) else str(root)
    is_pyptos = type(root).__module__.startswith("pypto")
    is_pythons = not (is_pyptos or isinstance(root, RuntimeError | TypeError))
    place = _place(chain, f"{said} {' '.join(logged)}", hooks)
    return fact(
        "refused",
        kernel=kernel,
        reason=f"{type(root).__name__}: " * is_pythons + _cleaned(said),
        place=place,
        operands=list(_operands(root, hooks)),
        tilings=hooks.lines.tilings_at(place)[:_MAX_TILINGS],
        chip=hooks.chip(),
    )


def _cleaned(text: str) -> str:
    text = _NOISE.sub("", re.sub(r"/\*.*?\*/", "", text))
    if forms := re.findall(r"^\s+\d+\. \((.*)\) ->", text, re.MULTILINE):
        kinds = (re.sub(r"\w+: ", "", form) for form in forms)
        text = f"{text.partition(':')[0].strip()} takes only ({') or ('.join(kinds)})"
    return " ".join(text.split()).strip(" .:,!")[:_MAX_REASON]


def _place(chain: list[BaseException], said: str, hooks: "Hooks") -> Line | None:
    def named_in(text: str) -> Iterator[Line]:
        for name, number in reversed(_SAID_PLACE.findall(text)):
            files = (f for f in hooks.lines.files if f == name or f.endswith(f"/{name}"))
            yield from (Line(file, int(number)) for file in files)

    for error in reversed(chain):
        own = [(f.f_code.co_filename, n) for f, n in traceback.walk_tb(error.__traceback__)]
        users = [Line(*at) for at in own if is_users_file(at[0])]
        if place := next(named_in(str(error)), None) or (users[-1] if users else None):
            return place
        if any(
            f.f_code.co_name == private.CHECK for f, _ in traceback.walk_tb(error.__traceback__)
        ):
            return hooks.lines.current_line()
    for text in _dumped_from(said, hooks), private.open_location():
        if place := next(named_in(text), None):
            return place
    return None


def _dumped_from(said: str, hooks: "Hooks") -> str:
    """The place of the op that a pass names. One that a pass has added gets the next op's."""
    if not (magic := _OP_MAGIC.search(said)):
        return ""
    with suppress(Exception):
        dump = hooks.pypto.pypto_impl.Dump()
        if op := re.search(rf"(/\*.*\*/\s+)?.* !{magic[1] or magic[2]} TILE_(?!CALL)", dump):
            return next(iter(re.findall(r"/\* \S+\.py:.*\*/", dump[op.start() :])), "")
    return ""


def _operands(error: BaseException, hooks: "Hooks") -> Iterator[Fact]:
    """Of the call of PyPTO's that raised."""
    tensor = hooks.pypto.Tensor, hooks.pypto.pypto_impl.Tensor
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").startswith(
            ("pypto.tensor", "pypto.op", "pypto._op")
        ):
            code, values = frame.f_code, frame.f_locals
            names = code.co_varnames[: code.co_argcount]
            given = [*map(values.get, names), *values.get("args", ())]
            given = [x for item in given for x in (item if isinstance(item, list) else [item])]
            if any(isinstance(item, tensor) for item in given):
                yield from filter(None, (_operand(item, hooks) for item in given))
                return


def _operand(item: Any, hooks: "Hooks") -> Fact | None:
    item = item.base() if isinstance(item, hooks.pypto.Tensor) else item
    if isinstance(item, hooks.pypto.pypto_impl.Tensor) and not item.IsEmpty():
        dtype = hooks.release.dtypes.get(int(item.GetDataType()))
        return fact("tensor", dtype=dtype and dtype.name, shape=list(item.GetShape()))
    is_number = type(item) in (int, float)
    return fact("number", type=type(item).__name__, value=str(item)) if is_number else None
