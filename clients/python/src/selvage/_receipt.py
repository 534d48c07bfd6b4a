"""Verifies a receipt offline, in the steps of docs/reference/receipt-format.md.

Each helper raises `ValueError` with the reason if its check fails.
"""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from hashlib import sha256
from typing import Any

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature

from ._errors import ReceiptError
from ._json import dumps, loads
from ._models import EPOCH, StoredEvent, read_stored
from ._protobuf import Message, encode

P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551
_RECEIPT_FIELDS = "format version channel_id genesis_hash event block index entry path"
_BLOCK_FIELDS = (
    "number hash previous_hash data_hash time_micros entries merkle_root previous_stamp_hash "
    "signature_header signature"
)
# Values of Fabric-X's enums HeaderType, Policy.PolicyType and MSPPrincipal.Classification.
_MESSAGE, _CONFIG, _SIGNATURE_POLICY, _IDENTITY = 0, 1, 1, 2


@dataclass(frozen=True)
class Proof:
    """What a receipt proves: `event` is entry `index` of block `block`, sealed at `time`."""

    event: StoredEvent
    channel_id: str
    block: int
    index: int
    time: datetime
    group: tuple[StoredEvent, ...] = ()
    """All the events of the event's atomic group, including itself, if it has one."""


@dataclass(frozen=True)
class _Genesis:
    hash: bytes
    channel_id: str
    keys: list[ec.EllipticCurvePublicKey]


def verify_receipt(receipt: str | bytes, genesis: bytes, *, namespace: str = "events") -> Proof:
    """Verifies a receipt's JSON against the chain's block 0, without using the network.

    Raises `ReceiptError` if anything is wrong. A receipt proves that its event was ordered. It does
    not prove that the event was committed.
    """
    try:
        trusted = _read_genesis(genesis)
    except (ValueError, RecursionError, UnsupportedAlgorithm) as error:
        raise ReceiptError(f"Block 0 cannot be used: {error}") from error
    try:
        return _verify(loads(receipt), trusted, namespace)
    except (ValueError, RecursionError) as error:
        raise ReceiptError(f"The receipt is not valid: {error}") from error


def _verify(receipt: Any, genesis: _Genesis, namespace: str) -> Proof:
    is_receipt = isinstance(receipt, dict) and receipt.get("format") == "selvage-receipt"
    _require(is_receipt, "its format is not selvage-receipt")
    version = _integer(receipt.get("version"), 64)
    _require(version in (1, 2), f"it has version {version}, and this client reads 1 and 2")
    is_group = version == 2
    _require_fields(receipt, _RECEIPT_FIELDS + (" group_index" if is_group else ""))
    _require(_hash(receipt["genesis_hash"]) == genesis.hash, "it is for another chain")
    _require(receipt["channel_id"] == genesis.channel_id, "its channel_id is not that of block 0")

    block = receipt["block"]
    _require_fields(block, _BLOCK_FIELDS)
    _check_signature(block, genesis)

    entry, index = _base64(receipt["entry"]), _integer(receipt["index"], 32)
    _require(isinstance(receipt["path"], list), "its path is not an array")
    root = _merkle_root(entry, index, block["entries"], [_hash(it) for it in receipt["path"]])
    _require(root == _hash(block["merkle_root"]), "its path does not lead to the Merkle root")

    events = [loads(text) for text in _read_events(entry, namespace, is_group)]
    group_index = _integer(receipt.get("group_index", 0), 32)
    _require(group_index < len(events), "its group_index is not in its group")
    event, group = events[group_index], tuple(map(read_stored, events)) if is_group else ()
    _require(_same(event, receipt["event"]), "its event is not the one in its entry")
    time = EPOCH + timedelta(microseconds=block["time_micros"])
    return Proof(read_stored(event), genesis.channel_id, block["number"], index, time, group)


def _read_genesis(data: bytes) -> _Genesis:
    block = Message(data)
    header, entries = block.child(1), block.child(2).repeated(1)
    _require(header.integer(1) == 0 and len(entries) == 1, "it is not a chain's first block")
    data_hash = sha256(len(entries[0]).to_bytes(4, "big") + entries[0]).digest()
    _require(header.content(3) == data_hash, "its entry does not have the hash in its header")

    payload = Message(entries[0]).child(1)
    channel_header = payload.child(1, 1)
    _require(channel_header.integer(1) == _CONFIG, "its entry is not a config")
    policy = payload.child(2, 1, 2).lookup(2, b"Orderer").lookup(4, b"BlockValidation").child(2)
    keys = []
    if policy.integer(1) == _SIGNATURE_POLICY:
        envelope = policy.child(2)
        keys = list(_signing_keys(envelope.child(2), envelope.repeated(3)))
    _require(bool(keys), "its policy names no certificate that signs alone; use `selvage proof`")
    block_hash = sha256(_header_bytes(0, header.content(2), data_hash)).digest()
    return _Genesis(block_hash, channel_header.content(4).decode(), keys)


def _signing_keys(rule: Message, principals: list[bytes]) -> Iterator[ec.EllipticCurvePublicKey]:
    """Yields the key of each certificate whose signature alone satisfies `rule`."""
    if rule.has(2):
        if rule.child(2).integer(1) == 1:
            for part in rule.child(2).repeated(2):
                yield from _signing_keys(Message(part), principals)
    elif rule.has(1) and rule.integer(1) < len(principals):
        principal = Message(principals[rule.integer(1)])
        if principal.integer(1) == _IDENTITY and (pem := principal.child(2).content(2)):
            key = x509.load_pem_x509_certificate(pem).public_key()
            if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == "secp256r1":
                yield key


