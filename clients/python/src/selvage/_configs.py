"""Follows a chain's configs from block 0, and checks the signatures on its blocks.

Each function raises `ValueError` with the reason if its check fails.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature

from ._proof_values import check, check_fields, integer, merkle_root, read_base64, read_hash
from ._protobuf import Message, encode

P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551
_BLOCK_FIELDS = (
    "number hash previous_hash data_hash time_micros entries merkle_root previous_stamp_hash "
    "signature_header signature"
)
# Values of Fabric-X's enums HeaderType, Policy.PolicyType and MSPPrincipal.Classification.
_CONFIG, _SIGNATURE_POLICY, _IDENTITY = 1, 1, 2


@dataclass(frozen=True)
class Config:
    """A verified config block, and the keys that it names."""

    number: int
    hash: bytes
    previous: bytes
    """The log's leaf for the block before this one."""
    entry_hash: bytes
    channel_id: str
    sequence: int
    orderer: Message
    """The config's group `Orderer`."""
    orderer_keys: list[ec.EllipticCurvePublicKey]
    outcome_key: bytes
    checkpoint_keys: list[bytes]


def read_genesis(data: bytes) -> Config:
    """Reads a chain's block 0."""
    block = Message(data)
    header, entries = block.child(1), block.child(2).repeated(1)
    check(header.integer(1) == 0 and len(entries) == 1, "it is not a chain's first block")
    data_hash = _data_hash(entries[0])
    check(header.content(3) == data_hash, "its entry does not have the hash in its header")
    block_hash = sha256(_header_bytes(0, header.content(2), data_hash)).digest()
    return _read_config(entries[0], 0, block_hash, b"")


def follow(genesis: Config, changes: Any) -> list[Config]:
    """Verifies the JSON of the config blocks after `genesis`, and returns all the configs."""
    check(isinstance(changes, list), "its configs are not an array")
    configs = [genesis]
    for change in changes:
        check_fields(change, "block entry")
        block, entry, previous = change["block"], read_base64(change["entry"]), configs[-1]
        check_fields(block, _BLOCK_FIELDS)
        number = integer(block["number"], 64)
        check(number > previous.number, "its configs are out of order")
        leaf = _check_signature(block, previous, number)
        holds_entry = read_hash(block["data_hash"]) == _data_hash(entry)
        root = merkle_root(entry, 0, block["entries"], [])
        holds_entry = holds_entry and read_hash(block["merkle_root"]) == root
        check(holds_entry, f"config block {number} has another entry")
        before = read_hash(block["previous_hash"]) + read_hash(block["previous_stamp_hash"])
        config = _read_config(entry, number, leaf[:32], before)
        _check_change(entry, previous, config)
        configs.append(config)
    return configs


def signer_of(configs: list[Config], number: int) -> Config:
    """Returns the config under which block `number` is signed."""
    return next((it for it in reversed(configs) if it.number < number), configs[0])


def check_block(block: Any, configs: list[Config]) -> bytes:
    """Checks every field of an event's `block`, and returns its leaf in the chain's log."""
    check_fields(block, _BLOCK_FIELDS)
    number = integer(block["number"], 64)
    signer = signer_of(configs, number)
    leaf = _check_signature(block, signer, signer.number)
    fits = all(
        it.number != number and (it.number != number + 1 or it.previous == leaf) for it in configs
    )
    check(fits, "its block is not the one that the chain's configs name")
    return leaf


def is_signature(key: object, signature: bytes, signed: bytes) -> bool:
    """Returns whether `key` is on P-256 and has made `signature`, in its one valid form."""
    if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name != "secp256r1":
        return False
    try:
        key.verify(signature, signed, ec.ECDSA(hashes.SHA256()))
    except InvalidSignature:
        return False
    # Anybody can turn a signature into a second valid one by negating s, so only one form counts.
    return decode_dss_signature(signature)[1] <= P256_ORDER // 2


