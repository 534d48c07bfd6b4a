"""Searches, summaries, reads of an entity's past, lineage and rejections."""

from datetime import date, datetime, timezone
from decimal import Decimal

import pytest

from selvage import Event, NotFoundError, Query, RejectedError


def test_a_search_pages_through_the_events_that_meet_its_conditions(client, entity):
    details = [{"lot": "007", "kg": Decimal("1.50")}, {"lot": 7, "kg": 9}, {"lot": None}]
    days = [f"2026-03-0{day}T12:00:00Z" for day in (1, 2, 2)]
    client.send_many(
        Event(entity, str(number), details[number], occurred_at=days[number]) for number in range(3)
    )
    for conditions, types in [
        ({}, "012"),
        ({"details": {"lot": "007"}}, "0"),
        ({"details": {"lot": [7, None]}}, "12"),
        ({"details": {"kg.gt": Decimal("1.5")}}, "1"),
        ({"since": date(2026, 3, 2), "event_type": ["0", "1"]}, "1"),
        ({"before": datetime(2026, 3, 2, 12, tzinfo=timezone.utc)}, "0"),
        ({"latest": True}, "2"),
    ]:
        found = client.search(Query(entity_id=entity, **conditions), page_size=2)
        assert "".join(event.event_type for event in found) == types
    assert next(client.search(Query(entity_id=entity), newest_first=True)).event_type == "2"
    with pytest.raises(ValueError, match="no values"):
        client.search(Query(event_type=[]))

    summary = client.summary(Query(entity_id=entity))
    assert (summary.total, summary.by_type["1"]) == (3, 1)
    assert [(bucket.start.day, bucket.total) for bucket in summary.buckets] == [(1, 1), (2, 2)]


def test_an_entity_is_read_as_of_a_time_or_a_block(client, connect, server, entity):
    block = client.send(Event(entity, "packed")).block
    client.send(Event(entity, "shipped"))
    first = client.entity(entity, as_of_block=block)
    assert (first.version, first.event.event_type, client.entity(entity).version) == (
        0,
        "packed",
        1,
    )
    assert client.entity(entity, as_of=first.event.timestamp) == first
    assert client.entity(entity, as_of=date(2020, 1, 1)) is None
    with pytest.raises(NotFoundError):
        connect(server.url, chain="missing").entity(entity)


def test_corrections_change_an_entitys_details_and_its_lineage(client, entity):
    lot, other, box = (f"{entity}-{name}" for name in ("lot", "other", "box"))
    packed, moved = Event(entity, "packed", {"kg": 1}, inputs=[other]), Event(entity, "moved")
    fix = Event(entity, "packed", {"kg": Decimal("1.50")}, corrects=packed.event_id, inputs=(lot,))
    void = Event(entity, "moved", corrects=moved.event_id, void=True)
    client.send_many([packed, moved, fix, void, Event(box, "filled", inputs=[entity])])
    assert client.outcome(packed.event_id).corrected_by == fix.event_id
    found = client.entity(entity)
    assert (found.details, found.types) == ({"kg": Decimal("1.50")}, {"packed": 1})
    for conditions in {"standing": True}, {"current": True, "details": {"kg.gt": 1}}:
        [event] = client.search(Query(entity_id=entity, **conditions))
        assert event.event_id == found.last_event_id == fix.event_id

    reached = [(it.entity_id, it.last.event_type) for it in client.lineage(lot)]
    assert reached == [(entity, "packed"), (box, "filled")]
    assert [it.last for it in client.lineage(entity, "back")] == [None]
    assert [(it.input_id, it.entity_id) for it in client.links(lot, depth=1)] == [(lot, entity)]

    again = Event(entity, "packed", corrects=packed.event_id)
    with pytest.raises(RejectedError, match="already been corrected"):
        client.send(again)
    newest = next(client.rejections())
    assert newest.event_id == again.event_id and fix.event_id in newest.message
