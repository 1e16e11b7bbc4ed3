import csv
import shutil

import pytest
import torch
from support import FIXTURES, call, in_verify, kinds

from compare_accuracy import compare_run
from compare_accuracy.frontends.pypto.dumps import verify
from compare_accuracy.frontends.pypto.program.notation import values_of

RELEASES = pytest.mark.parametrize("release", ["0.2.0", "9.1.0"])
RMSNORM = "9.1.0/rmsnorm_divisor"


def report_of(run, **options):
    return compare_run(FIXTURES / f"pypto-{run}", **options)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def suspects(report):
    return [(op.opcode, op.line) for op in report.suspect_ops]


@RELEASES
def test_walk_crosses_loops_and_puts_the_nearest_first_and_movers_last(release):
    report = report_of(f"{release}/two_loops")
    assert suspects(report) == [
        ("SQRT", 26),
        ("ADDS", 22),
        ("MUL", 22),
        ("ASSEMBLE", 23),
        ("VIEW", 21),
    ]
    assert report.suspect_ops[1].source == "square = v * v + 2.0"
    assert "after kernel.py:22" in report.next_step[1]


@RELEASES
def test_pass_on_another_branch_is_not_the_last_good_one(release):
    report = report_of(f"{release}/swiglu_two_faults")
    assert "1_gate" not in report.next_step[0]
    assert "3_act" in report.next_step[-1]
    assert {op.line for op in report["3_act"].suspect_ops} == {29}


def test_pass_with_a_notice_clears_nothing():
    report = report_of(RMSNORM, tol={"1_square": (0, 1e6)})
    assert kinds(report["1_square"]) == ["loose_tolerance"]
    assert len(suspects(report)) > len(suspects(report_of(RMSNORM)))
    assert "1_square has a notice" in report.next_step[0]


def test_clean_pass_in_between_makes_a_later_failure_independent(recorded):
    folder = recorded("0.2.0/attention_stage")
    path = folder / "golden_data/golden_4_out.pt"
    torch.save(-torch.load(path), path)
    report = compare_run(folder)
    assert (report["4_out"].status, report["4_out"].inherited_from) == ("fail", None)


def test_failing_input_is_said_to_be_one(recorded):
    folder = recorded("0.2.0/two_loops")
    path = folder / "golden_data/golden_1_input.pt"
    torch.save(-torch.load(path), path)
    report = compare_run(folder)
    assert (report.suspect_ops, report["2_out"].inherited_from) == ((), "1_input")
    assert "same input" in report.next_step[1]


def test_dump_is_tied_to_its_own_iteration(recorded):
    """Under one name, the state fails from step 1 on. Only the last dump follows 1_decayed_2."""
    folder = recorded("0.2.0/carried_state")
    edit(in_verify(folder, "*/entry_0.html"), "2_state_{S}", "2_state")
    for path in folder.glob("output/*/tensor/2_state_*"):
        path.rename(path.with_name(f"2_state_{path.name.rpartition('_')[2]}"))
    shutil.copy(
        folder / "golden_data/golden_2_state_3.pt", folder / "golden_data/golden_2_state.pt"
    )
    assert compare_run(folder, iteration="last")["2_state"].inherited_from == "1_decayed_2"
    assert compare_run(folder, iteration="first")["1_decayed_2"].inherited_from == "2_state"


def test_lines_inside_pypto_are_not_shown_as_the_users(recorded):
    folder = recorded("0.2.0/composite_ops")
    (folder / "golden_data/golden_1_joined.pt").unlink()
    report = compare_run(folder)
    inside = {(op.composite, op.line) for op in report.suspect_ops if op.opcode in ("EXP", "DIV")}
    assert inside == {("pypto.softmax", 29)}
    assert ("MULS", 24) in suspects(report)


@RELEASES
def test_other_stage_names_the_neighbour(release):
    text = report_of(f"{release}/attention_stage")["2_scores"].findings[-1].text
    assert "later output of MULS at kernel.py:31" in text


@RELEASES
def test_first_op_with_nan_is_named(release):
    report = report_of(f"{release}/rsqrt_nan")
    assert (
        "NaN first appears in the output of SQRT at kernel.py:27"
        in report["2_std"].findings[0].text
    )
    assert "computed from 2_std" in report["3_out"].findings[0].text


