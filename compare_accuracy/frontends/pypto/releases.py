"""All that differs between PyPTO's releases. A new release is a row here."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...base.names import name_set
from ...tensors.dtypes import DTYPES, DType
from .codes import BY_CODE

_BF16_ON_ALL = name_set(
    "ABS DIV DIVS EXP EXPANDEXPDIF LOGICALAND LOGICALNOT LReLU MOD MODS PRELU RELU REM REMRS REMS "
    "ROWMAX_SINGLE ROWMIN_SINGLE ROWPROD_SINGLE ROWSUM_SINGLE RSQRT SQRT"
)
_SUMS_AND_PRODUCTS = name_set("ADD ADDS SUB SUBS MUL MULS")
_BF16_ON_910 = (
    _BF16_ON_ALL
    | _SUMS_AND_PRODUCTS
    | name_set("COPYSIGN LN MAXIMUM MAXS MINIMUM MINS NEG RECIPROCAL SIGN TRIUL")
    | name_set("WHERE_SS WHERE_ST WHERE_TS WHERE_TT")
)
_SINCE_9 = name_set("INDEX_ADD ROWARGMAX_SINGLE ROWARGMIN_SINGLE RECIPROCAL") | _SUMS_AND_PRODUCTS
_WIDENED_IN_0_2 = {
    "910B": {"bf16": _BF16_ON_910, "fp16": name_set("MOD MODS REM REMRS REMS")},
    "950": {"bf16": _BF16_ON_ALL},
}
_WIDENED_IN_9_1 = {
    "910B": {
        "bf16": _BF16_ON_910 | _SINCE_9 | name_set("COSH SINH FLOORDIV FLOORDIVS"),
        "fp16": _SUMS_AND_PRODUCTS | name_set("INDEX_ADD MOD MODS"),
    },
    "950": {"bf16": _BF16_ON_ALL | _SINCE_9, "fp16": _SUMS_AND_PRODUCTS | {"INDEX_ADD"}},
}
_WIDENED_IN_9_2 = _WIDENED_IN_9_1 | {
    "950": _WIDENED_IN_9_1["950"] | {"bf16": _BF16_ON_ALL | _SINCE_9 | {"SIGN"}}
}
DEFAULT_CHIP = "910B"
PLATFORMS = {"950": "950PR_957x"}
"""For each other chip, the name of the file in which PyPTO has its limits."""


class Release(NamedTuple):
    name: str
    index_name: str
    """Of the op index in a verify folder."""
    widened: Mapping[str, Mapping[str, frozenset[str]]]
    """By chip and dtype, the opcodes that the pass AutoCast has computed in fp32."""
    swaps_fp8_codes: bool = False
    alternates_saves: bool = True
    """Whether a body's saves change direction each time that it runs."""
    names_goldens_by_dump: bool = False
    """Whether an output's golden is named after its dump, and not after its position."""
    first_tiled_pass: int | None = None
    """From this pass on, PyPTO's own check sees only one tile of an output."""
    counts_slots_from_first_tensor: bool = False
    infers_valid_shapes_again: bool = False
    has_new_front_end: bool = False
    knows_all_chips: bool = True
    pads_nz: bool = True
    """Whether an NZ argument's shape is rounded up to whole fractals."""
    checks_annotations: bool = True
    """Whether a launch on a device refuses tensors that do not match them."""

    @property
    def dtypes(self) -> Mapping[int, DType]:
        """By their codes."""
        return BY_CODE | (SWAPPED_FP8_CODES if self.swaps_fp8_codes else {})


