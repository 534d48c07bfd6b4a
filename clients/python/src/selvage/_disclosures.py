"""Puts the erasable values that a receipt discloses in its event."""

import base64
import re
from hashlib import sha256
from typing import Any

from ._json import loads
from ._proof_values import check

_SIGNATURE_FIELDS = "signature", "signature_content", "signed_text"


def disclose(event: Any, disclosures: Any) -> tuple[str, ...]:
    """Replaces the digests in `event` by their values. Returns the details that have none."""
    check(isinstance(disclosures, list), "its disclosures are not a list")
    values = dict(map(_read, disclosures))
    check(len(values) == len(disclosures), "it has a disclosure twice")
    undisclosed = []
    if isinstance(event, dict) and "erasable" in event and isinstance(event.get("details"), dict):
        details = event["details"]
        places = [(details, name) for name in details]
        for holder, name in places + [(event, name) for name in _SIGNATURE_FIELDS]:
            digest = _digest_in(holder.get(name))
            if digest in values and values[digest][0] == name:
                holder[name] = values.pop(digest)[1]
            elif digest and holder is details:
                undisclosed.append(name)
    check(not values, "it has a disclosure that is not of its event")
    return tuple(undisclosed)


def _digest_in(value: Any) -> str:
    """Returns the digest that `value` stands for, or an empty string if it is an ordinary value."""
    digest = value.get("_sd") if isinstance(value, dict) and len(value) == 1 else None
    return digest if isinstance(digest, str) and re.fullmatch("[A-Za-z0-9_-]{43}", digest) else ""


def _read(disclosure: Any) -> tuple[str, tuple[str, Any]]:
    """Returns a disclosure's digest, with its name and value."""
    check(isinstance(disclosure, str), "a disclosure is not a string")
    items = loads(base64.urlsafe_b64decode(disclosure + "=="))
    check(isinstance(items, list) and len(items) == 3, "a disclosure is not [salt, name, value]")
    digest = base64.urlsafe_b64encode(sha256(disclosure.encode()).digest()).rstrip(b"=")
    return digest.decode(), (items[1], items[2])
