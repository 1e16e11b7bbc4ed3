"""PyPTO's codes and names for dtypes."""

from ...tensors.dtypes import DTYPES, DType

# In the order of their codes. releases.py has the exceptions.
_NAMES = {
    "INT4": "int4",
    "INT8": "int8",
    "INT16": "int16",
    "INT32": "int32",
    "INT64": "int64",
    "FP8": "fp8_e4m3",
    "FP16": "fp16",
    "FP32": "fp32",
    "BF16": "bf16",
    "HF4": "hf4",
    "HF8": "hf8",
    "UINT8": "uint8",
    "UINT16": "uint16",
    "UINT32": "uint32",
    "UINT64": "uint64",
    "BOOL": "bool",
    "DOUBLE": "fp64",
    "FP8E4M3": "fp8_e4m3",
    "FP8E5M2": "fp8_e5m2",
    "FP8E8M0": "fp8_e8m0",
    "FP4E2M1X2": "fp4_e2m1x2",
    "FP4E1M2X2": "fp4_e1m2x2",
    "FP4E2M1": "fp4_e2m1",
    "FP4E1M2": "fp4_e1m2",
}

BY_CODE = {code: DTYPES[name] for code, name in enumerate(_NAMES.values())}


def by_name(name: str) -> DType | None:
    """From DT_FP32, FP32 or one of our own names."""
    key = name.upper().removeprefix("DT_").replace("_", "")
    return DTYPES.get(_NAMES.get(key, name.lower()))
