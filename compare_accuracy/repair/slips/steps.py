"""Steps that are left out, that are one too many, or that are in the wrong order."""

import ast
import itertools
from collections.abc import Iterator

from ..edits import Edit, parse_template
from ..sketch.expressions import EvaluatedExpr
from ..sketch.values import Symbolic, Tensor
from .constants import reference_numbers, spelled
from .context import Context, is_number, rebuilt, slip

_WITH_TENSOR = {"_x * _y": 0, "_x + _y": 0, "_x / _y": 0.1, "_x - _y": 0.1}
_FUNCTIONS = {
    **{
        name: f"{{0}}.{name}(_x)"
        for name in ["abs", "relu", "sqrt", "rsqrt", "exp", "log", "sigmoid", "tanh", "round"]
    },
    "neg": "{0}.neg(_x)",
    "reciprocal": "{0}.reciprocal(_x)",
    "pow": "_x * _x",
    "silu": "_x * {0}.sigmoid(_x)",
}
"""By torch's name."""
_WITH_NUMBER = {"mul": "_x * _y", "div": "_x / _y", "add": "_x + _y", "sub": "_x - _y"}
_RESCALE = -0.9
_MASKED = ("0.0", "-1e30")


@slip
def extra_step(context: Context) -> Iterator[Edit]:
    for known in context.tensors:
        for operand in context.operands(known.node):
            for kept in (operand, *context.operands(operand)):
                if context.value(kept).variable.tile == known.value.variable.tile:
                    yield Edit({known.node: parse_template("_x", _x=kept)}, 1.1)


@slip
def swapped_steps(context: Context) -> Iterator[Edit]:
    """Two steps in a row, in one expression or in two statements."""
    for known in context.tensors:
        outer = known.node
        for link in context.operands(outer):
            inner = context.definition(link) if isinstance(link, ast.Name) else link
            for core in context.operands(inner) if inner else ():
                if inner is None:
                    continue
                first = rebuilt(outer, {link: parse_template("_x", _x=core)})
                if inner is link:
                    yield Edit({outer: rebuilt(inner, {core: first})}, 1.4)
                else:
                    second = rebuilt(inner, {core: parse_template("_x", _x=link)})
                    yield Edit({inner: first, outer: second}, 1.8)


def _places(context: Context) -> Iterator[tuple[EvaluatedExpr, float]]:
    """Where a step can be put in, each with how unusual that is."""
    for known in context.tensors:
        node, parent = known.node, context.sources.parents[known.node]
        is_written_to = isinstance(parent, ast.Call) and parent.args[2:] == [node]
        is_viewed = context.pypto_function(parent) == "view" or isinstance(parent, ast.Subscript)
        if (
            is_written_to
            or is_viewed
            or context.pypto_function(node) in ("tensor", "Tensor", "full")
        ):
            continue
        is_whole = isinstance(parent, ast.Assign | ast.Return)
        is_renamed = isinstance(node, ast.Name) or context.pypto_function(node) == "clone"
        if is_renamed and is_whole:
            yield known, -0.4  # What is left of a statement that did something.
        elif not (
            isinstance(node, ast.Name) and context.loads[node.id] == 1 and context.definition(node)
        ):
            yield known, 0 if is_whole else 0.1


@slip
def missing_operand(context: Context) -> Iterator[Edit]:
    """A factor, a term, a running maximum or a mask."""
    library, factors = context.library, _factors_of_states(context)
    for known, cost in _places(context):
        dtype = known.value.variable.dtype
        for name, tensor in context.named(known, lambda value: isinstance(value, Tensor)):
            for text, effort in _fitting(context, known, name, tensor):
                total = cost + effort + (2 if context.loads[name] else 1)
                if tensor.variable.dtype.kind == "bool":
                    templates = {f"{library}.where(_y, _x, {filler})": 0.0 for filler in _MASKED}
                else:
                    if tensor.variable.dtype is not dtype:
                        text = f"{library}.cast({text}, {context.dtype_text(dtype)})"
                    templates = {f"{library}.{n}(_x, _y)": 0.2 for n in ("maximum", "minimum")}
                    templates |= _WITH_TENSOR
                    if known.value.is_declared and name in factors:
                        templates["_x * _y"] = _RESCALE
                for template, rarity in templates.items():
                    yield Edit(
                        {known.node: parse_template(template, _x=known.node, _y=text)},
                        total + rarity,
                    )
    for known, cost in _places(context):  # A lookup in one tensor with the indices from another.
        if isinstance(known.node, ast.Name) and cost < 0:
            tensors = context.named(known, lambda value: isinstance(value, Tensor))
            indices = [name for name, tensor in tensors if tensor.variable.dtype.kind == "int"]
            for text in (f"{library}.gather({a}, 1, {b})" for b in indices for a, _ in tensors):
                yield Edit({known.node: parse_template(text)}, 2)


