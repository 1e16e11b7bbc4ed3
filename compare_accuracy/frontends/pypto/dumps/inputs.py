"""Looks at the inputs that PyPTO's interpreter saw."""

from pathlib import Path

from ....base.inputs import open_input
from ....errors import UnreadableError
from .verify import VerifyFolder

_BLOCK = 1 << 16


def saw_only_zeros(verify: VerifyFolder) -> bool:
    try:
        graph = verify.graph()
        rows = [graph.first_reads[node] for node in graph.arguments if node in graph.first_reads]
        files = [verify.kernel_file(row.input_files[0]) for row in rows]
    except UnreadableError:
        files = []
    # Without the graph, what one loop passes to the next cannot be told from an argument.
    files = files or list(verify.kernel_file("").glob("tensor_Incast_*.data"))
    try:
        return bool(files) and all(map(_is_all_zero, files))
    except UnreadableError:
        return False


def _is_all_zero(path: Path) -> bool:
    with open_input(path) as file:
        blocks = iter(lambda: file.read(_BLOCK), b"")
        return all(block.count(0) == len(block) for block in blocks) and file.tell() > 0
