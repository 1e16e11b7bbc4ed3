"""Lists the tensors that one process dumped in one step of msprobe, in the order of its ops."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...base.inputs import open_input
from ...base.words import counted, excerpt, joined
from ...errors import ForeignDtypeError, UnreadableError
from ..sources import Untyped
from ..tensor import Tensor
from .reader import FileEntry

INDEXES = ("dump.json", "debug.json")
DATA = "dump_tensor_data"
MAX_JSON = 1 << 30
_INPUTS = ("input_args", "input_kwargs", "input", "parameters")
_AGAIN = 'Dump again with "task": "tensor" in msprobe\'s config.json, or with task="tensor".'
# Memory that nothing has written yet differs between any two runs.
_UNWRITTEN = re.compile(
    r"""(Torch|Tensor|NPU|Aten|Mint)\.(new_)?empty\w*\.\d+\.forward\..*
    | Tensor\.(copy|fill|zero|normal|uniform)_\.\d+\.forward\.input\.0
    | \w+\.\w+\.\d+\.forward\.kwargs\.out(\.\d+)?
    | Distributed\.(i?recv|scatter|all_to_all(_single)?
        | _?(all_gather|reduce_scatter)(_base|_tensor|_into_tensor)?)
        \.\d+\.forward\.input\.0(\.\d+)?""",
    re.VERBOSE,
)


@dataclass(eq=False)
class Op:
    """One call of an API or a module, forward or backward."""

    name: str
    inputs: list["OpTensor"] = field(default_factory=list)
    outputs: list["OpTensor"] = field(default_factory=list)
    has_all_inputs: bool = False
    """Whether they were dumped, with their values."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """Those that are no tensors."""
    parent: "Op | None" = None
    """The call of a module that it is part of."""
    forward: "Op | None" = None
    """Of a backward call, which uses that one's tensors too."""

    def nest(self) -> list["Op"]:
        """Itself, and the calls around it from the inside out."""
        ops = [self]
        while (parent := ops[-1].parent) and parent not in ops:
            ops.append(parent)
        return ops


class OpTensor(FileEntry):
    def __init__(self, path: Path, op: Op, process: "Process", *, is_input: bool) -> None:
        super().__init__(path)
        self.op, self.process, self.is_input = op, process, is_input

    def open(self) -> Tensor | Untyped:
        if not os.path.lexists(self.path):
            raise UnreadableError(
                f"{self.path} is not there, though the dump lists it. msprobe saves no tensor in "
                "NZ format. Copy the whole dump, or give --ignore."
            )
        try:
            return super().open()
        except ForeignDtypeError as error:  # A model's complex tensors are no sign of a fault.
            raise UnreadableError(
                f"{self.path.name} has a dtype that we cannot compare. Give --ignore."
            ) from error


