"""What the reference suggests: its numbers, its steps, and the runs of them that may be missing."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from ..base.facts import fact
from ..explain.case import Case
from ..explain.lines.samples import Sampled
from ..explain.ranking import Lead
from ..reference.tape import COPIES, MOVES, Ref, Step
from ..reference.values import ReferenceValue, scalars_of
from ..source.lines import Line
from ..source.statements import index_name
from .edits import WORD, filled

WRONG_OUTPUT = "a wrong output"
_MAX_STEPS, _MAX_TEXT, _MAX_FACTORS = 8, 150, 3
_SAME_NAME = "abs ceil cos exp floor log neg reciprocal relu round rsqrt sigmoid sin sqrt tanh"
_TEMPLATES = {
    **{name: f"_p.{name}(_a)" for name in _SAME_NAME.split()},
    "add": "_a + _b",
    "sub": "_a - _b",
    "rsub": "_b - _a",
    "mul": "_a * _b",
    "div": "_a / _b",
    "addcmul": "_a + _b * _c",
    "linalg_vector_norm": "_p.sqrt(_p.sum(_a * _a, -1, True))",
    "maximum": "_p.maximum(_a, _b)",
    "minimum": "_p.minimum(_a, _b)",
    "clamp_min": "_p.maximum(_a, _b)",
    "clamp_max": "_p.minimum(_a, _b)",
    "silu": "_a * _p.sigmoid(_a)",
    "_softmax": "_p.softmax(_a, -1)",
    "sum": "_p.sum(_a, -1, True)",
    "amax": "_p.amax(_a, -1, True)",
    "cumsum": "_p.cumsum(_a, _b)",
    "mean": "_p.sum(_a, -1, True) / _b",
}
"""By torch's name. `_p` is the language's module."""


class Chain(NamedTuple):
    """Steps of the reference that make a value from another."""

    template: str
    """Of that other, `_x`, and of the numbers, `_n0` and so on."""
    numbers: tuple[float, ...]
    start: Hashable
    end: Hashable
    length: int


class Hints:
    """A key stands for all executions of one of the reference's expressions, or for an input."""

    def __init__(
        self, case: Case, left_out: Sequence[ReferenceValue], leads: Sequence[Lead] = ()
    ) -> None:
        self._case, self._tape = case, case.bench.tape
        self.key = cache(self._key)
        self.left_out = {self.key(value.id) for value in left_out}
        self.outputs = {target.name: "a right output" for target in case.targets}
        self.outputs |= dict.fromkeys(case.names, WRONG_OUTPUT)
        self.outputs |= {target.name: "an output with gaps" for target in case.gaps}
        """By name."""
        self.has_nan = case.has_stray_nan
        loops = case.loops_right_at_first | case.loops_that_overwrite
        self.lacking_indices = {index_name(case.source, line) for line in loops}
        """Of the loops that an offset seems not to follow."""
        lines = {op.line for op in case.ops if op.line}
        self.with_ops = set(filter(None, map(case.source.statement_at, lines)))
        facts = (found for lead in leads for found in lead.evidence)
        self.read_too_little = {f["name"] for f in facts if f["kind"] == "reads_too_little"}
        losing = (lead for lead in leads if fact("loses_valid_shape") in lead.evidence)
        self.losing_valid_shape = {case.source.statement_at(lead.line) for lead in losing}
        self.at_line: dict[Line, set[Hashable]] = {}
        """The keys of the values that each line of the kernel gives."""
        for op in case.ops:
            if op.line and (found := self._keys_of(op)):
                self.at_line.setdefault(op.line, set()).update(found)
        self.matched = set[Hashable]().union(*self.at_line.values())

    def of_argument(self, name: str) -> set[Hashable]:
        return set(map(self.key, self._case.argument_values.get(name, ())))

    def _keys_of(self, op: Sampled) -> set[Hashable]:
        matches, found = self._case.matches, set[Hashable]()
        for near in [op] if op.computes else matches.computed_from(op):
            locations = (*matches[near].found.values(), matches[near].scaled)
            found |= {self.key(at.value.id) for at in locations if at and not at.value.is_inner}
            found |= self.of_argument(near.reads or "")
        return found

    def _key(self, node: int) -> Hashable:
        while (step := self._tape.makers[node]).name in MOVES and step.operands:
            node = step.operands[-1 if step.name in COPIES else 0].node
        return self._expression(step) if step.operands else node

    def _expression(self, step: Step) -> Hashable:
        """One call, as of a norm, may take the same op twice, on other operands."""
        return step.site, step.op, *(self._tape.makers[ref.node].op for ref in step.operands)

    @cached_property
    def steps(self) -> list[Step]:
        """One for each expression and op."""
        steps = (s for s in self._case.reference.steps if s.results and s.operands)
        return list({self._expression(step): step for step in steps}.values())

    @cached_property
    def numbers(self) -> list[float]:
        steps = (step for step in self.steps if step.name not in MOVES)
        return list(dict.fromkeys(number for step in steps for number in _typed_numbers(step)))

    @cached_property
    def factors(self) -> list[float]:
        """The first few by which lines of the kernel are off."""
        scaled = filter(None, (self._case.matches[op].scaled for op in self._case.ops))
        factors = (float(f"{at.factor:.3g}") for at in scaled if at.factor)
        return list(dict.fromkeys(factor for factor in factors if factor != 1))[:_MAX_FACTORS]

    @cached_property
    def step_counts(self) -> Counter[str]:
        return Counter(step.name.rstrip("_") for step in self.steps)

    @cached_property
    def names(self) -> set[str]:
        """Those in the reference's expressions, and their fields."""
        texts = (step.site.text for step in self.steps if step.site)
        return set(WORD.findall(" ".join(texts)))

    @cached_property
    def literals(self) -> set[float]:
        """The numbers that are typed in the reference's expressions."""
        texts = (step.site.text for step in self.steps if step.site)
        return literals_in(texts)

    def lacks(self, name: str, *operands: set[Hashable]) -> bool:
        """Whether the reference has such a step on such operands, and the kernel has not."""
        for keys in self._unmatched.get(name, ()):
            orders = [keys, keys[::-1]] if name in ("add", "mul", "maximum", "minimum") else [keys]
            pairs = (zip(order, operands, strict=False) for order in orders)
            if any(all(key in wanted for key, wanted in order) for order in pairs):
                return True
        return False

    @cached_property
    def _unmatched(self) -> dict[str, list[list[Hashable]]]:
        found: dict[str, list[list[Hashable]]] = {}
        for step in self.steps:
            if self._expression(step) not in self.matched:
                name = "matmul" if step.name in ("mm", "bmm") else step.name.rstrip("_")
                found.setdefault(name, []).append([self.key(ref.node) for ref in step.operands])
        return found

    @cached_property
    def chains(self) -> list[Chain]:
        return [chain for start in self._operands for chain in self._chains_from(start, {})]

    def formulas(self, start: Hashable, known: Mapping[Hashable, str]) -> list[Chain]:
        """Those that take other values too, which the kernel has under these texts, and that end
        in one that it lacks."""
        if start not in self._operands:
            return []
        alone = {chain.end for chain in self.chains if chain.start == start}
        had = self.matched | alone
        return [chain for chain in self._chains_from(start, known) if chain.end not in had]

    @cached_property
    def _operands(self) -> dict[Hashable, Ref]:
        return {self.key(ref.node): ref for step in self.steps for ref in step.operands}

    def _chains_from(self, start: Hashable, known: Mapping[Hashable, str]) -> Iterator[Chain]:
        made = {k: Chain(text, (), start, k, 0) for k, text in {**known, start: "_x"}.items()}
        own = {start}
        for step in self.steps:
            keys, end = [self.key(ref.node) for ref in step.operands], self._expression(step)
            if step.name in MOVES or end in (start, *known) or not made.keys() >= set(keys):
                continue
            if chain := _extended([made[key] for key in keys], step, end):
                made[end] = chain
                own.update([end] * (not own.isdisjoint(keys)))
                if end in own and step.results[0].ref.size == self._operands[start].size:
                    yield chain


