"""Atomic groups commit whole, and are safe to retry."""

import pytest
from support import reply

from selvage import BadRequestError, ConflictError, Event, IdTakenError, RefusedError


def test_a_group_commits_or_conflicts_as_a_whole(client, entity):
    events = [Event(entity, "split", expected_version=None), Event(f"{entity}-a", "packed")]
    first, second = client.send_atomic(events)
    assert first.status == second.status == "committed"
    assert first.group_id and first.group_id == second.group_id
    assert [outcome.duplicate for outcome in client.send_atomic(events)] == [True, True]

    other = Event(f"{entity}-b", "packed")
    with pytest.raises(IdTakenError):
        client.send_atomic([events[0], other])
    with pytest.raises(BadRequestError, match="only once"):
        client.send_atomic([other, Event(other.entity_id, "shipped")])
    with pytest.raises(ConflictError):
        client.send_atomic([other, Event(entity, "split", expected_version=None)])
    assert client.state(other.entity_id) is None


def test_a_retry_repeats_the_whole_group_with_the_same_ids(connect, script):
    def answer(code, status):
        return reply(code, {"results": [{"event_id": "", "status": status, "message": ""}] * 2})

    replies = b"", answer(202, "ordered"), answer(200, "committed")
    server = script(reply(200, {"dry_run": True}), *replies)
    connect(server.url).send_atomic([Event("a", "packed"), Event("b", "packed")])
    _, *tries = server.requests
    assert tries == [tries[0]] * 3 and "atomic=true" in tries[0][0]


def test_no_event_goes_to_a_server_that_would_record_it_alone(connect, script):
    server = script(reply(200, {"results": []}))
    with pytest.raises(RefusedError, match="upgrade"):
        connect(server.url).send_atomic([Event("a", "packed"), Event("b", "packed")])
    assert [body for _, body in server.requests] == [b"[{}]"]