def test_overflow_that_turns_into_nan_names_both_ops(recorded):
    folder = recorded("0.2.0/softmax_overflow")
    for path in folder.glob("output/*/tensor/[23]_*"):
        path.unlink()
    text = compare_run(folder)["4_softmax"].findings[-1].text
    assert "Inf first appears in the output of EXP at kernel.py:34, and NaN in DIV at" in text


def test_nan_is_traced_also_in_the_fallout_of_a_finite_failure(recorded):
    path = recorded("9.1.0/rsqrt_nan") / "golden_data/golden_1_variance.pt"
    torch.save(torch.load(path) + 1, path)
    fallout = compare_run(path.parent.parent)["2_std"]
    assert fallout.inherited_from == "1_variance"
    assert "output of SQRT at kernel.py:27" in fallout.findings[0].text


def test_masters_column_name_is_understood(recorded):
    folder = recorded(RMSNORM)
    edit(in_verify(folder, "*metainfo.csv"), "INPUT_FILENAMES", "INPUT:FILENAMES")
    assert suspects(compare_run(folder)) == [("MULS", 31), ("ROWSUM_SINGLE", 30)]


class TestSourceText:
    def test_is_found_for_a_run_from_another_machine(self, recorded):
        folder = recorded(RMSNORM)
        edit(in_verify(folder, "*/entry_0.html"), "/* kernel.py", "/* /home/a/pypto/ops/kernel.py")
        op = compare_run(folder).suspect_ops[0]
        assert op.file == "/home/a/pypto/ops/kernel.py"
        assert op.source == "mean_square = total * (1.0 / 128)"

    def test_is_left_out_once_the_lines_have_moved(self, recorded):
        kernel = recorded(RMSNORM) / "kernel.py"
        kernel.write_text("import os\n" + kernel.read_text())
        report = compare_run(kernel.parent)
        assert [(op.line, op.source) for op in report.suspect_ops] == [(31, None), (30, None)]
        assert "changed since the run" in report.notes[0]


@RELEASES
@pytest.mark.parametrize(
    ("old", "new"),
    [("\n", "\r"), ("\n", "\r\n"), (",", ", "), ("TILEOP_ND", "\u683c\u5f0f")],
    ids=["cr", "crlf", "spaces", "chinese"],
)
def test_edited_tables_give_the_clean_result(recorded, release, old, new):
    folder = recorded(f"{release}/swiglu_two_faults")
    clean = compare_run(folder)
    for path in folder.glob("output/*/verify*/*.csv"):
        path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
    assert clean.suspect_ops
    assert compare_run(folder) == clean


class TestLessToGoOn:
    @pytest.mark.parametrize("content", [None, b"", b"\xff\x00,\n1"])
    def test_without_an_index_the_verdict_stands(self, recorded, content):
        index = in_verify(folder := recorded(RMSNORM), "*metainfo.csv")
        index.unlink() if content is None else index.write_bytes(content)
        report = compare_run(folder)
        assert (report.first_failure, report.suspect_ops) == ("2_mean_square", ())
        (note,) = report.notes
        assert note.startswith("No op can be named")
        assert "pass_verify_save_tensor" not in note  # The ops' dumps show that it was on.

    def test_without_a_listing_there_are_opcodes_but_no_lines(self, recorded):
        in_verify(folder := recorded(RMSNORM), "*/entry_0.html").unlink()
        report = compare_run(folder)
        assert suspects(report) == [("MULS", None), ("ROWSUM_SINGLE", None)]
        assert report["3_normed"].inherited_from == "2_mean_square"

    def test_without_a_listing_no_failure_is_called_independent(self, recorded):
        in_verify(folder := recorded("0.2.0/carried_state"), "*/entry_0.html").unlink()
        assert "independent" not in str(compare_run(folder))

    def test_without_op_files_there_are_still_lines(self, recorded):
        folder = recorded("9.1.0/rsqrt_nan")
        for path in in_verify(folder, "tensor_graph").glob("*.data"):
            path.unlink()
        report = compare_run(folder)
        assert ("SQRT", 27) in suspects(report)
        assert "first appears" not in report["2_std"].findings[0].text
        assert "output files are missing" in report.notes[0]

    def test_unknown_cond_is_settled_by_the_timestamps(self, recorded):
        folder = recorded("0.2.0/nested_loops")
        edit(in_verify(folder, "*/entry_0.html"), "RUNTIME_Eq", "RUNTIME_Unheard")
        report, expected = compare_run(folder), report_of("0.2.0/nested_loops")
        assert (suspects(report), report.next_step) == (suspects(expected), expected.next_step)


