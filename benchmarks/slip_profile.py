"""Measures which edits mend which faults, and makes compare_accuracy/repair/profile.json of that.

    python benchmarks/slip_profile.py measure --correct DIR --into fault.json -- test_op.py
    python benchmarks/slip_profile.py fit faults/*.json

`measure` runs in the folder of a failing test. DIR has the same files without the fault. It notes
the traits of every edit that the slips propose, and which of the edits mend the fault: the one that
restores the correct source, or else those near the fault that give the golden.

`fit` finds the weights with which a softmax over each fault's edits gives those most often.
Needs pypto and torch.
"""

import argparse
import ast
import difflib
import json
import re
import sys
import zlib
from collections import Counter
from pathlib import Path

import torch

PROFILE = Path(__file__).parents[1] / "compare_accuracy/repair/profile.json"
PENALTY, LEAST_WEIGHT, FOLDS = 0.5, 0.1, 5


def plain(text):
    return re.sub(r"\bpass\b|#.*|[\s\\,]", "", text)


def is_same_code(first, second):
    if re.sub("[()]", "", plain(first)) != re.sub("[()]", "", plain(second)):
        return False
    return plain(ast.unparse(ast.parse(first))) == plain(ast.unparse(ast.parse(second)))


def changed_lines(faulty, correct):
    sides = ([plain(line) for line in text.split("\n")] for text in (faulty, correct))
    blocks = difflib.SequenceMatcher(None, *sides, autojunk=False).get_opcodes()
    return {n + 1 for how, a, b, *_ in blocks if how != "equal" for n in range(a, max(b, a + 1))}


def noted(mender, correct_folder):
    from compare_accuracy.repair.edits import edited_texts

    source, edits = mender.case.source, mender.edits
    own = (file for file in source.known if Path(file).is_relative_to(Path.cwd()))
    others = {file: correct_folder / Path(file).relative_to(Path.cwd()) for file in own}
    correct = {file: path.read_text("utf-8") for file, path in others.items() if path.exists()}
    faulty = {(f, n) for f, text in correct.items() for n in changed_lines(source.text(f), text)}

    def is_near(statement, reach):
        last = statement.body[0].lineno - 1 if hasattr(statement, "body") else statement.end_lineno
        lines = range(statement.lineno - reach, last + reach + 1)
        return any((source.files[statement], number) in faulty for number in lines)

    def statements(edit):
        return [source.statement_of(node) for node in edit.changes]

    def restores(edit):
        texts = edited_texts(source, edit).items()
        return all(is_same_code(text, correct.get(file, "")) for file, text in texts)

    near = [found for found in edits if any(is_near(s, 2) for s in statements(found.edit))]
    mending = [found.edit for found in near if restores(found.edit)]
    if not mending:
        near.sort(key=lambda found: not any(is_near(s, 0) for s in statements(found.edit)))
        mending = [found.edit for found in next(mender.holding(near), [])]
    changes = [edit.changes for edit in mending]
    return [
        {
            "traits": edit.traits,
            "mends": edit.changes in changes,
            "line": str(source.line_of(first := statements(edit)[0])),
            "is_faulty_line": is_near(first, 0),
            "change": [f"{ast.unparse(old)[:60]} -> {new}" for old, new in edit.changes.items()],
        }
        for _, edit in edits
    ]


def measure(options):
    from compare_accuracy.__main__ import main
    from compare_accuracy.repair.mending import Mender

    def first_passing(mender, *_):
        options.into.write_text(json.dumps(noted(mender, options.correct.resolve())))

    Mender.first_passing = first_passing
    sys.argv[1:] = ["trace", "--no-compile", *options.test]
    main()


