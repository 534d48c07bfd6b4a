"""Reads the values in a receipt strictly, and follows Merkle paths.

Each function raises `ValueError` with the reason if its check fails.
"""

import base64
import re
from decimal import Decimal
from hashlib import sha256
from typing import Any

from ._json import dumps


def merkle_root(leaf: bytes, index: int, count: int, path: Any) -> bytes:
    """Returns the root that the JSON `path` gives for leaf `index` of `count`, as in RFC 6962."""
    fits = isinstance(path, list) and index < count and bool(path) == (count > 1)
    check(fits, "a Merkle path does not fit its position")
    if count == 1:
        return sha256(b"\0" + leaf).digest()
    left, sibling = 1 << (count - 1).bit_length() - 1, read_hash(path[-1])
    if index < left:
        children = merkle_root(leaf, index, left, path[:-1]) + sibling
    else:
        children = sibling + merkle_root(leaf, index - left, count - left, path[:-1])
    return sha256(b"\1" + children).digest()


def same(a: Any, b: Any) -> bool:
    """Compares two JSON values. Unlike `==`, it tells `true` from 1."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same, a, b))
    if {type(a), type(b)} <= {int, Decimal}:
        return bool(a == b)
    return dumps(a) == dumps(b)


def check(condition: bool, reason: str) -> None:
    if not condition:
        raise ValueError(reason)


def check_fields(value: Any, names: str) -> None:
    has_them = isinstance(value, dict) and value.keys() == set(names.split())
    check(has_them, f"expected an object with exactly these fields: {names}")


def integer(value: Any, bits: int) -> int:
    check(type(value) is int and 0 <= value < 1 << bits, f"expected a {bits}-bit whole number")
    return int(value)


def read_hash(value: Any) -> bytes:
    is_hash = isinstance(value, str) and re.fullmatch("[0-9a-f]{64}", value)
    check(bool(is_hash), "expected 64 hex digits in lower case")
    return bytes.fromhex(value)


def read_base64(value: Any) -> bytes:
    data = base64.b64decode(value) if isinstance(value, str) else b""
    check(base64.b64encode(data).decode() == value, "expected canonical base64")
    return data
