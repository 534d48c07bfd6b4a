"""The conditions of a search, and their form as query parameters."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Any, Literal

from ._json import dumps

Time = date | str | int | float | Decimal
"""A `datetime` with a time zone, a `date` for its start in UTC, such text, or Unix seconds."""
Texts = str | Iterable[str]


@dataclass(frozen=True, kw_only=True)
class Query:
    """Selects events. An event must meet every condition, and one value of each list."""

    entity_id: Texts | None = None
    entity_prefix: Texts | None = None
    event_type: Texts | None = None
    submitted_by: Texts | None = None
    organisation: Texts | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    """Values by path, such as `{"items.sku": "A1", "kg.gt": 8}`."""
    since: Time | None = None
    """The earliest `occurred_at`. For an event without one, its `timestamp` counts."""
    before: Time | None = None
    """The end of the period that `since` starts. An event at exactly this time is left out."""
    recorded_since: Time | None = None
    recorded_before: Time | None = None
    status: Literal["committed", "conflict", "invalid", "any"] | None = None
    """The default is "committed" in a search, and "any" in an erasure."""
    latest: bool = False
    """Whether the event must be its entity's last one, with corrections applied."""
    current: bool = False
    """The same as `latest`, but `details` must hold for the entity, whichever event set them."""
    standing: bool = False
    """Whether to leave out voids, and events that have been corrected."""

    def to_params(self) -> dict[str, list[str]]:
        """Returns the conditions as the REST API takes them."""
        fields = {_PARAMETERS.get(name, name): value for name, value in vars(self).items()}
        details = {f"details.{path}": value for path, value in fields.pop("details").items()}
        fields = {name: value for name, value in fields.items() if value is not None}
        return {name: _values(name, value) for name, value in (fields | details).items()}


_PARAMETERS = {
    "since": "from",
    "before": "to",
    "recorded_since": "recorded_from",
    "recorded_before": "recorded_to",
}


def to_text(value: Any) -> str:
    """Returns a value as a query parameter spells it."""
    if isinstance(value, date):
        return value.isoformat()
    return value if isinstance(value, str) else dumps(value)


def _values(name: str, value: Any) -> list[str]:
    if isinstance(value, Mapping):
        raise TypeError(f"The condition {name} is a mapping; write a nested key as a dotted path")
    values = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    # An empty list would send no parameter, and so match every event instead of none.
    if not values:
        raise ValueError(f"The condition {name} has no values; omit it to get every event")
    return [to_text(it) for it in values]
