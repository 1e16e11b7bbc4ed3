"""Proposes other tile shapes, where the compiler refuses a line or gets it wrong."""

import ast
import re
from collections.abc import Iterator, Sequence

from ..base.facts import Fact
from ..reference.pass_check import TiledOp
from ..source.index import SourceIndex
from ..source.lines import Line
from ..source.nodes import called_name
from ..tensors.boxes import Shape
from .edits import Edit

VECTOR, CUBE = "set_vec_tile_shapes", "set_cube_tile_shapes"
_CUBE_AXES = ("m", "k", "n")
_ALIGNMENTS = (8, 16, 32)
"""32 bytes, in elements of each size."""
_HALVINGS = 10


def call_in_force(sources: SourceIndex, op: TiledOp) -> ast.Call | None:
    """The last one before its line that can have given its tile shapes; or else, as a helper may
    set them or use them, the only one that can."""
    calls = [
        node
        for file in sources.known
        for node in ast.walk(sources.tree(file))
        if isinstance(node, ast.Call) and called_name(node) == (CUBE if op.is_cube else VECTOR)
        if op.tiles and _can_give(sources, node, op.tiles)
    ]

    def is_before(call: ast.Call) -> bool:
        function = sources.function_of(call)
        end = (function.end_lineno or 0) if function else 0
        return sources.files[call] == op.file and call.lineno <= op.line <= end

    if before := list(filter(is_before, calls)):
        return max(before, key=lambda call: call.lineno)
    return calls[0] if len(calls) == 1 else None


def proposals(sources: SourceIndex, op: TiledOp, neighbours: Sequence[TiledOp]) -> Iterator[Edit]:
    """Passes regroup tiles where two tilings meet, and shorten the last where a tiling does not
    divide its tensor. Each edit leaves them less of that to do."""
    seen = set()
    for target, tiles, model in _other_tilings(op, neighbours):
        call = call_in_force(sources, target)
        if call and tiles != target.tiles and (call, tiles) not in seen:
            seen.add((call, tiles))
            if changes := _changes(sources, call, target, tiles, model):
                yield Edit(changes)


def against_refusal(sources: SourceIndex, refusal: Fact, so_far: Edit) -> Iterator[Edit]:
    """For each line that sets tile shapes which are in force: the nearest others first."""
    is_cube = bool(re.search(r"L0|L1|[Cc]ube", refusal["reason"]))
    own = [t for t in refusal["tilings"] if (t["kind"] == "cube_tiles") == is_cube]
    for tiling in own or refusal["tilings"]:
        statement, tiles = sources.statement_at(Line(*tiling["place"])), tuple(tiling["tiles"])
        calls = (
            [n for n in ast.walk(statement) if called_name(n) in (VECTOR, CUBE)]
            if statement
            else []
        )
        op = TiledOp("", "", 0, tiling["kind"] == "cube_tiles", tiles, ())
        for call in calls[:1]:
            for others in dict.fromkeys(_nearby(op, refusal["reason"])):
                assert isinstance(call, ast.Call)
                changes = _changes(sources, call, op, others, None)
                if changes and so_far.changes.keys().isdisjoint(changes):
                    yield Edit(changes)


