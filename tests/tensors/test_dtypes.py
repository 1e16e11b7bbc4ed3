import csv

import numpy as np
import pytest
import torch
from support import CODES, FIXTURES

from compare_accuracy import load_checkpoint

BYTES = torch.arange(256).to(torch.uint8)
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
E1M2 = [0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75]


def mark_release(work, index_name):
    (work.run / "verify").mkdir()
    (work.run / "verify" / index_name).touch()


@pytest.mark.parametrize(
    "dtype", [d for d in CODES if d.itemsize <= 2 and d != torch.bool], ids=str
)
def test_every_bit_pattern_has_the_value_that_torch_gives_it(work, dtype):
    patterns = BYTES if dtype.itemsize == 1 else torch.arange(1 << 16).to(torch.int16)
    values = patterns.view(dtype)
    mark_release(work.pair(values, values), "verify_graph_data_metainfo.csv")
    np.testing.assert_array_equal(load_checkpoint(work.data), values.double().numpy())
    assert work.only(rtol=0, atol=0).passed

    # The comparison decodes by itself, so check that too: against zero, the error is the value.
    finite = patterns[values.double().isfinite()].view(dtype)
    zero = torch.zeros_like(finite.view(patterns.dtype)).view(dtype)
    result = work.pair(finite, zero).only(rtol=0, atol=1)
    errors = (finite.double() - zero.double()).abs()
    assert (result.warn_count, result.max_abs_diff) == (int((errors > 1).sum()), errors.max())


def test_hifloat8_has_the_published_values(work):
    with (FIXTURES / "hifloat8.csv").open() as file:
        expected = [float(row[-1]) for row in list(csv.reader(file))[1:]]
    np.testing.assert_array_equal(load_checkpoint(work.dump(BYTES, code=10).data), expected)
    assert work.golden(BYTES).only().passed


@pytest.mark.parametrize(
    ("code", "length", "table"),
    [
        (0, 512, [*range(8), *range(-8, 0)]),
        (9, 512, list(range(16))),
        (20, 256, E2M1 + [-value for value in E2M1]),
        (21, 256, E1M2 + [-value for value in E1M2]),
        (22, 512, E2M1 + [-value for value in E2M1]),
        (23, 512, E1M2 + [-value for value in E1M2]),
    ],
)
def test_four_bit_values_come_two_a_byte(work, code, length, table):
    work.dump(BYTES, code=code, valid=(length,), count=length)
    expected = [table[half] for byte in range(256) for half in divmod(byte, 16)]
    assert load_checkpoint(work.data).tolist() == expected
    assert work.golden(BYTES).only().passed
    assert work.golden(BYTES ^ 1).only().warn_count == 256


def test_odd_four_bit_rows_are_filled_to_whole_bytes(work):
    packed = torch.tensor([[0x12, 0x30], [0x45, 0x60]], dtype=torch.uint8)
    work.dump(packed, code=22, valid=(2, 3), count=6)
    assert load_checkpoint(work.data).tolist() == [[0.5, 1, 1.5], [2, 3, 4]]
    assert work.golden(packed.view(torch.float4_e2m1fn_x2)).only().passed


@pytest.mark.parametrize(("dtype", "code"), [*CODES.items(), (torch.float8_e4m3fn, 5)], ids=str)
def test_each_code_pairs_with_its_torch_type(work, dtype, code):
    golden = torch.tensor([1, 2, 4]).to(dtype)
    assert work.dump(golden, code=code).golden(golden).only().passed
    assert work.golden(torch.tensor([1, 2, 0]).to(dtype)).only().warn_count == 1


class TestFp8Numbering:
    VALUES = torch.tensor([1.0, 2.0, 3.0]).to(torch.float8_e5m2)

    @pytest.mark.parametrize(
        ("index", "status"),
        [("verify_result_metadata.csv", "pass"), ("verify_graph_data_metainfo.csv", "mismatch")],
    )
    def test_the_index_decides(self, work, index, status):
        mark_release(work.dump(self.VALUES, code=17).golden(self.VALUES), index)
        assert work.only().status == status

    def test_without_an_index_the_golden_decides_and_the_output_says_so(self, work):
        work.dump(self.VALUES, code=17).golden(self.VALUES)
        assert (work.only().status, work.only().dtype) == ("pass", "fp8_e5m2")
        assert "the golden's type decided for 1_x" in work.call().words

    def test_raw_golden_gives_no_verdict_that_depends_on_the_numbering(self, work):
        work.dump(torch.tensor([0x39], dtype=torch.uint8), code=17)
        (work.goldens / "golden_1_x.bin").write_bytes(b"\x38")
        assert work.only(rtol=0.15, atol=0).status == "unreadable"
        assert work.only(rtol=0.3, atol=0).status == "pass"