def _check_signature(block: dict[str, Any], genesis: _Genesis) -> None:
    """Checks every field of a receipt's `block`."""
    number = _integer(block["number"], 64)
    header = _header_bytes(number, _hash(block["previous_hash"]), _hash(block["data_hash"]))
    _require(sha256(header).digest() == _hash(block["hash"]), "its block's hash is wrong")

    previous_stamp = _hash(block["previous_stamp_hash"])
    stamp_fields: list[int | bytes] = [
        _integer(block["time_micros"], 64),
        _hash(block["merkle_root"]),
        previous_stamp if any(previous_stamp) else b"",
        _integer(block["entries"], 32),
    ]
    stamp = b"".join(encode(tag, value) for tag, value in enumerate(stamp_fields, 1) if value)
    parts = _base64(block["signature_header"]), header, encode(1, b"") + encode(2, stamp)
    signed = _der(0x30, b"".join(_der(0x04, part) for part in parts))

    signature = _base64(block["signature"])
    is_signed = any(_is_signature(key, signature, signed) for key in genesis.keys)
    _require(is_signed, "its block is not signed by the chain")


def _is_signature(key: ec.EllipticCurvePublicKey, signature: bytes, signed: bytes) -> bool:
    try:
        key.verify(signature, signed, ec.ECDSA(hashes.SHA256()))
    except InvalidSignature:
        return False
    # Anybody can turn a signature into a second valid one by negating s, so only one form counts.
    return decode_dss_signature(signature)[1] <= P256_ORDER // 2


def _header_bytes(number: int, previous_hash: bytes, data_hash: bytes) -> bytes:
    integer = _der(0x02, number.to_bytes(number.bit_length() // 8 + 1, "big"))
    return _der(0x30, integer + _der(0x04, previous_hash) + _der(0x04, data_hash))


def _der(tag: int, content: bytes) -> bytes:
    size = len(content)
    if size < 0x80:
        return bytes([tag, size]) + content
    digits = size.to_bytes((size.bit_length() + 7) // 8, "big")
    return bytes([tag, 0x80 | len(digits)]) + digits + content


def _merkle_root(entry: bytes, index: int, count: int, path: list[bytes]) -> bytes:
    """Returns the root that `path` gives for entry `index` of `count`, as in RFC 6962."""
    _require(index < count and bool(path) == (count > 1), "its index and path do not fit its block")
    if count == 1:
        return sha256(b"\0" + entry).digest()
    left = 1 << (count - 1).bit_length() - 1
    if index < left:
        children = _merkle_root(entry, index, left, path[:-1]) + path[-1]
    else:
        children = path[-1] + _merkle_root(entry, index - left, count - left, path[:-1])
    return sha256(b"\1" + children).digest()


def _read_events(entry: bytes, namespace: str, is_group: bool) -> list[bytes]:
    """Returns the JSON of each event in a block's entry, which is one event or an atomic group."""
    not_an_event = f"its entry is not an event in the namespace {namespace!r}"
    payload = Message(entry).child(1)
    channel_header, namespaces = payload.child(1, 1), payload.child(2).repeated(1)
    _require(channel_header.integer(1) == _MESSAGE and len(namespaces) == 1, not_an_event)
    written, extension = Message(namespaces[0]), channel_header.child(7)
    _require(written.content(1) == namespace.encode(), not_an_event)
    _require(extension.integer(1) == (2 if is_group else 1), not_an_event)
    conditional = [Message(write).content(3) for write in written.repeated(4)]
    blind = [Message(write).content(2) for write in written.repeated(5)]
    if not is_group:
        _require(len(extension.content(2)) == 32 and len(conditional + blind) == 1, not_an_event)
        return conditional + blind
    kinds = [bool(Message(member).integer(5)) for member in extension.repeated(5)]
    counts = kinds.count(True), kinds.count(False)
    _require(len(kinds) > 1 and counts == (len(conditional), len(blind)), not_an_event)
    return [(conditional if is_conditional else blind).pop(0) for is_conditional in kinds]


def _same(a: Any, b: Any) -> bool:
    """Compares two JSON values. Unlike `==`, it tells `true` from 1."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_same, a, b))
    if {type(a), type(b)} <= {int, Decimal}:
        return bool(a == b)
    return dumps(a) == dumps(b)


def _require(condition: bool, reason: str) -> None:
    if not condition:
        raise ValueError(reason)


def _require_fields(value: Any, names: str) -> None:
    has_them = isinstance(value, dict) and value.keys() == set(names.split())
    _require(has_them, f"expected an object with exactly these fields: {names}")


def _integer(value: Any, bits: int) -> int:
    _require(type(value) is int and 0 <= value < 1 << bits, f"expected a {bits}-bit whole number")
    return int(value)


def _hash(value: Any) -> bytes:
    is_hash = isinstance(value, str) and re.fullmatch("[0-9a-f]{64}", value)
    _require(bool(is_hash), "expected 64 hex digits in lower case")
    return bytes.fromhex(value)


def _base64(value: Any) -> bytes:
    data = base64.b64decode(value) if isinstance(value, str) else b""
    _require(base64.b64encode(data).decode() == value, "expected canonical base64")
    return data
