"""Puts the proposed edits in order, by how often edits with their traits have mended a fault.

A trait is the slip that an edit undoes, the evidence about its line, or what it does to the names
around it. profile.json has each trait's measured weight; benchmarks/slip_profile.py makes it.
"""

import ast
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from importlib import resources
from typing import NamedTuple

from ..explain.ranking import Lead
from ..source.index import SourceIndex
from ..source.nodes import bound_names
from .edits import WORD, Edit, edited_text
from .evidence import Evidence, Traits, evidence_of
from .names import HARD_CODES, LEAVES_UNUSED, MOVING_LATER_TILES, NAMES_WRONG_OUTPUT, Names
from .slips import proposals
from .slips.context import Context
from .values import Tensor

_TOKEN = re.compile(r"\w+|\S")
_NO_EVIDENCE = Evidence(math.inf, ("no evidence",))
_DOUBTS, _PATIENCE = (1.0, 0.5), 5
"""Of those that were tried, these took the fewest tries on faults that were left out of the fit."""


class Ranked(NamedTuple):
    score: float
    """The logarithm of its odds, up to a constant."""
    edit: Edit


@cache
def _weights() -> dict[str, float]:
    profile = json.loads(resources.files(__package__).joinpath("profile.json").read_bytes())
    return {trait: weight for trait, (_, _, weight) in profile["traits"].items()}


def _score(traits: Traits) -> float:
    return sum(filter(None, map(_weights().get, traits)))


class Ranking:
    def __init__(self, source: SourceIndex, contexts: Sequence[Context]) -> None:
        self._statement_of = source.statement_of
        self._names = {context: Names(context) for context in contexts}
        self._proposed = {c: list(_proposed(c, names)) for c, names in self._names.items()}

    def hard_codes(self, edit: Edit) -> bool:
        """Whether it puts a constant for an argument. Two may do so only together."""
        node = next(iter(edit.changes))
        own = (
            n for c, n in self._names.items() if c.source.statement_of(node) in c.values.statements
        )
        return HARD_CODES in edit.traits or any(HARD_CODES in names.traits(edit) for names in own)

    def edits(self, leads: Sequence[Lead], symptoms: Traits) -> list[Ranked]:
        """The likeliest first, each once."""
        found: dict[object, Ranked] = {}
        for context, proposed in self._proposed.items():
            evidence = evidence_of(context, leads)
            for edit, family in proposed:
                statements = map(context.values.statement_that_ran, edit.changes)
                _, place = min(evidence.get(statement, _NO_EVIDENCE) for statement in statements)
                traits = (*edit.traits, *place, *_within(family, (*place, *symptoms)))
                new = Ranked(_score(traits), edit._replace(traits=traits))
                if new.score >= found.get(key := edit.key, new).score:
                    found[key] = new
        return _by_score(self._spread(_by_score(found.values())))

    def _spread(self, edits: Sequence[Ranked]) -> Iterator[Ranked]:
        """Each edit that fails makes the others of its statement and of its slip less likely."""
        tried: Counter[object] = Counter()
        for score, edit in edits:
            groups = self._statement_of(next(iter(edit.changes))), edit.traits[0]
            tried.update(groups)
            pairs = zip(groups, _DOUBTS, strict=True)
            doubt = sum(weight * math.log1p(tried[own] / _PATIENCE) for own, weight in pairs)
            yield Ranked(score - doubt, edit)

    def statements(self, leads: Sequence[Lead], symptoms: Traits) -> dict[ast.stmt, Traits]:
        """Each that may be at fault, however that is to be mended."""
        found = {}
        for context in self._proposed:
            evidence = evidence_of(context, leads)
            others = (statement for statement in evidence if statement not in found)
            for statement in (*context.values.kernel_statements, *others):
                place, kind = (
                    evidence.get(statement, _NO_EVIDENCE).traits,
                    _kind_of(context, statement),
                )
                own = (kind, *place, *_around(context, statement))
                found[statement] = (*place, *_within("line", own), *_within(kind, place + symptoms))
        return found


