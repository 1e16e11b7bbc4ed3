"""Gives each tensor that the script uses an identity, and saves its bytes just once.

A view shares the bytes of its base. After a write to a part of a storage, what is read from it is
saved anew, as a value that comes from all the writes.
"""

import ctypes
import linecache
import weakref
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from ..files.recording import MAX_SOURCE_BYTES, MAX_VALUE_BYTES, MAX_VALUES
from ..tensors.boxes import MAX_RANK, row_major_strides
from ..tensors.dtypes import BY_LIBRARY_NAME
from .journal import Journal
from .sites import expression_at, users_frame

if TYPE_CHECKING:
    from .comparisons import Output

_RECENT_BUFFERS = 8


class Geometry(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Geometry":
        return cls(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()), tensor.dtype)

    @property
    def end(self) -> int:
        return (
            self.offset
            + 1
            + sum((n - 1) * s for n, s in zip(self.shape, self.strides, strict=True))
        )


class _Saved(NamedTuple):
    """A run of a storage's elements, whose bytes are in the file."""

    id: int
    start: int
    geometry: Geometry


@dataclass
class StorageState:
    known: dict[Geometry, int] = field(default_factory=dict)
    saved: _Saved | None = None
    writers: list[int] = field(default_factory=list)
    calls: frozenset[int] = frozenset()
    """The kernel calls whose outputs it is computed from."""
    outputs: list["Output"] = field(default_factory=list)
    """Those that it holds, or is a plain copy of."""


def can_record(value: object) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and value.layout == torch.strided
        and not (value.is_meta or value.is_nested)
        and value.dim() <= MAX_RANK
        and value.numel() > 0
        and _dtype_name(value) in BY_LIBRARY_NAME
    )


def _dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


