"""Requests and retries, written without I/O so that the sync and async clients can share them.

An operation is a generator that yields steps. A client performs each step, and sends its result
back into the generator. If the step failed, the result is a `SelvageError`.
"""

import random
import time
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from typing import Any, Generic, TypeVar

from ._errors import ProtocolError, SelvageError, UnavailableError, http_error
from ._json import loads

T = TypeVar("T")

FIRST_PAUSE_SECONDS = 0.1
PAUSE_SECONDS_MAX = 5.0


@dataclass(frozen=True)
class Request:
    """Sends a POST if there is a body, and a GET otherwise. The result is the status and headers.

    Parameters whose value is `None` are left out.
    """

    path: str
    params: Mapping[str, Any] = field(default_factory=dict)
    body: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


class Read:
    """Reads the next chunk of the latest response. The result is empty at the end of its body."""


@dataclass(frozen=True)
class Sleep:
    """Closes the latest response, and waits."""

    seconds: float


@dataclass(frozen=True)
class Emit(Generic[T]):
    """Hands an item to the caller of the operation."""

    item: T


Step = Request | Read | Sleep
Call = Generator[Step, Any, T]
"""An operation that returns one value."""
Stream = Generator[Step | Emit[T], Any, None]
"""An operation that emits any number of items."""


class Backoff:
    """Paces the retries after consecutive failures, for at most `retry_for` seconds."""

    def __init__(self, retry_for: float) -> None:
        self._retry_for = retry_for
        self.reset()

    def reset(self) -> None:
        """Forgets the failures so far. Call it when the operation has made progress."""
        self._deadline: float | None = None
        self._pause = FIRST_PAUSE_SECONDS

    def pause(self, error: UnavailableError) -> Call[None]:
        """Waits until the next try is due, or raises `error` if that would be too late."""
        now = time.monotonic()
        if self._deadline is None:
            self._deadline = now + self._retry_for
        seconds = error.retry_after + self._pause * random.uniform(0.5, 1)
        if now + seconds > self._deadline:
            raise error
        self._pause = min(2 * self._pause, PAUSE_SECONDS_MAX)
        yield Sleep(seconds)


def retry(attempt: Callable[[], Call[T]], retry_for: float) -> Call[T]:
    """Repeats `attempt` while it raises `UnavailableError`, for at most `retry_for` seconds."""
    backoff = Backoff(retry_for)
    while True:
        try:
            return (yield from attempt())
        except UnavailableError as error:
            yield from backoff.pause(error)


def perform(step: Step) -> Call[Any]:
    """Has the client perform `step`, and returns its result or raises its error."""
    result = yield step
    if isinstance(result, SelvageError):
        raise result
    return result


def start(request: Request) -> Call[int]:
    """Sends `request` once. Returns a 2xx status with the body unread, and raises for any other."""
    head: tuple[int, Mapping[str, str]] = yield from perform(request)
    status_code, headers = head
    if 200 <= status_code < 300:
        return status_code
    try:
        body = loads((yield from _read_body()))
    except ValueError:
        body = None  # A proxy's error pages are not JSON.
    error = http_error(status_code, body if isinstance(body, dict) else {})
    if isinstance(error, UnavailableError):
        error.retry_after = _retry_after(headers.get("retry-after", ""))
    raise error


def fetch(request: Request) -> Call[tuple[int, bytes]]:
    """Sends `request` once, and returns the status and body of a 2xx response."""
    status_code = yield from start(request)
    return status_code, (yield from _read_body())


def decode(body: bytes, convert: Callable[[Any], T]) -> T:
    """Parses a JSON response and converts it. Raises `ProtocolError` if it has the wrong shape."""
    try:
        return convert(loads(body))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ProtocolError(f"The response is not from the Selvage API: {error}") from error


def _read_body() -> Call[bytes]:
    chunks = []
    while chunk := (yield from perform(Read())):
        chunks.append(chunk)
    return b"".join(chunks)


def _retry_after(header: str) -> float:
    """Converts a `Retry-After` header, which holds seconds or a date, to seconds."""
    if header.isdecimal():
        return float(header)
    date = parsedate_tz(header)
    return max(0, mktime_tz(date) - time.time()) if date else 0
