"""What the slips go by, and how they spell what they propose: as the kernel's author does."""

import ast
import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cache, cached_property
from typing import Any, TypeAlias

from ...base.walk import upstream
from ...base.words import setting
from ...source.lines import Line
from ...source.nodes import called_name, lines_of, names_in, own_parts
from ...tensors.dtypes import DType
from ..edits import edited_text, filled
from ..hints import Hints
from ..values import Library, Member, Symbol, Tensor, Values, is_number

Proposal: TypeAlias = tuple[Mapping[Any, str], str]
"""The changes, and words that tell this kind of proposal from the slip's others."""
Slip: TypeAlias = Callable[["Context"], Iterator[Proposal]]

SLIPS: dict[Slip, str] = {}
OPERATORS: dict[type, str] = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div"}
SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_TAKING_FACTORS = (*SIGNS, "maximum", "minimum", "clip", "where", "pow", "full", "fillpad", "pad")
_SHAPE_PARAMETERS = ("shape", "size")
_ROUND_DIGITS, _MAX_JOINED, _MAX_NEAR = 3, 16, 3
_MEASURED = 0.01
_FORMS: dict[str, Callable[[float], float]] = {
    "_x": lambda x: x,
    "-_x": lambda x: -x,
    "1.0 / _x": lambda x: 1 / x,
    "_x ** -0.5": lambda x: abs(x) ** -0.5,
    "_x ** 0.5": lambda x: abs(x) ** 0.5,
    "1.0 - _x": lambda x: 1 - x,
}


def slip(family: str) -> Callable[[Slip], Slip]:
    """The family is what it gets wrong: an index, a value, a step, a store or a dtype."""

    def register(propose: Slip) -> Slip:
        SLIPS[propose] = family
        return propose

    return register


