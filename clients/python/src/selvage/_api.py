"""The operations of the REST API, which `Client` and `AsyncClient` both expose as methods."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar
from urllib.parse import quote, urlencode

from . import _bulk
from ._errors import (
    BadRequestError,
    BulkError,
    NotFoundError,
    SelvageError,
    WaitTimeoutError,
    outcome_error,
    wait_timeout,
)
from ._feed import Feed
from ._json import dumps
from ._models import (
    Direction,
    Entity,
    Erasure,
    Event,
    FeedEvent,
    Link,
    OrderedEvent,
    Outcome,
    RandomId,
    Rejection,
    Relative,
    State,
    Summary,
    Wait,
    join_erasures,
    read_entity,
    read_erasure,
    read_link,
    read_ordered,
    read_outcome,
    read_rejection,
    read_relative,
    read_state,
    read_summary,
)
from ._search import Query, Time, to_text
from ._signing import Signer
from ._steps import Call, Emit, Request, Stream, decode, fetch, retry

T = TypeVar("T")

EVENT_BYTES_MAX = 1 << 20
OUTCOME_IDS_MAX = 1000
# An erasure leaves these out unless they are set, so that the server refuses an empty query.
_FLAGS = "latest", "current", "standing"


@dataclass
class Api:
    """The operations on one chain. They perform no I/O, and never see the API key."""

    chain: str
    namespace: str
    signer: Signer | None
    timeout: float
    retry_for: float
    id_prefix: str | None
    """What random ids must start with, or `None` if the server has yet to be asked."""
    _supports_groups: bool = False

    def __post_init__(self) -> None:
        for name in self.chain, self.namespace:
            if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
                raise ValueError("A chain or namespace is named by 1 to 64 letters, digits, _ or -")

    def send(self, event: Event, *, wait: Wait | None = "committed") -> Call[Outcome]:
        """Sends an event, and waits until it has the status `wait`.

        Raises `ConflictError` or `RejectedError` if that is the event's outcome. With `wait=None`
        it returns once the event is durable, which is usually before its outcome is known.
        """

        def attempt(request: Request) -> Call[Outcome]:
            status_code, body = yield from fetch(request)
            outcome = decode(body, read_outcome)
            if error := wait_timeout(outcome) if status_code == 202 else outcome_error(outcome):
                raise error
            return outcome

        try:
            yield from self._add_prefix([event])
            text, jws = self._encode(event)
            headers = {"X-JWS-Signature": jws} if jws else {}
            request = Request(self._path("events"), self._waiting(wait), text, headers)
            return (yield from retry(partial(attempt, request), self.retry_for))
        except SelvageError as error:
            error.event_id = event.event_id
            raise

    def send_many(
        self, events: Iterable[Event], *, wait: Wait | None = "committed"
    ) -> Call[list[Outcome]]:
        """Sends any number of events in order, and returns their outcomes in that order.

        An event that is refused, rejected or in conflict does not stop the others. If any event
        fails, this raises `BulkError`, which has the result of each.
        """
        events, path, params = list(events), self._path("events/bulk"), self._waiting(wait)
        try:
            yield from self._add_prefix(events)
        except SelvageError as error:
            raise BulkError([error] * len(events), events) from None
        return (yield from _bulk.send_all(path, params, events, self._encode_item, self.retry_for))

    def send_atomic(
        self, events: Iterable[Event], *, wait: Wait | None = "committed"
    ) -> Call[list[Outcome]]:
        """Sends up to 1,000 events of different entities, so that all of them commit or none does.

        Raises `ConflictError` or `RejectedError` if that is the group's outcome. After any error,
        it is safe to send the same `Event` objects again.
        """
        events, path = list(events), self._path("events/bulk")
        yield from self._add_prefix(events)
        ids, bodies = [it.event_id for it in events], [self._encode_item(it) for it in events]
        if not self._supports_groups:
            yield from _bulk.require_groups(path, self.retry_for)
            self._supports_groups = True
        return (yield from _bulk.send_group(path, self._waiting(wait), ids, bodies, self.retry_for))

    def outcome(self, event_id: str, *, wait: Wait | None = None) -> Call[Outcome | None]:
        """Returns an event's outcome, even a failure, or `None` if the chain has no such event."""
        return (yield from self.outcomes([event_id], wait=wait))[0]

    def outcomes(
        self, event_ids: Iterable[str], *, wait: Wait | None = None
    ) -> Call[list[Outcome | None]]:
        """Returns what `outcome` would return for each of any number of ids."""

        def attempt(ids: list[str]) -> Call[list[Outcome | None]]:
            body = dumps({"event_ids": ids}).encode()
            request = Request(self._path("outcomes"), self._waiting(wait), body)
            status_code, body = yield from fetch(request)
            if status_code == 202:
                raise WaitTimeoutError(f"An event is durable but not yet {wait}")
            return decode(body, lambda it: [item and read_outcome(item) for item in it["outcomes"]])

        ids = list(event_ids)
        outcomes = []
        for first in range(0, len(ids), OUTCOME_IDS_MAX):
            part = ids[first : first + OUTCOME_IDS_MAX]
            outcomes += yield from retry(partial(attempt, part), self.retry_for)
        return outcomes

    def rejections(self) -> Stream[Rejection]:
        """Iterates over the chain's rejected events, newest first."""
        return self._pages(self._path("rejections"), {}, "rejections", read_rejection)

    def state(self, entity_id: str) -> Call[State | None]:
        """Returns an entity's latest committed event and its version, or `None` if it has none."""
        segment, params = _locate(entity_id)
        path = f"api/state/namespaces/{self.namespace}/keys/{segment}"
        try:
            body = yield from self._get(path, {**params, "chain_name": self.chain})
        except NotFoundError as error:
            # A 404 for an unknown chain or route has no height, and says nothing about the entity.
            if "height" in error.body:
                return None
            raise
        return decode(body, read_state)

    def states(self, prefix: str = "") -> Stream[State]:
        """Iterates over the states of the entities whose ids start with `prefix`, ordered by id."""
        params = {"prefix": prefix or None, "limit": 1000, "chain_name": self.chain}
        path = f"api/state/namespaces/{self.namespace}/keys"
        return self._pages(path, params, "rows", read_state)

    def trace(self, entity_id: str) -> Stream[OrderedEvent]:
        """Iterates over an entity's events, oldest first, including those that lost a conflict."""
        segment, params = _locate(entity_id)
        path = f"api/ledger/entities/{segment}/trace"
        return self._pages(path, {**params, "chain_name": self.chain}, "events", read_ordered)

    def search(
        self, query: Query | None = None, *, newest_first: bool = False, page_size: int = 1000
    ) -> Stream[OrderedEvent]:
        """Iterates over the events that `query` selects, by default every committed one."""
        paging = {"order": "desc" if newest_first else "asc", "limit": page_size}
        params = {**(query or Query()).to_params(), **paging}
        return self._pages(self._path("events"), params, "events", read_ordered)

    def summary(
        self, query: Query | None = None, *, interval: Literal["hour", "day"] = "day"
    ) -> Call[Summary]:
        """Counts the events that `query` selects, by type and by hour or day in UTC."""
        params = {**(query or Query()).to_params(), "interval": interval}
        return decode((yield from self._get(self._path("summary"), params)), read_summary)

    def entity(
        self, entity_id: str, *, as_of: Time | None = None, as_of_block: int | None = None
    ) -> Call[Entity | None]:
        """Returns an entity now, at a time or after a block, or `None` if it had no event."""
        segment, params = _locate(entity_id)
        moment = {"as_of": None if as_of is None else to_text(as_of), "as_of_block": as_of_block}
        try:
            body = yield from self._get(self._path(f"entities/{segment}"), {**params, **moment})
        except NotFoundError as error:
            # A 404 for an unknown chain or route has no height, and says nothing about the entity.
            if "indexed_height" in error.body:
                return None
            raise
        return decode(body, read_entity)

    def lineage(
        self, entity_id: str, direction: Direction = "forward", *, depth: int | None = None
    ) -> Stream[Relative]:
        """Iterates over what was made from an entity, or with "back" over what it was made from.

        Each entity comes once, nearest first. Raises `NotFoundError` if the entity has no committed
        event and is no event's input.
        """
        return self._pages(*self._lineage(entity_id, direction, depth), "entities", read_relative)

    def links(
        self, entity_id: str, direction: Direction = "forward", *, depth: int | None = None
    ) -> Stream[Link]:
        """Iterates over the links that `lineage` follows."""
        return self._pages(*self._lineage(entity_id, direction, depth), "links", read_link)

    def follow(
        self,
        cursor: str | None = None,
        *,
        from_block: int | None = None,
        entity_id: str | Iterable[str] | None = None,
        entity_prefix: str | Iterable[str] | None = None,
        event_type: str | Iterable[str] | None = None,
        wait: Wait = "committed",
        live: bool = True,
    ) -> Stream[FeedEvent]:
        """Iterates over the chain's events in block order, each once, and reconnects as needed.

        It starts after `cursor`, or else at `from_block`, or else at the beginning. The cursor
        "now" skips the events that exist when the iteration first connects. With `live=False` it
        ends after the newest event instead of waiting for more.
        """
        params: dict[str, Any] = {"cursor": cursor, "from_block": from_block, "follow": live}
        filters = {"entity_id": entity_id, "entity_prefix": entity_prefix, "event_type": event_type}
        for name, values in filters.items():
            params[name] = values if values is None or isinstance(values, str) else list(values)
            if params[name] == []:
                raise ValueError(f"The filter {name} has no values; omit it to get every event")
        return Feed(self._path("feed"), params | self._waiting(wait), self.retry_for).follow()

    def receipt(
        self, event_id: str, *, wait: Wait | None = None, witnessed: bool = False
    ) -> Call[bytes]:
        """Returns an event's receipt as JSON, to store and to pass to `verify_receipt`.

        It proves the event's outcome if the chain can prove outcomes. `wait="committed"` insists on
        that, and `wait="ordered"` needs no Committer. `witnessed` waits for the chain's witnesses.
        """
        segment, params = _locate(event_id)
        path = self._path(f"events/{segment}/receipt")
        return self._get(path, {**params, **self._waiting(wait), "witnessed": witnessed or None})

    def erase(
        self,
        events: Query | Iterable[str],
        *,
        reason: str,
        fields: Iterable[str] | None = None,
        dry_run: bool = False,
    ) -> Call[Erasure]:
        """Erases the erasable values of the events that have these ids or that a query selects.

        `fields` limits that to some details. `reason` stays on the chain. The call goes on until
        every selected event is done, with one erasure for each 1,000. Check the result's `status`.
        It is safe to repeat the call.
        """
        if isinstance(events, str) or isinstance(fields, str):
            raise TypeError("Give the event ids and the fields as lists")
        body: dict[str, Any] = {"reason": reason, "fields": fields if fields is None else [*fields]}
        if isinstance(events, Query):
            params = {name: it for name, it in events.to_params().items() if name not in _FLAGS}
            params |= {name: ["true"] for name in _FLAGS if getattr(events, name)}
            body["search"] = urlencode(params, doseq=True)
        else:
            body["event_ids"] = list(events)
        options = {"dry_run": dry_run, "timeout": self.timeout}
        parts: list[Erasure] = []
        while True:
            request = Request(self._path("erasures"), options, dumps(body).encode())
            _, answer = yield from retry(partial(fetch, request), self.retry_for)
            part, cursor = decode(answer, lambda it: (read_erasure(it), it.get("next_cursor")))
            parts.append(part)
            # With the same cursor, a request gets further only because the earlier values are gone.
            if not part.more or (dry_run and cursor == body.get("cursor")):
                return join_erasures(parts)
            body["cursor"] = cursor

    def erasure(self, erasure_id: str) -> Call[Erasure]:
        """Returns how far an erasure has got."""
        path = self._path(f"erasures/{quote(erasure_id, safe='')}")
        return decode((yield from self._get(path, {})), read_erasure)

    def genesis(self) -> Call[bytes]:
        """Returns the chain's block 0. Fetch it once and keep it, because receipts rely on it."""
        return self._get(self._path("genesis"), {})

    def _path(self, route: str) -> str:
        return f"api/ledger/chains/{self.chain}/{route}"

    def _lineage(
        self, entity_id: str, direction: Direction, depth: int | None
    ) -> tuple[str, dict[str, Any]]:
        segment, params = _locate(entity_id)
        paging = {"direction": direction, "depth": depth, "limit": 1000}
        return self._path(f"entities/{segment}/lineage"), {**params, **paging}

    def _waiting(self, wait: Wait | None) -> dict[str, Any]:
        return {"wait": wait, "timeout": self.timeout}

    def _add_prefix(self, events: list[Event]) -> Call[None]:
        """Puts the API key's prefix before each random id, in the caller's own `Event` objects."""
        for event in events:
            if not isinstance(random_id := event.event_id, RandomId):
                continue
            if self.id_prefix is None:
                try:
                    body = yield from self._get(self._path("id-prefix"), {})
                    self.id_prefix = decode(body, lambda it: str(it["event_id_prefix"]))
                except NotFoundError:
                    self.id_prefix = ""  # Release 0.1.0 has neither this route nor limits on ids.
            object.__setattr__(event, "event_id", f"{self.id_prefix}{random_id}")

    def _encode(self, event: Event) -> tuple[bytes, str | None]:
        """Returns the event's JSON, and the JWS over it if the client has a signer."""
        fields = event.to_dict()
        if self.signer:
            fields.update(chain_id=self.chain, sender=self.signer.sender)
        text = dumps(fields).encode()
        # A server may close the connection on a body that is too large, which looks like an outage.
        if len(text) > EVENT_BYTES_MAX:
            error = BadRequestError(f"The event has {len(text)} bytes, over the limit of 1 MiB")
            error.event_id = event.event_id
            raise error
        return text, self.signer.sign(text) if self.signer else None

    def _encode_item(self, event: Event) -> bytes:
        """Returns the event as an item of a bulk request."""
        text, jws = self._encode(event)
        return dumps({"signed_text": text.decode(), "signature": jws}).encode() if jws else text

    def _get(self, path: str, params: Mapping[str, Any]) -> Call[bytes]:
        _, body = yield from retry(partial(fetch, Request(path, params)), self.retry_for)
        return body

    def _pages(
        self, path: str, params: Mapping[str, Any], member: str, convert: Callable[[Any], T]
    ) -> Stream[T]:
        """Emits the items in the field `member` of each page of a listing."""

        def read_page(page: Any) -> tuple[list[T], str | None]:
            return [convert(item) for item in page[member]], page["next_cursor"]

        cursor = None
        while True:
            body = yield from self._get(path, {**params, "cursor": cursor})
            items, cursor = decode(body, read_page)
            for item in items:
                yield Emit(item)
            if cursor is None:
                return


def _locate(identifier: str) -> tuple[str, dict[str, str]]:
    """Returns the path segment and the parameters that name an id. A path cannot hold . or .."""
    if identifier in ("", ".", ".."):
        return "~", {"id": identifier}
    return quote(identifier, safe=""), {}
