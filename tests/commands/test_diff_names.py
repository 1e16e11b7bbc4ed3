import json
import zipfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file, save_model
from support import call, randn

from compare_accuracy import compare_files

X = randn(4, 6)


def compared(actual, golden, **options):
    torch.save(actual, "a.pt")
    torch.save(golden, "b.pt")
    return compare_files("a.pt", "b.pt", **options)


def statuses(report):
    return {row.name: row.status for row in report.checkpoints}


@pytest.mark.parametrize(("k", "named"), [(X, "v"), (-X, None)])
def test_no_failure_is_first_by_the_alphabet(k, named):
    assert compared({"v": -X, "k": k}, {"v": X, "k": X}).first_failure == named
    outcome = call("diff", "a.pt", "b.pt", "--markdown", "r.md", "--junit", "r.xml")
    texts = outcome.words + Path("r.md").read_text() + Path("r.xml").read_text()
    assert (outcome.code, "first" in texts.lower().replace("test_no_failure_is_first", "")) == (
        1,
        False,
    )


def test_numbered_names_have_an_order():
    report = compared({"10_a": -X, "2_b": -X}, {"10_a": X, "2_b": X})
    assert "First failure: 2_b" in str(report)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("module.{}", "{}"),
        ("{}", "_orig_mod.module.{}"),
        ("net/{}", "{}"),
        ("module.{}", "_orig_mod.{}"),
    ],
)
def test_names_are_paired_across_a_prefix(ours, theirs):
    torch.save({"module.l.w": X.double(), "module.l.b": X.double()}, "exact.pt")
    report = compared(
        {ours.format("l.w"): X, ours.format("l.b"): -X},
        {theirs.format("l.w"): X, theirs.format("l.b"): X},
        exact="exact.pt",
    )
    assert statuses(report) == {"l.b": "fail", "l.w": "pass"}
    assert "prefix" in report.notes[0]
    assert report["l.w"].precision


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("encoder.w encoder.b", "decoder.w decoder.b"),
        ("m.l.w m.l.b", "l.w l.b w b"),
        ("module.w module.b w", "w b"),
    ],
)
def test_names_are_not_paired_by_a_guess(ours, theirs):
    report = compared(dict.fromkeys(ours.split(), X), dict.fromkeys(theirs.split(), X))
    assert set(statuses(report)) == {*ours.split(), *theirs.split()}
    assert report.exit_code == 2


def test_a_weight_that_save_model_ties_is_compared_with_its_twin():
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3))
    model[1].weight = model[0].weight
    save_model(torch.nn.DataParallel(model), "a.safetensors")
    torch.save(model.state_dict(), "tied.pt")
    torch.save(model.state_dict() | {"1.weight": torch.ones(3, 3)}, "untied.pt")
    assert compare_files("tied.pt", "a.safetensors").passed
    assert compare_files("a.safetensors", "untied.pt")["1.weight"].status == "fail"


def test_a_shards_twins_may_be_named_in_the_index():
    save_file({"embed": X, "b": -X}, "s.safetensors")
    weights = dict.fromkeys(["embed", "b"], "s.safetensors")
    index = {"metadata": {"total_size": 1, "head": "embed"}, "weight_map": weights}
    Path("model.safetensors.index.json").write_text(json.dumps(index))
    torch.save({"embed": X, "head": X.clone(), "b": -X}, "b.pt")
    assert compare_files("model.safetensors.index.json", "b.pt").passed


def test_other_metadata_adds_no_tensor():
    save_file({"pt": X, "b": -X}, "a.safetensors", {"format": "pt"})
    torch.save({"pt": X, "b": -X}, "b.pt")
    assert statuses(compare_files("a.safetensors", "b.pt")) == {"b": "pass", "pt": "pass"}


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize(("head", "status"), [(X, "pass"), (X.clone(), "missing")])
def test_a_twin_that_transformers_drops_needs_a_tie_on_the_other_side(head, status, compression):
    save_file({"embed": X, "b": X[0].clone()}, "a.safetensors", {"format": "pt"})
    torch.save({"embed": X, "head": head, "b": X[0].clone()}, "saved.pt")
    with zipfile.ZipFile("saved.pt") as saved, zipfile.ZipFile("b.pt", "w", compression) as copy:
        for name in saved.namelist():
            copy.writestr(name, saved.read(name))
    assert compare_files("a.safetensors", "b.pt")["head"].status == status


@pytest.mark.parametrize(
    ("name", "content", "what"),
    [
        ("m.gguf", b"GGUF\3\0\0\0", "GGUF"),
        ("m.bin", b"GGUF\3\0\0\0", "GGUF"),
        ("m.safetensors", b"GGUF\3\0\0\0", "GGUF"),
        ("m.onnx", b"\x08\x09:", "ONNX"),
        ("m.pt", b"\x08\x09\x12\x07pytorch", "ONNX"),
        ("m.weights", b"\x89HDF\r\n\x1a\n", "HDF5"),
        ("m.keras", b"PK\3\4", "Keras"),
        ("m.xyz", b"abc", "no format that we read"),
        ("folder/m.onnx", b"\x08\x09:", "ONNX"),
    ],
)
def test_a_format_that_we_do_not_read_is_named(name, content, what):
    Path("folder").mkdir()
    Path(name).write_bytes(content)
    torch.save(X, "b.pt")
    outcome = call("diff", Path(name).parts[0], "b.pt")
    assert outcome.code == 2
    assert [word in outcome.words for word in (what, ".npz", "again")] == [True, True, False]


def test_a_format_that_we_read_is_read_under_any_name():
    save_file({"x": X}, "a.sft")
    torch.save(X, "b.ckpt")
    assert compare_files("a.sft", "b.ckpt").passed
