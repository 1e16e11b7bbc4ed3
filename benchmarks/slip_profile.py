"""Measures which edits mend which faults, and makes compare_accuracy/repair/profile.json of that.

    python benchmarks/slip_profile.py measure --correct DIR --into fault.json -- test_op.py
    python benchmarks/slip_profile.py fit faults/*.json

`measure` runs in the folder of a failing test. DIR has the same files without the fault. It notes
the traits of every edit that the slips propose, and which of the edits mend the fault: the one that
restores the correct source, or else those near the fault that give the golden. It notes the same
of each statement, for the faults that no edit mends.

`fit` finds the weights with which a softmax over each fault's edits gives those most often. It
starts from the profile as it is, and moves a weight only as far as the new faults demand.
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
PUNCTUATION = str.maketrans("", "", "\\,()")
KNOWN_PENALTY, NEW_PENALTY, LEAST_WEIGHT, FOLDS = 2, 0.7, 0.1, 5
ALL_UP_TO, STEP, ALIKE = 300, 12, 0.7


def plain(text):
    return "".join(re.sub(r"#.*|pass\b", "", text).split()).translate(PUNCTUATION)


def is_same_code(first, second):
    if plain(first) != plain(second):
        return False
    return len({re.sub(r"\n *pass\b", "", ast.unparse(ast.parse(t))) for t in (first, second)}) == 1


def changed_lines(faulty, correct):
    def indented(line):
        return plain(line) and line.partition("#")[0].rstrip()

    sides = (list(map(indented, text.split("\n"))) for text in (faulty, correct))
    blocks = difflib.SequenceMatcher(None, *sides, autojunk=False).get_opcodes()
    return {n + 1 for how, a, b, *_ in blocks if how != "equal" for n in range(a, max(b, a + 1))}


def noted(mender, correct_folder):
    from compare_accuracy.repair.edits import edited_texts

    source, edits = mender.case.source, mender.edits
    own = (file for file in source.known if Path(file).is_relative_to(Path.cwd()))
    others = {file: correct_folder / Path(file).relative_to(Path.cwd()) for file in own}
    correct = {file: path.read_text("utf-8") for file, path in others.items() if path.exists()}
    faulty = {(f, n) for f, text in correct.items() for n in changed_lines(source.text(f), text)}
    lost = "".join(
        plain("".join(text.split("\n")[number - 1 : number]))
        for file, text in correct.items()
        for number in sorted(changed_lines(text, source.text(file)))
    )

    def is_near(statement, reach):
        last = statement.body[0].lineno - 1 if hasattr(statement, "body") else statement.end_lineno
        lines = range(statement.lineno - reach, last + reach + 1)
        return any((source.files[statement], number) in faulty for number in lines)

    def statements(edit):
        return [source.statement_of(node) for node in edit.changes]

    def restores(edit):
        texts = edited_texts(source, edit).items()
        return all(is_same_code(text, correct.get(file, "")) for file, text in texts)

    def promise(edit):
        """A new line that is like the lost one comes first, then the edits of the faulty line."""
        added = plain([*edit.changes.values()][-1].rpartition("\n")[2])
        likeness = difflib.SequenceMatcher(None, added, lost).ratio()
        return likeness * (likeness > ALIKE), any(is_near(s, 0) for s in statements(edit))

    near = [found for found in edits if any(is_near(s, 2) for s in statements(found.edit))]
    mending = [found.edit for found in near if restores(found.edit)]
    if not mending:
        near.sort(key=lambda found: promise(found.edit), reverse=True)
        mending = [found.edit for found in next(mender.holding(near), [])]
    changes = [edit.changes for edit in mending]
    # Real code has no `pass` where a statement is lost, so nothing is learned from one.
    ranked = {s: traits for s, traits in mender.statements.items() if not isinstance(s, ast.Pass)}
    at_fault = next(filter(None, ([s for s in ranked if is_near(s, n)] for n in (0, 1))), [])
    lines = [
        {"traits": traits, "mends": statement in at_fault, "line": str(source.line_of(statement))}
        for statement, traits in ranked.items()
    ]
    rows = [
        {
            "traits": edit.traits,
            "mends": edit.changes in changes,
            "line": str(source.line_of(first := statements(edit)[0])),
            "is_faulty_line": is_near(first, 0),
            "change": [f"{source.segment(old)[:60]} -> {new}" for old, new in edit.changes.items()],
        }
        for _, edit in edits
    ]
    return {"edits": rows, "lines": lines}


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
            for (traits, mends), count in edits.items()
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


def fitted(faults, names, known):
    start = torch.tensor([known.get(name, [0])[-1] for name in names], dtype=torch.float64)
    penalties = torch.tensor([KNOWN_PENALTY if name in known else NEW_PENALTY for name in names])
    weights = start.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([weights], max_iter=60, line_search_fn="strong_wolfe")

    def step():
        optimizer.zero_grad()
        (loss := faults.loss(weights) + (penalties * (weights - start).square()).sum()).backward()
        return loss

    optimizer.step(step)
    return weights.detach() * (weights.detach().abs() >= LEAST_WEIGHT)


def read(path):
    """The edits come in order. Far down, a sample stands for the rest."""
    for group, rows in json.loads(path.read_bytes()).items():
        own = Counter()
        for at, row in enumerate(rows):
            count = 1 if at < ALL_UP_TO or row["mends"] else STEP * (at % STEP == 0)
            own[tuple(map(sys.intern, row["traits"])), row["mends"]] += count
        if any(mends for _, mends in own):
            yield (path, group), +own


def fit(options):
    faults = {key: rows for path in options.faults for key, rows in read(path)}
    count = sum(group == "edits" for _, group in faults)
    earlier_count, known = json.loads(PROFILE.read_bytes()).values()
    proposed, mended = (Counter({name: row[at] for name, row in known.items()}) for at in (0, 1))
    for edits in faults.values():
        for (traits, _), number in edits.items():
            proposed.update(dict.fromkeys(traits, number))
        mended.update({trait for traits, mends in edits if mends for trait in traits})
    names, places = sorted(proposed), {"edits": [], "lines": []}
    for fold in range(options.folds):  # By folder, so that no kernel is on both sides.
        left_out = {
            k for k in faults if zlib.crc32(k[0].parent.name.encode()) % options.folds == fold
        }
        rest = Faults([faults[key] for key in faults.keys() - left_out], names)
        weights = fitted(rest, names, known)
        for group, found in places.items():
            found += Faults([faults[k] for k in left_out if k[1] == group], names).tries(weights)
    print(f"An edit mends {count} of {len(options.faults)} faults.")
    for group, found in places.items() if options.folds else ():
        counts = (f"{most}: {sum(n <= most for n in found)}" for most in (1, 3, 10, 30, 100, 400))
        print(f"Of {len(found)} in kernels that were left out, within the first {group}:", *counts)
    print("Never mended:", *(name for name in names if name.isidentifier() and not mended[name]))
    weights = fitted(Faults(list(faults.values()), names), names, known).tolist()
    rows = (
        f"{json.dumps(name)}: {[proposed[name], mended[name], round(weight, 1)]}"
        for name, weight in zip(names, weights, strict=True)
        if weight
    )
    count += earlier_count
    PROFILE.write_text(f'{{"faults": {count}, "traits": {{\n' + ",\n".join(rows) + "\n}}\n")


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
