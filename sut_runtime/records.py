"""Build frozen dataclasses from JSON-like data, strictly.

Configs and requests are plain dataclasses so that the runtime works where pydantic is not
installed. Bounds sit in a field's metadata under pydantic's names (`ge`, `gt`, `le`), so the
server's OpenAPI document is generated from the same definitions.
"""

import contextlib
import dataclasses
import difflib
import functools
import json
import math
import numbers
import operator
import reprlib
import types
from collections.abc import Mapping
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from sut_runtime.errors import InvalidValueError

Record = TypeVar("Record")

_BOUNDS = {
    "ge": (operator.ge, "at least"),
    "gt": (operator.gt, "greater than"),
    "le": (operator.le, "at most"),
    "lt": (operator.lt, "less than"),
}
_TYPE_NAMES = {
    bool: "true or false",
    int: "an integer",
    float: "a finite number",
    str: "a string",
    types.NoneType: "null",
}
_MISMATCH = object()


def option(default: Any = dataclasses.MISSING, description: str = "", **bounds: float) -> Any:
    """A dataclass field with a description and bounds."""
    return dataclasses.field(default=default, metadata={"description": description, **bounds})


def build(cls: type[Record], data: object, prefix: str = "") -> Record:
    """An instance of `cls`, or an InvalidValueError that names the field at fault.

    A null stands for the field's default.
    """
    if not isinstance(data, Mapping):
        name = prefix.rstrip(".")
        raise InvalidValueError(f"{name or 'the top level'} must be an object", name or None)
    fields = _fields(cast(Any, cls))
    values = {}
    for key, value in data.items():
        if key not in fields:
            raise _unknown_field(str(key), list(fields), prefix)
        if value is not None or fields[key][0].default is dataclasses.MISSING:
            values[key] = _check(value, *fields[key], name=prefix + key)
    for key, (field, _) in fields.items():
        if key not in values and field.default is field.default_factory:  # both are MISSING
            raise InvalidValueError(f"{prefix}{key} is required", prefix + key)
    try:
        return cls(**values)
    except InvalidValueError:
        raise
    except ValueError as error:
        raise InvalidValueError(f"{prefix}{error}") from None


@functools.cache
def _fields(cls: Any) -> dict[str, tuple[dataclasses.Field[Any], Any]]:
    hints = get_type_hints(cls)
    return {field.name: (field, hints[field.name]) for field in dataclasses.fields(cls)}


def _unknown_field(key: str, known: list[str], prefix: str) -> InvalidValueError:
    key = ascii(key[:80])[1:-1]
    close = difflib.get_close_matches(key, known, n=1, cutoff=0.65)
    hint = f"; did you mean '{prefix}{close[0]}'?" if close else ""
    return InvalidValueError(f"unknown field '{prefix}{key}'{hint}", prefix + key)


def _check(value: Any, field: dataclasses.Field[Any], hint: Any, name: str) -> Any:
    converted = _convert(value, hint, name)
    if converted is _MISMATCH:
        raise _wrong(name, _describe(hint), value)
    for key, bound in field.metadata.items():
        if key in _BOUNDS and converted is not None and not _BOUNDS[key][0](converted, bound):
            raise _wrong(name, f"{_BOUNDS[key][1]} {bound}", value)
    return converted


def _wrong(name: str, wanted: str, value: Any) -> InvalidValueError:
    shown = json.dumps(value) if value is None or isinstance(value, bool) else reprlib.repr(value)
    return InvalidValueError(f"{name} must be {wanted}, not {shown}", name.partition("[")[0])


def _convert(value: Any, hint: Any, name: str) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, types.UnionType):
        attempts = (_convert(value, choice, name) for choice in arguments)
        return next((result for result in attempts if result is not _MISMATCH), _MISMATCH)
    if origin is Literal:
        return value if value in arguments else _MISMATCH
    if origin in (list, tuple):
        if not isinstance(value, list | tuple):
            return _MISMATCH
        items = [_convert(item, arguments[0], f"{name}[{i}]") for i, item in enumerate(value)]
        for index, item in enumerate(items):
            if item is _MISMATCH:
                raise _wrong(f"{name}[{index}]", _describe(arguments[0]), value[index])
        return origin(items)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return build(hint, value, f"{name}.") if isinstance(value, Mapping) else _MISMATCH
    return _convert_scalar(value, hint, name)


def _convert_scalar(value: Any, hint: type, name: str) -> Any:
    if isinstance(value, bool) and hint is not bool:
        return _MISMATCH
    if hint is int and isinstance(value, numbers.Integral):
        return int(value)
    if hint is float and isinstance(value, numbers.Real):
        with contextlib.suppress(OverflowError):
            return float(value) if math.isfinite(value) else _MISMATCH
    if hint is str and isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            message = f"{name} is not valid Unicode: a lone surrogate at character {error.start}"
            raise InvalidValueError(message, name.partition("[")[0]) from None
    return value if isinstance(value, hint) else _MISMATCH


def _describe(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, types.UnionType):
        return " or ".join(_describe(choice) for choice in arguments)
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin in (list, tuple):
        return f"a list (each item {_describe(arguments[0])})"
    return _TYPE_NAMES.get(hint, "an object")
