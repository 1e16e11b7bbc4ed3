"""All that touches pypto_pro's own names, most of which are private. They change fast."""

import copy
import dataclasses
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module, metadata
from pathlib import Path
from typing import Any, NamedTuple

from ...base.facts import Fact, fact
from ...base.words import joined
from ...base.wrapping import wrap
from ...errors import CompareError
from ...source.lines import Line
from .program.writer import Origin, Writer

PACKAGE, JIT = "pypto_pro", "pypto_pro.runtime.jit"
ARCH, CHIP = "a5", "950"
_RELEASES = ("9.2.0",)


class Specialisation(NamedTuple):
    """A kernel with all that decides its binary."""

    kernel: Any
    signature: Any
    tiling_key: dict[str, Any] | None
    dtypes: dict[str, Any] | None

    @property
    def function(self) -> Any:
        return self.kernel._func

    @property
    def outer_names(self) -> Any:
        return self.kernel._closure_vars.maps[0]

    @property
    def key(self) -> tuple[object, ...]:
        return self.kernel, self.signature.static_signature, str((self.tiling_key, self.dtypes))

    def arch(self) -> str:
        return str(import_module(JIT)._normalize_arch(self.kernel.arch))


def take_over(launch: Callable[[Specialisation, int, Sequence[Any], Any], None]) -> None:
    """`launch` also gets the number of blocks, the arguments, and what would run on a device."""
    jit: Any = sys.modules[JIT]

    def compile_later(original: Any, kernel: Any, given: Any = None, **keys: Any) -> Any:
        check_release()
        bound = kernel._bind_runtime_args(given) if given else kernel._bind_static_shapes(None)
        dtypes = jit._validate_datatype_key(kernel._datatype_schema, keys.get("dtype_key"))
        found = Specialisation(kernel, bound, keys.get("concrete_key"), dtypes)
        return found, lambda: original(kernel, given, **keys)

    def run(original: Any, stream: Any, blocks: int, deferred: Any, *given: Any) -> None:
        found, compiled = deferred
        launch(found, blocks, given, lambda: original(stream, blocks, compiled(), *given))

    try:
        wrap(jit._TileJitKernel, "_ensure_compiled", compile_later)
        wrap(jit, "_launch", run)
    except AttributeError as error:
        raise _unknown_release() from error


def do_without_device(arch: str, properties: Callable[[], Any]) -> None:
    """The language asks its C++ side for the chip, which finds none."""
    os.environ.setdefault("PYPTOPRO_JIT_ARCH", arch)
    answers = {
        "_get_npu_arch": lambda _: "DAV_3510" if arch == ARCH else "DAV_2201",
        "_get_ai_core_num": lambda _: properties().cube_core_num,
        "_get_aic_core_num": lambda _: properties().cube_core_num,
        "_get_aiv_core_num": lambda _: properties().vector_core_num,
    }
    platform = import_module("pypto_pro.runtime.platform")
    for name in answers.keys() & vars(platform):
        wrap(platform, name, answers[name])


def check_release() -> None:
    if _release() not in _RELEASES:
        raise _unknown_release()


def _release() -> str:
    """PyPTO's wheel has kept the version 0.2.1, and names its release in a field of its own."""
    try:
        fields = metadata.metadata("pypto")
        return fields["X-Run-Version" if "X-Run-Version" in fields else "Version"]
    except metadata.PackageNotFoundError:
        return "(unknown release)"


def _unknown_release() -> CompareError:
    return CompareError(
        f"trace does not know the pypto_pro of PyPTO {_release()}. It knows that of "
        f"{joined(_RELEASES)}, as of commit 883e7df."
    )


def parsed(found: Specialisation, folder: Path) -> tuple[dict[str, Any], Any]:
    """The program, and what `check_arguments` takes. Its C++ is generated too, but not compiled."""
    jit: Any = import_module(JIT)
    jit._setup_arch_env(found.kernel.arch)
    kernel = copy.copy(found.kernel)
    kernel._kernel_def_by_static_signature = {}
    definition = kernel.to_kernel_def(
        found.tiling_key, found.dtypes, bound_signature=found.signature
    )
    jit._prepare_codegen_inputs(definition, ARCH, out_dir=folder, bound_signature=found.signature)
    ir = import_module("pypto.pypto_impl").ir
    kinds = {"cube": ir.SectionKind.Cube, "vector": ir.SectionKind.Vector}
    with _noting_origins(ir) as origins:
        parts = {n: definition.parse_target_program(k, found.signature) for n, k in kinds.items()}
    sides, functions = {}, dict[str, Any]()
    for name in [name for name, (_, has_section) in parts.items() if has_section] or parts:
        program = parts[name][0]
        jit.CCECodegen(kinds[name]).generate_single(program, ARCH)
        writer, entry = Writer(ir, program, origins), jit._get_kernel_ir_function(program)
        functions |= {f.name: writer.function(f) for f in program.functions.values()}
        sides[name] = functions.pop(entry.name)
    written = {"language": PACKAGE, "sides": sides, "functions": functions}
    return written, jit._extract_param_specs(program)


@contextmanager
def _noting_origins(ir: Any) -> Iterator[dict[int, Origin]]:
    """The IR has no call site of an inlined helper, and shows no option that is a list."""
    parser = import_module("pypto_pro.language.parser._ast_parser").ASTParser
    create, parse = ir.create_op_call, parser.parse_statement
    origins: dict[int, Origin] = {}
    statements: list[tuple[int, Line]] = []

    def parse_statement(self: Any, statement: Any) -> None:
        span = self.span_tracker.get_span(statement)
        statements.append((len(self.inline_call_stack), Line(span.filename, span.begin_line)))
        try:
            parse(self, statement)
        finally:
            statements.pop()

    def create_op_call(*given: Any, **named: Any) -> Any:
        call = create(*given, **named)
        options = next((x for x in (*given, *named.values()) if isinstance(x, dict)), {})
        lines = list(dict(statements).values())[::-1]
        origins[id(call)] = Origin(call, dict(options), lines[1:], next(iter(lines), None))
        return call

    ir.create_op_call, parser.parse_statement = create_op_call, parse_statement
    try:
        yield origins
    finally:
        ir.create_op_call, parser.parse_statement = create, parse


def check_arguments(given: Sequence[Any], parameters: Any) -> None:
    """As a launch on a device does."""
    jit: Any = import_module(JIT)
    jit._validate_args((*given[:-1], *jit._pack_tiling_arg(tuple(given[-1:]))), parameters)


def tiling_fields(given: Any) -> list[Any] | None:
    if not dataclasses.is_dataclass(given):
        return None
    tiling = import_module("pypto_pro.language.typing._tiling")
    packed = tiling.get_tiling_ctype_struct(type(given))
    packed = packed.from_buffer_copy(tiling.tiling_instance_to_bytes(given))
    values = (getattr(packed, name) for name, _ in packed._fields_)
    return [list(value) if hasattr(value, "__len__") else value for value in values]


def refusal_of(error: Exception, kernel: str) -> Fact:
    span: Mapping[str, Any] = getattr(error, "span", None) or {}
    number = span.get("line") or span.get("begin_line")
    reason = getattr(error, "message", None) or str(error).partition("\n")[0]
    return fact(
        "refused",
        kernel=kernel,
        reason=" ".join(reason.split()).rstrip("."),
        place=Line(span["filename"], number) if number and span.get("filename") else None,
        operands=[],
        tilings=[],
        chip=CHIP,
    )
