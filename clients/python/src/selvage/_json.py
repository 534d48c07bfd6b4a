"""Reads and writes JSON without rounding any number."""

import json
from collections.abc import Mapping
from decimal import Context, Decimal, InvalidOperation
from typing import Any, NoReturn

# The caller's own context might turn an unreadable number into NaN.
_STRICT = Context(traps=[InvalidOperation])
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


class _Underflow(float):
    """A number whose exponent is beyond `Decimal`'s range, which the server nevertheless stores."""

    def __init__(self, text: str) -> None:
        self.text = text


def loads(text: str | bytes) -> Any:
    """Parses JSON. An integer becomes an `int`, and any other number a `Decimal`.

    Raises `ValueError` if the text is not JSON, or if an object has the same key twice.
    """
    return json.loads(
        text, parse_float=_decimal, parse_constant=_refuse_constant, object_pairs_hook=_object
    )


def dumps(value: object) -> str:
    """Serialises `value` as compact JSON, with every digit of each `int` and `Decimal`."""
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise TypeError("The keys of a JSON object must be strings")
        return "{" + ",".join(f"{_encode(key)}:{dumps(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(dumps, value)) + "]"
    if isinstance(value, Decimal):
        return str(value) if value.is_finite() else _refuse_constant(str(value))
    return value.text if isinstance(value, _Underflow) else _encode(value)


def _decimal(text: str) -> Decimal | float:
    try:
        return Decimal(text, _STRICT)
    except InvalidOperation:
        # An error here would stop every reader of the feed at this event.
        return _Underflow(text)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


def _object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(members)
    if len(result) < len(members):
        raise ValueError("A JSON object has the same key twice")
    return result
