"""The sync and async clients, which perform the steps of the operations in `_api` with httpx."""

import asyncio
import ipaddress
import re
import ssl
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import AsyncExitStack, ExitStack
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar

import httpx

from ._api import Api
from ._errors import CertificateError, SelvageError, UnavailableError
from ._signing import Signer
from ._steps import Call, Emit, Request, Sleep, Stream

if TYPE_CHECKING:
    from typing_extensions import Self

P = ParamSpec("P")
T = TypeVar("T")
Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)

CONNECT_SECONDS = 5
SILENCE_SECONDS = 20
"""How long past `timeout` a server may be silent. An idle feed sends a comment every 15 seconds."""


class _BaseClient(Generic[Http]):
    _http_type: type[Http]

    def __init__(
        self,
        url: str,
        *,
        chain: str = "default",
        api_key: str | None = None,
        token: str | Callable[[], str] | None = None,
        signer: Signer | None = None,
        tls: ssl.SSLContext | None = None,
        namespace: str = "events",
        timeout: float = 25,
        retry_for: float = 60,
    ) -> None:
        """Creates a client for one chain. It connects when it is first used.

        Args:
            url: The server's address, such as `http://127.0.0.1:2661`.
            chain: The chain's name.
            api_key: The API key, if the server requires one.
            token: An OpenID provider's token, in place of an API key. A function is called before
                each request, so that it can return a new token when the old one expires.
            signer: The key that signs every event that this client sends.
            tls: The trusted authorities and any client certificate. The default trusts the
                system's authorities.
            namespace: The namespace of the chain's events, if its identity names another one.
            timeout: The most seconds that the server waits for an outcome in one try, up to 120.
            retry_for: The most seconds to keep retrying without progress. 0 turns retries off.
        """
        base = httpx.URL(url)
        if base.scheme not in ("http", "https") or not base.host or base.userinfo or base.query:
            raise ValueError("url must be like https://host:2661, with no password or query")
        if tls and base.scheme == "http":
            raise ValueError("tls is set, so url must start with https://")
        if api_key is not None and token is not None:
            raise ValueError("give either api_key or token, but not both")
        self._token = (lambda: token) if isinstance(token, str) else token
        headers = {}
        if api_key is not None:
            headers["X-API-Key"] = api_key.strip()
            # The HTTP library's own error for a bad header would quote the key.
            if not re.fullmatch(r"[ -~]+", headers["X-API-Key"]):
                raise ValueError("api_key must be printable ASCII, and not empty")
        if tls is None:
            # Loading the system's authorities is slow, and plain HTTP does not need them.
            is_plain = base.scheme == "http"
            tls = (
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
                if is_plain
                else ssl.create_default_context()
            )
        id_prefix = "" if api_key is None and token is None else None
        self._api = Api(chain, namespace, signer, timeout, retry_for, id_prefix)
        self._http: Http = self._http_type(
            base_url=base,
            headers=headers,
            verify=tls,
            timeout=httpx.Timeout(timeout + SILENCE_SECONDS, connect=CONNECT_SECONDS, pool=None),
            # A redirect would carry the key to another host.
            follow_redirects=False,
            # A proxy from the environment would see the key, and cannot reach our loopback anyway.
            trust_env=not _is_loopback(base.host),
        )

    def _build(self, request: Request) -> httpx.Request:
        params = {name: value for name, value in request.params.items() if value is not None}
        headers = {}
        if self._token is not None:
            token = self._token().strip()
            if not re.fullmatch(r"[!-~]+", token):
                raise ValueError("token must be one word of printable ASCII")
            headers["Authorization"] = f"Bearer {token}"
        if request.body is None:
            return self._http.build_request("GET", request.path, params=params, headers=headers)
        headers |= {"Content-Type": "application/json", **request.headers}
        return self._http.build_request(
            "POST", request.path, params=params, content=request.body, headers=headers
        )

    def _describe(self, error: Exception) -> SelvageError:
        """Converts an httpx error. The result does not refer to it, because it holds the key."""
        cause: BaseException | None = error
        while cause and not isinstance(cause, ssl.SSLCertVerificationError):
            cause = cause.__cause__ or cause.__context__
        if cause:
            return CertificateError(f"Cannot trust {self._http.base_url}: {cause}")
        reason = str(error) or type(error).__name__
        return UnavailableError(f"No response from {self._http.base_url}: {reason}")


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _emit_result(call: Call[T]) -> Stream[T]:
    yield Emit((yield from call))


def _call(
    operation: Callable[Concatenate[Api, P], Call[T]],
) -> Callable[Concatenate["Client", P], T]:
    """Makes a blocking method from an operation that returns one value."""

    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        [result] = self._run(_emit_result(operation(self._api, *args, **kwargs)))
        return result

    return wraps(operation)(method)


