"""Erasable values, their receipts and their erasure."""

import pytest

from selvage import (
    BadRequestError,
    Event,
    Query,
    ReceiptError,
    dumps,
    loads,
    verify_receipt,
)


def test_a_value_is_proved_until_it_is_erased(client, entity):
    details = {"driver": f"Zoë {entity}", "lot": 7}
    first, second = (Event(entity, "loaded", details, erasable=["driver"]) for _ in range(2))
    client.send_many([first, second])
    genesis, receipt = client.genesis(), client.receipt(first.event_id)
    proof = verify_receipt(receipt, genesis)
    assert (proof.event.details, proof.undisclosed) == (details, ())

    ours, theirs = loads(receipt), loads(client.receipt(second.event_id))["disclosures"]
    for change in [
        {"event": {**ours["event"], "details": {**details, "driver": "Ann"}}},
        {"disclosures": theirs},
        {"disclosures": ours["disclosures"] + theirs},
        {"disclosures": ours["disclosures"] * 2},
        {"disclosures": []},
    ]:
        with pytest.raises(ReceiptError):
            verify_receipt(dumps(ours | change), genesis)

    with pytest.raises(BadRequestError, match="conditions of a search"):
        client.erase(Query(), reason="asked")
    query = Query(details={"driver": details["driver"]})
    assert client.erase(query, reason="asked", dry_run=True).status == "planned"
    erasure = client.erase(query, reason="asked")
    assert erasure.events == {first.event_id: ["driver"], second.event_id: ["driver"]}
    assert erasure.status == "finished" and client.erasure(erasure.erasure_id) == erasure
    assert client.erase([first.event_id], reason="asked").status == "nothing_to_erase"
    assert client.entity(entity).details["driver"] == {"erased_by": erasure.erasure_id}
    assert verify_receipt(receipt, genesis) == proof
    assert verify_receipt(client.receipt(first.event_id), genesis).undisclosed == ("driver",)


def test_an_erasure_by_search_covers_more_events_than_one_request_takes(client, entity):
    details = {"driver": f"Ann {entity}"}
    events = [Event(f"{entity}-{n}", "loaded", details, erasable=["driver"]) for n in range(1005)]
    client.send_many(events)
    query, expected = Query(details=details), {event.event_id: ["driver"] for event in events}
    plan = client.erase(query, reason="asked", dry_run=True)
    assert (plan.status, plan.events, plan.more) == ("planned", expected, False)
    erasure = client.erase(query, reason="asked")
    assert (erasure.status, erasure.events, erasure.more) == ("finished", expected, False)
    assert client.erase(query, reason="asked").status == "nothing_to_erase"
