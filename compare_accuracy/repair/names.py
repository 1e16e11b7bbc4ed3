"""Says what an edit does to the names around it. People seldom compute what they do not use."""

import ast
import difflib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache, reduce

from ..source.nodes import bound_names, names_in, statements_in
from .edits import Edit
from .hints import WRONG_OUTPUT
from .slips.context import Context, words_in
from .values import Library, Tensor, Values, is_index, is_number

HARD_CODES = "puts a constant for an argument"
LEAVES_UNUSED = "leaves a name unused"
NAMES_WRONG_OUTPUT = f"names {WRONG_OUTPUT}"
_FOR_A_ZERO, _ADDED, _BESIDE = "puts it for a zero", "adds it", "is beside that index"
MOVING_LATER_TILES = frozenset((_FOR_A_ZERO, _ADDED, _BESIDE))
"""Where a loop's first tile alone is right: the edits that can move all but that one."""

_NAMES = re.compile(r"(?<![\w.])[A-Za-z_]\w*(?!\w*=[^=])")
_OPERANDS = re.compile(r"(?<![\w.])[\w.]+(?![\w.(])")
_NEIGHBOURS = 2
_LOOKALIKES = ((0.8, "much"), (0.5, "somewhat"))


class Names:
    def __init__(self, context: Context) -> None:
        self._context, self._values = context, context.values
        self._roles, self._likeness = cache(self._roles_of), cache(self._likeness_of)
        self._statements = Counter(_plain(context.text(s)) for s in self._values.kernel_statements)
        self._old_names = cache(lambda node: Counter(_NAMES.findall(context.text(node))))
        own = self._values.kernel_statements
        self._readers = cache(lambda name: [s for s in own if name in context.reads_in(s)])
        self._states = cache(lambda loop: set().union(*map(context.stores_in, statements_in(loop))))
        self._forms_beside = cache(self._forms_of_neighbours)
        self._form_of, self._made_from = cache(_form), cache(context.made_from)
        self._is_last_use = cache(self._uses_it_last)

    def traits(self, edit: Edit) -> Iterator[str]:
        context, (node, text) = self._context, next(iter(edit.changes.items()))
        statement = context.source.statement_of(node)
        old = reduce(Counter.__add__, map(self._old_names, edit.changes))
        new = Counter(name for own in edit.changes.values() for name in _NAMES.findall(own))
        gained, lost = new - old, old - new
        results = dict(bound_names(statement)) if node is statement else {}
        for name in gained:
            if name not in results:
                yield from self._roles(name, statement)
            elif not self._values.use_counts[results[name]]:
                yield from ("uses what was unused", "uses a result that was unused")
        if statement not in self._values.kernel_statements:
            yield "on the host"
        for name, count in lost.items():
            if is_last := self._is_last_use(name, count, statement):
                yield LEAVES_UNUSED
            is_replaced = name not in new and (
                len(lost) == len(gained) == 1 or all(context.text(n) == name for n in edit.changes)
            )
            is_fixed = is_replaced and self._hard_codes(
                name, gained, statement, is_last_use=is_last
            )
            if is_fixed or (is_last and self._cuts_off_an_argument(name, gained, statement)):
                yield HARD_CODES
        for index in context.hints.lacking_indices:
            if index in gained or any(index in self._made_from(n, statement) for n in gained):
                yield "brings in a lacking index"
                yield from [_FOR_A_ZERO] * (context.text(node) == "0")
                yield from [_ADDED] * text.startswith(f"{context.text(node)} + ")
            elif index in context.names_in(parent := context.parent[node]):
                yield from [_BESIDE] * isinstance(parent, ast.BinOp)
        if len(gained) == len(lost) == 1:
            yield from self._likeness(*gained, *lost, statement)
        if not text.isidentifier() and context.used[text]:
            yield "is written so elsewhere"
        if not isinstance(node, ast.Name | ast.Constant) and context.used[context.text(node)] > 1:
            yield "was written so elsewhere"
        if node is not statement and len(edit.changes) == 1 and not hasattr(statement, "body"):
            whole = context.text(statement)
            start, stop = (at - context.span(statement)[0] for at in context.span(node))
            edited = whole[:start] + text + whole[stop:]
            if self._statements[_plain(edited)]:
                yield "copies another statement"
            elif self._statements[_plain(whole)] > 1:
                yield "parts from its copy"
            if (form := _form(edited)) != (old_form := self._form_of(whole)):
                near = self._forms_beside(statement)
                yield from ["takes the form of a neighbour"] * (form in near)
                yield from ["loses the form of a neighbour"] * (old_form in near)

    def _forms_of_neighbours(self, statement: ast.stmt) -> set[str]:
        at = (block := self._context.source.block_of(statement)).index(statement)
        near = block[max(0, at - _NEIGHBOURS) : at] + block[at + 1 :][:_NEIGHBOURS]
        return {_form(self._context.text(other)) for other in near}

    def _roles_of(self, name: str, statement: ast.stmt) -> tuple[str, ...]:
        """Of a name that an edit brings into a statement."""
        context, values = self._context, self._values
        if (value := values.names(statement).get(name)) is None or isinstance(value, Library):
            return ()
        loops = [n for n in context.source.around(statement) if isinstance(n, ast.For)]
        readers = self._readers(name)
        bindings, is_unused = (
            values.flow.bindings(name, statement),
            values.is_unused(name, statement),
        )
        is_argument = all(isinstance(binding, ast.arg) for binding in bindings)
        kind = "an argument" if is_argument else "an index" if is_index(value) else "a result"
        makers = map(context.source.statement_of, bindings)
        roles = {
            "uses what was unused": is_unused,
            f"uses {kind} that was unused": is_unused,
            "uses what was unused just before": is_unused
            and any(statement in context.source.after(maker)[:2] for maker in makers),
            "carries its state on": name in context.stores_in(statement),
            "uses a state of its loop": loops and name in self._states(loops[0]),
            "uses a state that only feeds itself": readers
            and all(name in context.stores_in(reader) for reader in readers),
            "uses what is used once": len(readers) == 1,
            "uses what only the reference does": not context.used[name]
            and name in context.hints.names,
            "uses an index": name in context.indices(statement),
            "uses the innermost index": name in context.indices(statement)[:1],
            f"names {(output := context.output_role(name, statement))}": output,
            "uses an argument": isinstance(value, Tensor) and is_argument,
            "uses what is read too little": name in context.hints.read_too_little,
        }
        return tuple(role for role, holds in roles.items() if holds)

    def _likeness_of(self, new: str, old: str, statement: ast.stmt) -> tuple[str, ...]:
        ratio = difflib.SequenceMatcher(None, new, old).ratio()
        named = set[str]().union(*(words_in(name) for name, _ in bound_names(statement)))
        is_new_named, is_old_named = (not named.isdisjoint(words_in(n)) for n in (new, old))
        relations = {
            "takes what its result is named after": is_new_named and not is_old_named,
            "drops what its result is named after": is_old_named and not is_new_named,
            next((f"{how} alike" for least, how in _LOOKALIKES if ratio >= least), "not alike"): 1,
            "is one index for another": {new, old} <= set(self._context.indices(statement)),
            "takes what its statement has": new in self._old_names(statement)
            and not hasattr(statement, "body"),
            "takes what is made from it": old in self._made_from(new, statement),
            "takes what it is made from": new in self._made_from(old, statement),
            "was in the statement twice": self._old_names(statement)[old] > 1
            and not hasattr(statement, "body"),
        }
        return tuple(relation for relation, holds in relations.items() if holds)

    def _uses_it_last(self, name: str, count: int, statement: ast.stmt) -> bool:
        bindings = self._values.flow.bindings(name, statement)[:1]
        is_local = bindings and self._context.source.function_of(bindings[0])
        return bool(is_local and self._values.use_counts[bindings[0]] == count)

    def _cuts_off_an_argument(self, name: str, gained: Iterable[str], statement: ast.stmt) -> bool:
        """Whether a number that the caller passes came in only through this index."""
        context, values = self._context, self._values
        if any(is_number(values.names(statement).get(other)) for other in gained):
            return False
        makers = list(map(context.source.statement_of, values.flow.bindings(name, statement)))
        return is_index(values.names(statement).get(name)) and any(
            is_number(values.names(maker).get(read))
            and values.is_passed(read, maker)
            and self._is_last_use(read, count, maker)
            for maker in makers
            if isinstance(maker, ast.Assign)
            for read, count in self._old_names(maker.value).items()
        )

    def _hard_codes(
        self, name: str, gained: Iterable[str], statement: ast.stmt, *, is_last_use: bool
    ) -> bool:
        """Whether a number that the caller computes or passes gives way to one that is fixed."""
        values = self._values
        known = values.names(statement)
        others = (n for n in gained if not isinstance(known.get(n), Library))
        if statement in values.kernel_statements:
            is_callers = is_last_use and values.is_passed(name, statement)
        else:
            is_callers = not values.is_global(name, statement)
        is_fixed = all(values.is_global(other, statement) for other in others)
        return is_number(known.get(name)) and is_callers and is_fixed


