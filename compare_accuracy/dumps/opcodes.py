"""What PyPTO's opcodes do, as far as tracing needs to know."""

from collections.abc import Collection

VIEW, STORE, CAST, RESHAPE, MATMUL = "VIEW", "ASSEMBLE", "CAST", "RESHAPE", "A_MUL_B"
AT_AN_OFFSET = (VIEW, STORE)
TRANSPOSES = ("TRANSPOSE_MOVEIN", "TRANSPOSE_MOVEOUT", "TRANSPOSE_VNCHWCONV")
COPIES = ("REGISTER_COPY", "COPY_IN", "COPY_OUT", "DUPLICATE")
MOVERS = frozenset((*AT_AN_OFFSET, RESHAPE, "EXPAND", *TRANSPOSES, *COPIES))


def composite_names(opcodes: Collection[str]) -> tuple[str, ...]:
    """Which functions of PyPTO's operator.py expand to these ops. Their lines vary by release."""
    if "EXP" in opcodes:
        return ("softmax",) if "ROWMAX_SINGLE" in opcodes else ("sigmoid",)
    if "SQRT" in opcodes:
        return ("rms_norm",)
    return ("sin", "cos") if {"MULS", "CAST", "SUB"} <= set(opcodes) else ()
