"""Checks a receipt's checkpoint: the chain's signature, the block's place in it, and witnesses.

Each function raises `ValueError` with the reason if its check fails.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from ._configs import Config, signer_of
from ._proof_values import check, check_fields, merkle_root, read_base64

# The signature types of a log and of a witness.
_PLAIN, _COSIGNATURE = b"\1", b"\4"
_TEXT = re.compile(
    r"(selvage/([0-9a-f]{64})(?:/([0-9a-f]{64}))?)\n([1-9][0-9]{0,19})\n(.+)\n(?:.+\n)*"
)
_NOTE_BYTES_MAX, _SIGNATURES_MAX = 128 << 10, 100
_SIGNATURE = re.compile(r"— ([^\s+]+) (\S+)\n")


@dataclass(frozen=True)
class Demands:
    """The public keys of the trusted witnesses by name, and the accepted restores."""

    witnesses: dict[str, bytes]
    threshold: int
    restores: frozenset[str]

    @classmethod
    def of(cls, keys: Iterable[str], threshold: int | None, restores: Iterable[str]) -> "Demands":
        """Reads the witnesses' verifier keys, and checks the threshold against their number."""
        pairs = [_read_key(key) for key in keys]
        is_distinct = len(dict(pairs)) == len({public for _, public in pairs}) == len(pairs)
        check(is_distinct, "two witnesses have the same name or key")
        is_in_range = threshold is None or 1 <= threshold <= len(pairs)
        check(is_in_range, "the threshold must be from 1 to the number of witnesses")
        return cls(dict(pairs), threshold or len(pairs), frozenset(map(str.lower, restores)))


def check_checkpoint(
    checkpoint: Any, number: int, leaf: bytes, configs: list[Config], demands: Demands
) -> tuple[str, ...]:
    """Checks that block `number` has `leaf`, and returns the names of the witnesses who saw it."""
    check_fields(checkpoint, "note path")
    text, signatures = _read_note(checkpoint["note"])
    match = _TEXT.fullmatch(text)
    if not match or match[2] != configs[0].hash.hex():
        raise ValueError("its checkpoint is not one of this chain's")
    origin, restore, size = match[1], match[3], int(match[4])

    keys = signer_of(configs, size).checkpoint_keys
    signers = [key for key in keys if _has_signed(text, signatures, origin, _PLAIN, key)]
    check(bool(signers), "its checkpoint is not signed by the chain")
    root = merkle_root(leaf, number, size, checkpoint["path"])
    check(root == read_base64(match[5]), "its checkpoint does not include its block")

    names = tuple(
        name
        for name, key in demands.witnesses.items()
        if _has_signed(text, signatures, name, _COSIGNATURE, key)
    )
    check(len(names) >= demands.threshold, "too few of the witnesses have seen its checkpoint")
    is_accepted = restore is None or restore in demands.restores
    check(is_accepted, f"the chain has forked, in a restore with the hash {restore}")
    return names


def _read_note(note: Any) -> tuple[str, list[tuple[str, bytes]]]:
    """Splits a signed note into its text, and the name and bytes of each signature."""
    is_text = isinstance(note, str) and not re.search(r"[\0-\t\v-\x1f]", note)
    text, _, lines = note.rpartition("\n\n") if is_text else ("", "", "")
    check(bool(text) and not _SIGNATURE.sub("", lines), "its checkpoint is not a signed note")
    is_small = len(note.encode()) <= _NOTE_BYTES_MAX and lines.count("\n") <= _SIGNATURES_MAX
    check(is_small, "its checkpoint is over 128 KiB, or has over 100 signatures")
    signatures = [(name, read_base64(data)) for name, data in _SIGNATURE.findall(lines)]
    check(all(len(data) > 4 for _, data in signatures), "its checkpoint has an empty signature")
    return text + "\n", signatures


def _has_signed(
    text: str, signatures: list[tuple[str, bytes]], name: str, kind: bytes, public: bytes
) -> bool:
    """Returns whether a key has signed `text`. A wrong signature in its name is an error."""
    key_id = _key_id(name, kind + public)
    own = [data[4:] for signer, data in signatures if (signer, data[:4]) == (name, key_id)]
    for data in own:
        time, signature = (data[:8], data[8:]) if kind == _COSIGNATURE else (b"", data)
        prefix = f"cosignature/v1\ntime {int.from_bytes(time, 'big')}\n" if time else ""
        try:
            Ed25519PublicKey.from_public_bytes(public).verify(signature, (prefix + text).encode())
        except InvalidSignature:
            raise ValueError(f"the signature of {name} on its checkpoint is not valid") from None
    return bool(own)


def _read_key(text: str) -> tuple[str, bytes]:
    match = re.fullmatch(r"([^\s+]+)\+([0-9a-fA-F]{8})\+(\S{44})", text.strip())
    if not match:
        raise ValueError("a witness's key must have the form NAME+ID+KEY")
    name, material = match[1], read_base64(match[3])
    is_valid = material[:1] in (_PLAIN, _COSIGNATURE)
    is_valid = is_valid and _key_id(name, material) == bytes.fromhex(match[2])
    check(is_valid, f"the key of {name} is mistyped, or is not an Ed25519 key")
    return name, material[1:]


def _key_id(name: str, material: bytes) -> bytes:
    return sha256(name.encode() + b"\n" + material).digest()[:4]
