"""Storage formats. They are only marks: the bytes stay in ND order."""

from enum import IntEnum

import torch

from . import marks


class Format(IntEnum):
    UNDEFINED = -1
    NCHW = 0
    NHWC = 1
    ND = 2
    NC1HWC0 = 3
    FRACTAL_Z = 4
    NC1HWC0_C04 = 12
    HWCN = 16
    NDHWC = 27
    FRACTAL_NZ = 29
    NCDHW = 30
    NDC1HWC0 = 32
    FRACTAL_Z_3D = 33
    NC = 35
    NCL = 47

    def __str__(self) -> str:
        return self.name


def get_npu_format(self: torch.Tensor) -> Format:
    return getattr(marks.storages_in([self])[0], "npu_format", Format.ND)


def npu_format_cast(self: torch.Tensor, acl_format: int | torch.Tensor) -> torch.Tensor:
    return npu_format_cast_(self.clone(memory_format=torch.contiguous_format), acl_format)


def npu_format_cast_(self: torch.Tensor, acl_format: int | torch.Tensor) -> torch.Tensor:
    if isinstance(acl_format, torch.Tensor):
        acl_format = get_npu_format(acl_format)
    marks.storages_in([self])[0].npu_format = Format(acl_format)
    return self


OPERATORS = (get_npu_format, npu_format_cast, npu_format_cast_)
