"""A receipt verifies as it was issued, and after no change to its content."""

import base64
import re
from datetime import datetime, timezone
from decimal import Decimal
from hashlib import sha256

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, utils
from support import CHECKOUT, FIXTURES, KEY

from selvage import Client, Event, ReceiptError, dumps, loads, verify_receipt
from selvage._configs import P256_ORDER
from selvage._protobuf import Message

RECEIPT = (FIXTURES / "0.1.0/receipt.json").read_text(encoding="utf-8")
GENESIS = (FIXTURES / "0.1.0/genesis.block").read_bytes()


def stored(name):
    return (FIXTURES / f"version-2/{name}").read_bytes()


def verify_stored(name, **options):
    return verify_receipt(stored(f"{name}.json"), stored("genesis.block"), **options)


def changes(value, step=1):
    """Yields copies of a JSON value that each differ from it in one place.

    In a string, it changes every `step`th character.
    """
    yield from (it for it in (None, True, 1, "", [], {}) if dumps(it) != dumps(value))
    if isinstance(value, dict):
        yield {**value, "extra": None}
        for key, item in value.items():
            yield {name: other for name, other in value.items() if name != key}
            yield from ({**value, key: changed} for changed in changes(item, step))
    elif isinstance(value, list):
        yield from ([*value, value[-1]], value[1:], value[:-1], value[::-1])
        for at, item in enumerate(value):
            yield from ([*value[:at], it, *value[at + 1 :]] for it in changes(item, step))
    elif isinstance(value, str):
        yield from (value + "\n", value + "AA==", value.swapcase())
        for at, letter in list(enumerate(value))[::step]:
            yield value[:at] + ("1" if letter == "0" else "0") + value[at + 1 :]
    elif isinstance(value, Decimal):
        yield from (str(value), Decimal(f"{value}00000000000000000001"))
    elif type(value) is int:
        yield from (
            value + 1,
            value - 1,
            -value,
            value + 8,
            value + 2**32,
            value + 2**64,
            str(value),
        )


def test_a_receipt_of_release_0_1_0_verifies():
    proof = verify_receipt(RECEIPT, GENESIS)
    assert (proof.event.event_id, proof.block, proof.index) == ("erp-4711", 2, 2)
    assert proof.time == datetime(2026, 12, 31, 8, 20, 52, 301777, timezone.utc)
    assert proof.status is None
    with pytest.raises(ReceiptError, match="ordering only"):
        verify_receipt(RECEIPT, GENESIS, require="committed")


def test_a_receipt_proves_its_outcome_and_its_witnesses_across_rotations():
    witnesses = [stored("witness.key").decode()]
    proof = verify_stored("committed", witnesses=witnesses, require="committed")
    assert (proof.event.event_id, proof.status, proof.last_config) == ("b", "committed", 6)
    assert proof.witnesses == ("witness.example",)
    assert verify_stored("conflict", require="ordered").status == "conflict"
    for name, cause in ("conflict", "changed nothing"), ("cut", "outcome is not proved"):
        with pytest.raises(ReceiptError, match=cause):
            verify_stored(name)
    with pytest.raises(ReceiptError, match="no witnessed checkpoint"):
        verify_stored("cut", witnesses=witnesses, require="ordered")
    with pytest.raises(ValueError, match="threshold"):
        verify_stored("committed", witnesses=witnesses, witness_threshold=2)


def test_a_replaced_key_is_refused_only_with_later_configs():
    later = stored("committed.json")
    for name, cause in ("stolen", "not signed"), ("early", "a key that the chain has replaced"):
        assert verify_stored(name).status == "committed"
        with pytest.raises(ReceiptError, match=cause):
            verify_stored(name, configs=later)
    proof = verify_stored("early", configs=later, require="ordered")
    assert (proof.status, proof.last_config) == (None, 6)


def test_any_change_to_any_field_of_version_2_fails():
    receipt, genesis = loads(stored("committed.json")), stored("genesis.block")
    witnesses = [stored("witness.key").decode()]
    changed = {dumps(it) for it in changes(receipt, step=97)} - {dumps(receipt)}
    assert len(changed) > 1000
    for text in changed:
        with pytest.raises(ReceiptError, match="not valid"):
            verify_receipt(text, genesis, witnesses=witnesses, require="ordered")


def test_a_checkpoint_has_the_limits_that_the_command_has():
    def verify_with(lines):
        receipt = loads(stored("committed.json"))
        receipt["checkpoint"]["note"] += lines
        return verify_receipt(dumps(receipt), stored("genesis.block"))

    other = "— other AAAAAAAA\n"
    assert verify_with(other * 98).status == "committed"
    for lines in other * 99, f"— other {'A' * (128 << 10)}\n", "— other AAAAAA==\n":
        with pytest.raises(ReceiptError, match="its checkpoint"):
            verify_with(lines)


