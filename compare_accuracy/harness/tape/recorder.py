"""Keeps the tape: which node each tensor's memory is at, and the step that made it."""

import ctypes
import linecache
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...reference.recording import MAX_SOURCE_BYTES, MAX_STEPS, VALUES, Value
from ...reference.replay import Variant, replay
from ...reference.saved import SavedInFile
from ...reference.tape import (
    COPIES,
    INPUT,
    MOVES,
    UNSET,
    Named,
    Ref,
    Result,
    Step,
    Tape,
    leaves,
    mapped,
)
from ...source.frames import current_site
from ...tensors.boxes import MAX_RANK
from ...tensors.dtypes import BY_LIBRARY_NAME
from .flow import Flows
from .journal import Journal

_RECENT_OPERANDS = 8
_TORCH_CONSTANTS = (torch.dtype, torch.memory_format, torch.layout)


def can_record(value: object) -> bool:
    return (
        isinstance(value, Tensor)
        and type(value).__torch_dispatch__ is Tensor.__torch_dispatch__
        and value.layout == torch.strided
        and not (value.is_meta or value.is_nested or value.is_quantized)
        and not (value.is_neg() or value.is_conj())
        and value.dim() <= MAX_RANK
    )


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


@contextmanager
def unseen() -> Iterator[None]:
    """For our own work, which no mode of torch's is to see."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch.no_grad():
        yield


class _Pauses(threading.local):
    depth = 0


class Recorder(SavedInFile):
    """Its methods are to be called inside `aside`."""

    def __init__(self, journal: Journal, on_full_disk: Callable[[OSError], None]) -> None:
        self.results: dict[int, list[Value]] = {}
        """Of each kernel call."""
        path = journal.folder / VALUES
        super().__init__(path, journal.values, journal.nodes, self.results.__getitem__)
        self.journal, self.tape, self.flows = journal, Tape(), Flows()
        self.is_full = self.is_off = False
        self.lock = threading.RLock()
        """The test's threads take turns at recording, and at calling kernels."""
        self._pauses = _Pauses()
        self.is_capturing: Callable[[], bool] = bool
        """Whether a real device is capturing a graph, so that nothing may be copied from it."""
        self._on_full_disk = on_full_disk
        self._at: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()
        """Each storage's node, and its size then."""
        self._live: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._recent: deque[Tensor] = deque(maxlen=_RECENT_OPERANDS)
        """A golden is often a temporary, and would be gone when its check is decided."""
        self._files: set[str] = set()
        self._notes: set[str] = set()

    @property
    def is_paused(self) -> bool:
        return self.is_off or self._pauses.depth > 0

    @contextmanager
    def aside(self) -> Iterator[None]:
        """The script never sees what goes wrong in recording."""
        self._pauses.depth += 1
        try:
            with self.lock, unseen():
                yield
        except OSError as error:
            self._on_full_disk(error)
        except Exception as error:
            self.note(f"Some steps are unrecorded, as we met {error!r:.200}. Please report this.")
        finally:
            self._pauses.depth -= 1

    def unrecorded(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """For a function of the script's whose inner steps are of no use."""

        def call(*arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            self._pauses.depth += 1
            try:
                return function(*arguments, **options)
            finally:
                self._pauses.depth -= 1

        return call

    def note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.add(text)
            self.journal.add("note", text=text)

    def storages(self) -> list[Any]:
        return list(self._at)

    def is_unset(self, ref: Ref) -> bool:
        """Whether it is, or is a copy of, memory that was only allocated."""
        while (step := self.tape.makers[ref.node]).name in COPIES and step.operands:
            ref = step.operands[-1]
        return step.op == UNSET

    def node_of(self, tensor: Tensor) -> int | None:
        storage = tensor.untyped_storage()
        node, size = self._at.get(storage, (None, None))
        return node if size == storage.nbytes() else None

    def is_from_kernel(self, tensor: Any) -> bool:
        return can_record(tensor) and self.node_of(tensor) in self.flows

    def ref(self, tensor: Tensor) -> Ref:
        if self.node_of(tensor) is None:
            self.add(INPUT, (), {}, fresh=[tensor], is_saved=True)
        shape, offset = tuple(tensor.shape), int(tensor.storage_offset())
        return Ref(self.node_of(tensor) or 0, dtype_name(tensor), shape, tensor.stride(), offset)

    def blank_like(self, tensor: Tensor) -> Tensor:
        """Unset memory of its layout, so that what is made like it does not depend on it."""
        self.add(UNSET, (), {}, fresh=[blank := torch.empty_like(tensor)])
        return blank

    def has_room_for(self, given: Sequence[Any]) -> bool:
        """Past the limit, only what follows from a kernel's output is recorded."""
        if self.is_capturing():
            self.note("What an NPU graph captures is not traced, as it may not be copied then.")
            return False
        if len(self.tape.steps) >= MAX_STEPS and not self.is_full:
            self.is_full = True
            self.note(
                f"The test took over {MAX_STEPS} steps in torch, and the later ones were not "
                "recorded. The verdict stands, but to get a line, trace smaller shapes."
            )
            for storage, (node, _) in list(self._at.items()):
                if node not in self.flows:  # From now on, it may change unseen.
                    del self._at[storage]
                    self._live.pop(node, None)
        return not self.is_full or any(map(self.is_from_kernel, leaves(given)))

    def follows_any(self, storages: Sequence[Any]) -> bool:
        """Whether a kernel's output has reached one of them."""
        return any(
            storage in self._at and self._at[storage][0] in self.flows for storage in storages
        )

    def encoded(self, given: Any) -> Any:
        """As data. Raises TypeError for what a recording cannot hold."""
        return mapped(given, self._encoded)

    def _encoded(self, item: Any) -> Any:
        if item is None or type(item) in (bool, int, float, complex, str, slice):
            return item
        if can_record(item):
            self._recent.append(item)
            return self.ref(item)
        if isinstance(item, _TORCH_CONSTANTS) or item is ...:
            return Named("..." if item is ... else str(item).removeprefix("torch."))
        if isinstance(item, torch.device | torch.Generator):
            return "cpu" if isinstance(item, torch.device) else None
        if isinstance(item, np.generic | int | float):
            return np.asarray(item).item()
        raise TypeError(type(item))

    def add(
        self,
        op: str,
        arguments: Sequence[Any],
        options: Mapping[str, Any],
        *,
        written: Sequence[Tensor] = (),
        fresh: Sequence[Tensor] = (),
        state: int | None = None,
        is_saved: bool = False,
    ) -> Step:
        """`arguments` and `options` are encoded, from before it wrote to anything."""
        previous = [*map(self.node_of, written), *(None for _ in fresh)]
        results, tensors = [], [*written, *fresh]
        for tensor, old in zip(tensors, previous, strict=True):
            storage = tensor.untyped_storage()
            if self.node_of(tensor) in (old, None) or old is None:  # Two may share one memory.
                self.forget(tensor)
                node = next(self.journal.ids)
                self._at[storage], self._live[node] = (node, storage.nbytes()), storage
            capacity = storage.nbytes() // tensor.element_size()
            results.append(Result(self.ref(tensor), capacity, old))
        step = Step(op, current_site(), arguments, options, results, state)
        if step.site:
            self.add_source(step.site.file)
        self.tape.add(step)
        self.journal.add_step(step)
        self.flows.follow(step)
        if not any(result.ref.node in self.flows for result in results):
            self._recent.clear()
        elif step.name in MOVES and step.name not in COPIES:
            self._save_indices(step)
        for tensor, result in zip(tensors, results, strict=True) if is_saved else ():
            self.journal.add_node(result.ref.node, self.save(_bytes_of(tensor.untyped_storage())))
        return step

    def _save_indices(self, step: Step) -> None:
        """A mask often comes from the golden, and computing it again runs the whole reference."""
        for ref in step.operands[1:]:
            is_index = ref.dtype in ("bool", "int32", "int64") and ref.node not in self.flows
            if is_index and ref.node in self._live and ref.node not in self.journal.nodes:
                self.journal.add_node(ref.node, self.save(self.memory(ref.node)))

    def forget(self, tensor: Tensor) -> None:
        """Its memory has changed in a way that the tape does not show."""
        node, _ = self._at.pop(tensor.untyped_storage(), (0, 0))
        self._live.pop(node, None)

    def save(self, tensor: Tensor, ref: Ref | None = None, *, is_needed: bool = False) -> Value:
        """With `ref`, a replay may start from it."""
        dense = tensor.detach().cpu().contiguous()
        # numpy() would forbid the script to resize the tensor.
        content = memoryview((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr() or 1))
        dtype, shape = BY_LIBRARY_NAME[dtype_name(dense)], tuple(dense.shape)
        value = self.journal.add_value(content, dtype, shape, is_needed=is_needed)
        if ref and tensor.is_contiguous() and ref.node not in self.journal.nodes:
            (result, *_) = (r for r in self.tape.makers[ref.node].results if r.ref.node == ref.node)
            if (result.capacity, result.ref.dtype) == (ref.size, ref.dtype):
                self.journal.add_node(ref.node, value)
        return value

    def add_source(self, file: str) -> None:
        if file not in self._files:
            self._files.add(file)
            if len(text := "".join(linecache.getlines(file))) <= MAX_SOURCE_BYTES:
                self.journal.add("source", file=file, text=text)

    def values_of(self, refs: Sequence[Ref], variant: Variant | None = None) -> list[Tensor]:
        """From the script's own tensors where those still hold them, and else computed again."""
        return replay(self.tape, self, refs, variant)

    def has_memory(self, node: int) -> bool:
        return node in self._live or super().has_memory(node)

    def memory(self, node: int) -> Tensor:
        storage = self._live.get(node)
        return super().memory(node) if storage is None else _bytes_of(storage).cpu()


def _bytes_of(storage: Any) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