SWAPPED_FP8_CODES = {17: DTYPES["fp8_e5m2"], 18: DTYPES["fp8_e4m3"]}
RELEASES = (
    Release(
        "0.2.0",
        "verify_result_metadata.csv",
        _WIDENED_IN_0_2,
        swaps_fp8_codes=True,
        alternates_saves=False,
        names_goldens_by_dump=True,
        first_tiled_pass=28,
        counts_slots_from_first_tensor=True,
        infers_valid_shapes_again=True,
        knows_all_chips=False,
        pads_nz=False,
        checks_annotations=False,
    ),
    Release("9.1.0", "verify_graph_data_metainfo.csv", _WIDENED_IN_9_1),
    Release("9.2.0", "verify_graph_data_metainfo.csv", _WIDENED_IN_9_2, has_new_front_end=True),
)
OLDEST, NEWEST = RELEASES[0], RELEASES[-1]
INDEX_NAMES = (NEWEST.index_name, OLDEST.index_name, "verify_result.csv")
INDEX_COLUMNS = {
    "phase": ("passName", "PHASE_NAME"),
    "opcode": ("opCode", ":opcode"),
    "file": ("outputTensor", "FILENAME"),
    "inputs": ("inputTensors", "INPUT_FILENAMES", "INPUT:FILENAMES"),
    "magic": ("opMagic", ":opmagic"),
    "function": ("funcID", "FUNC:funcmagic"),
    "loop": ("loopInfo", "LOOP_INFO"),
    "tensor": ("tensorMagic", ":magic"),
    "raw_tensor": ("rawTensorMagic", ":rawmagic"),
    "dtype": ("outputDtype", ":datatype"),
    "tile": ("outputShape", ":rawshape"),
    "valid": ("outputValidShape", ":validshape"),
    "offset": ("offset", "OP_ATTR_SYM_OFFSET"),
    "symbol": ("outputSymbol", ":symbol"),
    "input_valid": ("inputValidShape", ":inputValidShape", "INPUT:validshape"),
}
"""Each column's names, from the oldest release to the newest."""
_EXECUTION = {"body": ("verifyType", "PATH_FUNC:func_magicname"), "loop": INDEX_COLUMNS["loop"]}
PASS_OP_COLUMNS = {
    "phase": INDEX_COLUMNS["phase"],
    **_EXECUTION,
    **{key: INDEX_COLUMNS[key] for key in ("function", "magic", "opcode")},
    "raw": INDEX_COLUMNS["raw_tensor"],
    "callers_raw": ("callopRawMagic", "ROOT_CALL:rawmagic"),
    **{key: INDEX_COLUMNS[key] for key in ("symbol", "dtype")},
    "shape": ("outputShape", ":shape"),
    **{key: INDEX_COLUMNS[key] for key in ("valid", "file", "offset", "inputs", "input_valid")},
}
PASS_RESULT_COLUMNS = {
    "phase": ("passName", "B>PHASE_NAME"),
    **_EXECUTION,
    "position": ("ioflag", "IO_FLAG"),
    "raw": ("A>:rawmagic",),
    "dtype": ("outputDtype", ":datatype"),
    "shape": ("outputShape", ":shape"),
    "valid": ("outputValidShape", ":validshape"),
    "file": ("outputTensor", "B>FILENAME"),
    "golden_file": ("goldenTensor", "A>FILENAME"),
}
VERDICT_TABLES = ("verify_graph_result_brief.csv", "verify_result_brief.csv", "verify_result.csv")
VERDICT_LOGS = ("interpreter.log", "verify_exception.log", "verify_graph_result_brief.log")
VERDICT_COLUMNS = {
    "phase": ("B>PHASE_NAME", "passName"),
    "result": ("AB>RESULT", "verifyResult"),
    "nonfinite": ("B>infnan",),
    "file": ("B>FILENAME", "outputTensor"),
    "golden_file": ("A>FILENAME", "goldenTensor"),
    "dtype": (":datatype", "outputDtype"),
    "shape": (":validshape", "outputValidShape"),
    "symbol": (":symbol",),
    "whole_shape": ("outputShape",),
    "function": ("verifyType",),
    "loop": ("loopInfo",),
    "position": ("ioflag",),
}
CALCULATOR_BUILDERS = (
    "pypto._utils:BuildOnlineManager",
    "pypto._build_online:BuildOnlineCalculatorManager",
)
LOCATION_SETTERS = ("pypto:pypto_impl.SetLocation", "pypto:pypto_impl.SetSpan")


def of_verify_folder(folder: Path | None) -> Release | None:
    """None if its files do not show that. The dumps of 9.1.0 and of later releases are alike."""
    for release, pattern in ((OLDEST, "verify_result*.csv"), (NEWEST, "verify_graph*.csv")):
        if folder and any(folder.glob(pattern)):
            return release
    return None


def of_module(pypto: Any) -> Release:
    """By what it has, since the version that it reports has not kept up with its code."""
    swaps = int(pypto.DT_FP8E5M2) < int(pypto.DT_FP8E4M3)
    is_new = hasattr(pypto.frontend.parser.entry.JitCallableWrapper, "compile_new")
    return OLDEST if swaps else next(r for r in RELEASES[1:] if r.has_new_front_end == is_new)


def chip_of(architecture: str) -> str:
    return "950" if architecture == "DAV_3510" else DEFAULT_CHIP


def of_program(extras: Mapping[str, Any]) -> Release:
    return OLDEST if extras["old_fp8"] else NEWEST


def widened_opcodes(extras: Mapping[str, Any]) -> Mapping[str, frozenset[str]] | None:
    """By dtype. None for a recording that names no chip: it was evaluated op by op."""
    release = next((known for known in RELEASES if known.name == extras.get("release")), NEWEST)
    return release.widened[extras["chip"]] if "chip" in extras else None