class Process:
    def __init__(self, folder: Path, step: str | None) -> None:
        self.folder, self.step = folder, step
        self.ops: dict[str, Op] = {}
        self.unwritten: list[str] = []
        self._unsaved: list[str] = []
        self._listed: set[str] = set()
        if not (index := index_in(folder)):
            raise UnreadableError(
                f"{folder} has no dump.json, which lists msprobe's ops. Copy the whole dump."
            )
        try:
            for name, record in read_json(index)["data"].items():
                self.ops[name] = self._op(name, record)
        except (ValueError, RecursionError, LookupError, TypeError, AttributeError) as error:
            raise UnreadableError(
                f"{index} is cut short, or is not msprobe's list of ops. Copy or dump it again."
            ) from error
        if self._unsaved and not self._listed:
            raise UnreadableError(f"{index} has only statistics, and no tensors. {_AGAIN}")
        self._link()

    def tensors(self) -> list[OpTensor]:
        """A module is listed once it has ended, but had its inputs before the ops in it ran."""
        tensors: list[OpTensor] = []
        begun: set[Op] = set()
        for op in self.ops.values():
            for call in reversed(op.nest()):
                tensors += [] if call in begun else call.inputs
                begun.add(call)
            tensors += op.outputs
        return tensors

    def warnings(self) -> Iterator[str]:
        if self._unsaved:
            yield (
                f"{self.folder} has only statistics of {counted(len(self._unsaved), 'tensor')}, "
                f"which are not compared: those of {joined(dict.fromkeys(self._unsaved), 3)}."
            )
        files = {path.name for path in (self.folder / DATA).glob("[!.]*")}
        if stray := sorted(files - self._listed):
            yield (
                f"The dump in {self.folder} does not list {joined(stray, 3)}, so they are not "
                "compared. Its process was killed, or they are left from an earlier one."
            )

    def _op(self, name: str, record: Any) -> Op:
        op = Op(name)
        fields = {"output": record} if name.endswith(".debug") else record
        is_call = ".parameters_grad" not in name  # Its keys are the parameters' names.
        op.has_all_inputs = not is_call or any(key in fields for key in _INPUTS[:3])
        for key, value in fields.items():
            is_input = is_call and key in _INPUTS
            for place, leaf in _leaves(value, ()):
                if "data_name" in leaf:
                    self._add(op, leaf, is_input=is_input)
                elif "shape" in leaf and 0 not in leaf["shape"]:
                    self._unsaved.append(name)
                    op.has_all_inputs &= not is_input
                elif is_input and "value" in leaf:
                    op.arguments[".".join(place)] = leaf["value"]
        return op

    def _add(self, op: Op, leaf: dict[str, Any], *, is_input: bool) -> None:
        file = leaf["data_name"]
        if Path(file).name != file or "\0" in file:
            raise UnreadableError(
                f"The dump in {self.folder} names {excerpt(file)}, which is not in its {DATA}. "
                "Copy or dump it again."
            )
        self._listed.add(file)
        path = self.folder / DATA / file
        if _UNWRITTEN.fullmatch(path.stem):
            self.unwritten.append(path.stem)
        elif not str(leaf.get("dtype")).startswith(("<U", "|S")):  # numpy's strings
            tensor = OpTensor(path, op, self, is_input=is_input)
            (op.inputs if is_input else op.outputs).append(tensor)

    def _link(self) -> None:
        parents = optional_json(self.folder / "construct.json")
        for name, op in self.ops.items():
            backward = re.sub(r"\.parameters_grad(\.\d+)?$", r".backward\1", name)
            backward += ".0" if backward != name and backward.endswith("backward") else ""
            forward = re.sub(r"\.backward(\.\d+)?$", r".forward\1", backward)
            op.forward = self.ops.get(forward) if forward != name else None
            if backward != name:
                op.parent = self.ops.get(backward)
                op.has_all_inputs = bool(op.parent and op.parent.has_all_inputs)
                continue
            match parents.get(name):
                case str(parent) | [str(parent), _]:  # Under Megatron, with the micro step.
                    op.parent = self.ops.get(parent)
        # A saved variable's gradient is listed beside it, but is computed on the way back.
        for name in reversed(list(self.ops)):
            variable, count = re.subn(r"_grad(\.\d+\.debug)$", r"\1", name)
            if count and variable in self.ops:
                self.ops[name] = self.ops.pop(name)


def nothing_dumped(path: Path) -> UnreadableError:
    return UnreadableError(
        f"{path} is a dump of msprobe that lists no tensor. {_AGAIN} The model must run between "
        "start() and stop()."
    )


def index_in(folder: Path) -> Path | None:
    return next((folder / name for name in INDEXES if os.path.exists(folder / name)), None)


def read_json(path: Path) -> Any:
    with open_input(path) as file:
        if os.fstat(file.fileno()).st_size > MAX_JSON:
            raise UnreadableError(
                f"{path} is over the limit of {MAX_JSON >> 30} GiB. Dump fewer ops, with "
                'msprobe\'s "scope" or "list".'
            )
        return json.loads(file.read())


def optional_json(path: Path) -> dict[str, Any]:
    """Of a file that msprobe can be told to leave out, and that has no say in the verdict."""
    try:
        return dict(read_json(path))
    except (UnreadableError, ValueError, RecursionError, TypeError):
        return {}


def _leaves(value: Any, place: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], dict[str, Any]]]:
    """Arguments are nested as they were given, and one of them may be named `type`."""
    if isinstance(value, dict) and any(
        isinstance(value.get(k), str) for k in ("type", "data_name")
    ):
        yield place, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*place, str(key)))