class Context:
    def __init__(self, values: Values, hints: Hints) -> None:
        self.values, self.hints, self.source = values, hints, values.source
        self.value, self.function, self.parent = values.of, values.function, values.source.parents
        self.text, self.span = cache(values.source.segment), cache(values.source.span)
        self.expressions = values.expressions
        self.is_factor = cache(self._is_factor)
        self.is_shape, self.library = cache(self._is_shape), cache(self._library)
        self.counterparts, self.twins = cache(self._counterparts), cache(self._twins)
        self.reads_in, self.stores_in = cache(self._reads_in), cache(self._stores_in)
        self.names_in, self.spelled_length = cache(names_in), cache(self._spelled_length)
        self._by_likelihood = cache(self._names_by_likelihood)
        self._nearest, self._unary_helpers = cache(self._nearest_of), cache(self._helpers_in)
        self.stores_to = cache(self._stores_to)
        self.reduction_after = cache(self._reduction_after)
        self.spelled_number, self.spelled_near = (
            cache(self._spelled_number),
            cache(self._spelled_near),
        )

    @cached_property
    def tensors(self) -> list[ast.expr]:
        """The expressions whose values are read as a tensor's."""
        own = (node for node in self.expressions if isinstance(self.value(node), Tensor))
        return [n for n in own if self.values.reads_values(n) and not _is_target(n)]

    @cached_property
    def scalars(self) -> list[ast.expr]:
        """The expressions that give a number, but for those in the shape of a tile."""
        numbers = (n for n in self.expressions if not _is_target(n) and not self.is_shape(n))
        return [n for n in numbers if is_number(self.value(n)) or isinstance(self.value(n), Symbol)]

    def calls(self, *names: str) -> Iterator[ast.Call]:
        """Of these functions of the language's, or of any."""
        for node in self.expressions:
            if isinstance(node, ast.Call) and (name := self.function(node)):
                yield from [node] if name in names or not names else ()

    def _is_factor(self, node: ast.expr) -> bool:
        """Whether it goes into the values of a tensor, and not into an index or an option."""
        for outer in self.source.around(node):
            if type(value := self.value(outer)) is float:
                return True
            if isinstance(outer, ast.Assign):
                own = self.values.uses.get(outer.targets[0], ())
                return any(self.definition(n) is outer.value and self.is_factor(n) for n in own)
            if not is_number(value) and not isinstance(outer, ast.keyword):
                takes_it = isinstance(outer, ast.BinOp) or called_name(outer) in _TAKING_FACTORS
                return takes_it and isinstance(value, Tensor)
        return False

    def _is_shape(self, node: ast.AST) -> bool:
        outers = list(self.source.around(node))
        calls = (outer for outer in outers[1:] if isinstance(outer, ast.Call))
        given = (self.values.arguments(call).get(p) for call in calls for p in _SHAPE_PARAMETERS)
        is_declared = called_name((outers[2:3] and outers[2]) or None) in ("tensor", "Tensor")
        return is_declared or any(shape in outers for shape in given if shape)

    def operands(self, node: ast.AST) -> list[ast.expr]:
        """Those that are tensors."""
        children: list[Any] = [getattr(node, side, None) for side in ("left", "right", "operand")]
        if isinstance(node, ast.Call):
            children = [getattr(node.func, "value", None), *node.args]
        return [child for child in children if isinstance(self.value(child), Tensor)]

    def binary(self, node: ast.AST) -> tuple[str, ast.expr, ast.expr] | None:
        """The name and the operands of a sum, a difference, a product or a quotient."""
        if isinstance(node, ast.BinOp) and type(node.op) in OPERATORS:
            return OPERATORS[type(node.op)], node.left, node.right
        if isinstance(node, ast.Call) and (name := self.function(node)) in SIGNS:
            given = list(self.values.arguments(node).values())
            return (name, given[0], given[1]) if len(given) == 2 else None
        return None

    def definition(self, node: ast.AST) -> ast.AST:
        """The expression that gave a name its value, if only one can have."""
        found = list(self.values.flow.sources(node)) if isinstance(node, ast.Name) else []
        match [self.source.statement_of(binding) for binding in found]:
            case [ast.Assign([ast.Name()]) | ast.Assign([ast.Tuple()], ast.Tuple())]:
                return next(self.values.flow.sources(found[0]))
        return node

    def named(self, node: ast.AST, wanted: Callable[[Any], bool]) -> list[tuple[str, Any]]:
        """The names in scope whose values are wanted. Of two with one value, the likelier is first:
        one that is unused, that the reference has too, that the kernel uses, or that is near."""
        found = self._by_likelihood(self.source.statement_of(node))
        return [(name, value) for name, value in found if wanted(value)]

    def _names_by_likelihood(self, node: ast.stmt) -> list[tuple[str, Any]]:
        found = [(name, value) for name, value in self.values.names(node).items() if name[0] != "_"]
        found = [(name, value) for name, value in found if not self._is_of_other_arm(name, node)]

        def rank(pair: tuple[str, Any]) -> tuple[bool, ...]:
            name, owner = pair[0], pair[0].partition(".")[0]
            is_foreign = owner != name and not self.used[owner]
            return not self.values.is_unused(name, node), not self.used[name], is_foreign

        return sorted(found, key=rank)

    def _is_of_other_arm(self, name: str, statement: ast.stmt) -> bool:
        outers = set(self.source.around(statement))
        branches = (n for n in outers if isinstance(n, ast.If) and not outers.isdisjoint(n.orelse))
        others = {other for branch in branches for other in branch.body}
        bindings = self.values.flow.bindings(name, statement) if others else []
        return bool(bindings) and all(others & set(self.source.around(b)) for b in bindings)

    def loop_indices(self, node: ast.AST) -> list[str]:
        """Of the loops around it, the innermost first."""
        loops = (outer for outer in self.source.around(node) if isinstance(outer, ast.For))
        own = (loop for loop in loops if loop.iter not in self.source.around(node))
        return [n.id for loop in own for n in ast.walk(loop.target) if isinstance(n, ast.Name)]

    def indices(self, node: ast.AST) -> list[str]:
        """Those that are symbolic. In a helper, its symbolic parameters may be."""
        function = self.source.function_of(node)
        names = self.loop_indices(node) or [a.arg for a in (function.args.args if function else ())]
        return [name for name in names if isinstance(self.values.names(node).get(name), Symbol)]

    @cached_property
    def used(self) -> Counter[str]:
        """How often the kernel has each name, field or call."""
        own = (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.BinOp)
        return Counter(self.text(node) for node in self.expressions if isinstance(node, own))

    def use_count(self, name: ast.Name) -> int:
        bindings = self.values.flow.bindings(name.id, name)
        return sum(self.values.use_counts[binding] for binding in bindings)

    def with_parts(self, node: ast.AST, parts: Mapping[ast.expr, str]) -> str:
        """Its text, with other texts for some of the nodes inside it."""
        return edited_text(self.source, node, parts)

    @cached_property
    def products(self) -> list[set[str]]:
        """The two sides of each product of indices; and each index with what divides its count."""
        pairs = []
        for node in self.expressions:
            if isinstance(self.value(node), Symbol) and (binary := self.binary(node)):
                pairs += [set(map(self.text, binary[1:]))] * (binary[0] == "mul")
            if isinstance(loop := self.parent[node], ast.For) and node is loop.iter:
                counts = map(self.definition, ast.walk(node))
                parts = (part for count in counts for part in ast.walk(count))
                divisions = (n for n in parts if isinstance(getattr(n, "op", 0), ast.FloorDiv))
                pairs += ({self.text(loop.target), self.text(n.right)} for n in divisions)  # type: ignore[attr-defined]
        return pairs

    @cached_property
    def counts_added_to(self) -> dict[str, list[str]]:
        """For each term that a loop's index is added to, the counts of those loops."""
        found: dict[str, list[str]] = {}
        for node in self.scalars:
            name, *sides = self.binary(node) or ("",)
            for term, index in itertools.permutations(sides) if name == "add" else ():
                for loop in self.source.around(node):
                    match loop:
                        case ast.For(own, ast.Call(_, [count])) if self.text(own) == self.text(
                            index
                        ):
                            found.setdefault(self.text(term), []).append(self.text(count))
        return found

    @cached_property
    def quotients(self) -> list[ast.BinOp]:
        """Those of an index, that are whole numbers."""
        own = (
            n
            for n in self.scalars
            if isinstance(n, ast.BinOp) and isinstance(self.value(n), Symbol)
        )
        return [node for node in own if isinstance(node.op, ast.FloorDiv)]

    @cached_property
    def valid_lengths(self) -> list[tuple[ast.expr, ast.expr]]:
        """Each symbolic length in a valid shape, after the tile's length there."""
        found = []
        for given in map(self.values.arguments, self.calls("view", "reshape", "full")):
            lists = (given.get("shape") or given.get("size"), given.get("valid_shape"))
            tile, valid = (getattr(self.definition(n), "elts", ()) if n else () for n in lists)
            pairs = zip(tile, valid, strict=False)
            found += [(n, v) for n, v in pairs if isinstance(self.value(v), Symbol)]
        return found

    @cached_property
    def loads(self) -> dict[Any, ast.expr]:
        """Each view, slice, or call of a helper with one tensor and numbers; with that tensor."""
        found: dict[ast.expr, ast.expr] = {}
        for node in self.tensors:
            match node:
                case ast.Call(_, [first, _, *_]) if self.operands(node) == [first]:
                    found |= {node: first} if self.function(node) in ("view", "") else {}
                case ast.Subscript(tensor) if isinstance(self.value(tensor), Tensor):
                    found[node] = tensor
        return found

    def loads_beside(self, node: ast.expr) -> list[ast.expr]:
        """Those that could stand here too, the nearest first."""
        known, own = self.values.names(node).keys(), set(ast.walk(node))
        others = (n for n in self.loads if self.names_in(n) <= known and n not in own)
        return sorted(others, key=lambda other: abs(other.lineno - node.lineno))

    @cached_property
    def rescales(self) -> set[str]:
        """What rescales one carried state must often rescale the others too."""
        products = (b[1:] for b in map(self.binary, self.tensors) if b and b[0] == "mul")
        return {
            factor.id
            for sides in products
            for state, factor in itertools.permutations(sides)
            if isinstance(factor, ast.Name) and self.is_state(state)
        }

    def unary_helpers(self, node: ast.AST) -> list[ast.FunctionDef]:
        """The author's functions in its file that take one tensor."""
        return self._unary_helpers(self.source.files[node], self.library(node))

    def _helpers_in(self, file: str, library: str) -> list[ast.FunctionDef]:
        own = (
            function for function in self.source.functions(file) if library in names_in(function)
        )
        return [f for f in own if len(f.args.args) - len(f.args.defaults) == 1]

    def is_state(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and bool(self.stores_to(node.id))

    def is_written_to(self, name: str, node: ast.AST) -> bool:
        """Whether it is, or may be meant to be: it is scratch, an argument that is not read, or a
        state that is loaded before a loop."""
        for binding in self.values.flow.bindings(name, node):
            if isinstance(binding, ast.arg):
                return self.stores_to(name) != [] or not self.values.use_counts[binding]
            maker = next(self.values.flow.sources(binding), None)
            loop = next((n for n in self.source.around(node) if isinstance(n, ast.For)), None)
            is_state = maker in self.loads and loop and loop not in self.source.around(binding)
            is_scratch = called_name(maker) in ("tensor", "Tensor", "full", "zeros")
            return bool(self.stores_to(name) or is_scratch or is_state)
        return False

    def store_role(self, name: str, statement: ast.stmt) -> str:
        """Of a tensor that an edit stores to, beside this statement."""
        if not self.stores_to(name):
            return "never stored"
        is_here = any(name in self.stores_in(own) for own in self.source.block_of(statement))
        return "stored here" if is_here else "stored elsewhere"

    def output_role(self, name: str, statement: ast.stmt) -> str:
        """How the test has judged the argument that the name stands for. Empty for any other."""
        argument = self.values.parameter_behind(name, statement)
        return self.hints.outputs.get(argument.arg, "") if argument else ""

    def _stores_to(self, name: str) -> list[ast.stmt]:
        return [own for own in self.values.kernel_statements if name in self.stores_in(own)]

    def made_from(self, name: str, user: ast.stmt) -> set[str]:
        """The names that the statements read which bind it, or store to it."""
        makers = list(map(self.source.statement_of, self.values.flow.bindings(name, user)))
        makers += self.stores_to(name)
        return set[str]().union(*(self.reads_in(s) for s in makers if not hasattr(s, "body")))

    def _reduction_after(self, node: ast.AST) -> str:
        """The nearest that its values go into. Each wants another filler in the padding."""
        return next((self.function(call) for call, own in self._reduced if node in own), "none")

    @cached_property
    def _reduced(self) -> list[tuple[ast.Call, set[ast.AST]]]:
        calls = self.calls("amax", "softmax", "sum", "matmul")
        found = [
            (c, set(upstream(list[ast.AST](self.operands(c)), self.values.flow.sources)))
            for c in calls
        ]
        return sorted(found, key=lambda pair: len(pair[1]))

    def balance(self, name: str) -> str:
        """Which side has more steps of this name."""
        ours, theirs = self._step_counts[name], self.hints.step_counts[name]
        return "too few" if ours < theirs else "too many" if ours > theirs else "as many"

    @cached_property
    def _step_counts(self) -> Counter[str]:
        return Counter(b[0] if (b := self.binary(n)) else self.function(n) for n in self.tensors)

    def _reads_in(self, statement: ast.stmt) -> set[str]:
        names = (n for n in own_parts(statement) if isinstance(n, ast.Name))
        return {name.id for name in names if self.values.reads_values(name)}

    def _stores_in(self, statement: ast.stmt) -> set[str]:
        """The names of the tensors that it writes into."""
        names = (n for n in own_parts(statement) if isinstance(n, ast.Name) and not _is_target(n))
        tensors = (n for n in names if isinstance(self.value(n), Tensor))
        written = (n for n in tensors if getattr(self.parent[n], "attr", "move") == "move")
        return {name.id for name in written if not self.values.reads_values(name)}

    def _twins(self, node: ast.expr) -> list[ast.expr]:
        """The same part of a list in the statements that follow, as long as they have it."""
        statement, found = self.source.statement_of(node), list[ast.expr]()
        if any(isinstance(outer, ast.List) for outer in self.source.around(node)):
            place = list(ast.walk(statement)).index(node)
            for later in self.source.after(statement):
                twin = next(iter(list(ast.walk(later))[place:]), None)
                if not isinstance(twin, ast.expr) or self.text(twin) != self.text(node):
                    break
                found.append(twin)
        return found

    def _counterparts(self, node: ast.AST, name: str = "") -> set[Hashable]:
        """The keys of the reference's values that this expression may give, or this name there."""
        flow = self.values.flow
        pending: list[ast.AST] = [*flow.bindings(name, node)] if name else [node]
        found: set[Hashable] = set()
        for part in pending:
            own = (Line(self.source.files[part], number) for number in lines_of(part))
            if isinstance(part, ast.arg):
                found |= self.hints.of_argument(part.arg)
            elif not isinstance(part, ast.Name):
                found = found.union(*(self.hints.at_line.get(line, ()) for line in own))
            if isinstance(part, ast.Name | ast.arg) or (
                isinstance(part, ast.Call) and flow.callees(part)
            ):
                pending += (inner for inner in flow.sources(part) if inner not in pending)
        return found

    def _library(self, node: ast.AST) -> str:
        """What the language is called there."""
        own = Library(self.values.library)
        return next((n for n, v in self.values.names(node).items() if v == own), own.name)

    def spelled_step(self, node: ast.AST, name: str, left: str, right: str) -> str:
        """With an operator, or with a function where the lines around it have those."""
        function = self.source.function_of(node)
        if name in SIGNS and self._functions_over_operators.get(function, 0) <= 0:
            return filled(f"_a {SIGNS[name]} _b", _a=left, _b=right)
        return f"{self.library(node)}.{name}({left}, {right})"

    @cached_property
    def _functions_over_operators(self) -> Counter[ast.AST | None]:
        balance: Counter[ast.AST | None] = Counter()
        for node in filter(self.binary, self.tensors):
            balance[self.source.function_of(node)] += 1 if isinstance(node, ast.Call) else -1
        return balance

    def spelled_dtype(self, node: ast.AST, dtype: DType) -> str:
        member = f"DT_{dtype.name.upper().replace('_', '')}"
        own = self.named(node, lambda value: isinstance(value, Member) and value.name == member)
        return next((name for name, _ in own if self.used[name]), f"{self.library(node)}.{member}")

    def _spelled_length(self, node: ast.AST, length: int, valid: Symbol | None = None) -> str:
        """Of a tile's axis: as a shape has it, and the one that goes with this valid length first.

        Two names may have one value by chance.
        """
        known = self.values.names(node).keys()
        own = [n for n in self.expressions if self.value(n) == length and self.is_shape(n)]
        whole = (
            n for n in own if isinstance(self.parent[n], ast.List) and self.names_in(n) <= known
        )
        texts = [self.text(n) for n in sorted(whole, key=lambda n: abs(n.lineno - node.lineno))]  # type: ignore[attr-defined]
        paired = {self.text(n) for n, other in self.valid_lengths if self.value(other) == valid}
        others = {self.text(n) for n, _ in self.valid_lengths} - paired
        texts.sort(key=lambda text: (text not in paired, text in others))
        return texts[0] if texts else self.spelled_number(node, length)

    def _spelled_number(self, node: ast.AST, number: float) -> str:
        """By a name if there is one, or as a short literal. Empty if nobody would type it."""
        if math.isinf(number):
            return 'float("-inf")' if number < 0 else 'float("inf")'
        named = [pair for pair in self.named(node, is_number) if pair[1]]
        theirs = [pair for pair in named if pair[0].rpartition(".")[2] in self.hints.names]
        named.sort(key=lambda pair: pair not in theirs)
        digits = len(f"{abs(number):e}".partition("e")[0].rstrip("0")) - 1
        is_short, is_literal = float(f"{number:e}") == number, abs(number) in self.hints.literals
        is_round = is_short and (is_literal or digits <= _ROUND_DIGITS or not number % 1)
        is_computed = number in self.hints.numbers and not is_literal
        is_typed = is_round and not (is_computed and number % 1)
        for form, function in list(_FORMS.items())[: 2 if is_typed else None]:
            names = [
                name
                for name, value in (named if abs(number) not in (0, 1) else ())
                if not is_round or type(value) in (float, type(number)) or (name, value) in theirs
                if math.isclose(function(value), number, rel_tol=1e-12)
            ]
            if names:
                return filled(form, _x=self._nearest(self.source.statement_of(node), tuple(names)))
        for (a, first), (b, second) in itertools.combinations(sorted(theirs), 2):
            if first * second == number and 1 not in (first, second):
                return f"{a} * {b}"
        if isinstance(number, int):
            return str(number)
        text = setting(number) if is_short else ""
        return f"{text}.0" if text.lstrip("-").isdecimal() else text

    def _nearest_of(self, statement: ast.stmt, names: tuple[str, ...]) -> str:
        """Of names with one value, the nearest that goes into it, or into its operands' shapes."""
        if sum(bool(self.used[name]) or name in self._declared for name in names) > 1:
            for node in upstream(list[ast.AST]([statement]), self.values.flow.sources):
                declared = getattr(node, "annotation", None)
                for part in ast.walk(declared) if declared else [node]:
                    if isinstance(part, ast.Name | ast.Attribute) and self.text(part) in names:
                        return self.text(part)
        return names[0]

    @cached_property
    def _declared(self) -> str:
        """The signatures of the kernel and its helpers."""
        functions = {self.source.function_of(own) for own in self.values.kernel_statements}
        return " ".join(ast.unparse(function.args) for function in functions if function)

    def _spelled_near(self, statement: ast.stmt, number: float) -> list[str]:
        """What the author can write for a number that is only measured."""
        named = [(name, value) for name, value in self.named(statement, is_number) if value]
        values = {self.spelled_number(statement, n): n for n in self.hints.numbers}
        for form, function in _FORMS.items():
            values |= {filled(form, _x=name): function(value) for name, value in named}
        # A ratio with an argument that is in use would only cancel that.
        free = [
            p for p in named if not (self.used[p[0]] and self.values.is_passed(p[0], statement))
        ]
        for (a, first), (b, second) in itertools.permutations(free[:_MAX_JOINED], 2):
            values |= {f"{a} / {b}": first / second, f"{min(a, b)} * {max(a, b)}": first * second}
        near = (text for text, n in values.items() if math.isclose(n, number, rel_tol=_MEASURED))
        return sorted(filter(None, near), key=lambda text: text.count(" "))[:_MAX_NEAR]


def words_in(name: str) -> set[str]:
    return {word.removesuffix("s") for word in name.split("_")}


def nth(place: int) -> str:
    """A candidate's place among its like, coarsely."""
    return "first" if place == 0 else "early" if place < 3 else "late"


def _is_target(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)
