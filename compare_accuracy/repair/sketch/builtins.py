"""The part of Python's own library that a kernel's source may use."""

import math
import sys
from collections.abc import Callable
from typing import Any

from .values import Fields, SketchError

_MAX_RANGE, _MAX_EXPONENT = 4096, 64
"""An edit can make a number anything."""
_OF_MATH = ("sqrt", "log", "log2", "exp", "ceil", "floor", "pow", "prod", "gcd")
_AS_THEY_ARE = (int, float, bool, abs, min, max, len, round, list, set, sum, sorted, any, all)
FUNCTIONS: dict[str, Any] = {
    **{function.__name__: function for function in _AS_THEY_ARE},
    **{name: getattr(math, name) for name in _OF_MATH},
    "tuple": list,
    "dict": lambda **items: Fields(items),
    "replace": lambda given, /, **changes: Fields(given.values | changes),
    "range": lambda *bounds: list(range(*bounds)[:_MAX_RANGE]),
    "reversed": lambda items: items[::-1],
    "enumerate": lambda items, start=0: list(enumerate(items, start)),
    "zip": lambda *items, strict=False: list(zip(*items, strict=strict)),
}
CONSTANTS = {
    **{
        f"{m}.{name}": getattr(math, name) for m in ("math", "numpy") for name in ("pi", "e", "inf")
    },
    **{f"sys.float_info.{n}": getattr(sys.float_info, n) for n in ("max", "min", "epsilon")},
}
_OF_LISTS = ("append", "extend", "insert", "pop", "index", "copy", "add")


def method(owner: list[Any] | set[Any] | Fields, name: str) -> Callable[..., Any]:
    if isinstance(owner, Fields) and name in ("keys", "values", "items"):
        return lambda: list(getattr(owner.values, name)())
    if isinstance(owner, Fields):
        return owner.values.get
    if name not in _OF_LISTS:
        raise SketchError(f"a list's {name}")
    function: Callable[..., Any] = getattr(owner, name)
    return function


def power(base: Any, exponent: Any) -> Any:
    is_whole = isinstance(base, int) and isinstance(exponent, int)
    return (
        base**exponent if is_whole and 0 <= exponent <= _MAX_EXPONENT else math.pow(base, exponent)
    )


def shifted(number: int, places: int) -> Any:
    return number * power(2, places)


def contains(item: Any, items: Any) -> bool:
    return item in (items.values if isinstance(items, Fields) else items)
