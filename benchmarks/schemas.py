"""Tasks with JSON schemas, for `structured`. They are a test set: tune nothing on them."""

from typing import Any

Schema = dict[str, Any]

_TEXT, _WHOLE, _NUMBER, _FLAG = ({"type": t} for t in ("string", "integer", "number", "boolean"))


def _object(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": [*properties]}


def _list(items: Schema, **bounds: int) -> Schema:
    return {"type": "array", "items": items, **bounds}


def _one_of(*values: str) -> Schema:
    return {"enum": [*values]}


def _or_null(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


TASKS: list[tuple[str, Schema]] = [
    (
        "Extract the person: Maria Lopez, 34, is a nurse.",
        _object(name=_TEXT, age=_WHOLE, job=_TEXT),
    ),
    (
        "Judge this review: The soup was cold and the waiter was rude.",
        _object(
            sentiment=_one_of("positive", "neutral", "negative"),
            confidence=_NUMBER | {"minimum": 0, "maximum": 1},
        ),
    ),
    (
        "Extract the event: Alice and Bob go to a science fair on 14 March 2025.",
        _object(name=_TEXT, date=_TEXT | {"format": "date"}, participants=_list(_TEXT)),
    ),
    (
        "Give a recipe for pancakes.",
        _object(title=_TEXT, ingredients=_list(_object(item=_TEXT, amount=_TEXT)), minutes=_WHOLE),
    ),
    ("List some fruits.", _list(_TEXT)),
    ("Give the first five prime numbers.", _list(_WHOLE, minItems=5, maxItems=5)),
    (
        "Solve 3x + 2 = 11, step by step.",
        _object(steps=_list(_object(explanation=_TEXT, output=_TEXT)), answer=_NUMBER),
    ),
    (
        "Make up a customer with a postal address.",
        _object(
            id=_TEXT | {"format": "uuid"},
            email=_TEXT | {"format": "email"},
            address=_object(street=_TEXT, city=_TEXT, zip=_TEXT | {"pattern": "^[0-9]{5}$"}),
        ),
    ),
    (
        "Summarise: The council voted on Monday to close the old bridge, which needs repairs.",
        _object(headline=_TEXT | {"maxLength": 60}, summary=_TEXT, tags=_list(_TEXT, maxItems=4)),
    ),
    (
        "Describe a laptop that is for sale.",
        _object(name=_TEXT, price=_NUMBER | {"exclusiveMinimum": 0}, in_stock=_FLAG, note=_TEXT)
        | {"required": ["name", "price"]},
    ),
    (
        "File a ticket: The login page has shown a blank screen since this morning.",
        _object(
            title=_TEXT,
            priority=_one_of("low", "medium", "high"),
            assignee=_or_null(_TEXT),
            is_bug=_FLAG,
        )
        | {"additionalProperties": False},
    ),
    (
        "Give a small tree of folders.",
        {
            "$defs": {"folder": _object(name=_TEXT, children=_list({"$ref": "#/$defs/folder"}))},
            "$ref": "#/$defs/folder",
        },
    ),
    (
        "Give the populations of three cities, by name.",
        {"type": "object", "additionalProperties": _WHOLE},
    ),
    (
        "Where is Paris? Give its latitude and longitude.",
        _object(
            place=_TEXT, position={"type": "array", "prefixItems": [_NUMBER] * 2, "maxItems": 2}
        ),
    ),
    (
        "Choose an action for: Remind me to call Sam tomorrow.",
        {
            "anyOf": [
                _object(action={"const": "search"}, query=_TEXT),
                _object(action={"const": "remind"}, text=_TEXT, days=_WHOLE | {"minimum": 0}),
            ]
        },
    ),
    (
        "Find the entities: Tim Cook visited Berlin for Apple.",
        _object(entities=_list(_object(text=_TEXT, kind=_one_of("person", "place", "company")))),
    ),
    (
        "Write a quiz question about the planets.",
        _object(
            question=_TEXT,
            options=_list(_TEXT, minItems=4, maxItems=4),
            correct=_WHOLE | {"minimum": 0, "maximum": 3},
        ),
    ),
    (
        "Translate 'good morning' into German and French.",
        _object(german=_TEXT, french=_TEXT, is_formal=_FLAG),
    ),
    (
        "Log that the disk of a server is nearly full.",
        _object(
            time=_TEXT | {"format": "date-time"},
            host=_TEXT | {"format": "ipv4"},
            level=_one_of("info", "warning", "error"),
            message=_TEXT | {"minLength": 10},
        ),
    ),
    ("Describe a dog.", {"type": "object"}),
]
