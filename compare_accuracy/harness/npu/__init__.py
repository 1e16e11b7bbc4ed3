"""Stands in for torch_npu, so that a script written for an NPU runs where there is none.

Tensors stay plain CPU tensors, and only a mark on their storage says that they are on the device.
"""

import os
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec

from . import library, modules, patches
from .chips import CHIPS
from .departures import NeedsDeviceError, notes
from .graphs import launch
from .patches import enter_thread

__all__ = ["NeedsDeviceError", "enter_thread", "has_device", "install", "launch", "notes"]


def has_device() -> bool:
    """Whether a real NPU is there."""
    try:
        module = find_spec("torch_npu") and import_module("torch_npu")
        return bool(
            module and not isinstance(module, modules.StandIn) and module.npu.is_available()
        )
    except Exception:  # Without its drivers, torch_npu raises all kinds as it is imported.
        return False


def install(chip: Callable[[], str]) -> None:
    """Once per process, and before any other torch mode is entered."""
    modules.install(lambda: CHIPS[chip()])
    patches.install()
    library.install()
    # PyPTO's examples end at once without it.
    os.environ.setdefault("TILE_FWK_DEVICE_ID", "0")
