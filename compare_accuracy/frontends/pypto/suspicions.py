"""What PyPTO takes in silence, though its author cannot have meant it."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...base.facts import Fact, fact
from ...source.index import SourceIndex
from ...source.lines import Line
from ...source.nodes import lines_of
from .lint.kernels import functions_in
from .lint.rebinding import rebound_tensors
from .program.loader import EXTRAS


def suspicions(
    program: Mapping[str, Any], kernel: str, source: SourceIndex, lines: set[Line]
) -> Iterator[tuple[Line, Fact]]:
    """`lines` are those that the kernel's ops came from."""
    extras = program[EXTRAS]
    for file in {line.file for line in lines}:
        for function in functions_in(source.tree(file)):
            node = function.node
            if not any(Line(file, number) in lines for number in lines_of(node)):
                continue
            # The new front end carries what is rebound round a loop.
            for number, text in rebound_tensors(function) if "control" not in extras else ():
                yield Line(file, number), fact("linted", text=text)
            declared = {given.arg: given for given in node.args.args if node.name == kernel}
            for given in extras["arguments"]:
                if (shape := given.get("declared")) and (parameter := declared.get(given["name"])):
                    about = {"name": given["name"], "declared": shape, "passed": given["shape"]}
                    yield source.line_of(parameter), fact("other_shape", **about)
