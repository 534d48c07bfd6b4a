"""The values that the client sends and returns."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from typing import Any, Literal

Status = Literal["pending", "rejected", "ordered", "committed", "conflict", "invalid"]
Wait = Literal["ordered", "committed"]
Direction = Literal["forward", "back"]
EPOCH = datetime.fromtimestamp(0, timezone.utc)


class RandomId(str):
    """A generated id that has not yet been given the prefix which the API key may require."""


@dataclass(frozen=True)
class Event:
    """An event to send. It has its id from the start, so it is safe to send it more than once."""

    entity_id: str
    event_type: str
    details: Mapping[str, Any] | None = None
    _: KW_ONLY
    event_id: str = field(default_factory=lambda: RandomId(uuid.uuid4().hex))
    """Random by default. Derive it from your own data to make a restart of your program safe.

    If the API key has `event_id_prefixes`, a random id gains one when the event is first sent.
    """
    expected_version: int | Literal["any"] | None = "any"
    """The version that the entity must have. `None` means that it must have no event yet."""
    occurred_at: datetime | str | int | float | Decimal | None = None
    """Business time: a `datetime` with a time zone, RFC 3339 text, or Unix seconds."""
    corrects: str | None = None
    """The id of a committed event of the same entity, which this event replaces."""
    void: bool = False
    """Whether the event in `corrects` is withdrawn, and not replaced."""
    inputs: Sequence[str] | None = None
    """The ids of the entities that this entity was made from."""
    erasable: Sequence[str] | None = None
    """The details whose values can be erased later. `["*"]` stands for all of them."""
    details_cid: str | None = None
    details_nonce: str | None = None
    details_metadata: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        # Without an id the server would choose a new one for each try, and record them all.
        if not isinstance(self.event_id, str):
            raise TypeError("event_id must be a string; omit it to get a random one")

    def to_dict(self) -> dict[str, Any]:
        """Returns the event's fields as the REST API takes them."""
        fields = {name: getattr(self, name) for name in Event.__dataclass_fields__}
        fields = {name: value for name, value in fields.items() if value is not None}
        if not self.void:
            del fields["void"]
        if self.expected_version == "any":
            del fields["expected_version"]
        else:
            fields["expected_version"] = self.expected_version
        if isinstance(self.occurred_at, datetime):
            fields["occurred_at"] = self.occurred_at.isoformat()
        return fields


@dataclass(frozen=True)
class Outcome:
    """How far an event has progressed. `block` and `index` are set once it is in a block."""

    event_id: str
    status: Status
    message: str
    block: int | None
    index: int | None
    duplicate: bool
    """Whether the chain already had the event, perhaps from an earlier try of the same call."""
    group_id: str | None = None
    """The id of the event's atomic group, if it has one."""
    corrected_by: str | None = None
    """The id of the event that has replaced or withdrawn this one."""


@dataclass(frozen=True)
class Rejection:
    """What a chain keeps of a rejected event."""

    event_id: str
    timestamp: Decimal | int
    submitted_by: str | None
    organisation: str | None
    message: str


@dataclass(frozen=True)
class StoredEvent:
    """An event as the chain holds it."""

    event_id: str
    entity_id: str
    event_type: str
    timestamp: Decimal | int
    details: dict[str, Any]
    fields: dict[str, Any] = field(repr=False)
    """Every field that the server gave, such as `occurred_at`, `inputs` and `corrected_by`."""


@dataclass(frozen=True)
class OrderedEvent(StoredEvent):
    """A stored event with its position and status. Only a `committed` one has changed state."""

    block: int
    index: int
    status: Status


@dataclass(frozen=True)
class FeedEvent(OrderedEvent):
    """An event from the feed. Pass `cursor` to `follow` to resume after it."""

    cursor: str


@dataclass(frozen=True)
class State:
    """An entity's latest committed event, and its version."""

    version: int
    event: StoredEvent


@dataclass(frozen=True)
class Entity(State):
    """An entity's state, and what all of its events amount to once corrections are applied."""

    details: dict[str, Any] | None
    """The latest value of each detail, or `None` if the details have exceeded 1 MiB."""
    types: dict[str, int] | None
    """The number of events of each type, or `None` if there are more than 1,000 types."""
    last_event_id: str | None


@dataclass(frozen=True)
class Link:
    """Says that the entity `entity_id` was made from the entity `input_id`."""

    input_id: str
    entity_id: str
    event_id: str
    event_type: str
    depth: int


