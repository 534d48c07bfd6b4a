"""Each operation against a real server."""

import ssl
import subprocess
from datetime import datetime, timezone
from decimal import Decimal
from itertools import islice

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from support import FIXTURES, PROGRAM, SEND_ONLY_KEY

import selvage
from selvage import Event, Signer


def test_an_event_that_is_sent_twice_is_recorded_once(client, entity):
    when = datetime(2026, 3, 4, 14, 30, tzinfo=timezone.utc)
    event = Event(entity, "packed", {"kg": 3}, occurred_at=when)
    assert client.state(entity) is None and client.outcome(event.event_id) is None
    first, second = client.send(event), client.send(event)
    assert (first.status, first.duplicate, second.duplicate) == ("committed", False, True)
    assert client.outcome(event.event_id).block == first.block
    state = client.state(entity)
    assert (state.version, state.event.details) == (0, {"kg": 3})
    assert state.event.fields["occurred_at"] == "2026-03-04T14:30:00+00:00"
    assert [it.event_id for it in client.trace(entity)] == [event.event_id]


def test_an_event_cannot_lack_an_id():
    with pytest.raises(TypeError, match="event_id"):
        Event("a", "b", event_id=None)


def test_each_failure_has_its_own_error(connect, server, client, entity):
    client.send(Event(entity, "packed", event_id=entity, expected_version=None))
    client.send(Event(entity, "moved", expected_version=0))
    for event, kind, words in [
        (Event(entity, "packed", expected_version=None), selvage.ConflictError, "version"),
        (Event(entity, "moved", expected_version=0), selvage.ConflictError, "version"),
        (Event(entity, "forbidden"), selvage.RejectedError, "this type is forbidden"),
        (Event(entity, "other", event_id=entity), selvage.IdTakenError, "other content"),
        (Event(entity, " "), selvage.BadRequestError, "event_type"),
        (Event(entity, "big", {"a": "x" * 2**20}), selvage.BadRequestError, "1 MiB"),
    ]:
        with pytest.raises(kind, match=words) as caught:
            client.send(event)
        assert caught.value.event_id == event.event_id
    for options, kind in [
        ({"api_key": "wrong"}, selvage.AuthenticationError),
        ({"api_key": SEND_ONLY_KEY}, selvage.PermissionDeniedError),
        ({"chain": "missing"}, selvage.NotFoundError),
    ]:
        with pytest.raises(kind):
            connect(server.url, **options).state(entity)
        with pytest.raises(kind):
            next(connect(server.url, **options).follow())
    with pytest.raises(selvage.CursorLostError):
        next(client.follow("1.1.00000000"))


def test_every_digit_of_a_number_returns(client, entity):
    text = (FIXTURES / "numbers.json").read_text(encoding="utf-8").strip()
    details = selvage.loads(text)
    assert details["ratio"] == Decimal("0.10000000000000000999")
    outcome = client.send(Event(entity, "weighed", details))
    receipt = client.receipt(outcome.event_id)
    assert text.encode() in receipt
    for event in [
        client.state(entity).event,
        *client.trace(entity),
        *client.follow(from_block=outcome.block, entity_id=entity, live=False),
        selvage.verify_receipt(receipt, client.genesis()).event,
    ]:
        assert selvage.dumps(event.details) == text


@pytest.mark.parametrize("value", [float("nan"), Decimal("Infinity"), {1: 2}, {1}, b"x"])
def test_a_value_that_json_cannot_hold_is_an_error(value):
    with pytest.raises((TypeError, ValueError)):
        selvage.dumps({"a": [value]})


def test_any_text_can_be_an_id(client, entity):
    names = [".", "..", "~", f"a/../{entity}?b=c#d %2F+\n\u2028é😀"]
    sent = client.send_many(Event(name, "named", event_id=entity + name) for name in names)
    for name, outcome in zip(names, sent, strict=True):
        assert client.state(name).event.event_id == outcome.event_id
        assert list(client.trace(name))[-1].event_id == outcome.event_id
        assert client.outcome(outcome.event_id).status == "committed"
        assert selvage.loads(client.receipt(outcome.event_id))["event"]["entity_id"] == name
    followed = client.follow(from_block=sent[0].block, entity_id=names, live=False)
    assert [event.entity_id for event in followed] == names


