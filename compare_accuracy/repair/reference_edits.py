"""Edits of the reference: a line that rounds too early is widened."""

from collections.abc import Iterator, Sequence

from ..reference.tape import Step
from ..source.index import SourceIndex
from ..source.nodes import called_name
from .calling_code import node_at, operand_nodes
from .edits import Edit, filled

_NARROWING = ("half", "bfloat16", "to", "type_as")
_NAME = ("wider_reference",)


def widenings(sources: SourceIndex, steps: Sequence[Step]) -> Iterator[Edit]:
    """Of one line of the reference, given its steps that round to 16 bits."""
    nodes = {node: step for step in steps if step.site and (node := node_at(sources, step.site))}
    casts = [node for node in nodes if called_name(node) in _NARROWING]
    outermost = [n for n in casts if not any(o in casts for o in list(sources.around(n))[1:])]
    if outermost:
        yield Edit({n: sources.segment(operand_nodes(n)[0]) for n in outermost}, _NAME)
        return
    for node, step in list(nodes.items())[:1]:
        tensors = operand_nodes(node)[: len(step.operands)]
        yield Edit({x: filled("_x.float()", _x=sources.segment(x)) for x in tensors}, _NAME)
