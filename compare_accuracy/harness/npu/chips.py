"""The chip that the stand-in says it is, and the limits on its cores."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Chip(NamedTuple):
    name: str
    soc_version: int
    """As torch_npu numbers it."""
    cube_cores: int
    vector_cores: int


CHIPS = {"910B": Chip("Ascend910B1", 220, 24, 48), "950": Chip("Ascend950PR_9579", 260, 28, 56)}


class CoreLimits:
    """They are only kept and told, as a result does not depend on the number of cores."""

    def __init__(self, chip: Callable[[], Chip]) -> None:
        self._chip = chip
        self._limits: dict[object, dict[str, int]] = {}

        def set_device_limit(device: Any, cube_num: int = -1, vector_num: int = -1) -> None:
            if vars(set_device_limit)["called"]:
                raise RuntimeError("set_device_limit can be called only once in a process.")
            vars(set_device_limit)["called"] = True
            self._set(device, cube_num, vector_num)

        vars(set_device_limit)["called"] = False
        self.members = {
            "set_device_limit": set_device_limit,
            "get_device_limit": self._of_device,
            "set_stream_limit": self._set,
            "reset_stream_limit": lambda stream: self._limits.pop(stream, None) and None,
            "get_stream_limit": lambda stream: (
                self._of_device(stream.device.index) | self._limits.get(stream, {})
            ),
        }

    def _set(self, stream: object, cube_num: int = -1, vector_num: int = -1) -> None:
        given = {"cube_core_num": cube_num, "vector_core_num": vector_num}
        self._limits.setdefault(stream, {}).update({k: n for k, n in given.items() if n != -1})

    def _of_device(self, device: object) -> dict[str, int]:
        chip = self._chip()
        whole = {"cube_core_num": chip.cube_cores, "vector_core_num": chip.vector_cores}
        return whole | self._limits.get(device, {})