def _read_config(entry: bytes, number: int, block_hash: bytes, previous: bytes) -> Config:
    payload = Message(entry).child(1)
    channel_header, config = payload.child(1, 1), payload.child(2, 1)
    check(channel_header.integer(1) == _CONFIG, "its entry is not a config")
    orderer = config.child(2).lookup(2, b"Orderer")
    policy, keys = orderer.lookup(4, b"BlockValidation").child(2), []
    if policy.integer(1) == _SIGNATURE_POLICY:
        envelope = policy.child(2)
        keys = list(_signing_keys(envelope.child(2), envelope.repeated(3)))
    check(bool(keys), "its policy names no certificate that signs alone; use `selvage proof`")
    consensus = orderer.lookup(3, b"ConsensusType").child(2)
    named = consensus.child(2) if consensus.content(1) == b"selvage" else Message(b"")
    return Config(
        number=number,
        hash=block_hash,
        previous=previous,
        entry_hash=sha256(entry).digest(),
        channel_id=channel_header.content(4).decode(),
        sequence=config.integer(1),
        orderer=orderer,
        orderer_keys=keys,
        outcome_key=named.content(5),
        checkpoint_keys=named.repeated(4),
    )


def _check_change(entry: bytes, previous: Config, config: Config) -> None:
    """Checks that the admin of the `previous` config has signed `entry` as the next one."""
    envelope, groups = Message(entry), previous.orderer.repeated(2)
    payload, signature = envelope.content(1), envelope.content(2)
    is_next = (
        entry == encode(1, payload) + encode(2, signature)
        and (config.channel_id, config.sequence) == (previous.channel_id, previous.sequence + 1)
        and Message(payload).child(1, 1).content(5) == b"SYSTEM:config:%d" % config.sequence
        and Message(payload).child(1, 1).content(7) == previous.entry_hash
    )
    check(is_next, f"config block {config.number} does not hold the chain's next config")
    is_ours = previous.orderer.lookup(3, b"ConsensusType").child(2).content(1) == b"selvage"
    check(is_ours and len(groups) == 1, "the chain's config cannot be changed")
    admins = Message(groups[0]).child(2).lookup(3, b"MSP").child(2, 2).repeated(12)[:1]
    keys = (x509.load_pem_x509_certificate(pem).public_key() for pem in admins)
    is_signed = any(is_signature(key, signature, payload) for key in keys)
    check(is_signed, f"config block {config.number} is not signed by the chain's admin")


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


def _check_signature(block: dict[str, Any], signer: Config, last_config: int) -> bytes:
    """Checks a block's hash and signature, and returns its leaf in the chain's log."""
    number = integer(block["number"], 64)
    header = _header_bytes(number, read_hash(block["previous_hash"]), read_hash(block["data_hash"]))
    check(sha256(header).digest() == read_hash(block["hash"]), "its block's hash is wrong")

    previous_stamp = read_hash(block["previous_stamp_hash"])
    stamp_fields: list[int | bytes] = [
        integer(block["time_micros"], 64),
        read_hash(block["merkle_root"]),
        previous_stamp if any(previous_stamp) else b"",
        integer(block["entries"], 32),
    ]
    stamp = b"".join(encode(tag, value) for tag, value in enumerate(stamp_fields, 1) if value)
    value = encode(1, encode(1, last_config) if last_config else b"") + encode(2, stamp)
    parts = read_base64(block["signature_header"]), header, value
    signed = _der(0x30, b"".join(_der(0x04, part) for part in parts))

    signature = read_base64(block["signature"])
    is_signed = any(is_signature(key, signature, signed) for key in signer.orderer_keys)
    check(is_signed, f"block {number} is not signed by the chain's key for that block")
    return sha256(header).digest() + sha256(stamp).digest()


def _data_hash(entry: bytes) -> bytes:
    return sha256(len(entry).to_bytes(4, "big") + entry).digest()


def _header_bytes(number: int, previous_hash: bytes, data_hash: bytes) -> bytes:
    digits = _der(0x02, number.to_bytes(number.bit_length() // 8 + 1, "big"))
    return _der(0x30, digits + _der(0x04, previous_hash) + _der(0x04, data_hash))


def _der(tag: int, content: bytes) -> bytes:
    size = len(content)
    if size < 0x80:
        return bytes([tag, size]) + content
    digits = size.to_bytes((size.bit_length() + 7) // 8, "big")
    return bytes([tag, 0x80 | len(digits)]) + digits + content
