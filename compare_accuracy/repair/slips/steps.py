"""Steps that are left out, that are one too many, or that are in the wrong order."""

import ast
import itertools
from collections.abc import Iterator

from ...source.nodes import names_in, own_parts
from ..edits import filled, followed_by, indent_of, moved, preceded_by
from ..values import Symbol, Tensor, is_number
from .context import Context, Proposal, nth, slip

_WITH_TENSOR = ("mul", "add", "div", "sub", "maximum", "minimum")
_COMMON = ("neg", "abs", "exp", "sqrt", "rsqrt", "sigmoid", "log")
_PADDING = {"zeros": "0.0", "a mask": 'float("-inf")'}
_ENDS = ("at a bare copy", "at a bare store", "at a constant", "at the end")
_MAX_BORROWED, _MAX_PASSED = 6, 4
_MAX_REPEATED = 30
"""Nobody types a longer expression twice."""


@slip("step")
def extra_step(context: Context) -> Iterator[Proposal]:
    for node in context.tensors:
        for operand in context.operands(node):
            for kept in (operand, *context.operands(operand)):
                if context.value(kept) == context.value(node):
                    yield {node: context.text(kept)}, "one" if kept is operand else "two"


@slip("step")
def swapped_steps(context: Context) -> Iterator[Proposal]:
    """Two steps in a row, in one expression or in two statements."""
    for outer in context.tensors:
        for link in context.operands(outer):
            inner = context.definition(link)
            for core in context.operands(inner):
                first = context.with_parts(outer, {link: context.text(core)})
                if inner is link:
                    yield {outer: context.with_parts(inner, {core: first})}, "in one statement"
                else:
                    second = context.with_parts(inner, {core: context.text(link)})
                    yield {inner: first, outer: second}, "in two"


def _places(context: Context, *, at_any_use: bool = False) -> Iterator[tuple[ast.expr, str]]:
    """Where a step can be put in. A name that is used once gets most where it is bound."""
    for node in context.tensors:
        parent, function = context.parent[node], context.function(node)
        is_viewed = context.function(parent) == "view" or isinstance(parent, ast.Subscript)
        is_whole = isinstance(parent, ast.Assign | ast.Return)
        if is_viewed or function in ("tensor", "Tensor") or (function == "full" and not is_whole):
            continue
        if is_whole and (isinstance(node, ast.Name) or function == "clone"):
            is_stored = context.stores_in(context.source.statement_of(node))
            yield node, "at a bare store" if is_stored else "at a bare copy"
        elif function == "full":
            yield node, "at a constant"
        elif not isinstance(node, ast.Name):
            yield node, "at the end" if is_whole else "inside"
        elif context.definition(node) is node or context.use_count(node) > 1:
            yield node, "at a use"
        elif at_any_use:
            yield node, "at its one use"


def _fits_earlier(context: Context, node: ast.expr, place: str, operand: str) -> bool:
    """Whether a step with it is proposed where the name is bound, too."""
    if place != "at its one use":
        return False
    return not operand or operand in context.values.names(context.definition(node))


@slip("step")
def missing_operand(context: Context) -> Iterator[Proposal]:
    """A factor, a term, a running maximum or a mask."""
    for node, place in _places(context, at_any_use=True):
        library, own, dtype = context.library(node), context.text(node), context.value(node).dtype
        for text, tensor, how, name in _operands_for(context, node):
            if _fits_earlier(context, node, place, name):
                continue
            if tensor.dtype.kind == "bool":
                for filler in ("0.0", "-1e30"):
                    yield {node: f"{library}.where({text}, {own}, {filler})"}, f"{place}; mask"
                continue
            if tensor.dtype != dtype:
                text, how = (
                    f"{library}.cast({text}, {context.spelled_dtype(node, dtype)})",
                    f"{how} cast",
                )
            for step in _WITH_TENSOR:
                keys = context.counterparts(node), context.counterparts(node, name)
                is_shown = name and context.hints.lacks(step, *keys)
                is_rescale = step == "mul" and name in context.rescales and context.is_state(node)
                kind = "as the reference" if is_shown else "a rescale" if is_rescale else step
                yield {node: context.spelled_step(node, step, own, text)}, f"{place}; {kind}; {how}"


