"""A large input is decoded only as far as it is used."""

import numpy as np
import pytest

from compare_accuracy.ir.undecoded import Undecoded

VALUES = np.arange(32, dtype="f2").reshape(8, 4)


@pytest.fixture
def decoded():
    return []


@pytest.fixture
def lazy(decoded):
    return Undecoded(VALUES, lambda part: decoded.append(part.size) or part.astype("f4"))


def test_slice_decodes_only_itself(lazy, decoded):
    assert lazy[2:4, 1:3].tolist() == VALUES[2:4, 1:3].tolist()
    assert (lazy.shape, decoded) == ((8, 4), [4])


def test_slices_that_come_again_and_again_decode_it_once(lazy, decoded):
    assert [lazy[:4, :].sum() for _ in range(100)] == [120] * 100
    assert decoded == [16] * 16 + [32]


def test_any_other_use_sees_the_values_and_cannot_change_them(lazy, decoded):
    copy = lazy.astype(lazy.dtype)
    copy[...] = 0
    assert (np.sum(lazy), lazy.max(), lazy.flags.writeable, decoded) == (496, 31, False, [32])


def test_function_of_its_elements_is_as_lazy(lazy, decoded):
    assert (lazy.mapped(np.negative)[1:2, :].tolist(), decoded) == ([[-4, -5, -6, -7]], [4])