class Values:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._count = self.left_out_count = 0
        self._storages: weakref.WeakKeyDictionary[Any, StorageState] = weakref.WeakKeyDictionary()
        self._sites: dict[tuple[CodeType, int], int] = {}
        self._files: set[str] = set()
        self._partly_written: deque[torch.Tensor] = deque(maxlen=_RECENT_BUFFERS)

    def state_of(self, tensor: torch.Tensor) -> StorageState:
        return self._storages.setdefault(tensor.untyped_storage(), StorageState())

    def id_of(self, tensor: torch.Tensor, *, is_needed: bool = False) -> int | None:
        """Of its present value. With `is_needed`, it is saved whatever the limits."""
        state, geometry = self.state_of(tensor), Geometry.of(tensor)
        if geometry in state.known:
            return state.known[geometry]
        if not is_needed and self._is_full():
            return None
        base = tensor._base
        # A loop that fills a buffer and reads it back must not save all of it each time.
        is_worth_it = base is not None and (not state.writers or 4 * tensor.numel() >= base.numel())
        if state.saved is None and base is not None and is_worth_it and can_record(base):
            self._gather(base, state, is_needed)
        if geometry not in state.known:
            if (saved := state.saved) and _covers(saved.geometry, geometry) and not tensor.is_neg():
                start = (
                    saved.start + (geometry.offset - saved.geometry.offset) * tensor.element_size()
                )
                view = self._add("view", tensor, [saved.id], start, geometry.strides, base=saved.id)
                state.known[geometry] = view
            else:
                self._gather(tensor, state, is_needed)
        return state.known[geometry]

    def add_result(
        self,
        op: str,
        tensor: torch.Tensor,
        inputs: Sequence[int],
        *,
        is_needed: bool = False,
        **fields: Any,
    ) -> int | None:
        """Of an op that made the tensor, or wrote to it."""
        state = self.state_of(tensor)
        state.known, state.saved = {}, None
        if not is_needed and self._is_full():
            return None
        if _is_whole_storage(tensor):
            state.writers = []
        elif tensor._base is not None and all(
            tensor._base is not other for other in self._partly_written
        ):
            self._partly_written.append(tensor._base)
        state.writers.append(number := self._save(op, tensor, inputs, state, is_needed, **fields))
        return number

    def add_copy(self, op: str, tensor: torch.Tensor, inputs: Sequence[int] = ()) -> int:
        """Of a tensor that is ours, and that the script never sees."""
        return self._save(op, tensor.contiguous(), inputs, StorageState(), is_needed=True)

    def gather_buffers(self) -> None:
        """A reference's result may have been written block by block, and never read."""
        while self._partly_written:
            if can_record(buffer := self._partly_written.popleft()):
                self.id_of(buffer)

    def forget_outputs(self) -> None:
        """They keep a test's tensors alive."""
        for state in self._storages.values():
            state.outputs = []

    def add_source(self, file: str) -> None:
        if file not in self._files:
            self._files.add(file)
            if len(text := "".join(linecache.getlines(file))) <= MAX_SOURCE_BYTES:
                self._journal.add("source", file=file, text=text)

    def _is_full(self) -> bool:
        is_full = self._count >= MAX_VALUES
        self.left_out_count += is_full
        return is_full

    def _gather(self, tensor: torch.Tensor, state: StorageState, is_needed: bool) -> None:
        op = "gathered" if state.writers else "input"
        state.writers = [self._save(op, tensor, state.writers, state, is_needed)]

    def _save(
        self,
        op: str,
        tensor: torch.Tensor,
        inputs: Sequence[int],
        state: StorageState,
        is_needed: bool,
        **fields: Any,
    ) -> int:
        geometry = Geometry.of(tensor)
        in_order = tensor.detach().permute(
            sorted(range(tensor.dim()), key=lambda a: -geometry.strides[a])
        )
        is_dense = in_order.is_contiguous() and not tensor.is_neg()
        start = None
        if is_needed or self._journal.byte_count + tensor.nbytes <= MAX_VALUE_BYTES:
            content = (in_order if is_dense else tensor.detach().resolve_neg()).cpu().contiguous()
            # numpy() would forbid the script to resize the tensor.
            raw = (ctypes.c_char * content.nbytes).from_address(content.data_ptr())
            start = self._journal.add_bytes(memoryview(raw))
        else:
            self.left_out_count += 1
        strides = geometry.strides if is_dense else row_major_strides(geometry.shape)
        number = state.known[geometry] = self._add(op, tensor, inputs, start, strides, **fields)
        if (
            is_dense
            and start is not None
            and (state.saved is None or _covers(geometry, state.saved.geometry))
        ):
            state.saved = _Saved(number, start, geometry)
        return number

    def _add(
        self,
        op: str,
        tensor: torch.Tensor,
        inputs: Sequence[int],
        start: int | None,
        strides: Sequence[int],
        **fields: Any,
    ) -> int:
        if self.state_of(tensor).calls:
            fields["from_kernel"] = True
        self._journal.add(
            "value",
            op=op,
            site=self._site(),
            inputs=list(dict.fromkeys(inputs)),
            dtype=BY_LIBRARY_NAME[_dtype_name(tensor)].name,
            shape=tuple(tensor.shape),
            strides=strides,
            start=start,
            **fields,
        )
        self._count += 1
        return self._count - 1

    def _site(self) -> int | None:
        if (frame := users_frame()) is None:
            return None
        code = frame.f_code
        if (key := (code, frame.f_lasti)) not in self._sites:
            self._sites[key] = len(self._sites)
            self.add_source(code.co_filename)
            text = expression_at(code, frame.f_lasti, frame.f_lineno)
            self._journal.add("site", file=code.co_filename, line=frame.f_lineno, text=text)
        return self._sites[key]


def _covers(outer: Geometry, inner: Geometry) -> bool:
    return outer.dtype == inner.dtype and outer.offset <= inner.offset and inner.end <= outer.end


def _is_whole_storage(tensor: torch.Tensor) -> bool:
    return tensor.nbytes >= tensor.untyped_storage().nbytes()