def test_more_events_than_fit_in_a_request_or_a_page_keep_their_order(client, entity):
    events = [Event(entity, "counted") for _ in range(1001)]
    ids = [event.event_id for event in events]
    assert [outcome.event_id for outcome in client.send_many(events)] == ids
    assert [event.event_id for event in client.trace(entity)] == ids
    assert [it and it.event_id for it in client.outcomes([*ids, "unknown"])] == [*ids, None]
    assert [state.version for state in client.states(entity)] == [1000]


def test_more_bytes_than_fit_in_a_request_are_split(server, entity):
    events = [Event(entity, "large", {"text": "é" * 500_000}) for _ in range(9)]
    with selvage.Client(server.url, chain="main_chain", api_key=SEND_ONLY_KEY) as client:
        assert len(client.send_many(events, wait=None)) == 9


def test_a_bad_event_does_not_stop_a_bulk_send(client, entity):
    events = [
        Event(entity, "packed"),
        Event(entity, "forbidden"),
        Event(entity, "packed", expected_version=None),
        Event(entity, ""),
        Event(entity, "big", {"a": "x" * 2**20}),
        Event(entity, "moved"),
    ]
    with pytest.raises(selvage.BulkError, match="4 of 6") as caught:
        client.send_many(events)
    kinds = "Outcome RejectedError ConflictError BadRequestError BadRequestError Outcome"
    assert [type(result).__name__ for result in caught.value.results] == kinds.split()
    assert [it.event_id for it in caught.value.results] == [it.event_id for it in events]
    assert caught.value.unfinished == []


def test_the_feed_resumes_after_a_cursor(client, entity):
    sent = client.send_many(Event(entity, kind) for kind in "abcd")
    [_, second] = islice(client.follow(from_block=sent[0].block, entity_prefix=entity), 2)
    rest = client.follow(second.cursor, event_type=["a", "b", "d"], live=False)
    assert [(event.event_type, event.status) for event in rest] == [("d", "committed")]
    assert list(client.follow("now", live=False)) == []
    with pytest.raises(ValueError, match="no values"):
        client.follow(entity_id=[])


@pytest.mark.parametrize("curve", [None, ec.SECP256R1, ec.SECP256K1, ec.SECP384R1, ec.SECP521R1])
def test_the_server_accepts_each_kind_of_signature(server, entity, curve):
    key = ec.generate_private_key(curve()) if curve else ed25519.Ed25519PrivateKey.generate()
    signer = Signer(key)
    event = Event(entity, "signed", {"price": Decimal("19.90"), "text": 'é"\n'})
    with selvage.Client(server.url, api_key=SEND_ONLY_KEY, signer=signer) as client:
        assert not client.send(event).duplicate
        assert client.send_many([event])[0].duplicate
        stored = selvage.loads(client.receipt(event.event_id))["event"]
    assert (stored["sender"], stored["signature_scheme"]) == (signer.sender, "jws")
    assert '"price":19.90' in stored["signed_text"]


@pytest.mark.parametrize("algorithm", ["ed25519", "p256"])
def test_a_key_file_of_the_command_line_gives_the_same_sender(tmp_path, algorithm):
    command = [PROGRAM, "key", "generate", "--type", algorithm, tmp_path / "key.pem"]
    printed = subprocess.check_output(command, text=True)
    assert Signer.from_pem((tmp_path / "key.pem").read_text()).sender in printed.split()


def test_https_needs_a_trusted_authority(connect, tls_server, entity):
    with pytest.raises(selvage.CertificateError):
        connect(tls_server.url).genesis()
    tls = ssl.create_default_context(cafile=tls_server.directory / "ca.crt")
    assert connect(tls_server.url, tls=tls).send(Event(entity, "packed")).status == "committed"
