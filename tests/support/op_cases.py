"""One row for each op: what a kernel writes, and what torch says that it gives."""

import math
from collections.abc import Callable
from typing import NamedTuple

import pypto as p
import torch
import torch.nn.functional as nn

from support.engines import jit

_random = torch.Generator().manual_seed(0)


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=_random).to(dtype)


def whole(low, high, *shape, dtype=torch.int32):
    return torch.randint(low, high, shape, generator=_random).to(dtype)


def shuffled(count):
    return torch.randperm(count, generator=_random).int()


class Case(NamedTuple):
    write: Callable
    expect: Callable
    inputs: tuple
    interpreter_agrees: bool = True
    needs: str = "add"
    """A function that the release must have."""
    is_for_ascend_950: bool = False


X, Y, COLUMN, ROW = normal(8, 32), normal(8, 32), normal(8, 1), normal(1, 32)
POSITIVE, UNIT, CUBE = X.abs() + 0.5, X.tanh() * 0.9, normal(4, 8, 16)
INTS, DIVISORS = whole(-50, 50, 8, 32), whole(1, 9, 8, 32)
SHORTS, SHIFTS = whole(-99, 99, 8, 32, dtype=torch.int16), whole(0, 5, 8, 32, dtype=torch.int16)
PLACES = torch.stack([shuffled(32)[:8] for _ in range(8)])
A, B = normal(16, 64, dtype=torch.float16), normal(64, 32, dtype=torch.float16)
A8, B8 = whole(-128, 128, 16, 64, dtype=torch.int8), whole(-128, 128, 64, 32, dtype=torch.int8)
SCALES = whole(1, 64, 1, 32).float() / 4096
TIES = torch.arange(-128, 128).reshape(8, 32) / 4
SPECIAL = torch.tensor([math.inf, -math.inf, math.nan, -0.0, 0.0, 1.0, -2.0, 3.0]).repeat(8, 4)
CACHE, TOKENS, TABLE = normal(64, 32), shuffled(32)[None, :16], shuffled(8)[None]
PAGED = TABLE[0, TOKENS[0] // 8] * 8 + TOKENS[0] % 8
FP8_A, FP8_B = normal(16, 128).to(torch.float8_e4m3fn), normal(128, 32).to(torch.float8_e4m3fn)
MX_A, MX_B = (
    whole(125, 130, *shape, dtype=torch.uint8).view(torch.float8_e8m0fnu)
    for shape in ((16, 2, 2), (2, 32, 2))
)
Mode, ON = p.CastMode, p.SaturationMode.ON
CASES = {}


def case(name, write, expect, *inputs, **options):
    CASES[name] = Case(write, expect, inputs, **options)


def like_torch(names, *inputs, scalar=(), **options):
    """ours:theirs, where the names differ."""
    for pair in names.split():
        ours, theirs = pair.split(":")[0], getattr(torch, pair.split(":")[-1])
        case(
            f"{ours}{list(scalar) or ''} {inputs[-1].dtype}{list(inputs[-1].shape)}",
            lambda *x, ours=ours: getattr(p, ours)(*x, *scalar),
            lambda *x, theirs=theirs: theirs(*x, *scalar),
            *inputs,
            needs=ours,
            **options,
        )


like_torch("abs neg relu sign exp exp2 expm1 floor ceil trunc sin cos tanh sigmoid erf erfc", X)
like_torch("sinh cosh atan asinh signbit", X)
like_torch("asin acos atanh tan", UNIT)
like_torch("sqrt rsqrt reciprocal log log2 log10 log1p", POSITIVE)
like_torch("acosh", POSITIVE + 1)
like_torch("isfinite isnan", SPECIAL)
like_torch("add sub mul div maximum minimum fmod remainder hypot copysign atan2", X, Y)
like_torch("eq ne lt le gt ge", X.round(), Y.round())
like_torch("eq ne lt le gt ge", X.round(), scalar=[1.0])
like_torch("gt", X, scalar=[-math.inf])
like_torch("add sub mul div fmod remainder", X, scalar=[0.3])
like_torch("maximum:clamp_min minimum:clamp_max", X, scalar=[0.3])
like_torch("add", X, scalar=[-math.inf], interpreter_agrees=False)
like_torch("sub div", X, COLUMN)
like_torch("mul", X, ROW)
like_torch("add mul", X.half(), Y.half())
like_torch("add mul", X.bfloat16(), Y.bfloat16())
like_torch("pow", POSITIVE, Y)
like_torch("pow", POSITIVE, scalar=[2.5])
like_torch("add mul maximum floor_div:floor_divide gcd", INTS, DIVISORS)
like_torch("floor_div:floor_divide", INTS, scalar=[6])
_BITWISE = "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"
like_torch(_BITWISE, SHORTS, SHIFTS)
like_torch(_BITWISE, SHORTS, scalar=[3])
like_torch("bitwise_not", SHORTS)
like_torch("logical_not", X > 0)
like_torch("logical_and", X > 0, Y > 0)
like_torch("clip", X, scalar=[-0.5, 0.25])
like_torch("sum amax amin", X, scalar=[-1, True])
like_torch("sum amax prod", X, scalar=[0, False])
like_torch("cumsum cumprod softmax", X, scalar=[1])
like_torch("triu tril", X, scalar=[-2])
like_torch("transpose", X, scalar=[0, 1])
like_torch("transpose", CUBE, scalar=[0, 1])
like_torch("permute", CUBE, scalar=[[2, 0, 1]])
like_torch("reshape", X, scalar=[[16, 16]])
like_torch("unsqueeze", X, scalar=[0])
like_torch("clone", X)
like_torch("prelu", X, ROW[0])

for _name in ("argmax", "argmin"):
    case(
        _name,
        lambda x, name=_name: getattr(p, name)(x, -1, True),
        lambda x, name=_name: getattr(x, name)(-1, True).int(),
        X,
        needs=_name,
    )
case("shift of 5", lambda x: p.bitwise_left_shift(5, x), lambda x: 5 << x, SHIFTS)
case("remainder of 5", lambda x: p.remainder(5.0, x), lambda x: 5.0 % x, POSITIVE)
case("gcd with 6", lambda x: p.gcd(x, 6), lambda x: x.gcd(torch.tensor(6)), INTS)
case("cbrt", p.cbrt, lambda x: x ** (1 / 3), POSITIVE)
case("ceil_div", p.ceil_div, lambda x, y: (x / y).ceil().int(), INTS.abs(), DIVISORS)
case("pack", lambda x: p.pack(x), lambda x: x.view(torch.uint8), ROW[0], needs="pack")
case(
    "unpack",
    lambda x: p.unpack(x, p.DT_FP32),
    lambda x: x.view(torch.float32),
    ROW[0].view(torch.uint8),
    needs="unpack",
)
case("round", lambda x: p.round(x, 1), lambda x: x.round(decimals=1), X)
case("lrelu", lambda x: p.lrelu(x, 0.1), lambda x: nn.leaky_relu(x, 0.1), X)
case("axpy", lambda y, x: p.axpy_(y + 1.0, x, 0.5), lambda y, x: y + 1 + x / 2, X, Y, needs="axpy_")
case("expand_exp_dif", p.expand_exp_dif, lambda x, y: (x - y).exp(), X, COLUMN)
case("var", lambda x: p.var(x, 1, keepdim=True), lambda x: x.var(1, keepdim=True), X)
case("rms_norm", p.rms_norm, lambda x: nn.rms_norm(x, [32], eps=1e-6), X)
case("where", p.where, torch.where, X > 0, X, Y)
case("where, broadcast", p.where, torch.where, COLUMN > 0, X, ROW)
for _name, _choices in {
    "tensor, scalar": lambda x: (x, -math.inf),
    "scalar, tensor": lambda x: (0.5, x),
    "two scalars": lambda x: (0.123456789e-8, -math.inf),
}.items():
    case(
        f"where, {_name}",
        lambda c, x, choices=_choices: p.where(c, *choices(x)) * 1e8,
        lambda c, x, choices=_choices: torch.where(c, *choices(x)) * 1e8,
        Y > 0,
        X,
    )
case(
    "full",
    lambda x: p.full([8, 32], -math.inf, p.DT_FP32),
    lambda x: x - math.inf,
    X,
    interpreter_agrees=False,
)
case("arange", lambda x: p.arange(3, 67, 2), lambda x: torch.arange(3, 67, 2).int(), ROW[0])
case("arange, floats", lambda x: p.arange(0.0, 8.0, 0.25), lambda x: torch.arange(32) / 4, ROW[0])
case("expand", lambda x: p.expand_clone(x, [8, 32]), lambda x: x.expand(8, 32), COLUMN)
case("concat", lambda *x: p.concat(list(x), 1), lambda *x: torch.cat(x, 1), X, Y)
case("one_hot", lambda x: p.one_hot(x, 9), lambda x: nn.one_hot(x.long(), 9), DIVISORS[0])
case(
    "pad",
    lambda x: p.pad(x, [0, 8, 0, 2], value=-math.inf),
    lambda x: nn.pad(x, [0, 8, 0, 2], value=-math.inf),
    X,
)
case(
    "fillpad",
    lambda x: p.fillpad(p.view(x, [8, 32], [0, 0], valid_shape=[5, 20]), value=math.inf),
    lambda x: nn.pad(x[:5, :20], [0, 12, 0, 3], value=math.inf),
    X,
)
case("topk", lambda x: p.topk(x, 8)[0], lambda x: x.topk(8)[0], X)
case("topk, least", lambda x: p.topk(x, 8, -1, False)[1], lambda x: (-x).topk(8)[1].int(), X)
case("argsort", lambda x: p.argsort(x, -1, True), lambda x: (-x).argsort().int(), X)
case("gather", lambda x, i: p.gather(x, 1, i), lambda x, i: x.gather(1, i.long()), X, PLACES)
case("index_select", lambda x, i: p.index_select(x, 1, i), lambda x, i: x[:, i], X, PLACES[0])
case("gathermask", lambda x: p.gathermask(x, 4), lambda x: x[:, 1::4], X)
case(
    "gather_in_ub",
    lambda *x: p.experimental.gather_in_ub(*x, 8, -2),
    lambda cache, *_: cache[PAGED],
    *(CACHE, TOKENS, TABLE),
)
case(
    "gather_in_l1",
    lambda q, *x: p.matmul(
        q, p.experimental.gather_in_l1(*x, 8, 32, True, True), p.DT_FP32, b_trans=True
    ),
    lambda q, cache, *_: q @ cache[PAGED].T,
    *(normal(16, 32), CACHE, TOKENS, TABLE),
)
case(
    "scatter",
    lambda x, i, y: p.scatter(x, 1, i, y),
    lambda x, i, y: x.scatter(1, i.long(), y),
    *(X, PLACES, Y),
)
case(
    "scatter, adding a scalar",
    lambda x, i: p.scatter(x, 1, i, 2.0, reduce="add"),
    lambda x, i: x.scatter_add(1, i.long(), torch.full((8, 8), 2.0)),
    *(X, PLACES // 4),
)
case(
    "index_add",
    lambda x, i, y: p.index_add(x + 0.0, 0, i, y, alpha=2.0),
    lambda x, i, y: x.index_add(0, i, y, alpha=2),
    *(X, PLACES[0] // 4, Y),
)
case(
    "interleave",
    lambda x, y: p.interleave(x, y)[1],
    lambda x, y: torch.stack([x, y], -1).flatten(1)[:, 32:],
    *(X, Y),
    needs="interleave",
)
case("deinterleave", lambda x: p.deinterleave(x)[1], lambda x: x[:, 1::2], X, needs="deinterleave")
case(
    "quantize",
    lambda x, scale: p.quantize(x, scale, p.DT_INT8, -1),
    lambda x, scale: (x * scale[:, None]).round().clamp(-128, 127).to(torch.int8),
    *(X, POSITIVE[:, 0] * 70),
    needs="quantize",
)
case(
    "dequantize",
    lambda x, scale: p.dequantize(x, scale, p.DT_FP32, -2),
    lambda x, scale: x * scale,
    *(SHORTS, ROW[0]),
    needs="dequantize",
)
case("view as bytes", lambda x: p.view(x, dtype=p.DT_INT8), lambda x: x.view(torch.int8), X)
case(
    "view as bf16 and back",
    lambda x: p.view(p.view(x, dtype=p.DT_BF16), dtype=p.DT_INT8),
    lambda x: x,
    torch.tensor([-127, 127, -1, -1, 0, -128, 1, 2], dtype=torch.int8).repeat(8, 8),
)


def cast(name, dtype, options, expect, x, **others):
    case(f"cast {name}", lambda x: p.cast(x, dtype, *options), expect, x, **others)


def _in_steps(to_whole):
    """Of 2**-10, which fp16 has from 1 to 2."""
    return lambda x: (to_whole(x * 1024) / 1024).half()


def _away(x):
    return (x.abs() + 0.5).floor() * x.sign()


_ROUNDINGS = {
    Mode.CAST_RINT: torch.round,
    Mode.CAST_ROUND: _away,
    Mode.CAST_FLOOR: torch.floor,
    Mode.CAST_CEIL: torch.ceil,
    Mode.CAST_TRUNC: torch.trunc,
}
_NEAR_ONE = (1.5 + TIES / 1024) * X.sign()
for _mode, _whole in _ROUNDINGS.items():
    cast(
        *(f"{_mode} to int32", p.DT_INT32, [_mode], lambda x, f=_whole: f(x).int(), TIES),
        interpreter_agrees=_mode != Mode.CAST_ROUND,
    )
    cast(
        *(f"{_mode} to fp16", p.DT_FP16, [_mode], _in_steps(_whole), _NEAR_ONE),
        interpreter_agrees=_mode == Mode.CAST_RINT,
    )
_ODD = _in_steps(lambda x: torch.where(x == x.trunc(), x, (x.abs().int() | 1) * x.sign()))
cast("to odd", p.DT_FP16, [Mode.CAST_ODD], _ODD, _NEAR_ONE)
cast("fp32 to itself", p.DT_FP32, [Mode.CAST_ROUND], _away, TIES, interpreter_agrees=False)
cast("to bf16", p.DT_BF16, [], torch.Tensor.bfloat16, X)
cast("int32 to fp32", p.DT_FP32, [], torch.Tensor.float, INTS)
cast("to fp8", p.DT_FP8E4M3, [], lambda x: x.to(torch.float8_e4m3fn), X, interpreter_agrees=False)
cast(
    "from fp8", p.DT_FP32, [], torch.Tensor.float, X.to(torch.float8_e5m2), interpreter_agrees=False
)
cast("with no mode", p.DT_INT32, [], torch.Tensor.int, TIES, interpreter_agrees=False)
cast(
    *("with saturation", p.DT_INT8, [Mode.CAST_TRUNC, ON]),
    *(lambda x: x.clamp(-128, 127).to(torch.int8), TIES.half() * 9),
    interpreter_agrees=False,
)
cast("that wraps", p.DT_INT8, [Mode.CAST_TRUNC], lambda x: x.int().to(torch.int8), TIES.half() * 9)


def product(name, dtype, expect, *inputs, agrees=True, extend=None, **options):
    def write(a, b, *others):
        return p.matmul(a, b, dtype, extend_params=extend and extend(*others), **options)

    case(f"matmul {name}", write, expect, *inputs, interpreter_agrees=agrees)


def _exact(a, b):
    return (a.double() @ b.double()).float()


def _split_along_k(a, b):
    p.set_cube_tile_shapes([16, 16], [32, 32], [32, 32], enable_split_k=True)
    result = p.matmul(a, b, p.DT_INT32)
    p.set_cube_tile_shapes([16, 16], [64, 64], [32, 32])
    return result


def _mx(a, b, scale_a, scale_b):
    scale_a = scale_a.float().flatten(1).repeat_interleave(32, 1)
    scale_b = scale_b.float().transpose(1, 2).flatten(0, 1).repeat_interleave(32, 0)
    return _exact(a.float() * scale_a, b.float() * scale_b)


product("to fp32", p.DT_FP32, _exact, A, B)
product("to bf16", p.DT_BF16, lambda a, b: _exact(a, b).bfloat16(), A.bfloat16(), B.bfloat16())
product("of int8", p.DT_INT32, lambda a, b: a.int() @ b.int(), A8, B8)
product(
    *("transposed", p.DT_FP32, lambda a, b: _exact(a.T, b.T), A.T.contiguous(), B.T.contiguous()),
    a_trans=True,
    b_trans=True,
)
product("in batches", p.DT_FP32, _exact, normal(2, 16, 32).half(), normal(1, 32, 16).half())
product(
    *("with a bias", p.DT_FP32, lambda a, b, bias: _exact(a, b) + bias, A, B, ROW),
    extend=lambda bias: {"bias_tensor": bias},
)
product(
    *("with a scale and relu", p.DT_FP16, lambda a, b: (_exact(a, b).relu() / 64).half(), A8, B8),
    extend=lambda: {"scale": (1 + 2**-11) / 64, "relu_type": p.ReLuType.RELU},
)
product(
    *("with a scale for each column", p.DT_FP16, lambda a, b, _: (_exact(a, b) * SCALES).half()),
    *(A8, B8, SCALES.view(torch.int32).to(torch.uint64)),
    extend=lambda scales: {"scale_tensor": scales},
)
product(
    *("in TF32", p.DT_FP32, lambda a, b: _exact(_in_steps(torch.round)(a), b)),
    *(_NEAR_ONE.repeat(2, 2), B.float()),
    extend=lambda: {"trans_mode": p.TransMode.CAST_RINT},
    agrees=False,
)
case("matmul split along k", _split_along_k, lambda a, b: a.int() @ b.int(), A8, B8)
_ON_950 = {"is_for_ascend_950": True}
case("matmul of fp8", lambda a, b: p.matmul(a, b, p.DT_FP32), _exact, FP8_A, FP8_B, **_ON_950)
case(
    "scaled_mm",
    lambda a, b, *s: p.scaled_mm(a, b, p.DT_FP32, *s),
    _mx,
    FP8_A,
    FP8_B,
    MX_A,
    MX_B,
    **_ON_950,
)
case(
    "scaled_mm with transposed scales",
    lambda a, b, *s: p.scaled_mm(a, b, p.DT_FP32, *s, scale_a_trans=True, scale_b_trans=True),
    lambda a, b, *scales: _mx(a, b, *(x.transpose(0, 1) for x in scales)),
    *(FP8_A, FP8_B, MX_A.transpose(0, 1).contiguous(), MX_B.transpose(0, 1).contiguous()),
    **_ON_950,
)


def _softmax_of_two_blocks(x, y):
    """Of their columns, and with the weights in place of a product with V."""
    blocks = [p.experimental.online_softmax(scores, 0.5) for scores in (x, y)]
    old, new = ((peak, total, p.cast(weights, p.DT_FP32)) for weights, peak, total in blocks)
    _, total, output = p.experimental.online_softmax_update(*old, *new)
    return p.cast(output / total, p.DT_BF16)


case(
    "online_softmax",
    _softmax_of_two_blocks,
    lambda x, y: sum((torch.cat([x, y]) / 2).softmax(0).chunk(2)).bfloat16(),
    *(X, Y),
    **_ON_950,
)
case(
    "transposed_batchmatmul",
    lambda a, b: p.experimental.transposed_batchmatmul(a, b, p.DT_FP16),
    lambda a, b: _exact(a.transpose(0, 1), b).transpose(0, 1).half(),
    *(normal(16, 2, 32).half(), normal(2, 32, 16).half()),
)

AVAILABLE = {
    name: row
    for name, row in CASES.items()
    if hasattr(p, row.needs) and (hasattr(p.pypto_impl, "SetNPUArch") or not row.is_for_ascend_950)
}


def kernel_of(rows, folder):
    """One kernel for all these rows, as compiling takes longer than anything else."""
    arguments, lines = [], []
    for number, row in enumerate(rows):
        expected = row.expect(*row.inputs)
        names = [f"t{len(arguments) + place}" for place in range(len(row.inputs) + 1)]
        arguments += [*(x.clone() for x in row.inputs), torch.zeros_like(expected).contiguous()]
        lines += [
            f"    p.set_vec_tile_shapes({', '.join(['32'] * row.inputs[0].ndim)})",
            f"    {names[-1]}[:] = writes[{number}]({', '.join(names[:-1])})",
        ]
    parameters = ", ".join(f"t{place}: p.Tensor()" for place in range(len(arguments)))
    lines = ["    p.set_cube_tile_shapes([16, 16], [64, 64], [32, 32])", *lines]
    path = folder / f"kernel_{len(list(folder.glob('*.py')))}.py"
    path.write_text("\n".join([f"def kernel({parameters}):", *lines, ""]))
    scope = {"p": p, "writes": [row.write for row in rows]}
    exec(compile(path.read_text(), path, "exec"), scope)
    return jit(scope["kernel"]), arguments