def _stream(
    operation: Callable[Concatenate[Api, P], Stream[T]],
) -> Callable[Concatenate["Client", P], Generator[T, None, None]]:
    """Makes a method that returns an iterator from an operation that emits items."""

    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        return self._run(operation(self._api, *args, **kwargs))

    return wraps(operation)(method)


def _async_call(
    operation: Callable[Concatenate[Api, P], Call[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    """Makes a coroutine method from an operation that returns one value."""

    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        steps = _emit_result(operation(self._api, *args, **kwargs))
        [result] = [item async for item in self._run(steps)]
        return result

    return wraps(operation)(method)


def _async_stream(
    operation: Callable[Concatenate[Api, P], Stream[T]],
) -> Callable[Concatenate["AsyncClient", P], AsyncGenerator[T, None]]:
    """Makes a method that returns an async iterator from an operation that emits items."""

    def method(
        self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs
    ) -> AsyncGenerator[T, None]:
        return self._run(operation(self._api, *args, **kwargs))

    return wraps(operation)(method)


class Client(_BaseClient[httpx.Client]):
    """A blocking client for one chain. Threads may share it."""

    _http_type = httpx.Client

    send = _call(Api.send)
    send_many = _call(Api.send_many)
    send_atomic = _call(Api.send_atomic)
    outcome = _call(Api.outcome)
    outcomes = _call(Api.outcomes)
    rejections = _stream(Api.rejections)
    state = _call(Api.state)
    states = _stream(Api.states)
    trace = _stream(Api.trace)
    search = _stream(Api.search)
    summary = _call(Api.summary)
    entity = _call(Api.entity)
    lineage = _stream(Api.lineage)
    links = _stream(Api.links)
    follow = _stream(Api.follow)
    receipt = _call(Api.receipt)
    erase = _call(Api.erase)
    erasure = _call(Api.erasure)
    genesis = _call(Api.genesis)

    def close(self) -> None:
        """Closes the client's connections."""
        self._http.close()

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, steps: Stream[T]) -> Generator[T, None, None]:
        """Performs an operation's steps, and yields the items that it emits."""
        result: object = None
        with ExitStack() as open_response:
            while True:
                try:
                    step = steps.send(result)
                except StopIteration:
                    return
                result = None
                if isinstance(step, Emit):
                    yield step.item
                    continue
                try:
                    if isinstance(step, Sleep):
                        open_response.close()
                        time.sleep(step.seconds)
                    elif isinstance(step, Request):
                        open_response.close()
                        response = self._http.send(self._build(step), stream=True)
                        open_response.callback(response.close)
                        chunks = response.iter_bytes()
                        result = response.status_code, response.headers
                    else:
                        result = next(chunks, b"")
                except (httpx.RequestError, ssl.SSLError) as error:
                    result = self._describe(error)


class AsyncClient(_BaseClient[httpx.AsyncClient]):
    """A client for one chain, for asyncio. It has the same methods as `Client`."""

    _http_type = httpx.AsyncClient

    send = _async_call(Api.send)
    send_many = _async_call(Api.send_many)
    send_atomic = _async_call(Api.send_atomic)
    outcome = _async_call(Api.outcome)
    outcomes = _async_call(Api.outcomes)
    rejections = _async_stream(Api.rejections)
    state = _async_call(Api.state)
    states = _async_stream(Api.states)
    trace = _async_stream(Api.trace)
    search = _async_stream(Api.search)
    summary = _async_call(Api.summary)
    entity = _async_call(Api.entity)
    lineage = _async_stream(Api.lineage)
    links = _async_stream(Api.links)
    follow = _async_stream(Api.follow)
    receipt = _async_call(Api.receipt)
    erase = _async_call(Api.erase)
    erasure = _async_call(Api.erasure)
    genesis = _async_call(Api.genesis)

    async def aclose(self) -> None:
        """Closes the client's connections."""
        await self._http.aclose()

    async def __aenter__(self) -> "Self":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _run(self, steps: Stream[T]) -> AsyncGenerator[T, None]:
        """Performs an operation's steps, and yields the items that it emits."""
        result: object = None
        async with AsyncExitStack() as open_response:
            while True:
                try:
                    step = steps.send(result)
                except StopIteration:
                    return
                result = None
                if isinstance(step, Emit):
                    yield step.item
                    continue
                try:
                    if isinstance(step, Sleep):
                        await open_response.aclose()
                        await asyncio.sleep(step.seconds)
                    elif isinstance(step, Request):
                        await open_response.aclose()
                        response = await self._http.send(self._build(step), stream=True)
                        open_response.push_async_callback(response.aclose)
                        chunks = response.aiter_bytes()
                        result = response.status_code, response.headers
                    else:
                        result = await anext(chunks, b"")
                except (httpx.RequestError, ssl.SSLError) as error:
                    result = self._describe(error)
