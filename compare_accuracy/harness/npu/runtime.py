"""The members of `torch.npu`. All work is done as it is issued, so nothing has to be awaited."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from . import graphs, marks, randomness
from .chips import Chip, CoreLimits

_MEMORY = 64 << 30


def do_nothing(*args: Any, **options: Any) -> None:
    pass


class Event:
    def __init__(self, *args: Any, **options: Any) -> None:
        self._time = 0.0

    def record(self, stream: Any = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end_event: "Event") -> float:
        return (end_event._time - self._time) * 1000

    def query(self) -> bool:
        return True

    wait = synchronize = do_nothing


class Stream:
    npu_stream = 0

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.device = torch.device("npu", marks.index_of("npu" if device is None else device) or 0)

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def query(self) -> bool:
        return True

    def __enter__(self) -> "Stream":
        return self

    synchronize = wait_stream = wait_event = __exit__ = do_nothing


def set_device(device: Any) -> None:
    index = marks.index_of(device)
    if index is not None and index >= 0:
        marks.state.current = index


@contextmanager
def device(device: Any) -> Iterator[None]:
    previous = marks.state.current
    set_device(device)
    try:
        yield
    finally:
        marks.state.current = previous


def device_count() -> int:
    """Enough for the device that PyPTO's tests are told to use."""
    chosen = os.environ.get("TILE_FWK_DEVICE_ID", "")
    return 1 + max(marks.state.current, int(chosen) if chosen.isdecimal() else 0)


def members(chip: Callable[[], Chip]) -> dict[str, Any]:
    stream = Stream()
    idle = ("init", "synchronize", "empty_cache", "set_stream", "set_compile_mode", "set_option")
    resets = ("peak_memory_stats", "max_memory_allocated", "accumulated_memory_stats")
    sizes = ("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved")
    return {
        **dict.fromkeys(idle, do_nothing),
        **{f"reset_{name}": do_nothing for name in resets},
        **dict.fromkeys(sizes, lambda device=None: 0),
        **dict.fromkeys(("is_available", "is_initialized", "is_bf16_supported"), lambda: True),
        **dict.fromkeys(("current_stream", "default_stream"), lambda device=None: stream),
        **dict.fromkeys(("manual_seed", "manual_seed_all"), randomness.manual_seed),
        "initial_seed": randomness.initial_seed,
        "get_rng_state": randomness.get_rng_state,
        "set_rng_state": randomness.set_rng_state,
        "_is_in_bad_fork": lambda: False,  # torch.manual_seed asks.
        "memory_stats": lambda device=None: defaultdict(int),
        "mem_get_info": lambda device=None: (_MEMORY, _MEMORY),
        "get_device_name": lambda device=None: chip().name,
        "get_soc_version": lambda: chip().soc_version,
        "get_device_properties": lambda device=None: SimpleNamespace(
            name=chip().name,
            total_memory=_MEMORY,
            cube_core_num=chip().cube_cores,
            vector_core_num=chip().vector_cores,
        ),
        **CoreLimits(chip).members,
        "device_count": device_count,
        "current_device": lambda: marks.state.current,
        "set_device": set_device,
        "device": device,
        "stream": nullcontext,
        "Stream": Stream,
        "Event": Event,
        "NPUGraph": graphs.NPUGraph,
        "graph": graphs.graph,
        "graph_pool_handle": lambda: (0, 0),
        "is_current_stream_capturing": graphs.is_current_stream_capturing,
        "config": SimpleNamespace(allow_internal_format=False),
        "matmul": SimpleNamespace(allow_hf32=False),
        "conv": SimpleNamespace(allow_hf32=False),
        "amp": SimpleNamespace(autocast=partial(torch.autocast, "npu")),
    }