def is_on_the_way(edit: Edit) -> bool:
    """Whether a wrong output is computed from its statement, or it names that output."""
    return _NO_EVIDENCE.traits[0] not in edit.traits or NAMES_WRONG_OUTPUT in edit.traits


def moves_later_tiles(edit: Edit) -> bool:
    return not MOVING_LATER_TILES.isdisjoint(edit.traits)


def pads(source: SourceIndex, edit: Edit, other: Edit) -> bool:
    """Whether it leaves in its statements all that the other does, and brings in more."""
    statements, others = (set(map(source.statement_of, e.changes)) for e in (edit, other))
    if statements != others or not all(other.changes.values()):
        return False
    if LEAVES_UNUSED in other.traits:  # A name that is at hand is there to be used.
        return False

    def written(changes: Mapping[ast.AST, str]) -> str:
        return " ".join(
            edited_text(source, s, {n: changes[n] for n in changes if source.statement_of(n) is s})
            for s in statements
        )

    old = " ".join(map(source.segment, edit.changes))
    added = {*WORD.findall(" ".join(edit.changes.values()))} - {*WORD.findall(old)}
    added -= {*WORD.findall(" ".join(other.changes.values()))}
    return bool(added) and _holds_in_order(written(edit.changes), written(other.changes))


def _holds_in_order(text: str, part: str) -> bool:
    tokens = iter(_TOKEN.findall(text))
    return all(token in tokens for token in _TOKEN.findall(part))


def _by_score(edits: Iterable[Ranked]) -> list[Ranked]:
    return sorted(edits, key=lambda known: -known.score)


def likeliest(statements: Mapping[ast.stmt, Traits]) -> list[ast.stmt]:
    return sorted(statements, key=lambda statement: -_score(statements[statement]))


def _proposed(context: Context, names: Names) -> Iterator[tuple[Edit, str]]:
    for edit, family in proposals(context):
        own = tuple(dict.fromkeys(names.traits(edit)))
        yield edit._replace(traits=(*edit.traits, *own, *_within(family, own))), family


@lru_cache(1 << 12)
def _within(group: str, traits: Traits) -> Traits:
    """A trait may count for more with one kind of edit or statement."""
    return tuple(f"{group}, {trait}" for trait in traits)


def _kind_of(context: Context, statement: ast.stmt) -> str:
    if hasattr(statement, "body"):
        return f"the head of {type(statement).__name__}"
    if statement not in context.values.kernel_statements:
        return "on the host"
    if context.stores_in(statement):
        return "a store"
    value = getattr(statement, "value", None)
    parts = [context.value(part) for part in getattr(value, "elts", [value])]
    if any(isinstance(part, Tensor) for part in parts):
        return "a load" if value in context.loads else "a step"
    return "a setting" if isinstance(statement, ast.Expr) else "a number"


def _around(context: Context, statement: ast.stmt) -> Iterator[str]:
    def leaves_unused(own: ast.stmt) -> bool:
        names = (n for name, n in bound_names(own) if name[0] != "_" and isinstance(n, ast.Name))
        tensors = (name for name in names if isinstance(context.value(name), Tensor))
        return any(not context.values.use_counts[name] for name in tensors)

    block = context.source.block_of(statement)
    yield from ["its result is unused"] * leaves_unused(statement)
    if any(map(leaves_unused, block[: block.index(statement)][-2:])):
        yield "after an unused result"
    value = getattr(statement, "value", None)
    if isinstance(statement, ast.Return):
        yield "a return"
    elif value and context.text(value) in ("[]", "{}"):
        yield "an empty container"
    elif isinstance(value, ast.Name | ast.Attribute | ast.Constant | ast.Subscript | ast.Tuple):
        yield f"only {type(value).__name__}"
