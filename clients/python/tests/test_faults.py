"""Retries, redirects and broken streams, against a scripted server."""

import json
import time
import traceback

import pytest
from support import KEY, reply

import selvage
from selvage import Event


def outcome(event_id, status="committed"):
    return {"event_id": event_id, "status": status, "message": ""}


def message(number):
    event = {**outcome(f"e{number}"), "entity_id": "a", "event_type": "b", "timestamp": 1}
    return (
        f"id: c{number}\ndata: {json.dumps({**event, 'details': {}, 'block': 2, 'index': 0})}\n\n"
    )


def test_every_try_sends_the_same_event(connect, script):
    cut = reply(200, "{", "Content-Length: 9")
    pending, done = reply(202, outcome("e", "pending")), reply(200, outcome("e"))
    server = script(b"", cut, reply(502, "<html>"), pending, done)
    event = Event("a", "b")
    assert connect(server.url).send(event).status == "committed"
    assert len(server.requests) == 5 and len(set(server.requests)) == 1
    assert json.loads(server.requests[0][1])["event_id"] == event.event_id


def test_pauses_grow_and_are_no_shorter_than_retry_after(script, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    server = script(*[reply(503)] * 3, reply(429, header="Retry-After: 7"), reply(200))
    with selvage.Client(server.url) as client:
        client.genesis()
    assert pauses == sorted(pauses) and pauses[2] >= 2 * pauses[0] and pauses[3] >= 7


@pytest.mark.parametrize("when", ["3600", "Fri, 01 Jan 2100 00:00:00 GMT"])
def test_a_retry_after_beyond_the_limit_ends_the_call(connect, script, when):
    server = script(reply(429, header=f"Retry-After: {when}"))
    with pytest.raises(selvage.RateLimitError) as caught:
        connect(server.url).send(Event("a", "b", event_id="e"))
    assert caught.value.retry_after >= 3600 and caught.value.event_id == "e"


def test_an_unfinished_wait_is_not_a_success(connect, script):
    server = script(reply(202, outcome("e", "ordered")), reply(202, {"outcomes": []}))
    with pytest.raises(selvage.WaitTimeoutError):
        connect(server.url, retry_for=0).send(Event("a", "b"))
    with pytest.raises(selvage.WaitTimeoutError):
        connect(server.url, retry_for=0).outcome("e", wait="committed")


def test_a_bulk_send_repeats_only_the_unfinished_events(connect, script):
    full = {"status": "refused", "status_code": 503}
    server = script(
        reply(202, {"results": [outcome("a"), outcome("b", "ordered"), full]}),
        reply(503),
        reply(200, {"results": [outcome("b"), outcome("c")]}),
    )
    outcomes = connect(server.url).send_many(Event("x", "y", event_id=it) for it in "abc")
    assert [(it.event_id, it.status) for it in outcomes] == [(it, "committed") for it in "abc"]
    sent = ["".join(it["event_id"] for it in json.loads(body)) for _, body in server.requests]
    assert sent == ["abc", "bc", "bc"]


def test_a_bulk_send_that_stops_returns_the_unfinished_events(connect, script):
    events = [Event("x", "y") for _ in range(2500)]
    server = script(reply(200, {"results": [outcome("e")] * 1000}), reply(401))
    with pytest.raises(selvage.BulkError) as caught:
        connect(server.url).send_many(events)
    assert caught.value.unfinished == events[1000:] and len(server.requests) == 2
    assert isinstance(caught.value.results[-1], selvage.AuthenticationError)


def test_an_event_that_was_never_sent_is_not_called_durable(connect, script):
    server = script(reply(202, {"results": [outcome("e", "ordered")] * 1000}))
    with pytest.raises(selvage.BulkError) as caught:
        connect(server.url, retry_for=0).send_many(Event("x", "y") for _ in range(1001))
    assert type(caught.value.results[-1]) is selvage.UnavailableError
    assert len(caught.value.unfinished) == 1001


def test_the_feed_resumes_after_the_last_whole_message(connect, script):
    server = script(
        reply(200, "id: c0\n\n"),
        reply(200, message(1) + ": comment\n\n" + message(2)[:-1]),
        reply(200, message(2).replace("\n", "\r\n") + "event: renew\ndata: {}\n\n"),
        reply(503),
        reply(200, "id: c3\n\nevent: failure\ndata: {}\n\n"),
        reply(200, message(4) + "event: stalled\ndata: {}\n\n"),
        reply(200, message(5) + "event: end\ndata: {}\n\n"),
    )
    followed = [event.event_id for event in connect(server.url).follow("now")]
    assert followed == ["e1", "e2", "e4", "e5"]
    cursors = [path.split("cursor=")[1].split("&")[0] for path, _ in server.requests]
    assert cursors == ["now", "c0", "c1", "c2", "c2", "c3", "c4"]


def test_a_feed_without_progress_gives_up(connect, script):
    server = script(*[reply(200, "id: c0\n\nevent: stalled\ndata: {}\n\n")] * 20)
    with pytest.raises(selvage.UnavailableError, match="Committer"):
        list(connect(server.url, retry_for=0.3).follow(live=False))


def test_a_cursor_that_a_restore_lost_is_never_skipped(connect, script):
    server = script(reply(200, message(1)), reply(409, {"message": "restored", "cursor": "c0"}))
    with pytest.raises(selvage.CursorLostError) as caught:
        list(connect(server.url).follow())
    assert caught.value.cursor == "c0"


def test_another_kind_of_server_is_a_protocol_error(connect, script):
    for body in "<html>", "[]", "{}":
        with pytest.raises(selvage.ProtocolError):
            connect(script(reply(200, body)).url).send(Event("a", "b"))


def test_the_key_goes_to_no_redirect_and_no_proxy(connect, script, monkeypatch):
    other = script()
    monkeypatch.setenv("http_proxy", other.url)
    monkeypatch.setenv("no_proxy", "")
    server = script(reply(307, header=f"Location: {other.url}"))
    with pytest.raises(selvage.RefusedError, match="redirect"):
        connect(server.url).send(Event("a", "b"))
    assert other.requests == []


def test_no_error_shows_the_key(connect, script):
    url = script(b"").url
    with pytest.raises(selvage.UnavailableError) as broken:
        connect(url, retry_for=0).genesis()
    assert broken.value.__cause__ is None and broken.value.__context__ is None
    with pytest.raises(ValueError) as bad:
        selvage.Client(url, api_key=f"{KEY}\nmore")
    for error in broken.value, bad.value:
        assert KEY not in "".join(traceback.format_exception(error)) + repr(vars(error))


def test_every_try_asks_for_the_current_token(connect, script):
    server = script(reply(503), reply(200, outcome("e")), reply(200))
    tokens = iter(["old", "new\n"])
    client = connect(server.url, api_key=None, token=lambda: next(tokens))
    client.send(Event("a", "b", event_id="e"))
    connect(server.url, api_key=None, token="fixed").genesis()
    assert server.authorizations == ["Bearer old", "Bearer new", "Bearer fixed"]
    with pytest.raises(ValueError, match="one word"):
        connect(server.url, api_key=None, token="two\nlines").genesis()
    with pytest.raises(ValueError, match="not both"):
        connect(server.url, token="fixed")


def test_random_ids_get_the_keys_prefix_once_and_chosen_ids_stay(connect, script):
    server = script(reply(403), reply(403), reply(200, {"dry_run": True}), reply(403))
    server.prefix_replies += [reply(503), reply(200, {"event_id_prefix": "acme-"})]
    client = connect(server.url, retry_for=0)
    first, second, chosen = Event("a", "e"), Event("b", "e"), Event("c", "e", event_id="own")
    expected = ["acme-" + first.event_id, "own", "acme-" + second.event_id]
    with pytest.raises(selvage.BulkError) as stopped:
        client.send_many([first, chosen])
    assert (stopped.value.unfinished, server.requests) == ([first, chosen], [])
    with pytest.raises(selvage.BulkError):
        client.send_many([first, chosen])
    with pytest.raises(selvage.SelvageError) as refused:
        client.send(second)
    assert refused.value.event_id == expected[2]
    with pytest.raises(selvage.SelvageError):
        client.send_atomic([first, chosen, second, Event("d", "e")])
    *sent, last = [it["event_id"] for it in json.loads(server.requests[-1][1])]
    assert sent == expected == [it.event_id for it in (first, chosen, second)]
    assert last.startswith("acme-")
