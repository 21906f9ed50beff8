"""Narrowing a JSON schema where llguidance would allow what is invalid, or what nobody wants.

llguidance itself refuses the keywords that it does not implement.
"""

from collections.abc import Iterator
from typing import Any

from sut_runtime.errors import GrammarError

Schema = dict[str, Any]

_DATA = ("const", "enum", "default", "examples")  # keywords whose values are not schemas
_NAMING = ("properties", "patternProperties", "$defs", "definitions")  # and those of named ones
_SHAPING = {"properties", "required", "minProperties", "items", "prefixItems"}
_OPENING = {"additionalProperties", "patternProperties", "minProperties", "const", "enum"}
_TYPING = {"type", "const", "enum", "$ref", "anyOf", "allOf", "oneOf"}
_ANNOTATIONS = {"$schema", "$id", "$comment", "title", "description", "default", "examples"}
_EXACT_INTEGERS = 2**53  # llguidance holds every number as a float64.
_BOUNDS = {"minimum": -1, "exclusiveMinimum": -1, "maximum": 1, "exclusiveMaximum": 1}  # outwards

# llguidance's dates have a year 0, and a 29 February in every year.
_YEAR = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_FOURS = "(0[48]|[2468][048]|[13579][26])"
_REAL_DATE = f"^({_YEAR}-(0[13-9]|1[0-2]|02-([01]|2[0-8]))|([0-9]{{2}}{_FOURS}|{_FOURS}00)-02-29)"


def check_is_schema(schema: Schema) -> None:
    """Refuse an example of the output, or a wrapped schema, which would allow any JSON at all."""
    if _TYPING.isdisjoint(schema) and "properties" not in schema and schema.keys() - _ANNOTATIONS:
        keys = ", ".join(f"{key[:40]!a}" for key in [*schema][:5])
        raise GrammarError(f"it has no 'type' or 'properties', only {keys}")


def enforceable(schema: Schema, *, required_first: bool) -> Schema:
    """Change the schema in place and return it. Whatever fits the result fits the original."""
    if "properties" in schema and _TYPING.isdisjoint(schema):
        schema["type"] = "object"
    parts = list(_parts(schema))
    may_close = not any(map(_combines, parts))
    for part in parts:
        _check(part)
        for keyword, sign in _BOUNDS.items():
            if isinstance(bound := part.get(keyword), int) and sign * bound > _EXACT_INTEGERS:
                part[keyword] = sign * _EXACT_INTEGERS  # Rounding could have widened it.
        if may_close and _lists_its_properties(part):
            part["additionalProperties"] = False  # or a small model makes up more, without end
        if part.get("format") in ("date", "date-time"):
            part.setdefault("pattern", _REAL_DATE)
        if part.get("uniqueItems") is False:
            del part["uniqueItems"]
        if part.get("propertyNames") == {"type": "string"}:  # as every key is
            del part["propertyNames"]
        if required_first:
            _put_required_first(part)
    return schema


def _parts(schema: object) -> Iterator[Schema]:
    """Yield a schema, and all of those inside it. A `$ref` may point under any keyword."""
    if isinstance(schema, list):
        for item in schema:
            yield from _parts(item)
    elif isinstance(schema, dict):
        yield schema
        for keyword, value in schema.items():
            if keyword in _NAMING and isinstance(value, dict):
                yield from _parts([*value.values()])
            elif keyword not in _DATA:
                yield from _parts(value)


def _combines(part: Schema) -> bool:
    """Whether one object may have to fit several lists of properties, or to miss all but one."""
    refers = "$ref" in part or "anyOf" in part
    return "allOf" in part or "oneOf" in part or (refers and not _SHAPING.isdisjoint(part))


def _lists_its_properties(part: Schema) -> bool:
    properties, required = part.get("properties"), part.get("required", [])
    if not (properties and isinstance(properties, dict) and isinstance(required, list)):
        return False
    return _OPENING.isdisjoint(part) and all(str(name) in properties for name in required)


def _put_required_first(part: Schema) -> None:
    """A model that starts with a required property could not go back for an optional one."""
    properties, required = part.get("properties"), part.get("required")
    if isinstance(properties, dict) and isinstance(required, list):
        names = set(map(str, required))
        part["properties"] = dict(sorted(properties.items(), key=lambda item: item[0] not in names))


def _check(part: Schema) -> None:
    least, required = part.get("minProperties"), part.get("required")
    named = len(required) if isinstance(required, list) else 0
    if isinstance(least, int | float) and least > named + 1:
        raise GrammarError("minProperties needs several unlisted keys, and one might be repeated")
    for keyword in ("const", "enum", *_BOUNDS):
        numbers = _integers(part.get(keyword))
        if any(abs(n) > _EXACT_INTEGERS and n * _BOUNDS.get(keyword, 0) <= 0 for n in numbers):
            raise GrammarError(f"{keyword} has an integer beyond 2^53")


def _integers(value: object) -> Iterator[int]:
    if isinstance(value, int):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _integers(item)
