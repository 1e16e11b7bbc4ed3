"""Reads an op's attributes, and finds those that the evaluator would have to guess at."""

from collections.abc import Collection, Iterator
from typing import Any

from ....ir.graph import Op
from ....ir.ops import KINDS
from ....ir.scalars import Scalar
from .scope import Json, ProgramScope

UNREADABLE = "Unsupported type"
"""What program.json has in place of a symbolic attribute."""

_HINTS = {
    # They repeat what the operands and the result say.
    *("validShape", "reshape", "size", "row_pad", "pad_right", "pad_bottom", "numClasses"),
    *("indicesSize", "pa_nz_block_size", "expanddim", "expand_dims", "bias_flag", "is_conv3d"),
    *("ori_fmap_shape", "ori_weight_shape", "ori_res_shape", "dynamicResValidShape"),
    # They steer the compiler, and change no result by more than its rounding.
    *("is_global_input", "dassemble", "inplace_info", "exclude_buffer_reuse"),
    *("precision_type", "topk_algo", "isB", "isTrans", "act_m", "act_k", "act_n"),
    *("op_emuop_opc", "op_emuop_GetTensorData_index", "isConv", "mx_quant_performance_mode"),
}
_VALUES: dict[str, Collection[Any]] = {
    "mode": range(7),
    "satmode": range(2),
    "cmp_operation": range(6),
    "cmp_mode": (0,),
    "scatter_mode": range(3),
    "cache_mode": ("PA_BSND",),
    "patternMode": range(1, 8),
    "relu_type": range(2),
    "mx_quant_mode": range(2),
    "trans_mode": range(3),
    "scale_a_copy_in_mode": (1, 3),
    "scale_b_copy_in_mode": (1, 3),
}
"""For those that choose among several behaviours: the ones that are implemented."""


def is_lost(value: Any) -> bool:
    """Whether program.json lacks this value. JSON has no infinity and no NaN."""
    return _bare(value) in (UNREADABLE, None)


def _bare(value: Any) -> Any:
    return value.get("value") if isinstance(value, dict) else value


def attributes_of(
    operation: Json, recovered: Json, scope: ProgramScope
) -> tuple[dict[str, Any], dict[str, Scalar | tuple[Scalar, ...]]]:
    """The constant ones and the symbolic ones. `recovered` has those that are lost."""
    constants, scalars = {}, {}
    for key, value in operation.get("op_attr", {}).items():
        name = key.removeprefix("op_attr_")
        name = name.lower() if name.isupper() else name
        if name in _HINTS:
            continue
        if key not in recovered:
            constants[name] = _bare(value)
        elif isinstance(recovered[key], list):
            constants["scalars"] = [float(x) if isinstance(x, str) else x for x in recovered[key]]
        elif value == UNREADABLE:
            scalars[name.removeprefix("dyn_")] = scope.scalar(recovered[key])
        else:
            constants[name] = float(recovered[key])
    return {name: value for name, value in constants.items() if name not in scalars}, scalars


def lacking_in(op: Op) -> Iterator[str]:
    if op.opcode not in KINDS:
        yield op.opcode
        return
    known = KINDS[op.opcode].attributes.split()
    for name, value in {**op.attributes, **op.scalars}.items():
        if name not in known or is_lost(value):
            yield f"{op.opcode} with the attribute {name}"
        elif value not in _VALUES.get(name, (value,)):
            yield f"{op.opcode} with {name} = {value}"
    if KINDS[op.opcode].name == "where" and op.inputs[0].dtype.kind != "bool":
        yield f"{op.opcode} with a mask of bits"
