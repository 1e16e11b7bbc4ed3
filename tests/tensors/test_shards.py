"""diff of models that are cut into shards."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from support import call, randn

from compare_accuracy import compare_files

MODEL = {f"layers.{n}.weight": randn(4, 6, seed=n) for n in range(4)}
EDITED = MODEL | {"layers.2.weight": -MODEL["layers.2.weight"]}
FORMATS = {"model.safetensors": save_file, "pytorch_model.bin": torch.save}
SECOND = "model-00002-of-00002.safetensors"


def saved(folder, model, count, name="model.safetensors"):
    """Laid out as transformers does. Returns the index, or the only file."""
    (folder := Path(folder)).mkdir(exist_ok=True)
    torch.save({"moment": randn(3)}, folder / "optimizer.pt")
    if count == 1:
        FORMATS[name](model, folder / name)
        return folder / name
    weight_map = {}
    for n in range(count):
        shard = name.replace(".", f"-{n + 1:05}-of-{count:05}.")
        part = dict(list(model.items())[n::count])
        FORMATS[name](part, folder / shard)
        weight_map |= dict.fromkeys(part, shard)
    index = folder / f"{name}.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 384}, "weight_map": weight_map}))
    return index


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_model_is_one_thing_however_it_is_cut_and_given(name, count):
    ours, theirs = saved("a", EDITED, 2), saved("b", MODEL, count, name)
    expected = [(key, torch.equal(MODEL[key], EDITED[key])) for key in MODEL]
    for sides in (("a", "b"), (ours, theirs), ("b", ours), (theirs, "a")):
        assert [(row.name, row.passed) for row in compare_files(*sides).checkpoints] == expected


def test_of_both_formats_safetensors_counts_and_of_two_models_neither():
    saved("a", EDITED, 3, "pytorch_model.bin")
    index = saved("a", MODEL, 2)
    assert compare_files("a", saved("b", MODEL, 1)).passed
    index.with_name("model.safetensors.index.fp16.json").write_text(index.read_text())
    assert "several models" in compare_files("a", "b").error


def remap(index, shard):
    weight_map = json.loads(index.read_text())["weight_map"]
    weight_map = {key: shard if old == SECOND else old for key, old in weight_map.items()}
    index.write_text(json.dumps({"weight_map": {k: v for k, v in weight_map.items() if v}}))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda _, shard: shard.unlink(), f"{SECOND}, not found"),
        (lambda _, shard: save_file({"x": randn(2)}, shard), f"in {SECOND}, which lacks"),
        (lambda _, shard: save_file(MODEL, shard), f"{SECOND} holds 'layers.0.weight'"),
        (lambda _, shard: shard.write_bytes(shard.read_bytes()[:-1]), f"In a: {SECOND}"),
        (lambda _, shard: shard.write_text("version https://git-lfs.github"), "git lfs pull"),
        (lambda index, _: remap(index, None), f"leaves out the shard {SECOND}"),
        (lambda index, _: remap(index, "../b/model.safetensors"), "outside its folder"),
        (lambda index, _: remap(index, 7), "weight_map"),
        (lambda index, _: index.write_text("{"), "weight_map"),
    ],
)
def test_index_and_shards_that_disagree_give_no_verdict(damage, words):
    saved("b", MODEL, 1)
    damage(saved("a", MODEL, 2), Path("a", SECOND))
    outcome = call("diff", "a", "b")
    assert (outcome.code, words in outcome.words) == (2, True)


def test_report_does_not_replace_an_index():
    index = saved("a", MODEL, 2)
    assert call("diff", index, index, "--json", index).code == 2
    assert compare_files(index, index).passed
