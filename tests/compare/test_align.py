"""Goldens as people have them: whole, of another dtype or shape. And the kernel's outputs."""

import shutil

import pytest
import torch
from support import FIXTURES, call, in_verify, kinds, randn

from compare_accuracy import compare_run, compare_tensors

X = randn(48, 32)


def tiled(work, tiles, golden=X):
    for tile in tiles:
        work.dump(tile)
    return work.golden(golden)


def report_of(run, **options):
    return compare_run(FIXTURES / f"pypto-9.1.0/{run}", **options)


@pytest.mark.parametrize("tiles", [X.split(16), X.split(8, 1), X.split(20)])
def test_dumps_are_compared_with_the_whole_golden(work, tiles):
    assert "--align" in tiled(work, tiles).only().message
    assert (work.only(align=True).status, work.only(align=True).shape) == ("pass", (48, 32))


def test_tiles_in_the_wrong_order_are_not_put_where_they_fit(work):
    first, second, third = X.split(16)
    assert tiled(work, [second, first, third]).only(align=True).status == "fail"


def test_wrong_block_is_named_with_its_cause(work):
    first, second, third = X.split(16)
    (finding,) = tiled(work, [first, second * 2, third]).only(align=True).findings
    assert finding.kind == "region"
    assert "16:32" in finding.text
    assert "2 times" in finding.text


def test_one_dump_is_the_last_block_and_another_is_named(work):
    assert work.pair(X[32:], X).only(align=True).passed
    result = work.pair(X[:16], X, "2_y").report(align=True)["2_y"]
    assert (result.status, kinds(result)) == ("fail", ["other_block"])


def test_op_index_places_a_dump_that_is_not_the_last_block(recorded):
    folder = recorded("9.1.0/norm_untiled_ok")
    _, *later = sorted(folder.glob("output/*/tensor/1_square_*.data"))
    for dump in later:
        dump.unlink()
        dump.with_suffix(".csv").unlink()
    placed = compare_run(folder, align=True)["1_square"]
    assert (placed.status, "[0:16, :]" in placed.message) == ("pass", True)
    in_verify(folder, "*metainfo.csv").unlink()
    assert compare_run(folder, align=True)["1_square"].status == "fail"


@pytest.mark.parametrize(
    ("actual", "golden", "status"),
    [
        (X.bfloat16(), X, "pass"),
        (X.argsort().int(), X.argsort(), "pass"),
        (X, X.reshape(6, 8, 32), "pass"),
        (torch.tensor([44], dtype=torch.int8), torch.tensor([300]), "fail"),
        (torch.tensor([127], dtype=torch.int8), torch.tensor([300]), "fail"),
        (torch.tensor([65504.0]).half(), torch.tensor([1e6]), "fail"),
    ],
)
def test_other_dtypes_and_axes_are_compared_by_value(actual, golden, status):
    assert compare_tensors(actual, golden).status == "mismatch"
    assert compare_tensors(actual, golden, align=True).status == status


def test_settings_file_aligns_and_ignores(work):
    tiled(work, X.split(16)).pair(-X, X, "2_debug")
    (work.path / "compare-accuracy.toml").write_text('align = true\nignore = ["*_debug"]')
    outcome = work.call()
    assert (outcome.code, "2_debug" in outcome.words) == (0, True)
    assert work.call("--no-align").code == 1


def test_ignoring_everything_is_no_pass(work):
    assert work.pair(X, X).call("--ignore", "*").code == 2


def test_outputs_are_rows_apart_from_the_checkpoints():
    report = report_of("norm_store_offset")
    assert [row.name for row in report.outputs] == ["out"] == [report.first_failure]
    assert report["out"] is report.outputs[0]
    assert "out" not in set(report.to_frame()["name"])
    assert report.suspect_ops[0].opcode == "ASSEMBLE"
    assert report.suspect_ops[0].offset is not None


def test_passing_outputs_without_checkpoints_are_no_verdict(recorded):
    shutil.rmtree(*(folder := recorded("9.1.0/unrolled_ok")).glob("output/*/tensor"))
    outcome = call("-w", folder, "--json", "-")
    assert (outcome.code, [row["status"] for row in outcome.json["outputs"]]) == (2, ["pass"])


@pytest.mark.parametrize("flag", ["junit", "csv", "markdown", "html"])
def test_every_report_has_the_outputs(recorded, flag):
    assert "arg1" in call("-w", recorded("9.1.0/fault_after_last_checkpoint"), f"--{flag}", "-").out


def test_suspect_shows_the_lines_that_compute_its_scalars():
    first = report_of("attention_tail_not_clipped").suspect_ops[0]
    assert (first.opcode, first.valid_shape is not None) == ("VIEW", True)
    shown = [at.source for op in report_of("norm_store_offset").suspect_ops for at in op.related]
    assert any(source.startswith("rows = ") for source in shown)


def test_advice_asks_for_the_iterations_that_were_not_compared():
    assert "iteration" in " ".join(report_of("flash_no_rescale").next_step)


def nz(matrix):
    return matrix.view(48, 2, 16).transpose(0, 1).reshape(48, 32)


@pytest.mark.parametrize(
    ("actual", "kind", "words"),
    [
        (X * (randn(48, 1, seed=1).abs() + 0.5), "axis_scale", "row"),
        (X + randn(1, 32, seed=1), "axis_offset", "column"),
        (nz(X), "layout", "NZ"),
        (X + randn(48, 32, seed=1) * 2e-3, "noise", "bf16"),
    ],
)
def test_cause_along_axes_in_layout_or_noise(actual, kind, words):
    (finding,) = compare_tensors(actual, X).findings
    assert (finding.kind, words in finding.text) == (kind, True)


def test_sigmoid_of_the_wrong_sign_is_no_scale():
    x = randn(64, 64) * 0.02 + 0.058
    assert "scale" not in kinds(compare_tensors(torch.sigmoid(-x), torch.sigmoid(x)))
