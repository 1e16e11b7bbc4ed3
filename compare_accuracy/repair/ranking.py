"""Puts the proposed edits in order, by how often edits with their traits have mended a fault.

A trait is the slip that an edit undoes, the evidence about its line, or what it does to the names
around it. profile.json has each trait's measured weight; benchmarks/slip_profile.py makes it.
"""

import ast
import difflib
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib import resources
from typing import NamedTuple

from ..base.walk import upstream
from ..explain.ranking import Lead
from ..source.lines import Line
from .edits import Edit
from .slips import proposals
from .slips.context import Context
from .values import Library, Tensor

_NAMES = re.compile(r"(?<![\w.])[A-Za-z_]\w*(?!\w*=[^=])")
_LOOKALIKES = ((0.8, "much"), (0.5, "somewhat"))


class Ranked(NamedTuple):
    score: float
    """The logarithm of its odds, up to a constant."""
    edit: Edit


@cache
def _weights() -> dict[str, float]:
    profile = json.loads(resources.files(__package__).joinpath("profile.json").read_bytes())
    return {trait: weight for trait, (_, _, weight) in profile["traits"].items()}


def ranked(
    contexts: Sequence[Context], leads: Sequence[Lead], symptoms: Sequence[str]
) -> list[Ranked]:
    """The likeliest first, each once."""
    found: dict[object, Ranked] = {}
    weights = _weights()
    for edit in (e for context in contexts for e in with_traits(context, leads, symptoms)):
        score = sum(weights.get(trait, 0) for trait in edit.traits)
        if score > found.get(key := frozenset(edit.changes.items()), Ranked(-math.inf, edit)).score:
            found[key] = Ranked(score, edit)
    return sorted(found.values(), key=lambda known: -known.score)


def with_traits(context: Context, leads: Sequence[Lead], symptoms: Sequence[str]) -> Iterator[Edit]:
    evidence, names = _evidence(context, leads), _Names(context)
    for edit, family in proposals(context):
        statements = map(context.source.statement_of, edit.changes)
        _, place = min(
            evidence.get(statement, (math.inf, ("no evidence",))) for statement in statements
        )
        own = list(dict.fromkeys(names.traits(edit)))
        by_family = (f"{family}, {trait}" for trait in (*place, *symptoms, *own))
        yield edit._replace(traits=(*edit.traits, *place, *own, *by_family))


def likeliest_lines(context: Context, edits: Sequence[Ranked]) -> list[Line]:
    """By the odds of all their edits together."""
    odds: Counter[Line] = Counter()
    for score, edit in edits:
        statement = context.source.statement_of(next(iter(edit.changes)))
        odds[context.source.line_of(statement)] += math.exp(score - edits[0].score)  # type: ignore[assignment]
    return [line for line, _ in odds.most_common()]


def _evidence(
    context: Context, leads: Sequence[Lead]
) -> Mapping[ast.stmt, tuple[float, tuple[str, ...]]]:
    """By statement: its best lead's place among all, and its traits. One with no op of its own has
    those of the statements that it serves: with a number, an operand, a loop or a condition."""
    source, flow = context.source, context.values.flow
    own: dict[ast.stmt, tuple[float, tuple[str, ...]]] = {}
    for at, lead in enumerate(leads):
        if statement := source.statement_at(lead.line):
            first, traits = own.get(statement, (at, ()))
            is_further = any(trait.startswith(("depth", "cleared")) for trait in traits)
            new = (
                t for t in lead.traits if not (is_further and t.startswith(("depth", "cleared")))
            )
            own[statement] = first, tuple(dict.fromkeys((*traits, *new)))
    found = dict(own)

    def sources(node: ast.AST) -> Iterator[ast.AST]:
        return (part for part in flow.sources(node) if source.statement_of(part) not in seen)

    for statement, (place, traits) in own.items():
        seen = {other for other in found if other is not statement}
        for node in upstream(list[ast.AST]([statement]), sources):
            how = (
                "through an operand"
                if isinstance(context.value(node), Tensor)
                else "through a number"
            )
            if isinstance(node, ast.expr):
                found.setdefault(source.statement_of(node), (place + 0.5, (*traits, how)))
        for outer in list(source.around(statement))[1:]:
            is_function = isinstance(outer, ast.FunctionDef)
            heads = map(source.statement_of, flow.calls_of(outer)) if is_function else [outer]  # type: ignore[arg-type]
            for head in (
                head for head in heads if isinstance(head, ast.stmt) and head not in found
            ):
                how = "through a call" if is_function else "through a bound"
                found[head] = place + 0.5, (*traits, how)
                for node in upstream(list[ast.AST]([head]), sources) if not is_function else ():
                    found.setdefault(source.statement_of(node), found[head])
    return found