def _nearby(op: TiledOp, reason: str) -> Iterator[Shape]:
    tiles = op.tiles
    if "align" in reason.lower():
        for multiple in _ALIGNMENTS:
            rounded = [-(-length // multiple) * multiple for length in tiles]
            yield tuple(rounded) if op.is_cube else (*tiles[:-1], rounded[-1])
    elif ranks := re.search(r"size \d+ is not matched .* size (\d+)", reason):
        missing = int(ranks[1]) - len(tiles)
        yield from ((*[1] * (missing - 1), rows, *tiles) for rows in (16, 4, 1))
    else:
        for _ in range(_HALVINGS):
            # Vector ops run along the rows, so the last axis is cut last.
            cut = max(tiles) if op.is_cube or max(tiles[:-1], default=1) == 1 else max(tiles[:-1])
            last = len(tiles) if op.is_cube else tiles.index(cut) + 1
            yield (
                tiles := tuple(
                    -(-n // 2) if n == cut and at < last else n for at, n in enumerate(tiles)
                )
            )


def _other_tilings(
    op: TiledOp, neighbours: Sequence[TiledOp]
) -> Iterator[tuple[TiledOp, Shape, TiledOp | None]]:
    """An op, the tile shapes to give it, and the op that they are taken from."""
    others = [other for other in neighbours if other.tiles and op.tiles]
    for other in others[:1]:
        yield op, _agreeing(op, other), other
        yield other, _agreeing(other, op), op
    if not op.is_cube and len(op.tiles) == len(op.operand) and min(op.operand, default=0) > 0:
        yield op, op.operand, None
    for other in others[1:]:
        yield op, _agreeing(op, other), other
        yield other, _agreeing(other, op), op
    if op.is_cube:  # One level of tiles in place of two.
        yield op, tuple(op.tiles[place - place % 2] for place in range(len(op.tiles))), None


def _agreeing(op: TiledOp, model: TiledOp) -> Shape:
    """Where ranks or units differ, the two have only their rows in common."""
    if op.is_cube == model.is_cube and len(op.tiles) == len(model.tiles):
        return model.tiles
    rows = (model.tiles[0],) * (2 if op.is_cube else 1)
    return (*rows, *op.tiles[len(rows) :])


def _changes(
    sources: SourceIndex, call: ast.Call, op: TiledOp, tiles: Shape, model: TiledOp | None
) -> dict[ast.AST, str]:
    nodes = _lengths(call)
    if nodes is None or len(nodes) != len(tiles):
        pairs = [list(tiles[at : at + 2]) for at in range(0, len(tiles), 2)]
        new = list(map(str, pairs if op.is_cube else tiles))
        rest: list[ast.AST] = [*call.args[len(new) :]] if op.is_cube else []
        rest += (keyword for keyword in call.keywords if keyword.arg not in _CUBE_AXES)
        arguments = ", ".join([*new, *map(sources.segment, rest)])
        return {call: f"{sources.segment(call.func)}({arguments})"}
    # The other call's own words, such as ROWS, are what the author would type.
    other = call_in_force(sources, model) if model else None
    is_near = other and sources.files[other] == sources.files[call]
    theirs = _lengths(other) if other and is_near else None
    names = {
        length: node.id
        for node, length in zip(theirs or (), model.tiles if model else (), strict=False)
        if isinstance(node, ast.Name) and _value_of(sources, node) == length
    }
    return {
        node: names.get(new, str(new))
        for node, old, new in zip(nodes, op.tiles, tiles, strict=True)
        if new != old
    }


def _lengths(call: ast.Call) -> list[ast.expr] | None:
    """A node for each length, unless some are passed together, as in *TILE."""
    nodes = list(call.args)
    if called_name(call) == CUBE:
        named = {keyword.arg: keyword.value for keyword in call.keywords}
        axes = [*call.args[:3], *(named.get(axis) for axis in _CUBE_AXES[len(call.args) :])]
        lists = [axis.elts for axis in axes if isinstance(axis, ast.List | ast.Tuple)]
        if [len(found) for found in lists] != [2, 2, 2]:
            return None
        nodes = [node for found in lists for node in found]
    return None if any(isinstance(node, ast.Starred) for node in nodes) else nodes


def _can_give(sources: SourceIndex, call: ast.Call, tiles: Shape) -> bool:
    if (nodes := _lengths(call)) is None:
        return True
    values = [_value_of(sources, node) for node in nodes]
    return len(values) == len(tiles) and all(
        value in (None, length) for value, length in zip(values, tiles, strict=True)
    )


def _value_of(sources: SourceIndex, node: ast.expr) -> object:
    """Of a number, or of a module's name for one. None for anything else."""
    if isinstance(node, ast.Name):
        function = sources.function_of(node)
        bound = {
            inner.arg if isinstance(inner, ast.arg) else inner.id
            for inner in (ast.walk(function) if function else ())
            if isinstance(inner, ast.arg)
            or (isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Store))
        }
        known = None if node.id in bound else sources.definitions(sources.files[node]).get(node.id)
        return known.value if isinstance(known, ast.Constant) else None
    return node.value if isinstance(node, ast.Constant) else None
