"""Recovers what PyPTO leaves out of program.json."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .attributes import is_lost
from .loader import entry_of

SCALARS_LABEL = "compare_accuracy:"
"""Starts a semantic label that holds an op's list of scalars, which no dump of PyPTO's has."""

_FUNCTION = re.compile(r"Function .*\[(\d+)\] ")
_OP = re.compile(r"(?:^|\s)!(\d+) \w+\(g:")
_ATTRIBUTE = re.compile(r" #(\w+)\{(.*?)\}(?= #|$)")
_MAGIC = re.compile(r"%(\d+)")
_JUMPS = ("YieldStmt", "ContinueStmt", "ReturnStmt")


def lost_attributes(program: dict[str, Any], dump: Callable[[], str]) -> dict[str, Any]:
    """By the magics of the function and the op. `dump` gives the program as text."""
    found: dict[str, Any] = {}
    printed = None
    for function in program["functions"]:
        for op in function["operations"]:
            magics = str(function["funcmagic"]), str(op["opmagic"])
            label = op.get("semantic_label", {}).get("label", "")
            for key, value in op.get("op_attr", {}).items():
                if not is_lost(value) or key.lower().endswith("validshape"):
                    continue
                if key == "VECTORSCALAR" and label.startswith(SCALARS_LABEL):
                    recovered = json.loads(label.removeprefix(SCALARS_LABEL))
                else:
                    printed = _printed_attributes(dump()) if printed is None else printed
                    recovered = printed.get(magics, {}).get(key)
                if recovered and "unsupported type" not in recovered:
                    found.setdefault(magics[0], {}).setdefault(magics[1], {})[key] = recovered
    return found


def _printed_attributes(text: str) -> dict[tuple[str, str], dict[str, str]]:
    found, function = {}, ""
    for line in text.splitlines():
        if heading := _FUNCTION.match(line):
            function = heading[1]
        elif op := _OP.search(line):
            found[function, op[1]] = dict(_ATTRIBUTE.findall(line.rstrip()))
    return found


def parameter_slots(program: dict[str, Any], function: Any) -> list[int | None]:
    """For a function of PyPTO's IR. A parameter that it does not use has none."""
    entry = entry_of(program)
    slots = {str(magic): numbers[0] for magic, numbers in entry["incasts"] + entry["outcasts"]}
    return [slots.get(_MAGIC.findall(str(parameter))[0]) for parameter in function.params]


def slots_by_name(program: dict[str, Any], names: Sequence[str]) -> list[int | None]:
    """For the tensors of a block, whose names are distinct."""
    entry = entry_of(program)
    symbols = {raw["rawmagic"]: raw.get("symbol") for raw in entry["rawtensors"]}
    raws = {tensor["magic"]: tensor["rawtensor"] for tensor in entry["tensors"]}
    casts = entry["outcasts"] + entry["incasts"]
    slots = {symbols[raws[magic]]: numbers[0] for magic, numbers in casts if numbers}
    return list(map(slots.get, names))


def control_flow(block: Any, is_last: bool = True) -> Iterator[dict[str, Any]]:
    """From PyPTO's IR. `is_last` if nothing follows the block in its iteration."""
    statements = [] if block is None else list(getattr(block, "stmts", [block]))
    for place, statement in enumerate(statements, 1):
        kind, rest = type(statement).__name__, statements[place:]
        ends = is_last and all(type(later).__name__ in _JUMPS for later in rest)
        if kind == "SeqStmts":
            yield from control_flow(statement, ends)
        elif kind == "ForStmt":
            yield {
                "kind": "loop",
                "index": statement.loop_var.name,
                "range": [str(statement.start), str(statement.stop), str(statement.step)],
                "body": list(control_flow(statement.body)),
                "file": statement.span.filename,
                "line": statement.span.begin_line,
            }
        elif kind == "IfStmt":
            yield {
                "kind": "branch",
                "condition": str(statement.condition),
                "then": list(control_flow(statement.then_body, ends)),
                "else": list(control_flow(statement.else_body, ends)),
                "sets": _scalars_set(statement),
            }
        elif getattr(statement, "opcode", None) == "CALL":
            yield {"kind": "call"}
        elif kind != "YieldStmt" and not (kind in _JUMPS and ends):
            yield {"kind": kind}


def _scalars_set(branch: Any) -> dict[str, list[str]]:
    """By name, what each arm gives it."""

    def yielded(block: Any) -> list[str]:
        while inner := getattr(block, "stmts", None):
            block = inner[-1]
        return list(map(str, block.value)) if type(block).__name__ == "YieldStmt" else []

    arms = yielded(branch.then_body), yielded(branch.else_body)
    rows = zip(branch.return_vars, *arms, strict=False)
    return {str(name): both for name, *both in rows if type(name.type).__name__ == "ScalarType"}
