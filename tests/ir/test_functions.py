"""Where an op's result is the device's, and not what numpy would give."""

import numpy as np
import pytest

from compare_accuracy.ir.functions import basic, casts, products
from compare_accuracy.ir.graph import Op, Variable
from compare_accuracy.ir.numbers import CastMode
from compare_accuracy.ir.scalars import FUNCTIONS
from compare_accuracy.ir.undefined import Undefined
from compare_accuracy.tensors.dtypes import DTYPES


def context(source, target, **attributes):
    given, result = (Variable(n, DTYPES[d], (1,), (1,)) for n, d in enumerate((source, target)))
    op = Op("ANY", (given, given), (result,), attributes=attributes)
    made = basic.OpContext(op, is_wide=False, rounds=True)
    made.undefined = Undefined()
    return made


def floats(*values):
    return np.array(values, "f4")


@pytest.mark.parametrize(
    ("target", "options", "given", "expected"),
    [
        ("int32", {}, 3e9, 2**31 - 1),
        ("fp8_e5m2", {"satmode": casts.SATURATE}, 1e6, 57344),
        ("fp16", {"mode": CastMode.CAST_ODD}, 2048.5, 2050),
    ],
)
def test_cast(target, options, given, expected):
    assert casts.cast(context("fp32", target, **options), floats(given)) == expected


def test_scalar_of_a_16_bit_op_is_rounded_too():
    narrow = context("fp16", "fp16", scalar=0.1, has_narrow_scalar=True)
    assert narrow.scalar_like(floats(0)) == np.float32(np.float16(0.1))


def test_expm1_loses_what_is_near_zero():
    assert basic.expm1(context("fp32", "fp32"), floats(1e-9)) == 0


def test_negative_power_of_an_integer_is_its_whole_part():
    assert basic.power(np.array([-1, 1, 2]), -3).tolist() == [-1, 1, 0]


def test_view_that_starts_past_the_end_is_empty():
    assert FUNCTIONS["visible"](40, 48, 16) == 0


def test_long_product_of_int8_is_exact():
    row = np.full((1, 2049), 127, "i1")
    assert products.matmul(context("int8", "int32"), row, row.T) == 2049 * 127**2


@pytest.mark.parametrize(("target", "expected"), [("int8", 2), ("fp16", 1.75)])
def test_scale_has_the_bits_of_tf32_and_an_int8_result_is_rounded(target, expected):
    scaled = context("int8", target, scale_value=int(floats(0.25 + 2**-16).view("u4")[0]))
    assert products.matmul(scaled, np.array([[7]], "i1"), np.array([[1]], "i1")) == expected


def test_product_takes_its_depth_from_the_left_operand():
    left, right = np.ones((1, 3), "f4"), np.ones((2, 1), "f4")
    assert np.isnan(products.matmul(context("fp32", "fp32"), left, right))
    assert products.matmul(context("fp32", "fp32"), right.T, left.T) == 2