def test_reformatting_does_not_matter():
    text = dumps(dict(reversed(loads(RECEIPT).items()))).replace("412.50", "4125e-1")
    for encoding in "utf-8", "utf-8-sig", "utf-16-le", "utf-16-be":
        mark = "\ufeff" if "16" in encoding else ""
        proof = verify_receipt((mark + text.replace("é", r"\u00e9")).encode(encoding), GENESIS)
        assert str(proof.event.details["kg"]) == "412.50"


def test_any_change_to_any_field_fails():
    changed = [dumps(receipt) for receipt in changes(loads(RECEIPT))]
    assert len(changed) > 2000
    changed += [RECEIPT.replace('"index": 2', it) for it in ('"index":2,"index":2', '"index":2.0')]
    for text in [*changed, "", "[" * 100_000]:
        with pytest.raises(ReceiptError):
            verify_receipt(text, GENESIS)


def test_no_other_form_of_the_signature_counts():
    receipt = loads(RECEIPT)
    signature = base64.b64decode(receipt["block"]["signature"])
    r, s = utils.decode_dss_signature(signature)
    for other in utils.encode_dss_signature(r, P256_ORDER - s), signature + b"\0":
        receipt["block"]["signature"] = base64.b64encode(other).decode()
        with pytest.raises(ReceiptError, match="not signed"):
            verify_receipt(dumps(receipt), GENESIS)


def test_the_error_names_the_cause():
    with pytest.raises(ReceiptError, match="version 3"):
        verify_receipt(RECEIPT.replace('"version": 1', '"version": 3, "new": 1'), GENESIS)
    with pytest.raises(ReceiptError, match="not an event"):
        verify_receipt(RECEIPT, GENESIS, namespace="other")
    for genesis in b"", GENESIS[:500], GENESIS.replace(b"Admins", b"Admint"), RECEIPT.encode():
        with pytest.raises(ReceiptError, match="Block 0 cannot be used"):
            verify_receipt(RECEIPT, genesis)


def test_a_field_that_parsers_could_read_differently_is_refused():
    for data in b"\x0a\x01a\x0a\x01b", b"\x08\x01\x0a\x01b", b"\x0a\x05a", b"\x0b\x0c":
        with pytest.raises(ValueError, match="protobuf"):
            Message(data).content(1)


def test_each_position_in_a_block_verifies_against_its_own_chain_only(server, entity):
    with Client(server.url, api_key=KEY) as client:
        genesis = client.genesis()
        for count in 1, 2, 7:
            for outcome in client.send_many(Event(entity, "proved") for _ in range(count)):
                receipt = client.receipt(outcome.event_id)
                proof = verify_receipt(receipt, genesis)
                assert (proof.block, proof.index) == (outcome.block, outcome.index)
                assert proof.status == "committed"
        assert (
            verify_receipt(client.receipt(outcome.event_id, wait="ordered"), genesis).status is None
        )
    with pytest.raises(ReceiptError, match="another chain"):
        verify_receipt(receipt, GENESIS)
    claimed = {**loads(receipt), "genesis_hash": loads(RECEIPT)["genesis_hash"]}
    with pytest.raises(ReceiptError, match="not signed"):
        verify_receipt(dumps(claimed), GENESIS)


def test_the_values_on_the_format_page_are_those_that_were_signed():
    page = (CHECKOUT / "docs/reference/receipt-format.md").read_text(encoding="utf-8")
    values = dict(re.findall(r"^(header|value|digest) +((?:\s+[0-9a-f]+\b)+)", page, re.MULTILINE))
    header, value, digest = (bytes.fromhex(values[it]) for it in ("header", "value", "digest"))
    block = loads(RECEIPT)["block"]
    signer = base64.b64decode(block["signature_header"])
    content = b"\x04\x82" + len(signer).to_bytes(2, "big") + signer
    content += b"".join(bytes([4, len(part)]) + part for part in (header, value))
    assert sha256(b"\x30\x82" + len(content).to_bytes(2, "big") + content).digest() == digest
    key = x509.load_pem_x509_certificate(Message(signer).child(1).content(2)).public_key()
    algorithm = ec.ECDSA(utils.Prehashed(hashes.SHA256()))
    key.verify(base64.b64decode(block["signature"]), digest, algorithm)


def test_a_receipt_proves_one_event_of_a_group(server, entity):
    events = [
        Event(f"{entity}-{number}", "packed", expected_version=expected)
        for number, expected in enumerate(["any", None, "any"])
    ]
    with Client(server.url, api_key=KEY) as client:
        client.send_atomic(events)
        genesis, receipts = client.genesis(), [client.receipt(it.event_id) for it in events]
    for event, receipt in zip(events, receipts, strict=True):
        proof = verify_receipt(receipt, genesis)
        assert proof.event.event_id == event.event_id
        assert [it.event_id for it in proof.group] == [it.event_id for it in events]
    receipt = loads(receipts[1])
    for name in "version", "group_index", "event":
        for changed in changes(receipt[name]):
            with pytest.raises(ReceiptError):
                verify_receipt(dumps({**receipt, name: changed}), genesis)
