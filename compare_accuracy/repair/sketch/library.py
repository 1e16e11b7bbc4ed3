"""PyPTO's functions, each as the ops that compute it. The parameters have PyPTO's names."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...base.names import name_set
from ...frontends.pypto import codes
from ...ir.functions.basic import COMPARISONS
from ...ir.graph import ALLOCATE, CAST, MATMUL, RESHAPE, VIEW
from ...ir.numbers import CastMode
from ...ir.ops import KINDS, Group, opcode_of
from ...ir.scalars import Apply, Scalar, TableEntry, apply
from ...tensors.dtypes import DTYPES, DType
from .builder import Builder
from .values import Builtin, SketchError, Symbolic, Tensor, constant_of, scalar_of

_FP32 = DTYPES["fp32"]
_BINARY = name_set("add sub mul div maximum minimum pow fmod remainder floor_div logical_and")
_PREDICATES = ("logical_not", "isnan", "isfinite", "signbit")


def dtype_of(value: Any) -> DType:
    dtype = codes.by_name(value.last_name) if isinstance(value, Builtin) else value
    if not isinstance(dtype, DType):
        raise SketchError(f"{value!r} as a dtype")
    return dtype


class Library:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder

    def function(self, name: str) -> Callable[..., Any]:
        name = {"Tensor": "tensor", "SymbolicScalar": "symbolic_scalar"}.get(name, name)
        if not name.startswith("_") and name != "function" and hasattr(self, name):
            function: Callable[..., Any] = getattr(self, name)
            return function
        if name in _BINARY:
            return functools.partial(self._binary, name)
        if name in COMPARISONS:
            return functools.partial(self._compare, name)
        opcode = opcode_of(name)
        if opcode and Group.REDUCTION in KINDS[opcode].group:
            return functools.partial(self._reduce, opcode)
        if opcode and Group.ELEMENTWISE in KINDS[opcode].group:
            dtype = DTYPES["bool"] if name in _PREDICATES else None
            return lambda input, *_, **__: self._builder.add(
                opcode, [input], self._builder.like(input, dtype)
            )
        raise SketchError(f"pypto.{name}")

    def _binary(self, name: str, input: Any, other: Any, *, alpha: float = 1, **_: Any) -> Tensor:
        if alpha != 1:
            other = (
                self._binary("mul", other, alpha) if isinstance(other, Tensor) else other * alpha
            )
        return self._builder.binary(name, input, other)

    def _compare(self, name: str, input: Tensor, other: Any) -> Tensor:
        tensors = [x for x in self._builder.of_one_rank(input, other) if isinstance(x, Tensor)]
        result = self._builder.broadcast(tensors, DTYPES["bool"])
        scalar = {} if len(tensors) == 2 else {"scalar": other}
        code = list(COMPARISONS).index(name)
        return self._builder.add("CMP", tensors, result, cmp_operation=code, **scalar)

    def _resized(self, x: Tensor, axis: int, length: int, dtype: DType | None = None) -> Tensor:
        tile, valid = list(x.variable.tile), list(x.variable.valid)
        tile[axis] = valid[axis] = length
        return self._builder.tensor(dtype or x.variable.dtype, tile, valid)

    def _reduce(self, opcode: str, input: Tensor, dim: int, keepdim: bool = False) -> Tensor:
        result = self._builder.add(opcode, [input], self._resized(input, dim, 1), axis=dim)
        return result if keepdim else self._without_axes(result, {dim % len(input.shape)})

    def _without_axes(self, x: Tensor, axes: set[int]) -> Tensor:
        kept = [at for at in range(len(x.shape)) if at not in axes] or [0]
        tile, valid = [x.variable.tile[at] for at in kept], [x.variable.valid[at] for at in kept]
        return self._builder.add(RESHAPE, [x], self._builder.tensor(x.variable.dtype, tile, valid))

    def _shaped(
        self, dtype: DType, shape: Sequence[Any], valid_shape: Sequence[Any] | None
    ) -> Tensor:
        tile = list(map(constant_of, shape))
        given = zip(map(scalar_of, valid_shape or tile), tile, strict=True)
        # An edit can make a valid length anything, and no more than the tile may be allocated.
        return self._builder.tensor(dtype, tile, [_at_most(valid, n) for valid, n in given])

    def tensor(self, shape: Sequence[Any], dtype: Any = _FP32, *_: Any, **__: Any) -> Tensor:
        return self._builder.declare(dtype_of(dtype), list(map(constant_of, shape)))

    def full(self, size: Any, fill_value: Any, dtype: Any, *, valid_shape: Any = None) -> Any:
        result = self._shaped(dtype_of(dtype), size, valid_shape)
        return self._builder.add("VEC_DUP", (), result, scalar=fill_value)

    def zeros(self, *size: Any, dtype: Any = _FP32) -> Any:
        return self.full(size[0] if isinstance(size[0], list | tuple) else size, 0, dtype)

    def ones(self, *size: Any, dtype: Any = _FP32) -> Any:
        return self.full(size[0] if isinstance(size[0], list | tuple) else size, 1, dtype)

    def arange(self, *bounds: Any) -> Any:
        start, stop, step = (*((0,) if len(bounds) == 1 else ()), *bounds, 1)[:3]
        dtype = DTYPES["int32"] if all(isinstance(n, int) for n in bounds) else _FP32
        result = self._shaped(dtype, [math.ceil((stop - start) / step)], None)
        return self._builder.add("RANGE", (), result, start=start, step=step)

    def view(
        self,
        input: Any,
        shape: Any = None,
        offsets: Any = None,
        *,
        valid_shape: Any = None,
        dtype: Any = None,
    ) -> Any:
        if dtype or isinstance(shape, Builtin):
            return self._reinterpreted(input, dtype_of(dtype or shape))
        given, offset = input.variable, list(map(scalar_of, offsets))
        axes = zip(given.valid, offset, map(constant_of, shape), strict=True)
        result = self._shaped(given.dtype, shape, valid_shape or [_visible(*axis) for axis in axes])
        return self._builder.add(VIEW, [input], result, offset=offset)

    def _reinterpreted(self, input: Tensor, dtype: DType) -> Tensor:
        length = input.variable.tile[-1] * input.variable.dtype.bits // dtype.bits
        return self._builder.add("VIEW_TYPE", [input], self._resized(input, -1, length, dtype))

    def assemble(self, input: Any, offsets: Any, out: Any, **_: Any) -> None:
        self._builder.store(input, offsets, out)

    def reshape(
        self, input: Any, shape: Any, *, valid_shape: Any = None, inplace: bool = False
    ) -> Any:
        given, tile = input.variable, list(map(constant_of, shape))
        if -1 in tile:
            tile[tile.index(-1)] = math.prod(given.tile) // -math.prod(tile)
        if math.prod(tile) != math.prod(given.tile):
            raise SketchError("a reshape to another size")
        result = self._shaped(given.dtype, tile, valid_shape)
        result.dynamic_axes = frozenset(at for at, n in enumerate(shape) if isinstance(n, Symbolic))
        options: dict[str, Any] = {"isInplace": True} if inplace else {}
        return self._builder.add(RESHAPE, [input], result, **options)

    def unsqueeze(self, input: Any, dim: int) -> Any:
        tile, valid = list(input.variable.tile), list(input.variable.valid)
        for side in (tile, valid):
            side.insert(dim % (len(input.shape) + 1), 1)
        return self._builder.add(
            RESHAPE, [input], self._builder.tensor(input.variable.dtype, tile, valid)
        )

    def transpose(self, input: Any, dim0: int, dim1: int) -> Any:
        tile, valid = list(input.variable.tile), list(input.variable.valid)
        for side in (tile, valid):
            side[dim0], side[dim1] = side[dim1], side[dim0]
        result = self._builder.tensor(input.variable.dtype, tile, valid)
        return self._builder.add("TRANSPOSE_VNCHWCONV", [input], result, shape=[dim0, dim1])

    def clone(self, input: Any) -> Any:
        return self._builder.add("REGISTER_COPY", [input], self._builder.like(input))

    def expand_clone(self, input: Any, shape: Any, *, valid_shape: Any = None) -> Any:
        axes = list(zip(input.variable.tile, input.variable.valid, shape, strict=True))
        if any(old not in (1, new) for old, _, new in axes):
            raise SketchError("an axis that is expanded, though longer than 1")
        natural = [Symbolic(valid) if old == new else new for old, valid, new in axes]
        result = self._shaped(input.variable.dtype, shape, valid_shape or natural)
        return self._builder.add("EXPAND", [input], result)

    def concat(self, tensors: Sequence[Any], dim: int = 0) -> Any:
        lengths = [part.variable.tile[dim] for part in tensors]
        tile = self._resized(tensors[0], dim, sum(lengths)).variable.tile
        result = self._builder.add(
            ALLOCATE, (), self._shaped(tensors[0].variable.dtype, tile, None)
        )
        for place, part in enumerate(tensors):
            offsets = [0] * len(tile)
            offsets[dim] = sum(lengths[:place])
            self._builder.store(part, offsets, result)
        return result

    def cast(self, input: Any, dtype: Any, mode: Any = None, satmode: Any = None) -> Any:
        code = CastMode[mode.last_name] if mode else 0
        saturates = bool(satmode) and satmode.name.endswith("ON")
        result = self._builder.like(input, dtype_of(dtype))
        return self._builder.add(CAST, [input], result, mode=code, satmode=int(not saturates))

    def matmul(
        self,
        input: Any,
        mat2: Any,
        out_dtype: Any,
        *,
        a_trans: bool = False,
        b_trans: bool = False,
        c_matrix_nz: bool = False,
        extend_params: Any = None,
    ) -> Any:
        a, b = input.variable, mat2.variable
        row, column = -1 if a_trans else -2, -2 if b_trans else -1
        if a.dtype is not b.dtype or a.tile[-3 - row] != b.tile[-3 - column]:
            raise SketchError("matrices that do not fit")
        tile = [*map(max, a.tile[:-2], b.tile[:-2]), a.tile[row], b.tile[column]]
        valid = [
            *(a if a.tile[:-2] >= b.tile[:-2] else b).valid[:-2],
            a.valid[row],
            b.valid[column],
        ]
        result = self._builder.tensor(dtype_of(out_dtype), tile, valid)
        others, options = _matmul_extras(extend_params.values if extend_params else {})
        operands = [input, mat2, *others]
        return self._builder.add(
            MATMUL, operands, result, trans_a=a_trans, trans_b=b_trans, **options
        )

    def transposed_batchmatmul(self, tensor_a: Any, tensor_b: Any, out_dtype: Any) -> Any:
        return self.transpose(
            self.matmul(self.transpose(tensor_a, 0, 1), tensor_b, out_dtype), 0, 1
        )

    def where(self, condition: Any, input: Any, other: Any) -> Any:
        condition, input, other = self._builder.of_one_rank(condition, input, other)
        tensors = [x for x in (input, other) if isinstance(x, Tensor)]
        numbers = [x for x in (input, other) if not isinstance(x, Tensor)]
        dtypes = {tensor.variable.dtype for tensor in tensors} or {_FP32}
        if condition.variable.dtype.kind != "bool" or len(dtypes) > 1:
            raise SketchError("a where of these dtypes")
        kinds = "".join("T" if isinstance(x, Tensor) else "S" for x in (input, other))
        result = self._builder.broadcast([*tensors, condition], dtypes.pop())
        given = {"scalar": numbers[0], "scalars": numbers} if numbers else {}
        return self._builder.add(f"WHERE_{kinds}", [condition, *tensors], result, **given)

    def clip(self, input: Any, min: Any = None, max: Any = None) -> Any:
        low = input if min is None else self._builder.binary("maximum", input, min)
        return low if max is None else self._builder.binary("minimum", low, max)

    def round(self, input: Any, decimals: int = 0) -> Any:
        return self._builder.add("ROUND", [input], self._builder.like(input), decimals=decimals)

    def cumsum(self, input: Any, dim: int) -> Any:
        return self._builder.add("CUM_SUM", [input], self._builder.like(input), axis=dim)

    def triu(self, input: Any, diagonal: Any = 0, is_upper: bool = True) -> Any:
        result = self._builder.like(input)
        return self._builder.add("TRIUL", [input], result, scalar=diagonal, is_upper=is_upper)

    tril = functools.partialmethod(triu, is_upper=False)

    def fillpad(self, input: Any, mode: str = "constant", value: float = 0.0) -> Any:
        result = self._shaped(input.variable.dtype, input.variable.tile, None)
        return self._builder.add("FILLPAD", [input], result, scalar=value)

    def topk(self, input: Any, k: int, dim: int = -1, largest: bool = True, **_: Any) -> Any:
        both = self._resized(input, dim, k), self._resized(input, dim, k, DTYPES["int32"])
        self._builder.add("TOPK", [input], *both, axis=dim, kvalue=k, order=largest)
        return both

    def gather(self, input: Any, dim: int, index: Any) -> Any:
        result = self._builder.like(index, input.variable.dtype)
        return self._builder.add("GATHER_ELEMENT", [input, index], result, axis=dim)

    def scatter_update(self, input: Any, dim: int, index: Any, src: Any) -> Any:
        result = self._builder.like(input)
        return self._builder.add("INDEX_OUTCAST", [src, index, input], result, inplace_idx=2)

    def scatter(self, input: Any, dim: int, index: Any, src: Any, *, reduce: Any = None) -> Any:
        tensors = [x for x in (input, index, src) if isinstance(x, Tensor)]
        scalar = {} if isinstance(src, Tensor) else {"scalar": src}
        result, mode = self._builder.like(input), (None, "add", "multiply").index(reduce)
        return self._builder.add("SCATTER", tensors, result, axis=dim, scatter_mode=mode, **scalar)

    def scatter_(self, input: Any, *others: Any, **options: Any) -> Any:
        self._builder.move(input, self.scatter(input, *others, **options))
        return input

    def index_select(self, input: Any, dim: int, index: Any) -> Any:
        given, chosen = input.variable, index.variable
        tile, valid, axis = list(given.tile), list(given.valid), dim % len(given.tile)
        tile[axis : axis + 1], valid[axis : axis + 1] = chosen.tile, chosen.valid
        result = self._builder.tensor(given.dtype, tile, valid)
        return self._builder.add("GATHER", [input, index], result, axis=dim)

    def _paged(self, operands: list[Tensor], block_size: int, width: int) -> Tensor:
        cache, rows = operands[0].variable, operands[1].variable
        result = self._builder.tensor(cache.dtype, [rows.tile[1], width], [rows.valid[1], width])
        return self._builder.add("GATHER_IN_UB", operands, result, block_size=block_size)

    def gather_in_ub(
        self, param: Any, indices: Any, block_table: Any, block_size: int, axis: int
    ) -> Any:
        return self._paged([param, indices, block_table], block_size, param.variable.tile[-1])

    def gather_in_l1(
        self,
        src: Any,
        indices: Any,
        block_table: Any,
        block_size: int,
        size: int,
        *_: Any,
        **__: Any,
    ) -> Any:
        return self._paged([src, indices, block_table], block_size, size)

    def _in_fp32(self, input: Any, compute: Callable[[Any], Any]) -> Any:
        dtype = input.variable.dtype
        return (
            compute(input) if dtype is _FP32 else self.cast(compute(self.cast(input, _FP32)), dtype)
        )

    def sigmoid(self, input: Any) -> Any:
        binary, exp = self._builder.binary, self.function("exp")
        return self._in_fp32(
            input, lambda x: binary("div", 1.0, binary("add", exp(binary("mul", x, -1.0)), 1.0))
        )

    def softmax(self, input: Any, dim: int) -> Any:
        binary, named = self._builder.binary, self.function

        def compute(x: Any) -> Any:
            powers = named("exp")(binary("sub", x, named("amax")(x, dim, True)))
            return binary("div", powers, named("sum")(powers, dim, True))

        return self._in_fp32(input, compute)

    def rms_norm(self, input: Any, gamma: Any = None, epsilon: float = 1e-6) -> Any:
        binary, named, tile = self._builder.binary, self.function, input.variable.tile

        def compute(x: Any) -> Any:
            mean = named("sum")(binary("mul", binary("mul", x, x), 1 / tile[-1]), -1, True)
            unit = binary("div", x, named("sqrt")(binary("add", mean, epsilon)))
            if gamma is None:
                return unit
            row = self.reshape(gamma, [*[1] * (len(tile) - 1), tile[-1]])
            return binary("mul", unit, self.cast(row, _FP32))

        return self._in_fp32(input, compute)

    def min(self, a: Any, b: Any) -> Any:
        return Symbolic(apply("min", scalar_of(a), scalar_of(b)))

    def max(self, a: Any, b: Any) -> Any:
        return Symbolic(apply("max", scalar_of(a), scalar_of(b)))

    def ceildiv(self, a: Any, b: Any) -> Any:
        total = apply("-", apply("+", scalar_of(a), scalar_of(b)), 1)
        quotient = apply("//", total, scalar_of(b))
        return quotient if isinstance(a, int) and isinstance(b, int) else Symbolic(quotient)

    def symbolic_scalar(self, value: Any) -> Any:
        return Symbolic(scalar_of(value))

    cond = symbolic_scalar

    def is_loop_begin(self, scalar: Any) -> Any:
        return Symbolic(apply("==", scalar.scalar, scalar.bounds[0]))

    def is_loop_end(self, scalar: Any) -> Any:
        _, stop, step = scalar.bounds
        return Symbolic(apply(">=", apply("+", scalar.scalar, step), stop))

    def move(self, target: Any, value: Any) -> None:
        self._builder.move(target, value)

    def item(self, input: Any, key: Sequence[Any]) -> Any:
        """`input[key]`, with a slice or an index for each axis."""
        if not any(isinstance(part, slice) for part in key):
            if input.variable.dtype.name != "int32":
                raise SketchError("an element of a tensor that is not int32")
            return Symbolic(TableEntry(input.variable.id, tuple(map(scalar_of, key))))
        spans = [part if isinstance(part, slice) else None for part in key]
        shape = [_length(s, n) if s else 1 for s, n in zip(spans, input.variable.tile, strict=True)]
        part = self.view(input, shape, starts_of(input, key))
        dropped = {axis for axis, span in enumerate(spans) if span is None}
        return self._without_axes(part, dropped) if dropped else part


def _matmul_extras(given: Mapping[str, Any]) -> tuple[list[Tensor], dict[str, Any]]:
    """The further operands, and the attributes, for `extend_params`."""
    # PyPTO fills the user's dict with empty tensors of its own.
    tensors = {key: value for key, value in given.items() if isinstance(value, Tensor)}
    bias, scales = tensors.get("bias_tensor"), tensors.get("scale_tensor")
    options: dict[str, Any] = {
        "has_bias": bool(bias),
        "vector_quant_flag": bool(scales),
        "relu_type": given.get("relu_type") == Builtin("RELU"),
    }
    if given.get("scale"):
        options["scale_value"] = int(np.float32(given["scale"]).view("u4"))
    return list(filter(None, (bias, scales))), options


def starts_of(tensor: Tensor, key: Sequence[Any]) -> list[Any]:
    starts = [(part.start or 0) if isinstance(part, slice) else part for part in key]
    axes = zip(starts, tensor.variable.tile, strict=True)
    return [start + n if isinstance(start, int) and start < 0 else start for start, n in axes]


def _at_most(valid: Scalar, tile: int) -> Scalar:
    is_bounded = isinstance(valid, Apply) and valid.function in ("min", "visible")
    return (
        valid
        if is_bounded and tile in getattr(valid, "operands", ())
        else apply("min", valid, tile)
    )


def _visible(valid: Scalar, offset: Scalar, tile: int) -> Any:
    return Symbolic(apply("visible", valid, offset, tile))


def _length(span: slice, limit: int) -> int:
    """PyPTO needs it to be the same in every iteration, so any value of the symbols gives it."""

    def value(scalar: Scalar) -> int:
        if isinstance(scalar, int):
            return scalar
        operands = getattr(scalar, "operands", None)
        return constant_of(apply(scalar.function, *map(value, operands))) if operands else 0  # type: ignore[union-attr]

    start, stop = (n if n is None else value(scalar_of(n)) for n in (span.start, span.stop))
    is_constant = not any(isinstance(n, Symbolic) for n in (span.start, span.stop))
    return len(range(limit)[start:stop]) if is_constant else (stop or limit) - (start or 0)
