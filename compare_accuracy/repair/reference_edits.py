"""Edits of the reference: a step left out, which shows what a kernel lacks, or a line widened."""

from collections.abc import Iterable, Iterator, Sequence

from ..files.tape import Step
from .calling_code import (
    Replacement,
    by_site,
    is_like_its_result,
    node_at,
    operand_nodes,
    passing_on,
)
from .edits import Edit, written
from .passes.context import function_name
from .sources import Sources

_NARROWING = ("half", "bfloat16", "to", "type_as")


def omissions(steps: Iterable[Step]) -> Iterator[tuple[list[Step], Replacement]]:
    """Each way to leave out the steps of one expression."""
    for group in by_site(steps).values():
        for place, given in enumerate(group[0].arguments):
            if is_like_its_result(group[0], given):
                yield group, passing_on(place)


def widenings(sources: Sources, steps: Sequence[Step]) -> Iterator[Edit]:
    """Of one line of the reference, given its steps that round to 16 bits."""
    nodes = {node: step for step in steps if step.site and (node := node_at(sources, step.site))}
    casts = [node for node in nodes if function_name(node) in _NARROWING]
    outermost = [n for n in casts if not any(o in casts for o in list(sources.around(n))[1:])]
    if outermost:
        yield Edit({n: written("_x", _x=operand_nodes(n)[0]) for n in outermost}, 1, "wider_dtype")
        return
    for node, step in list(nodes.items())[:1]:
        tensors = operand_nodes(node)[: len(step.operands)]
        yield Edit({x: written("_x.float()", _x=x) for x in tensors}, 1, "wider_dtype")
