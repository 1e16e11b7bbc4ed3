"""The members of `torch_npu.profiler`. It takes a device's settings, and measures nothing."""

from enum import Enum
from typing import Any

import torch

from .departures import note
from .runtime import do_nothing

_CHOICES = {
    "ProfilerActivity": "CPU NPU",
    "ProfilerLevel": "Level0 Level1 Level2 Level_none",
    "ExportType": "Text Db",
    "AiCMetrics": "AiCoreNone PipeUtilization ArithmeticUtilization Memory MemoryL0 MemoryUB "
    "ResourceConflictRatio L2Cache MemoryAccess",
}


class Profile:
    def __init__(self, **options: Any) -> None:
        note("The profiler measured nothing and wrote no file, as there is no NPU.")

    def __enter__(self) -> "Profile":
        return self

    start = stop = step = add_metadata = add_metadata_json = __exit__ = do_nothing
    export_chrome_trace = export_stacks = export_memory_timeline = do_nothing


def members() -> dict[str, Any]:
    return {
        **{name: Enum(name, choices) for name, choices in _CHOICES.items()},
        "profile": Profile,
        "schedule": torch.profiler.schedule,
        "ProfilerAction": torch.profiler.ProfilerAction,
        "tensorboard_trace_handler": lambda *args, **options: do_nothing,
        "_ExperimentalConfig": do_nothing,
    }
