"""`vf`: arithmetic on vector registers. A mask has a bit for each byte of a register, and the bit
of an element's first byte counts."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from ....ir.numbers import TO_WHOLE, CastMode
from ....tensors.dtypes import DTYPES, Array, DType
from ..machine.cores import Core
from ..machine.pipes import Call, Pipe
from ..machine.values import LackedError, bits_of, converted, dtype_named, rounded, values_of
from .table import op
from .vector import BINARY, COMPARISONS, UNARY

BYTES = 256
POINTERS, SQUEEZED = "pointers", "squeezed"
"""In a core's state: how far each pointer has moved on, and how many bytes a squeeze has kept."""
_ZEROS: Array = np.zeros(BYTES, "u1")


class Register:
    def __init__(self, dtype: DType, *, is_mask: bool = False) -> None:
        self.dtype, self.is_mask, self.width = dtype, is_mask, dtype.stored.itemsize
        self.bytes = _ZEROS
        """They are replaced and never changed, so registers can share them."""

    def bits(self, width: int | None = None) -> Array:
        return self.bytes.view(f"u{width or self.width}")

    def values(self, dtype: DType | None = None) -> Array:
        return values_of(self.bytes, dtype or self.dtype)

    def lanes(self, width: int) -> Array:
        """Of a mask."""
        return self.bytes[::width].view(bool)

    def put(self, bits: Array, mask: "Register | None" = None, *, merges: bool = False) -> None:
        if mask:
            rest = self.bits(bits.itemsize) if merges else bits.dtype.type(0)
            self.bytes = np.where(mask.lanes(bits.itemsize), bits, rest).view("u1")
            return
        whole = np.empty(BYTES // bits.itemsize, bits.dtype)
        whole[:] = bits
        self.bytes = whole.view("u1")

    def put_lanes(self, holds: Array) -> None:
        self.put(holds.astype(f"u{BYTES // len(holds)}"))


def on_pipe(*names: str, options: str = "") -> Callable[[Callable[..., None]], None]:
    """For an op that runs wholly on the vector pipe. It gets that, and then the arguments."""

    def register(action: Callable[..., None]) -> None:
        def issue(core: Core, call: Call, *given: Any) -> None:
            core.issue("V", call, action, *given)

        op(*(f"vf.{name}" for name in names), options=f"dtype {options}")(issue)

    return register


@op(
    "vf.reg_tensor",
    "vf.mask_reg",
    "vf.unalign_reg_for_store",
    "vf.load_unalign_init",
    options="dtype",
)
def declare(core: Core, call: Call) -> Register:
    return Register(dtype_named(call.options.get("dtype", "fp32")), is_mask="mask" in call.name)


@op("vf.create_mask", "vf.update_mask", options="pattern dtype")
def make_mask(core: Core, call: Call, count: int | None = None) -> Register:
    mask, pattern = declare(core, call), call.options.get("pattern", "ALL")
    pattern = pattern if count is None else f"VL{min(count % (1 << 32), BYTES)}"
    mask.bytes = _mask_bytes(pattern, min(mask.width, 4))
    return mask


@cache
def _mask_bytes(pattern: str, width: int) -> Array:
    lanes = np.arange(length := BYTES // width)
    counts = {"ALL": length, "ALLF": 0, "H": length // 2, "Q": length // 4}
    if pattern in ("M3", "M4"):
        holds = lanes % int(pattern[1]) == 0
    else:
        holds = lanes < (counts[pattern] if pattern in counts else int(pattern[2:]))
    return np.asarray(holds, f"u{width}").view("u1")


def _finish(pipe: Pipe, result: Register, values: Any, mask: Register | None) -> None:
    result.put(
        bits_of(values, result.dtype), mask, merges=pipe.call.options.get("mode") == "MERGING"
    )


def _operand(given: Any, dtype: DType) -> Array:
    return given.values(dtype) if isinstance(given, Register) else rounded(given, dtype)


def _elementwise(function: Callable[..., Any], pipe: Pipe, result: Register, *given: Any) -> None:
    *operands, mask = given
    _finish(pipe, result, function(*[_operand(x, result.dtype) for x in operands]), mask)


def _accumulating(function: Callable[..., Any], pipe: Pipe, result: Register, *given: Any) -> None:
    _elementwise(function, pipe, result, result, *given)


def _bitwise(function: Callable[..., Any], pipe: Pipe, result: Register, *given: Register) -> None:
    *operands, mask = given
    if result.is_mask:
        result.put_lanes(function(*[x.lanes(1) for x in operands]) & mask.lanes(1))
    else:
        result.put(function(*[x.bits(result.width) for x in operands]), mask)


def _compare(function: Callable[..., Any], pipe: Pipe, result: Register, *given: Any) -> None:
    left, right, mask = given
    name = pipe.call.options.get("cmp_dtype") if isinstance(right, Register) else None
    dtype = dtype_named(name) if name else left.dtype
    holds = function(left.values(dtype), _operand(right, dtype))
    result.put_lanes(holds & mask.lanes(dtype.stored.itemsize))


def _reduce(name: str, pipe: Pipe, result: Register, source: Register, mask: Register) -> None:
    """The first lane gets it, and the second the place of an extreme."""
    values, is_active = source.values(), mask.lanes(source.width)
    limits: Any = np.iinfo(values.dtype) if values.dtype.kind != "f" else None
    low, high = (limits.min, limits.max) if limits else (-np.inf, np.inf)
    values = np.where(is_active, values, {"sum": 0, "max": low, "min": high}[name])
    groups = values.reshape(8 if pipe.call.options.get("datablock") else 1, -1)
    found = bits_of(getattr(groups, name)(axis=1), result.dtype)
    bits = np.zeros(BYTES // result.width, found.dtype)
    bits[: len(found)] = found
    if name != "sum" and len(found) == 1:
        bits[1] = getattr(values, f"arg{name}")()
    result.put(bits)


def _register() -> None:
    functions: dict[str, Callable[..., Any]] = {
        **{name: BINARY[name] for name in ("add", "sub", "mul", "div", "max", "min")},
        **{f"{name}s": BINARY[name] for name in ("add", "sub", "mul", "max", "min")},
        **{name: UNARY[name] for name in ("neg", "exp", "log", "sqrt", "abs", "relu")},
        **dict.fromkeys(("leaky_relu", "prelu"), lambda x, slope: np.where(x > 0, x, x * slope)),
        "ln": np.log,
        "log2": np.log2,
        "log10": np.log10,
        "abs_sub": lambda left, right: np.abs(left - right),
        "shift_left": np.left_shift,
        "shift_right": np.right_shift,
    }
    for name, function in functions.items():
        on_pipe(name, options="mode precision")(partial(_elementwise, function))
    on_pipe("mul_add_dst", "axpy", options="mode")(
        partial(_accumulating, lambda d, x, y: d + x * y)
    )
    on_pipe("mul_dst_add", options="mode")(partial(_accumulating, lambda d, x, y: d * x + y))
    for name in ("and_", "or_", "xor", "not_"):
        on_pipe(name, options="mode")(partial(_bitwise, (BINARY | UNARY)[name.rstrip("_")]))
    for name, function in COMPARISONS.items():
        on_pipe(name.lower(), options="cmp_dtype")(partial(_compare, function))
    for name in ("sum", "max", "min"):
        on_pipe(f"reduce_{name}", options="merge_mode datablock")(partial(_reduce, name))


_register()


@on_pipe("full", options="mode pos")
def fill(pipe: Pipe, result: Register, source: Any, mask: Register | None = None) -> None:
    if isinstance(source, Register):
        source = source.values(result.dtype)[-(pipe.call.options.get("pos") == "HIGHEST")]
    _finish(pipe, result, source, mask)


@on_pipe("arange", options="index_order")
def count(pipe: Pipe, result: Register, start: int) -> None:
    sign = -1 if pipe.call.options.get("index_order") == "DECREASE_ORDER" else 1
    _finish(pipe, result, start + sign * np.arange(BYTES // result.width), None)


@on_pipe("select")
def select(pipe: Pipe, result: Register, first: Register, second: Register, mask: Register) -> None:
    width = 1 if result.is_mask else result.width
    result.put(np.where(mask.lanes(width), first.bits(width), second.bits(width)))


@on_pipe("truncate", options="round_mode mode")
def truncate(pipe: Pipe, result: Register, source: Register, mask: Register) -> None:
    mode = CastMode[pipe.call.options.get("round_mode", "CAST_TRUNC")]
    _finish(pipe, result, TO_WHOLE[mode](source.values()), mask)


def _part(pipe: Pipe, ratio: int) -> slice:
    """Which of the narrower elements in each wider one a conversion takes, or gives."""
    part = ("ZERO", "ONE", "TWO", "THREE").index(pipe.call.options.get("layout", "ZERO"))
    return slice(part % ratio, None, ratio)


def _convert(pipe: Pipe, result: Register, source: Register, mask: Register) -> None:
    options, wide = pipe.call.options, max(result.width, source.width)
    mode = options.get("round_mode", "CAST_ROUND" if result.dtype.name == "hf8" else "CAST_RINT")
    if mode not in CastMode.__members__:
        raise LackedError(mode)
    is_tiny = result.dtype.kind == "float" and result.width == 1
    saturates = options.get("saturate", "ON" if is_tiny else "OFF") == "ON"
    values = source.values()[_part(pipe, wide // source.width)]
    values = converted(values, source.dtype, result.dtype, mode, saturates=saturates)
    bits = np.zeros(BYTES // result.width, f"u{result.width}")
    bits[_part(pipe, wide // result.width)] = bits_of(values, result.dtype) * mask.lanes(wide)
    result.put(bits)


on_pipe("astype", options="layout round_mode saturate mode")(_convert)


@on_pipe("exp_sub", options="layout")
def exp_of_difference(pipe: Pipe, result: Register, *given: Register) -> None:
    left, right, mask = given
    difference = (left.values() - right.values(left.dtype))[_part(pipe, 4 // left.width)]
    result.put(bits_of(np.exp(difference), DTYPES["fp32"]), mask)


@on_pipe("interleave", "de_interleave")
def weave(pipe: Pipe, low: Register, high: Register, first: Register, second: Register) -> None:
    width = dtype_named(pipe.call.options["dtype"]).stored.itemsize if low.is_mask else low.width
    both = np.stack([first.bits(width), second.bits(width)])
    halves = both.T.reshape(2, -1) if pipe.call.name == "vf.interleave" else both.reshape(-1, 2).T
    low.put(halves[0])
    high.put(halves[1])


@on_pipe("pair_reduce_sum", options="mode")
def sum_pairs(pipe: Pipe, result: Register, source: Register, mask: Register) -> None:
    sums = np.where(mask.lanes(source.width), source.values(), 0).reshape(-1, 2).sum(axis=1)
    _finish(pipe, result, np.pad(sums, (0, len(sums))), None)


@op("vf.squeeze", options="gather_mode dtype")
def squeeze(core: Core, call: Call, result: Register, source: Register, mask: Register) -> None:
    def run(pipe: Pipe) -> None:
        kept = source.bits(result.width)[mask.lanes(result.width)]
        result.put(np.pad(kept, (0, BYTES // result.width - len(kept))))
        if call.options.get("gather_mode") != "NO_STORE_REG":
            core.counts[SQUEEZED] = kept.nbytes

    core.issue("V", call, run)


@on_pipe("histograms", options="bin_type hist_type")
def count_bytes(pipe: Pipe, result: Register, source: Register, mask: Register) -> None:
    options, counts = pipe.call.options, np.bincount(source.bytes[mask.lanes(1)], minlength=256)
    counts = counts if options.get("hist_type") == "FREQUENCY" else counts.cumsum()
    result.put(result.bits(2) + counts.reshape(2, -1)[int(options["bin_type"][-1])].astype("u2"))


@on_pipe("move", options="mode")
def move(pipe: Pipe, result: Register, source: Register, mask: Register | None = None) -> None:
    result.put(source.bits(1 if result.is_mask else result.width), mask, merges=not result.is_mask)


@on_pipe("mull")
def multiply_in_full(pipe: Pipe, low: Register, high: Register, *given: Register) -> None:
    left, right, mask = given
    product = (left.values().astype("i8") * right.values().astype("i8")).view("u4")
    low.put(product[::2], mask)
    high.put(product[1::2], mask)


@on_pipe("muls_cast", options="layout")
def scale_and_convert(
    pipe: Pipe, result: Register, source: Register, factor: float, mask: Register
) -> None:
    _elementwise(np.multiply, pipe, scaled := Register(source.dtype), source, factor, mask)
    _convert(pipe, result, scaled, mask)


@on_pipe("pack", options="part")
def pack(pipe: Pipe, result: Register, source: Register) -> None:
    kept = source.bits(1 if result.is_mask else result.width)[::2]
    is_upper = pipe.call.options.get("part") == "UPPER"
    result.put(np.pad(kept, (len(kept), 0) if is_upper else (0, len(kept))))


@on_pipe("unpack", options="part")
def unpack(pipe: Pipe, result: Register, source: Register) -> None:
    whole = source.bytes if result.is_mask else source.values()
    half = whole.reshape(2, -1)[int(pipe.call.options.get("part") == "UPPER")]
    result.put(half.astype("u2") if result.is_mask else bits_of(half, result.dtype))