def _factors_of_states(context: Context) -> set[str]:
    """What rescales one carried state must often rescale the others too."""
    products = (
        k.node
        for k in context.tensors
        if isinstance(getattr(k.node, "op", 0), ast.Mult) or context.pypto_function(k.node) == "mul"
    )
    return {
        factor.id
        for product in products
        for state, factor in itertools.permutations(context.operands(product), 2)
        if isinstance(factor, ast.Name) and context.value(state).is_declared
    }


def _fitting(
    context: Context, known: EvaluatedExpr, name: str, tensor: Tensor
) -> Iterator[tuple[str, float]]:
    """Ways to write the tensor, or a part of it, so that it broadcasts to this expression."""
    library, wanted, tile = context.library, known.value.variable.tile, tensor.variable.tile
    if len(tile) == len(wanted) and all(n in (1, m) for n, m in zip(tile, wanted, strict=True)):
        yield name, 0
    elif tile == wanted[-1:]:
        lengths = [*["1"] * (len(wanted) - 1), f"{name}.shape[0]"]
        yield f"{library}.reshape({name}, [{', '.join(lengths)}])", 0.1
    if context.loads[name] or len(tile) != len(wanted):
        return
    for call, view in context.calls("view"):
        source = context.value(call.args[0]) if call.args else None
        if isinstance(source, Tensor) and isinstance(view.value, Tensor) and len(call.args) == 3:
            text = context.sources.segment(call)
            if source.variable.tile == tile and view.value.variable.tile == wanted:
                yield text.replace(context.sources.segment(call.args[0]), name, 1), 0.2
    if len(tile) == 2 and tile[1] == 1:  # One number for each iteration.
        for index, _ in context.named(known, lambda v: isinstance(v, Symbolic) and bool(v.bounds)):
            one = f"{library}.view({name}, [1, 1], [{index}, 0])"
            yield f"{library}.expand_clone({one}, [1, {spelled(context, known, wanted[1])}])", 0.3


@slip
def missing_constant(context: Context) -> Iterator[Edit]:
    """A scale, an epsilon or a clamp: one that the reference has, or a constant that is unused."""
    library = context.library
    for known, cost in _places(context):
        if known.value.variable.dtype.kind != "float":
            continue
        for step, rarity in reference_numbers(context):
            texts = [spelled(context, known, number) for number in step.scalars]
            if step.op in _WITH_NUMBER and texts[0]:
                template = _WITH_NUMBER[step.op].replace("_y", f"({texts[0]})")
                yield Edit({known.node: parse_template(template, _x=known.node)}, cost + rarity)
            elif step.op.startswith(("clamp", "hardtanh")) and all(texts):
                names = ("clip",) if len(texts) == 2 else ("maximum", "minimum")
                for template in (f"{library}.{name}(_x, {', '.join(texts)})" for name in names):
                    yield Edit({known.node: parse_template(template, _x=known.node)}, cost + rarity)
        for name, _ in context.named(known, lambda value: type(value) is float):
            for template in list(_WITH_NUMBER.values())[:3]:
                edit = {known.node: parse_template(template, _x=known.node, _y=name)}
                yield Edit(edit, cost + (2.6 if context.loads[name] else 1.8))
        for name, _ in context.named(known, is_number) if cost < 0 else ():
            yield Edit({known.node: parse_template("_x / _y", _x=known.node, _y=name)}, 2.6)


@slip
def missing_function(context: Context) -> Iterator[Edit]:
    """One that the reference calls. A sign can be lost without that."""
    costs = {"neg": 2.2} | {step.op: 2.0 for step in context.hints.steps}
    costs |= {step.op: 1.05 for step in context.hints.left_out}
    for known, cost in _places(context):
        for name in (
            sorted(costs.keys() & _FUNCTIONS.keys())
            if known.value.variable.dtype.kind == "float"
            else ()
        ):
            template = _FUNCTIONS[name].format(context.library)
            yield Edit({known.node: parse_template(template, _x=known.node)}, cost + costs[name])


@slip
def missing_guard(context: Context) -> Iterator[Edit]:
    """Where all is masked, a maximum is -inf and a sum is 0. Either makes a NaN of what uses it."""
    guards: dict[type, list[Edit]] = {ast.Sub: [], ast.Div: []}
    for known in context.tensors if context.hints.has_nan else ():
        node = known.node
        if isinstance(node, ast.BinOp) and type(node.op) in guards:
            is_named = isinstance(node.right, ast.Name)
            guarded = context.definition(node.right) if is_named else node.right  # type: ignore[arg-type]
            if guarded and isinstance(context.value(guarded), Tensor):
                least = "-1e30" if isinstance(node.op, ast.Sub) else "1e-30"
                new = parse_template(f"{context.library}.maximum(_x, {least})", _x=guarded)
                guards[type(node.op)].append(Edit({guarded: new}, 1))
    yield from itertools.chain(*guards.values())
    yield from (first.joined(second) for first, second in itertools.product(*guards.values()))