class _Names:
    """What an edit does to the names around it. People seldom compute what they do not use."""

    def __init__(self, context: Context) -> None:
        self._context, self._values = context, context.values
        self._is_unused = cache(self._values.is_unused)
        self._roles = cache(self._roles_of)
        self._references_names = set(_NAMES.findall(context.hints.words))
        self._statements = Counter(_plain(context.text(s)) for s in self._values.kernel_statements)
        self._old_names = cache(lambda node: Counter(_NAMES.findall(context.text(node))))

    def traits(self, edit: Edit) -> Iterator[str]:
        context, (node, text) = self._context, next(iter(edit.changes.items()))
        statement = context.source.statement_of(node)
        old = sum(map(self._old_names, edit.changes), Counter())
        new = Counter(name for own in edit.changes.values() for name in _NAMES.findall(own))
        gained, lost = new - old, old - new
        if any(self._is_unused(name, statement) for name in gained):
            yield "uses what was unused"
        for name in gained:
            yield from self._roles(name, statement)
        if any(self._is_last_use(name, count, statement) for name, count in lost.items()):
            yield "leaves a name unused"
        if len(gained) == len(lost) == 1:
            ratio = difflib.SequenceMatcher(None, *gained, *lost).ratio()
            yield next(
                (f"{how} alike" for least, how in _LOOKALIKES if ratio >= least), "not alike"
            )
        if not text.isidentifier() and context.used[text]:
            yield "is written so elsewhere"
        if not isinstance(node, ast.Name | ast.Constant) and context.used[context.text(node)] > 1:
            yield "was written so elsewhere"
        if node is not statement and len(edit.changes) == 1 and not hasattr(statement, "body"):
            whole = context.text(statement)
            start, stop = (
                at - context.source.span(statement)[0] for at in context.source.span(node)
            )
            if self._statements[_plain(whole[:start] + text + whole[stop:])]:
                yield "copies another statement"
            elif self._statements[_plain(whole)] > 1:
                yield "parts from its copy"

    def _roles_of(self, name: str, statement: ast.stmt) -> tuple[str, ...]:
        """Of a name that an edit brings into a statement."""
        context, values = self._context, self._values
        if (value := values.names(statement).get(name)) is None or isinstance(value, Library):
            return ()
        loops = [n for n in context.source.around(statement) if isinstance(n, ast.For)]
        body = (n for loop in loops[:1] for n in ast.walk(loop) if isinstance(n, ast.stmt))
        readers = [s for s in values.kernel_statements if name in context.reads_in(s)]
        roles = {
            "carries its state on": name in context.stores_in(statement),
            "uses a state of its loop": any(name in context.stores_in(s) for s in body),
            "uses a state that only feeds itself": readers
            and all(name in context.stores_in(reader) for reader in readers),
            "uses what is used once": len(readers) == 1,
            "uses what only the reference does": not context.used[name]
            and name in self._references_names,
            "uses an index": name in context.indices(statement),
            "uses an argument": isinstance(value, Tensor)
            and all(isinstance(n, ast.arg) for n in values.flow.bindings(name, statement)),
        }
        return tuple(role for role, holds in roles.items() if holds)

    def _is_last_use(self, name: str, count: int, statement: ast.stmt) -> bool:
        bindings = self._values.flow.bindings(name, statement)[:1]
        is_local = bindings and self._context.source.function_of(bindings[0])
        return bool(is_local and self._values.use_counts[bindings[0]] == count)


def _plain(text: str) -> str:
    return re.sub(r"[\s()\\]", "", text)