class Faults:
    """The edits of each fault, as one sparse matrix of their traits."""

    def __init__(self, faults, names):
        places = {name: at for at, name in enumerate(names)}
        rows = [
            (number, traits, mends, count)
            for number, edits in enumerate(faults)
            for (traits, mends), count in Counter((e["traits"], e["mends"]) for e in edits).items()
        ]
        own = [[places[trait] for trait in traits if trait in places] for _, traits, *_ in rows]
        self.traits = torch.tensor([place for row in own for place in row])
        self.starts = torch.tensor([0, *map(len, own[:-1])]).cumsum(0)
        self.fault, self.mends, self.count = (
            torch.tensor([r[at] for r in rows]) for at in (0, 2, 3)
        )
        self.size = len(faults)

    def scores(self, weights):
        return torch.nn.functional.embedding_bag(
            self.traits, weights[:, None], self.starts, mode="sum"
        )[:, 0]

    def by_fault(self, values):
        return torch.zeros(self.size, dtype=values.dtype).index_add(0, self.fault, values)

    def loss(self, weights):
        odds = self.scores(weights).exp() * self.count
        return (self.by_fault(odds).log() - self.by_fault(odds * self.mends).log()).sum()

    def tries(self, weights):
        """For each fault, the place of the first edit that mends it."""
        scores = self.scores(weights)
        best = torch.full((self.size,), -torch.inf, dtype=scores.dtype)
        best = best.scatter_reduce(0, self.fault[self.mends], scores[self.mends], "amax")
        return self.by_fault((scores >= best[self.fault]) * self.count)


def fitted(faults, names):
    weights = torch.zeros(len(names), dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=60, line_search_fn="strong_wolfe")

    def step():
        optimizer.zero_grad()
        (loss := faults.loss(weights) + PENALTY * weights.square().sum()).backward()
        return loss

    optimizer.step(step)
    return weights.detach() * (weights.detach().abs() >= LEAST_WEIGHT)


def read(path):
    edits = json.loads(path.read_bytes())
    return [{"traits": tuple(map(sys.intern, e["traits"])), "mends": e["mends"]} for e in edits]


def fit(options):
    read_faults = {path: read(path) for path in options.faults}
    faults = {path: edits for path, edits in read_faults.items() if any(e["mends"] for e in edits)}
    proposed, mended = Counter(), Counter()
    for edits in faults.values():
        proposed.update(trait for edit in edits for trait in edit["traits"])
        mended.update({trait for edit in edits if edit["mends"] for trait in edit["traits"]})
    names, tries = sorted(proposed), []
    for fold in range(options.folds):  # By folder, so that no kernel is on both sides.
        sides = {True: [], False: []}
        for path, edits in faults.items():
            sides[zlib.crc32(path.parent.name.encode()) % options.folds == fold].append(edits)
        tries += Faults(sides[True], names).tries(fitted(Faults(sides[False], names), names))
    print(f"An edit mends {len(faults)} of {len(read_faults)} faults.")
    for most in (1, 10, 30, 100, 400) if tries else ():
        print(
            f"Within {most} tries, in kernels that were left out: {sum(n <= most for n in tries)}"
        )
    print("Never mended:", *(name for name in names if name.isidentifier() and not mended[name]))
    weights = fitted(Faults(list(faults.values()), names), names).tolist()
    rows = (
        f"{json.dumps(name)}: {[proposed[name], mended[name], round(weight, 1)]}"
        for name, weight in zip(names, weights, strict=True)
        if weight
    )
    PROFILE.write_text(f'{{"faults": {len(faults)}, "traits": {{\n' + ",\n".join(rows) + "\n}}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = parser.add_subparsers(required=True)
    (measuring := jobs.add_parser("measure")).set_defaults(job=measure)
    measuring.add_argument("--correct", type=Path, required=True, metavar="DIR")
    measuring.add_argument("--into", type=Path, required=True, metavar="FILE")
    measuring.add_argument("test", nargs="+")
    (fitting := jobs.add_parser("fit")).set_defaults(job=fit)
    fitting.add_argument("--folds", type=int, default=FOLDS)
    fitting.add_argument("faults", type=Path, nargs="+")
    options = parser.parse_args()
    options.job(options)


if __name__ == "__main__":
    main()
