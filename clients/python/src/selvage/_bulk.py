"""Sends any number of events in order, in bulk requests that fit the server's limits."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ._errors import (
    BadRequestError,
    BulkError,
    RefusedError,
    SelvageError,
    UnavailableError,
    WaitTimeoutError,
    http_error,
    outcome_error,
    wait_timeout,
)
from ._models import Event, Outcome, read_outcome
from ._steps import Backoff, Call, Request, decode, fetch, retry

EVENTS_MAX = 1000
REQUEST_BYTES_MAX = 8 << 20

Result = Outcome | SelvageError


def send_all(
    path: str,
    params: Mapping[str, Any],
    events: list[Event],
    encode: Callable[[Event], bytes],
    retry_for: float,
) -> Call[list[Outcome]]:
    """Returns the outcomes of `events`, or raises `BulkError` if any of them fails.

    One request is in flight at a time. When the server cannot take an event for now, it also
    refuses the rest of that request. Those events lead the next request, so the order is kept.
    """
    results: dict[int, Result] = {}
    bodies: dict[int, bytes] = {}
    for position, event in enumerate(events):
        try:
            bodies[position] = encode(event)
        except BadRequestError as error:
            results[position] = error

    queue = list(bodies)
    backoff = Backoff(retry_for)
    try:
        while queue:
            batch = _next_batch(queue, bodies)
            body = b"[" + b",".join(bodies[position] for position in batch) + b"]"
            ids = [events[position].event_id for position in batch]
            try:
                status_code, response = yield from fetch(Request(path, params, body))
            except UnavailableError as error:
                yield from backoff.pause(error)
                continue
            awaited = params["wait"] if status_code == 202 else None
            answers = decode(response, partial(_read_results, ids, awaited))
            results.update(zip(batch, answers, strict=True))
            again = {
                position: answer
                for position, answer in zip(batch, answers, strict=True)
                if isinstance(answer, UnavailableError)
            }
            queue[: len(batch)] = again
            if len(again) < len(batch):
                backoff.reset()
            if again:
                yield from backoff.pause(again[queue[0]])
    except SelvageError as error:
        # Later events must not overtake those that failed, so the rest are not sent.
        # A WaitTimeoutError would tell the caller that those events are durable.
        is_wait = isinstance(error, WaitTimeoutError)
        stop = UnavailableError(f"Sending stopped. {error}") if is_wait else error
        stop.event_id = None
        results.update(dict.fromkeys(queue, stop))

    ordered = [results[position] for position in range(len(events))]
    outcomes = [result for result in ordered if isinstance(result, Outcome)]
    if len(outcomes) < len(events):
        raise BulkError(ordered, [events[position] for position in queue])
    return outcomes


def send_group(
    path: str, params: Mapping[str, Any], ids: list[str], bodies: list[bytes], retry_for: float
) -> Call[list[Outcome]]:
    """Sends events as one atomic group, and returns their outcomes or raises the first error."""
    body = b"[" + b",".join(bodies) + b"]"
    # A server may close the connection on a body that is too large, which looks like an outage.
    if len(body) > REQUEST_BYTES_MAX:
        raise BadRequestError(f"The group has {len(body)} bytes, over the limit of 4 MiB")

    def attempt() -> Call[list[Outcome]]:
        status_code, response = yield from fetch(Request(path, {**params, "atomic": True}, body))
        awaited = params["wait"] if status_code == 202 else None
        outcomes = []
        for result in decode(response, partial(_read_results, ids, awaited)):
            if isinstance(result, SelvageError):
                raise result
            outcomes.append(result)
        return outcomes

    return (yield from retry(attempt, retry_for))


def require_groups(path: str, retry_for: float) -> Call[None]:
    """Raises an error if the server would ignore `atomic`, as release 0.1.0 does.

    Dry runs came with the same release. The probe is an empty event, which no release records.
    """
    _, body = yield from retry(partial(fetch, Request(path, {"dry_run": True}, b"[{}]")), retry_for)
    if not decode(body, lambda it: it.get("dry_run")):
        raise RefusedError("The server has no atomic groups; upgrade it from release 0.1.0")


def _next_batch(queue: list[int], bodies: dict[int, bytes]) -> list[int]:
    """Returns as many positions from the front of `queue` as fit in one request."""
    size = len("[")
    for count, position in enumerate(queue[:EVENTS_MAX]):
        size += len(bodies[position]) + len(",")
        if size > REQUEST_BYTES_MAX and count > 0:
            return queue[:count]
    return queue[:EVENTS_MAX]


def _read_results(ids: list[str], awaited: str | None, body: Any) -> list[Result]:
    """Converts a bulk response. `awaited` is the status that some events failed to reach."""
    results: list[Result] = []
    for event_id, item in zip(ids, body["results"], strict=True):
        if item["status"] == "refused":
            error = http_error(item["status_code"], item)
            error.event_id = event_id
            results.append(error)
            continue
        outcome = read_outcome(item)
        if awaited and outcome.status in ("pending", "ordered") and outcome.status != awaited:
            results.append(wait_timeout(outcome))
        else:
            results.append(outcome_error(outcome) or outcome)
    return results
