"""Follows the event feed across reconnections, so that each event is emitted exactly once."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from ._errors import CursorLostError, ProtocolError, RefusedError, UnavailableError
from ._models import FeedEvent, read_ordered
from ._steps import Backoff, Emit, Read, Request, Stream, decode, perform, start

MESSAGE_BYTES_MAX = 16 << 20
"""Several times the largest stored event."""
HEALTHY_SECONDS = 1
"""A live stream that lasts this long counts as progress, even if it brings no event."""


class Feed:
    """One reader's position in the feed.

    The cursor moves only past whole messages. A message that was cut off is therefore dropped, and
    the next connection delivers it again.
    """

    def __init__(self, path: str, params: Mapping[str, Any], retry_for: float) -> None:
        self._path = path
        self._params = dict(params)
        self._backoff = Backoff(retry_for)

    def follow(self) -> Stream[FeedEvent]:
        """Emits events until the feed ends, and reconnects after each failure."""
        while True:
            opened = None
            try:
                yield from start(Request(self._path, self._params))
                opened = time.monotonic()
                parser = _Parser()
                while chunk := (yield from perform(Read())):
                    for message in parser.push(chunk):
                        if event := self._accept(message):
                            yield Emit(event)
                        elif message.get(b"event") == b"end":
                            return
                        elif message.get(b"event") == b"renew":
                            raise _Renew
                raise UnavailableError("The feed's connection was closed")
            except _Renew:
                self._backoff.reset()
            except RefusedError as error:
                if error.status_code != 409:
                    raise
                lost = CursorLostError(*error.args)
                lost.status_code, lost.body = error.status_code, error.body
                raise lost from None
            except UnavailableError as error:
                lasted = 0 if opened is None else time.monotonic() - opened
                if self._params["follow"] and lasted >= HEALTHY_SECONDS:
                    self._backoff.reset()
                yield from self._backoff.pause(error)

    def _accept(self, message: dict[bytes, bytes]) -> FeedEvent | None:
        """Moves the cursor past `message`, and returns its event if it has one."""
        name, data = message.get(b"event"), message.get(b"data")
        if name == b"stalled":
            raise UnavailableError("The chain's Committer reports no outcome for the next event")
        if name == b"failure":
            raise UnavailableError(f"The feed failed: {(data or b'').decode(errors='replace')}")
        if name or b"id" not in message:
            return None
        cursor = message[b"id"].decode(errors="replace")
        if cursor != self._params["cursor"]:
            self._params.update(cursor=cursor, from_block=None)
            self._backoff.reset()
        if not data:
            return None
        return FeedEvent(**vars(decode(data, read_ordered)), cursor=cursor)


class _Renew(Exception):
    """The server asks for a new connection, so that it can check the API key again."""


class _Parser:
    """Splits a stream of server-sent events into messages."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._message: dict[bytes, bytes] = {}
        self._size = 0

    def push(self, chunk: bytes) -> Iterator[dict[bytes, bytes]]:
        """Yields the fields of each message that `chunk` completes."""
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line = (bytes(self._line) + end).removesuffix(b"\r")
            self._line.clear()
            if line:
                name, _, value = line.partition(b":")
                earlier = self._message.get(name, b"") if name == b"data" else b""
                self._message[name] = earlier + value.removeprefix(b" ")
                self._size += len(line)
            else:
                message, self._message, self._size = self._message, {}, 0
                yield message
        self._line += rest
        if self._size + len(self._line) > MESSAGE_BYTES_MAX:
            raise ProtocolError(f"A message of the feed is over {MESSAGE_BYTES_MAX} bytes")
