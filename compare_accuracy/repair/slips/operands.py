"""Steps that are left out, and that take another tensor."""

import ast
import itertools
from collections.abc import Collection, Iterator

from ...tensors.dtypes import DType
from ..values import Tensor
from .context import Context, Proposal, nth, slip
from .places import ENDS, float_places, places_of

_WITH_TENSOR = ("mul", "add", "div", "sub", "maximum", "minimum")
_LOGARITHMS = ("log", "log1p")
_MAX_BORROWED, _MAX_NEAR = 6, 4


@slip("step")
def missing_operand(context: Context) -> Iterator[Proposal]:
    """A factor, a term, a running maximum or a mask."""
    for node, place in places_of(context, at_any_use=True):
        library, own, dtype = context.library(node), context.text(node), context.value(node).dtype
        for text, tensor, how, name in operands_for(context, node):
            if _fits_earlier(context, node, place, name):
                continue
            if tensor.dtype.kind == "bool":
                for filler in ("0.0", "-1e30"):
                    yield {node: f"{library}.where({text}, {own}, {filler})"}, f"{place}; mask"
                continue
            if tensor.dtype != dtype:
                text, how = cast_to(context, node, text, tensor, dtype), f"{how} cast"
            for step in _WITH_TENSOR:
                keys = context.counterparts(node), context.counterparts(node, name)
                is_shown = name and context.hints.lacks(step, *keys)
                is_rescale = step == "mul" and name in context.rescales and context.is_state(node)
                kind = "as the reference" if is_shown else "a rescale" if is_rescale else step
                yield {node: context.spelled_step(node, step, own, text)}, f"{place}; {kind}; {how}"


def _fits_earlier(context: Context, node: ast.expr, place: str, operand: str) -> bool:
    """Whether a step with it is proposed where the name is bound, too."""
    if place != "at its one use":
        return False
    return not operand or operand in context.values.names(context.definition(node))


@slip("step")
def missing_product(context: Context) -> Iterator[Proposal]:
    """A term of two factors, as the sine's is if half of a rotation is left out."""
    for node, _ in (pair for pair in float_places(context) if pair[1] in ENDS):
        own, wanted, tensors = context.text(node), context.value(node), _near(context, node)
        numbers = _floats(context, node)
        names = [n for n in tensors if tensors[n] == wanted and n in context.names_in(node)]
        terms = dict.fromkeys(list(tensors)[:_MAX_NEAR], "another name")
        terms |= dict.fromkeys(names, "a name") | dict.fromkeys(numbers, "a number")
        helpers = context.unary_helpers(node)
        terms |= {f"{f.name}({name})": use_of(context, f) for f in helpers for name in names}
        factors = _factors(context, node, tensors, numbers)
        for (term, kind), (factor, why) in itertools.product(terms.items(), factors):
            sides = sorted((term, factor), key=lambda s: s in numbers or s.startswith("1 - "))
            if term != factor and sides[0] not in numbers:
                texts = (
                    cast_to(context, node, s, tensors.get(s, wanted), wanted.dtype) for s in sides
                )
                product = context.spelled_step(node, "mul", *texts)
                for step in ("add", "sub"):
                    yield (
                        {node: context.spelled_step(node, step, own, product)},
                        f"{step}; {kind}{why}",
                    )


def _factors(
    context: Context, node: ast.expr, tensors: Collection[str], numbers: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Those that lie unused. Beside another product: its counterweight, or a name nearby."""
    yield from ((name, "") for name in tensors if context.values.is_unused(name, node))
    yield from ((name, "") for name in numbers if not context.used[name])
    step, *sides = context.binary(node) or ("",)
    if step == "mul":
        weights = (text for text in map(context.text, sides) if text in numbers)
        yield from ((f"1 - {weight}", "; counterweight") for weight in weights)
        others = [name for name in tensors if name not in context.names_in(node)]
        yield from ((name, "; in use") for name in others[:_MAX_NEAR])


@slip("step")
def missing_use(context: Context) -> Iterator[Proposal]:
    """A result lies unused, as a variance does if nothing is divided by its root."""
    for node, place in (pair for pair in float_places(context) if pair[1] in ENDS):
        library, wanted, tensors = context.library(node), context.value(node), _near(context, node)
        small = [name for name in _floats(context, node) if "eps" in name.lower()]
        for name, tensor in tensors.items():
            if tensor.dtype != wanted.dtype or not context.values.is_unused(name, node):
                continue
            shifted = [context.spelled_step(node, "add", name, eps) for eps in small]
            found = [("div", f"{library}.sqrt({x})", "root") for x in shifted or [name]]
            found += ((s, f"{library}.{f}({name})", f) for s in ("add", "sub") for f in _LOGARITHMS)
            found.append(("mul", f"{library}.sum({name}, -1, True)", "sum"))
            for other in (n for n in list(tensors)[:_MAX_NEAR] if n != name):
                found.append(("mul", context.spelled_step(node, "sub", name, other), "difference"))
            for step, text, kind in found:
                change = {node: context.spelled_step(node, step, context.text(node), text)}
                yield change, f"{place}; {kind}"


def _near(context: Context, node: ast.expr) -> dict[str, Tensor]:
    """The float tensors that broadcast to it, the likeliest first."""
    named = context.named(node, lambda v: isinstance(v, Tensor) and v.dtype.kind == "float")
    return {name: t for name, t in named if _broadcasts(t, context.value(node).tile)}


def _floats(context: Context, node: ast.expr) -> list[str]:
    return [name for name, _ in context.named(node, lambda v: type(v) is float)][:_MAX_BORROWED]


@slip("step")
def missing_decay(context: Context) -> Iterator[Proposal]:
    """A factor that is at hand only as its logarithm."""
    logarithms = {n for call in context.calls("exp") for n in context.names_in(call)}
    for node, place in float_places(context, at_any_use=True) if logarithms else ():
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
                if place in ENDS:
                    yield {node: context.spelled_step(node, "div", own, factor)}, f"{place}; div"


@slip("step")
def missing_lookup(context: Context) -> Iterator[Proposal]:
    """In one tensor, with the indices from another."""
    for node, place in places_of(context):
        tensors = context.named(node, lambda value: isinstance(value, Tensor))
        indices = [name for name, tensor in tensors if tensor.dtype.kind == "int"]
        for index, (name, _) in (
            itertools.product(indices, tensors) if place == "at a bare copy" else ()
        ):
            yield {node: f"{context.library(node)}.gather({name}, 1, {index})"}, ""


def operands_for(context: Context, node: ast.expr) -> Iterator[tuple[str, Tensor, str, str]]:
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
        for view in (*filter(context.loads.__contains__, ast.walk(node)), *loads):
            source, part = context.loads[view], context.value(view)
            if context.value(source).tile == tensor.tile and _broadcasts(part, wanted):
                like = tensor if context.function(view) or isinstance(view, ast.Subscript) else part
                yield context.with_parts(view, {source: name}), like, "viewed", name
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


def cast_to(context: Context, node: ast.expr, text: str, tensor: Tensor, dtype: DType) -> str:
    if tensor.dtype == dtype:
        return text
    return f"{context.library(node)}.cast({text}, {context.spelled_dtype(node, dtype)})"


def use_of(context: Context, helper: ast.FunctionDef) -> str:
    return "used" if context.used[helper.name] else "unused"