def literals_in(texts: Iterable[str]) -> set[float]:
    return set(map(float, re.findall(r"\b\d+\.?\d*(?:e-?\d+)?", " ".join(texts))))


def _typed_numbers(step: Step) -> list[float]:
    """Inside a fused op, torch may have rounded them to float32."""
    pairs = ((number, float(f"{number:.6g}")) for number in scalars_of(step))
    return [short if float(np.float32(short)) == number else number for number, short in pairs]


def _extended(operands: Sequence[Chain], step: Step, end: Hashable) -> Chain | None:
    name, numbers = (
        step.name.rstrip("_"),
        list(dict.fromkeys(n for c in operands for n in c.numbers)),
    )
    own: Iterable[float] = _typed_numbers(step)
    template = _TEMPLATES.get(name)
    if name == "pow" and tuple(own) == (2,):
        template, own = "_a * _a", ()
    elif name in ("clamp", "hardtanh") and len(tuple(own)) == 2:
        template = "_p.clip(_a, _b, _c)"
    elif name == "clamp":
        template = _TEMPLATES["clamp_max" if step.arguments[1:2] == [None] else "clamp_min"]
    elif name == "mean":
        own = (step.operands[0].size // step.results[0].ref.size,)
    elif template and "_b" not in template:
        own = ()
    numbers = list(dict.fromkeys([*numbers, *own]))

    def renumbered(chain: Chain) -> str:
        blanks = {f"_n{at}": f"_n{numbers.index(n)}" for at, n in enumerate(chain.numbers)}
        return filled(chain.template, **blanks)

    texts = [*map(renumbered, operands), *(f"_n{numbers.index(number)}" for number in own)]
    length = 1 + max(chain.length for chain in operands)
    if template is None or ("_b" in template and len(texts) < 2) or length > _MAX_STEPS:
        return None
    text = filled(template, **dict(zip(("_a", "_b", "_c"), texts, strict=False)))
    return (
        Chain(text, tuple(numbers), operands[0].start, end, length)
        if len(text) <= _MAX_TEXT
        else None
    )
