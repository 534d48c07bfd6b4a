"""The client's exceptions, and which of them each response of the server becomes."""

from typing import Any

from ._models import Event, Outcome


class SelvageError(Exception):
    """The base of this package's exceptions. None of them holds the API key."""

    event_id: str | None = None
    """The id of the event that was being sent, if the error concerns one event."""
    status_code: int | None = None
    """The HTTP status, if the error comes from one."""
    body: dict[str, Any]
    """The server's JSON error, if it sent one. For bad input, `detail` lists the bad fields."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        self.body = {}


class OutcomeError(SelvageError):
    """The event was acknowledged but will never change state. Its id cannot be used again."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.outcome = outcome
        self.event_id = outcome.event_id

    def __str__(self) -> str:
        return self.outcome.message


class ConflictError(OutcomeError):
    """The entity did not have the event's `expected_version`."""


class RejectedError(OutcomeError):
    """A certification rule rejected the event. The message is the rule's."""


class InvalidTransactionError(OutcomeError):
    """The event is in a block, but the Committer did not accept its transaction."""


class RefusedError(SelvageError):
    """The request was refused, and repeating it unchanged will not help."""


class BadRequestError(RefusedError):
    """The input is invalid or too large."""


class AuthenticationError(RefusedError):
    """The API key is missing, unknown or expired."""


class PermissionDeniedError(RefusedError):
    """The API key lacks the scope, or the chain does not trust the signer."""


class NotFoundError(RefusedError):
    """The chain, the event or the route does not exist."""


class IdTakenError(RefusedError):
    """The event's id belongs to an event with different content, or to another party."""


class CursorLostError(RefusedError):
    """The feed's cursor is from another chain, or from blocks that a restore has lost."""

    @property
    def cursor(self) -> str | None:
        """After a restore, the cursor at which the old and the new history diverge."""
        return self.body.get("cursor")


class UnavailableError(SelvageError):
    """The retries ran out. An event may have been recorded, so send it again with the same id."""

    retry_after: float = 0
    """The seconds for which the server asked the client to wait."""


class RateLimitError(UnavailableError):
    """The API key was still over its rate limit when the retries ran out."""


class WaitTimeoutError(UnavailableError):
    """The event is durable, but had not reached the awaited status when the retries ran out."""


class CertificateError(SelvageError):
    """The server's TLS certificate is not trusted, or is for another name."""


class ProtocolError(SelvageError):
    """The response is not one that the Selvage API gives."""


class ReceiptError(SelvageError):
    """The receipt does not prove its event. The message says why."""


class BulkError(SelvageError):
    """At least one event of a bulk send did not succeed. The others are recorded."""

    def __init__(self, results: list[Outcome | SelvageError], unfinished: list[Event]) -> None:
        super().__init__(results, unfinished)
        self.results = results
        """For each event, in the order given, its outcome or its error."""
        self.unfinished = unfinished
        """The events that have no final answer, because sending stopped. Send these again."""

    def __str__(self) -> str:
        errors = [result for result in self.results if isinstance(result, SelvageError)]
        return f"{len(errors)} of {len(self.results)} events failed. The first error: {errors[0]}"

    def __repr__(self) -> str:
        return f"BulkError({str(self)!r})"


_BY_OUTCOME = {
    "conflict": ConflictError,
    "rejected": RejectedError,
    "invalid": InvalidTransactionError,
}
_BY_STATUS_CODE: dict[int, type[SelvageError]] = {
    400: BadRequestError,
    401: AuthenticationError,
    403: PermissionDeniedError,
    404: NotFoundError,
    408: UnavailableError,
    413: BadRequestError,
    422: BadRequestError,
    429: RateLimitError,
}


def outcome_error(outcome: Outcome) -> OutcomeError | None:
    """Returns the error for an outcome that is a failure."""
    kind = _BY_OUTCOME.get(outcome.status)
    return kind(outcome) if kind else None


def wait_timeout(outcome: Outcome) -> WaitTimeoutError:
    """Returns the error for an event that has not reached the awaited status yet."""
    return WaitTimeoutError(f"The event {outcome.event_id!r} is durable but still {outcome.status}")


def http_error(status_code: int, body: dict[str, Any]) -> SelvageError:
    """Returns the error for an HTTP status and its JSON body, which may be empty."""
    kind = _BY_STATUS_CODE.get(status_code, RefusedError)
    if status_code >= 500:
        kind = UnavailableError
    elif status_code == 409 and "event_id" in body:
        kind = IdTakenError
    message = body.get("message") or body.get("detail") or "The response gives no reason"
    if isinstance(message, dict):
        message = message.get("message")
    if 300 <= status_code < 400:
        message = "The server redirects, and the client never follows that. Use the final URL"
    error = kind(f"{message} (HTTP {status_code})")
    error.status_code, error.body = status_code, body
    return error
