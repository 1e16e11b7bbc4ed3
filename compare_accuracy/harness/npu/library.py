"""Runs the operators that a script registers for the NPU through torch.library.

Their bodies are called before torch's dispatcher is. It would show each mode one opaque op, and
run the body with all modes set aside.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket

from ...base.wrapping import wrap
from . import marks, placing

_DEVICE_KEY = "PrivateUse1"
# Older torch can't parse "NPU", and CPU tensors never reach a device's autograd key.
_RENAMED_KEYS = {"NPU": _DEVICE_KEY, "AutogradNPU": "Autograd", "AutogradPrivateUse1": "Autograd"}
_ANY_DEVICE_KEYS = ("", "CompositeExplicitAutograd", "CompositeImplicitAutograd")
_matches_schema = vars(torch._C)["_check_schema_allow_fake_script_object"]

_bodies: dict[str, dict[str, Callable[..., Any]]] = {}
"""By operator, such as `norms::rms`, and then by overload."""


def install() -> None:
    wrap(torch.library.Library, "__init__", _open_library)
    wrap(torch.library.Library, "impl", _register)
    wrap(torch.library, "_device_type_to_key", lambda original, name: original(name.lower()))
    wrap(OpOverloadPacket, "__call__", _call_packet)
    wrap(OpOverload, "__call__", _call_overload)
    wrap(OpOverload, "redispatch", _redispatch)


def _open_library(original: Any, library: Any, ns: str, kind: str, dispatch_key: str = "") -> None:
    original(library, ns, kind, _RENAMED_KEYS.get(dispatch_key, dispatch_key))


def _register(
    original: Any, library: Any, /, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any
) -> None:
    key = _RENAMED_KEYS.get(dispatch_key, dispatch_key) or library.dispatch_key
    original(library, op_name, fn, key, **options)
    if library.ns == "aten" or options.get("with_keyset"):
        return
    if key == _DEVICE_KEY or key in _ANY_DEVICE_KEYS:
        full_name = op_name if isinstance(op_name, str) else op_name.name()
        name, _, overload = full_name.rpartition("::")[2].partition(".")
        overloads = _bodies.setdefault(f"{library.ns}::{name}", {})
        if key == _DEVICE_KEY or (overload or "default") not in overloads:
            overloads[overload or "default"] = fn


def _call_packet(original: Any, packet: Any, /, *args: Any, **options: Any) -> Any:
    if packet._qualified_op_name in _bodies:
        for name in packet.overloads():
            overload = getattr(packet, name)
            if _accepts(overload, args, options):
                return overload(*args, **options)
    return original(packet, *args, **options)


def _call_overload(original: Any, op: Any, /, *args: Any, **options: Any) -> Any:
    body = _body_for(op, args, options)
    if body is None or _needs_its_autograd(op, [*args, *options.values()]):
        return original(op, *args, **options)
    return _run(body, op, args, options)


def _redispatch(original: Any, op: Any, keys: Any, /, *args: Any, **options: Any) -> Any:
    """This is how an operator's autograd formula calls its body."""
    body = _body_for(op, args, options)
    return original(op, keys, *args, **options) if body is None else _run(body, op, args, options)


def _body_for(op: Any, args: Any, options: dict[str, Any]) -> Callable[..., Any] | None:
    overloads = _bodies.get(op.overloadpacket._qualified_op_name)
    if overloads is None or not _accepts(op, args, options):
        return None
    given = [*args, *options.values()]
    is_meta = any(tensor.is_meta for tensor in marks.tensors_in(given))
    if is_meta or (marks.first_device(given) is None and _has_kernel(op, "CPU")):
        return None
    return overloads.get(op._overloadname)


def _accepts(op: Any, args: Any, options: dict[str, Any]) -> bool:
    try:
        return bool(_matches_schema(op._schema, *args, **options))
    except RuntimeError:
        return False


def _has_kernel(op: Any, key: str) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def _needs_its_autograd(op: Any, given: list[Any]) -> bool:
    is_tracked = any(tensor.requires_grad for tensor in marks.tensors_in(given))
    return is_tracked and torch.is_grad_enabled() and _has_kernel(op, "Autograd")


def _run(body: Callable[..., Any], op: Any, args: Any, options: dict[str, Any]) -> Any:
    """The body's parameters need not be named as the schema's, or have its defaults."""
    positional, named = list(args), {}
    for parameter in op._schema.arguments[len(args) :]:
        value = options.get(parameter.name, parameter.default_value)
        if parameter.kwarg_only:
            named[parameter.name] = value
        else:
            positional.append(value)
    with placing.in_force():
        return body(*positional, **named)