def with_their_names(values: Values, edit: Edit) -> Edit:
    """Where it brings in a product of indices that the author has a name for."""
    changes = dict(edit.changes)
    for node, new in edit.changes.items():
        if values.source.statement_of(node) in values.kernel_statements:
            for product, name in _named_products(values, node):
                term = rf"(?:^|(?<=[+-] )|(?<=[\[(])|(?<=, )){re.escape(product)}(?=$| [+-]|[\]),])"
                if product not in values.source.segment(node):
                    changes[node] = new = re.sub(term, name, new)
    return edit._replace(changes=changes)


def _named_products(values: Values, user: ast.AST) -> Iterator[tuple[str, str]]:
    bindings = values.flow.bindings
    for name, value in values.names(user).items():
        match [values.source.parents[binding] for binding in bindings(name, user)]:
            case [ast.Assign([ast.Name()], ast.BinOp(op=ast.Mult()) as product)] if is_index(value):
                if all(bindings(n, user) == bindings(n, product) for n in names_in(product)):
                    yield values.source.segment(product), name


def _form(text: str) -> str:
    """Without its names and numbers, but for the functions that it calls."""
    return _plain(_OPERANDS.sub("_", text))


def _plain(text: str) -> str:
    return re.sub(r"[\s()\\]", "", text)