def test_passing_run_does_not_read_the_index(monkeypatch):
    monkeypatch.setattr(verify, "OpIndex", lambda path: pytest.fail("the index was read"))
    assert report_of("0.2.0/fp8_inputs_ok").passed


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(RUNTIME_Eq(i, 0)*RUNTIME_Eq(j, 5))", [1]),
        ("[((i-1)%4), ((i-7)/2), RUNTIME_Min(j, 3)]", [-1, -3, 3]),
        ("(j<3)", [0]),
        ("RUNTIME_Eq(k, 0)", None),
        ("(j/i)", None),
        ("__import__('os')", None),
    ],
)
def test_listing_expressions_are_evaluated_as_in_c(text, expected):
    assert values_of(text, {"i": 0, "j": 5}) == expected


class TestPyptosOwnVerdict:
    @RELEASES
    def test_failure_after_the_last_checkpoint_fails_the_run(self, recorded, release):
        folder = recorded(f"{release}/fault_after_last_checkpoint")
        outcome = call("-w", folder, "--json", "-")
        assert (outcome.code, outcome.json["first_failure"]) == (1, "arg1")
        assert [(c["phase"], c["passed"]) for c in outcome.json["pypto"]] == [
            ("tensor_graph", False)
        ]

    @RELEASES
    def test_is_shown_before_there_are_checkpoints(self, recorded, release):
        folder = recorded(f"{release}/view_offset")
        shutil.rmtree(*folder.glob("output/*/tensor"))
        outcome = call("-w", folder)
        assert outcome.code == 1
        assert "tensor graph FAILED" in outcome.words
        assert "kernel.py:18" in outcome.words

    @RELEASES
    def test_pass_of_nan_is_not_believed(self, release):
        assert "PASS, which proves nothing" in " ".join(
            str(report_of(f"{release}/rsqrt_nan")).split()
        )

    def test_pass_of_one_tile_does_not_clear_the_compiler(self):
        report = report_of("0.2.0/tiled_all_passes")
        partial = [check.phase for check in report.pypto if check.partial]
        assert partial == ["Pass_28_InferParamIndex", "Pass_36_CodegenPreproc"]
        assert "does not clear the compiler" in report.next_step[-1]
        assert "PASS, which may cover only one tile" in " ".join(str(report).split())

    @pytest.mark.parametrize("kept", [("tensor_graph,golden", "Codegen"), ()], ids=["last", "log"])
    def test_nor_does_it_with_less_of_the_table(self, recorded, kept):
        table = in_verify(folder := recorded("0.2.0/tiled_all_passes"), "*brief.csv")
        header, *rows = table.read_text().splitlines(keepends=True)
        table.write_text(header + "".join(row for row in rows if any(k in row for k in kept)))
        assert "does not clear the compiler" in compare_run(folder).next_step[-1]

    def test_valid_shape_that_is_small_in_every_pass_is_no_tile(self, recorded):
        table = in_verify(folder := recorded("0.2.0/tiled_all_passes"), "*brief.csv")
        edit(table, 'output0,"[16, 16]","[16, 16]"', 'output0,"[16, 16]","[4, 16]"')
        assert "That leaves the device" in compare_run(folder).next_step[-1]

    @pytest.mark.parametrize(
        ("failing", "notices", "words"),
        [
            ("Pass_0", [], "That leaves the device"),
            ("Pass_", ["pypto_failed"], "look at the compiler's passes"),
        ],
    )
    def test_only_the_last_pass_decides(self, recorded, failing, notices, words):
        folder = recorded("0.2.0/rmsnorm_all_passes")
        for pattern in ("output/*/tensor/[23]_*", "output/*/tensor/10_*", "golden_data/*n_[23]_*"):
            for path in folder.glob(pattern):
                path.unlink()
        (folder / "golden_data/golden_10_out.pt").unlink()
        path = in_verify(folder, "*brief.csv")
        rows = list(csv.DictReader(path.read_text().splitlines()))
        for row in rows:
            row["verifyResult"] = "FAILED" if row["passName"].startswith(failing) else "PASS"
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        report = compare_run(folder)
        assert not all(check.passed for check in report.pypto)
        assert kinds(report) == ["tolerated_output", *notices]
        assert words in report.next_step[-1]
