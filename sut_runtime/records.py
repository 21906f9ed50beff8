"""The pydantic base class of requests, recipes and configs, with errors that are one line each."""

import dataclasses
import difflib
import json
import numbers
import reprlib
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model, model_validator
from pydantic_core import ErrorDetails, PydanticUndefined

from sut_runtime.errors import InvalidValueError

T = TypeVar("T")
Items = Annotated[tuple[T, ...], Field(strict=False, fail_fast=True)]  # read from a list
Texts = str | Annotated[list[str], Field(fail_fast=True)]

# What a value should have been, by the type of pydantic's error.
_WANTED = {
    "bool_type": "true or false",
    "int_type": "an integer",
    "float_type": "a finite number",
    "finite_number": "a finite number",
    "string_type": "a string",
    "list_type": "a list",
    "tuple_type": "a list",
    "dict_type": "an object",
    "model_type": "an object",
    "dataclass_type": "an object",
    "literal_error": "{expected}",
    "greater_than_equal": "at least {ge:.20g}",
    "greater_than": "greater than {gt:.20g}",
    "less_than_equal": "at most {le:.20g}",
    "less_than": "less than {lt:.20g}",
}
# pydantic puts the name of a union's member in an error's location, where users do not need it.
_UNION_LABELS = ("str", "int", "list[str]", "dict[str,str]", "list[int]", "list[list[int]]")


class Record(BaseModel):
    """Frozen and strictly typed. An unknown field is refused, and null stands for the default."""

    model_config = ConfigDict(
        strict=True, frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _read_fields(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        fields, values = cls.model_fields, {}
        for key, value in data.items():
            if key not in fields:
                if cls.model_config["extra"] == "forbid":
                    raise _UnknownFieldError(str(key), list(fields))
            elif value is not None or fields[key].is_required():
                values[key] = _plain(key, value)
        return values


AnyRecord = TypeVar("AnyRecord", bound=Record)


class _UnknownFieldError(ValueError):
    def __init__(self, key: str, known: list[str]) -> None:
        self.key = ascii(key[:80])[1:-1]
        self.close = difflib.get_close_matches(self.key, known, n=1, cutoff=0.65)

    def explained(self, prefix: str) -> InvalidValueError:
        hint = "".join(f"; did you mean '{prefix}{close}'?" for close in self.close)
        return InvalidValueError(f"unknown field '{prefix}{self.key}'{hint}", prefix + self.key)


def option(default: Any = PydanticUndefined, description: str | None = None, **bounds: Any) -> Any:
    return Field(default, description=description, **bounds)


def build(cls: type[AnyRecord], data: object) -> AnyRecord:
    """Validate the data as a `cls`, or raise an InvalidValueError that names the field at fault."""
    try:
        return cls.model_validate(data)
    except ValidationError as error:
        raise _explained(error.errors(include_url=False)) from None


def build_dataclass(cls: type[T], data: Mapping[str, Any]) -> T:
    """Validate the data as a dataclass, whose fields' metadata hold their bounds."""
    assert dataclasses.is_dataclass(cls)
    fields: dict[str, Any] = {
        field.name: (field.type, option(field.default, **field.metadata))
        for field in dataclasses.fields(cls)
    }
    return cls(**dict(build(create_model(cls.__name__, __base__=Record, **fields), data)))


def require_known(names: Iterable[str], known: Collection[str]) -> None:
    """Refuse an unknown name in a flat table whose fields belong to several records."""
    for name in names:
        if name not in known:
            raise _UnknownFieldError(name, list(known)).explained("")


def _plain(key: str, value: Any) -> Any:
    """Convert a Python caller's tuples and numpy numbers, and refuse text that is not Unicode."""
    if isinstance(value, tuple):
        value = list(value)
    if not isinstance(value, str | int | float | list) and isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    for index, text in enumerate(value if isinstance(value, list) else [value]):
        if isinstance(text, str) and not text.isascii():
            try:
                text.encode()
            except UnicodeEncodeError as error:
                name = key if text is value else f"{key}[{index}]"
                cause = f"a lone surrogate at character {error.start}"
                raise InvalidValueError(f"{name} is not valid Unicode: {cause}", key) from None
    return value


def _explained(errors: list[ErrorDetails]) -> InvalidValueError:
    """Explain the first field's error. For a union, take the member that matched furthest."""
    in_field = [error for error in errors if _name(error).startswith(_name(errors[0]))]
    error = max(in_field, key=lambda error: _name(error).count("["))
    name, context = _name(error), error.get("ctx", {})
    prefix, param, cause = name and f"{name}.", name.partition("[")[0], context.get("error")
    if isinstance(cause, InvalidValueError):
        return cause
    if isinstance(cause, _UnknownFieldError):
        return cause.explained(prefix)
    if cause is not None:
        return InvalidValueError(f"{prefix}{cause}")
    if error["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
        return InvalidValueError(f"unknown field {name[:80]!a}", name[:80])
    if error["type"] == "missing":
        return InvalidValueError(f"{name} is required", name)
    if error["type"] not in _WANTED:
        return InvalidValueError(f"{name}: {error['msg']}", param or None)
    alike = (e for e in in_field if _name(e) == name and e["type"] in _WANTED)
    wanted = " or ".join(_WANTED[e["type"]].format(**e.get("ctx", {})) for e in alike)
    value = error["input"]
    shown = json.dumps(value) if value is None or isinstance(value, bool) else reprlib.repr(value)
    message = f"{name or 'the top level'} must be {wanted}, not {shown}"
    return InvalidValueError(message, param or None)


def _name(error: ErrorDetails) -> str:
    """Return the path of the field at fault, such as `data.train[2]`."""
    parts = (part for part in error["loc"] if part not in _UNION_LABELS)
    return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in parts).removeprefix(".")