@slip("step")
def missing_product(context: Context) -> Iterator[Proposal]:
    """A term whose factor lies unused, as the sine's does if half of a rotation is left out."""
    for node in (node for node, place in _float_places(context) if place == "at the end"):
        own, wanted = context.text(node), context.value(node)
        named = context.named(node, lambda value: isinstance(value, Tensor))
        tensors = [
            (n, t) for n, t in named if t.dtype == wanted.dtype and _broadcasts(t, wanted.tile)
        ]
        idle = [name for name, _ in tensors if context.values.is_unused(name, node)]
        if not idle:
            continue
        names = [n for n, tensor in tensors if tensor == wanted and n in context.names_in(node)]
        helpers = context.unary_helpers(node)
        terms = dict.fromkeys(names, "a name")
        terms |= {f"{f.name}({name})": _use_of(context, f) for f in helpers for name in names}
        for (term, kind), factor, step in itertools.product(terms.items(), idle, ("add", "sub")):
            product = context.spelled_step(node, "mul", term, factor)
            yield {node: context.spelled_step(node, step, own, product)}, f"{step}; {kind}"


@slip("step")
def missing_decay(context: Context) -> Iterator[Proposal]:
    """A factor that is at hand only as its logarithm."""
    logarithms = {n for call in context.calls("exp") for n in context.names_in(call)}
    for node, place in _float_places(context, at_any_use=True) if logarithms else ():
        own, wanted = context.text(node), context.value(node)
        for name, tensor in context.named(node, lambda value: isinstance(value, Tensor)):
            is_fit = tensor.dtype == wanted.dtype and _broadcasts(tensor, wanted.tile)
            is_fit &= not _fits_earlier(context, node, place, name)
            if (
                is_fit
                and name != own
                and (name in logarithms or context.values.is_unused(name, node))
            ):
                factor = f"{context.library(node)}.exp({name})"
                yield {node: context.spelled_step(node, "mul", own, factor)}, place