@dataclass(frozen=True)
class Relative:
    """An entity that a lineage reaches, as it is now. An input may have no events of its own."""

    entity_id: str
    depth: int
    version: int | None
    details: dict[str, Any] | None
    types: dict[str, int] | None
    last: StoredEvent | None


@dataclass(frozen=True)
class Bucket:
    """The counts of the events in the hour or day that begins at `start`."""

    start: datetime
    total: int
    by_type: dict[str, int]


@dataclass(frozen=True)
class Summary:
    """The counts of the events that match a search. Hours or days without events are left out."""

    total: int
    by_type: dict[str, int]
    buckets: list[Bucket]


@dataclass(frozen=True)
class Erasure:
    """What an erasure deletes, and how far it has got."""

    erasure_id: str | None
    """The id of the last event that records the erasure, or `None` if nothing was recorded."""
    status: Literal["planned", "unfinished", "finished", "nothing_to_erase"]
    events: dict[str, list[str]]
    """The names of the erased details, by event id."""
    more: bool
    """Whether a dry run lists only the first events, because those have very many values."""
    not_erasable: list[str]
    """The first 1,000 selected events that have no erasable value."""
    waiting_for: list[str]
    """The replicas and the archive that have not confirmed the erasure yet."""


def read_erasure(body: Any) -> Erasure:
    """Converts an erasure from its JSON form."""
    events = {it["event_id"]: it["fields"] for it in body["events"]}
    waiting = [it["name"] for it in body["copies"] if not it["confirmed"]]
    rest = body["more"], body["not_erasable"], waiting
    return Erasure(body["erasure_id"], body["status"], events, *rest)


def join_erasures(parts: Sequence[Erasure]) -> Erasure:
    """Combines the answers to the successive requests of one erasure."""
    ids = [part.erasure_id for part in parts if part.erasure_id]
    # A copy that confirms a request has also carried out the earlier ones.
    last = parts[-1]
    status = last.status
    if any(part.status == "planned" for part in parts):
        status = "planned"
    elif ids and status == "nothing_to_erase":
        status = "finished"
    events = {id_: fields for part in parts for id_, fields in part.events.items()}
    kept = list(dict.fromkeys(id_ for part in parts for id_ in part.not_erasable))[:1000]
    return Erasure(ids[-1] if ids else None, status, events, last.more, kept, last.waiting_for)


def read_outcome(body: Any) -> Outcome:
    """Converts an outcome from its JSON form."""
    position = body.get("block"), body.get("index")
    duplicate = body.get("duplicate", False)
    names = body["event_id"], body["status"], body["message"]
    return Outcome(*names, *position, duplicate, body.get("group_id"), body.get("corrected_by"))


def read_rejection(body: Any) -> Rejection:
    """Converts a rejected event from its JSON form."""
    return Rejection(**{name: body[name] for name in Rejection.__dataclass_fields__})


def read_stored(body: Any) -> StoredEvent:
    """Converts a stored event from its JSON form."""
    names = body["event_id"], body["entity_id"], body["event_type"]
    return StoredEvent(*names, body["timestamp"], body["details"], body)


def read_ordered(body: Any) -> OrderedEvent:
    """Converts an event of a trace or of the feed from its JSON form."""
    added = {name: body[name] for name in ("block", "index", "status")}
    return OrderedEvent(**vars(read_stored(body)), **added)


def read_state(body: Any) -> State:
    """Converts a row of the events' namespace from its JSON form."""
    return State(body["version"], read_stored(body["value"]))


def read_entity(body: Any) -> Entity:
    """Converts an entity's state from the JSON form that the history service gives it."""
    view = body["details"], body["types"], body["last_event_id"]
    return Entity(body["version"], read_stored(body["state"]), *view)


def read_link(body: Any) -> Link:
    """Converts a link of a lineage from its JSON form."""
    return Link(body["from"], body["to"], body["event_id"], body["event_type"], body["depth"])


def read_relative(body: Any) -> Relative:
    """Converts an entity of a lineage from its JSON form."""
    view = body["version"], body["details"], body["types"]
    last = body["last"] and read_stored(body["last"])
    return Relative(body["entity_id"], body["depth"], *view, last)


def read_summary(body: Any) -> Summary:
    """Converts a summary from its JSON form."""
    buckets = [
        Bucket(EPOCH + timedelta(seconds=it["start"]), it["total"], it["by_type"])
        for it in body["buckets"]
    ]
    return Summary(body["total"], body["by_type"], buckets)
