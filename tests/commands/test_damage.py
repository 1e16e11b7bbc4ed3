"""Truncated and byte-flipped inputs never raise, and damage to the op index changes no status."""

import random

import numpy as np
import pytest
from support import randn

from compare_accuracy import compare_run

X = randn(4, 6)


def damaged(content, count):
    seeded = random.Random(0)
    for _ in range(count):
        yield content[: seeded.randrange(len(content))]
        flipped = bytearray(content)
        for _ in range(seeded.choice([1, 1, 3, len(content) // 100 + 1])):
            flipped[seeded.randrange(len(content))] ^= 1 << seeded.randrange(8)
        yield bytes(flipped)


@pytest.mark.parametrize("kind", ["csv", "data", "zip", "legacy", "npy"])
def test_damaged_checkpoint_or_golden(work, kind):
    work.dump(X).golden(X, _use_new_zipfile_serialization=kind != "legacy")
    path = {"csv": work.csv, "data": work.data}.get(kind, work.pt)
    if kind == "npy":
        work.pt.unlink()
        np.save(path := work.pt.with_suffix(".npy"), X.numpy())
    statuses = set()
    for content in damaged(path.read_bytes(), 150):
        path.write_bytes(content)
        checkpoint = work.only(details=True)
        statuses.add(checkpoint.status)
        if checkpoint.status == "unreadable":
            assert "1_x" in checkpoint.message
    assert "unreadable" in statuses


@pytest.mark.parametrize("run", ["0.2.0/nested_loops", "9.1.0/rsqrt_nan"])
@pytest.mark.parametrize("pattern", ["*meta*.csv", "*brief.csv", "tensor_graph/entry_0.html"])
def test_damaged_verify_folder_leaves_the_verdict(recorded, run, pattern):
    folder = recorded(run)
    expected = [checkpoint.status for checkpoint in compare_run(folder).checkpoints]
    (path,) = folder.glob(f"output/*/verify*/{pattern}")
    for content in damaged(path.read_bytes(), 25):
        path.write_bytes(content)
        report = compare_run(folder)
        assert [checkpoint.status for checkpoint in report.checkpoints] == expected
        assert report.first_failure in str(report)
        assert "report this" not in " ".join(report.notes)