def _operands_for(context: Context, node: ast.expr) -> Iterator[tuple[str, Tensor, str, str]]:
    """Ways to write a tensor, or a part of one, so that it broadcasts to this expression. Each
    comes with what it gives, how it is made, and the name that it is made from."""
    library, wanted = context.library(node), context.value(node).tile
    named = context.named(node, lambda value: isinstance(value, Tensor))
    loads = context.loads_beside(node)
    fitting = [(name, tensor) for name, tensor in named if _broadcasts(tensor, wanted)]
    for at, (name, tensor) in enumerate(fitting):
        yield name, tensor, "itself" if name == context.text(node) else nth(at // 2), name
    for name, tensor in named:
        if tensor.tile == wanted[-1:] != wanted:
            lengths = [*["1"] * (len(wanted) - 1), f"{name}.shape[0]"]
            yield f"{library}.reshape({name}, [{', '.join(lengths)}])", tensor, "reshaped", name
        if not context.values.is_unused(name, node) or len(tensor.tile) != len(wanted):
            continue
        for view, source in ((view, context.loads[view]) for view in loads):
            if context.value(source).tile == tensor.tile and context.value(view).tile == wanted:
                yield context.with_parts(view, {source: name}), tensor, "viewed", name
        for index in context.indices(node) if tensor.tile[1:] == (1,) else ():
            one, width = (
                f"{library}.view({name}, [1, 1], [{index}, 0])",
                context.spelled_length(node, wanted[1]),
            )
            yield f"{library}.expand_clone({one}, [1, {width}])", tensor, "one element", name
    for view in loads[:_MAX_BORROWED]:  # As a line nearby loads it, or its neighbour.
        tensor = context.value(view)
        if _broadcasts(tensor, wanted) and view not in context.source.around(node):
            yield context.text(view), tensor, "borrowed", ""
            last = getattr(view, "args", [view])[-1]
            last = last.elts[-1] if isinstance(last, ast.List) else last
            if isinstance(last, ast.Constant) and type(last.value) is int:
                yield context.with_parts(view, {last: str(last.value + 1)}), tensor, "next", ""


def _broadcasts(tensor: Tensor, wanted: tuple[int, ...]) -> bool:
    lengths = zip(tensor.tile, wanted, strict=False)
    return len(tensor.tile) == len(wanted) and all(n in (1, m) for n, m in lengths)


def _float_places(context: Context, *, at_any_use: bool = False) -> Iterator[tuple[ast.expr, str]]:
    places = _places(context, at_any_use=at_any_use)
    return ((node, place) for node, place in places if context.value(node).dtype.kind == "float")


@slip("step")
def missing_steps(context: Context) -> Iterator[Proposal]:
    """A scale, an epsilon, a clamp, a function, or several in a row, as the reference has them."""
    hints = context.hints
    for node, place in _float_places(context, at_any_use=True):
        keys, own = context.counterparts(node), context.text(node)
        for chain in hints.chains:
            follows, is_lacking = chain.start in keys, chain.end not in hints.matched
            is_left_out = chain.end in hints.left_out
            is_typed = chain.template.count("_x") == 1 or len(own) <= _MAX_REPEATED
            if not (is_typed and (follows or (is_lacking and chain.length == 1) or is_left_out)):
                continue
            spelled = (context.spelled_number(node, number) for number in chain.numbers)
            numbers = {f"_n{at}": text for at, text in enumerate(spelled)}
            if all(numbers.values()):
                text = filled(chain.template, _x=own, _p=context.library(node), **numbers)
                why = "left out" if is_left_out else "lacking" if is_lacking else "present"
                count = "one" if chain.length == 1 else "several"
                yield (
                    {node: text},
                    f"{place}; {'follows' if follows else 'elsewhere'}, {why}; {count}",
                )


@slip("step")
def missing_function(context: Context) -> Iterator[Proposal]:
    for node, place in _float_places(context):
        for name in _COMMON:
            text = f"{context.library(node)}.{name}({context.text(node)})"
            yield {node: text}, f"{place}; {name}; {context.balance(name)}"


@slip("step")
def missing_number(context: Context) -> Iterator[Proposal]:
    """One that is at hand, or the factor by which a line is off."""
    for node, place in _float_places(context):
        found = [("add", "1.0", "one")] * (place in _ENDS)
        for factor in context.hints.factors if place != "inside" else ():
            for step, number in (("div", factor), ("mul", 1 / factor)):
                texts = context.spelled_near(context.source.statement_of(node), number)[:1]
                found += ((step, text, "as measured") for text in texts if "1.0 /" not in text)
        for name, value in context.named(node, is_number):
            is_unused = context.values.is_unused(name, node)
            if is_unused or (type(value) is float and not context.used[name]):
                found += ((step, name, f"{step}, unused") for step in ("mul", "add", "div"))
            elif type(value) is float:
                found.append(("mul", name, "used"))
        for step, text, kind in found:
            yield (
                {node: context.spelled_step(node, step, context.text(node), text)},
                f"{place}; {kind}",
            )


@slip("step")
def sum_for_mean(context: Context) -> Iterator[Proposal]:
    """Its length is asked of the tensor, as a helper may be called with several."""
    for call in context.calls("sum"):
        given = context.values.arguments(call)
        tensors = (n for part in context.operands(call)[:1] for n in ast.walk(part))
        shaped = (n for n in tensors if isinstance(n, ast.Name) and n in context.tensors)
        if (tensor := next(shaped, None)) and (axis := given.get("dim")):
            length = f"{tensor.id}.shape[{context.text(axis)}]"
            text = context.spelled_step(call, "div", context.text(call), length)
            yield {call: text}, context.balance("mean")


@slip("step")
def missing_helper(context: Context) -> Iterator[Proposal]:
    """A function of the author's own that takes one tensor, such as a norm or a row's mean."""
    for node, place in _places(context):
        for function in context.unary_helpers(node):
            if function is not context.source.function_of(node):
                text = f"{function.name}({(own := context.text(node))})"
                use = _use_of(context, function)
                yield {node: text}, f"{place}; {use}"
                for step in ("sub", "mul", "div") if isinstance(node, ast.Name) else ():
                    change = {node: context.spelled_step(node, step, own, text)}
                    yield change, f"{place}; {use}; as an operand"


def _use_of(context: Context, helper: ast.FunctionDef) -> str:
    return "used" if context.used[helper.name] else "unused"


@slip("step")
def misplaced_statement(context: Context) -> Iterator[Proposal]:
    """On the wrong side of a loop's head or of its end, or an update that comes too early."""
    source = context.source
    for statement in context.values.kernel_statements:
        is_tensor = any(isinstance(context.value(n), Tensor) for n in own_parts(statement))
        if hasattr(statement, "body") or not is_tensor or isinstance(statement, ast.Return):
            continue
        outer, later = context.parent[statement], source.after(statement)
        is_start = context.function(getattr(statement, "value", statement)) in ("full", "zeros")
        is_store = bool(context.stores_in(statement))
        if is_start and isinstance(outer, ast.For):
            text = moved(source, statement, outer)
            head = source.block_of(outer)[: source.block_of(outer).index(outer)][-1:]
            for before in head:
                yield {statement: "", before: followed_by(source, before, text)}, "out of a loop"
        for loop in [n for n in later if isinstance(n, ast.For)][:1] if is_start else ():
            text = preceded_by(source, loop.body[0], moved(source, statement, loop.body[0]))
            yield {statement: "", loop.body[0]: text}, "into a loop"
        match statement:
            case ast.Assign([ast.Name(name)], value) if name in names_in(value):
                is_store = True
        for at, other in enumerate(later[:_MAX_PASSED] if is_store else ()):
            if names_in(other) & names_in(getattr(statement, "targets", [statement])[0]):
                text = followed_by(source, other, context.text(statement))
                yield {statement: "", other: text}, f"later, {nth(at)}"


@slip("step")
def other_indent(context: Context) -> Iterator[Proposal]:
    """The last statement of a loop or a branch belongs after it, or the next one inside it."""
    source = context.source
    for outer in context.values.kernel_statements:
        if not isinstance(outer, ast.For | ast.If):
            continue
        block, kind = outer.orelse or outer.body, type(outer).__name__
        last = moved(source, block[-1], outer)
        if len(block) > 1:
            after = f"{context.text(block[-2])}\n{indent_of(source, outer)}{last}"
            yield {block[-1]: "", block[-2]: after}, f"out of {kind}"
        elif isinstance(outer, ast.If) and not outer.orelse:
            yield {outer: last}, "unguarded"
        for following in source.after(outer)[:1]:
            inner = followed_by(source, block[-1], moved(source, following, block[-1]))
            yield {following: "", block[-1]: inner}, f"into {kind}"


@slip("step")
def extra_condition(context: Context) -> Iterator[Proposal]:
    for node in context.expressions:
        if isinstance(node, ast.IfExp):
            yield from (({node: context.text(arm)}, "an arm") for arm in (node.body, node.orelse))
        elif isinstance(node, ast.BoolOp):
            yield from (({node: context.text(part)}, "a part") for part in node.values)


def _cut_views(context: Context, node: ast.expr) -> Iterator[str]:
    """Of all of it, each with a valid length that another tile of that length has."""
    library, own, tile = context.library(node), context.text(node), context.value(node).tile
    lengths = context.named(node, lambda value: isinstance(value, Symbol))
    valid = {(context.value(cut), context.value(whole)) for whole, cut in context.valid_lengths}
    for (name, value), axis in itertools.product(lengths, range(len(tile))):
        if (value, tile[axis]) in valid and tile[axis] > 1:
            shape = [context.spelled_length(node, length) for length in tile]
            shape[axis] = context.spelled_length(node, tile[axis], value)
            cut, zeros = [*shape[:axis], name, *shape[axis + 1 :]], ", ".join("0" * len(tile))
            lists = f"[{', '.join(shape)}], [{zeros}], valid_shape=[{', '.join(cut)}]"
            yield f"{library}.view({own}, {lists})"


@slip("index")
def lost_valid_shape(context: Context) -> Iterator[Proposal]:
    """An op makes a whole tile of a tail, and a view cuts it again."""
    for node, place in _places(context):
        if context.source.statement_of(node) in context.hints.losing_valid_shape:
            yield from (({node: view}, place) for view in _cut_views(context, node))


@slip("step")
def missing_mask(context: Context) -> Iterator[Proposal]:
    """Padding takes part, as it is neither cut off nor filled."""
    for node, place in _places(context):
        library, own, tile = context.library(node), context.text(node), context.value(node).tile
        views = list(_cut_views(context, node)) if place != "inside" else []
        yield from (({node: view}, f"cut; {place}") for view in views)
        texts = {own: "filled", **dict.fromkeys(views, "cut and filled")}
        for (text, how), (kind, value) in itertools.product(texts.items(), _PADDING.items()):
            if (len(tile) == 2 and context.valid_lengths) or text == own:
                yield (
                    {node: f'{library}.fillpad({text}, "constant", {value})'},
                    f"{how} with {kind}; {place}; {context.reduction_after(node)}, {kind}",
                )


@slip("step")
def missing_lookup(context: Context) -> Iterator[Proposal]:
    """In one tensor, with the indices from another."""
    for node, place in _places(context):
        tensors = context.named(node, lambda value: isinstance(value, Tensor))
        indices = [name for name, tensor in tensors if tensor.dtype.kind == "int"]
        for index, (name, _) in (
            itertools.product(indices, tensors) if place == "at a bare copy" else ()
        ):
            yield {node: f"{context.library(node)}.gather({name}, 1, {index})"}, ""


@slip("step")
def missing_guard(context: Context) -> Iterator[Proposal]:
    """Where all is masked, a maximum is -inf and a sum is 0. Either makes a NaN of what uses it."""
    guards: dict[str, list[dict[ast.AST, str]]] = {"sub": [], "div": []}
    for node in context.tensors if context.hints.has_nan else ():
        if (binary := context.binary(node)) and binary[0] in guards:
            guarded, least = (
                context.definition(binary[2]),
                "-1e30" if binary[0] == "sub" else "1e-30",
            )
            if isinstance(context.value(guarded), Tensor):
                text = f"{context.library(node)}.maximum({context.text(guarded)}, {least})"
                guards[binary[0]].append({guarded: text})
    yield from ((changes, "") for changes in itertools.chain(*guards.values()))
    yield from ((first | second, "both") for first, second in itertools.product(*guards.values()))
