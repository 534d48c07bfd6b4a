"""Verifies a receipt offline, in the steps of docs/reference/receipt-format.md.

Each helper raises `ValueError` with the reason if its check fails.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Any, Literal

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_der_public_key

from ._checkpoint import Demands, check_checkpoint
from ._configs import Config, check_block, follow, is_signature, read_genesis, signer_of
from ._disclosures import disclose
from ._errors import ReceiptError
from ._json import loads
from ._models import EPOCH, StoredEvent, Wait, read_stored
from ._proof_values import check, check_fields, integer, merkle_root, read_base64, read_hash, same
from ._protobuf import Message

_Status = Literal["committed", "conflict", "invalid"]
_STATUSES: dict[int, _Status] = {1: "committed", 3: "conflict"}
_FIELDS = "format version channel_id genesis_hash event block index entry path"
# The value of Fabric-X's enum HeaderType for a transaction.
_MESSAGE = 0
_FAILURES = ValueError, RecursionError, UnsupportedAlgorithm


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
    status: _Status | None = None
    """The outcome that a Committer has signed, or `None` if the receipt proves ordering only."""
    witnesses: tuple[str, ...] = ()
    """The names of those of the given witnesses that have seen the block."""
    last_config: int = 0
    """The newest config block that the check had. A key that was replaced later is not refused."""
    undisclosed: tuple[str, ...] = ()
    """The erasable details that were erased or withheld. `event` has only their digests."""


def verify_receipt(
    receipt: str | bytes,
    genesis: bytes,
    *,
    namespace: str = "events",
    require: Wait | None = None,
    configs: str | bytes | None = None,
    witnesses: Iterable[str] = (),
    witness_threshold: int | None = None,
    accept_restores: Iterable[str] = (),
) -> Proof:
    """Verifies a receipt's JSON against the chain's block 0, without using the network.

    Raises `ReceiptError` if anything is wrong, or if the event changed nothing. The keyword
    arguments mean the same as the flags of `selvage proof verify`. The sender's own signature is
    not checked.
    """
    if require not in (None, "ordered", "committed"):
        raise ValueError('require must be "ordered" or "committed"')
    demands = Demands.of(witnesses, witness_threshold, accept_restores)
    try:
        trusted = [read_genesis(genesis)]
    except _FAILURES as error:
        raise ReceiptError(f"Block 0 cannot be used: {error}") from error
    try:
        if configs is not None:
            holder = loads(configs)
            check(isinstance(holder, dict), "they are not a JSON object")
            is_ours = read_hash(holder.get("genesis_hash")) == trusted[0].hash
            check(is_ours, "they are those of another chain")
            trusted = follow(trusted[0], holder.get("configs"))
    except _FAILURES as error:
        raise ReceiptError(f"The configs cannot be used: {error}") from error
    try:
        proof, shortfall = _verify(loads(receipt), trusted, namespace, demands)
    except _FAILURES as error:
        raise ReceiptError(f"The receipt is not valid: {error}") from error
    if require == "committed" and proof.status is None:
        shortfall = shortfall or "The receipt proves ordering only"
    if shortfall and require != "ordered":
        raise ReceiptError(f'{shortfall}; require="ordered" accepts that')
    return proof


def _verify(
    receipt: Any, trusted: list[Config], namespace: str, demands: Demands
) -> tuple[Proof, str | None]:
    """Returns what the receipt proves, and why that is too little by default, if it is."""
    given, known = _check_chain(receipt, trusted)
    block = receipt["block"]
    leaf, number = check_block(block, known), block["number"]
    signer = signer_of(known, number)
    check(signer.number == signer_of(given, number).number, "its configs end before its block")

    entry, index = read_base64(receipt["entry"]), integer(receipt["index"], 32)
    root = merkle_root(entry, index, block["entries"], receipt["path"])
    check(root == read_hash(block["merkle_root"]), "its path does not lead to the Merkle root")

    is_group = "group_index" in receipt
    texts, is_conditional = _read_events(entry, namespace, is_group)
    events, group_index = [loads(it) for it in texts], integer(receipt.get("group_index", 0), 32)
    check(group_index < len(events), "its group_index is not in its group")
    undisclosed = disclose(events[group_index], receipt.get("disclosures", []))
    event, group = events[group_index], tuple(map(read_stored, events)) if is_group else ()
    check(same(event, receipt["event"]), "its event is not the one in its entry")

    status = _check_outcome(receipt, entry, given) if "outcome" in receipt else None
    shortfall = None
    if status and any(it.outcome_key != given[-1].outcome_key for it in known[len(given) :]):
        status, shortfall = None, "The outcome is signed with a key that the chain has replaced"
    elif status not in (None, "committed"):
        shortfall = f"The event changed nothing: its outcome is {status}"
    elif not status and is_conditional and signer.outcome_key:
        shortfall = "The event depends on an expected_version, and its outcome is not proved"

    names: tuple[str, ...] = ()
    if "checkpoint" in receipt:
        names = check_checkpoint(receipt["checkpoint"], number, leaf, known, demands)
    else:
        check(not demands.witnesses, "it has no witnessed checkpoint")
    time = EPOCH + timedelta(microseconds=block["time_micros"])
    place = known[0].channel_id, number, index, time
    proof = Proof(read_stored(event), *place, group, status, names, known[-1].number, undisclosed)
    return proof, shortfall


def _check_chain(receipt: Any, trusted: list[Config]) -> tuple[list[Config], list[Config]]:
    """Checks the receipt's fields and configs. Returns those, and the longest known configs."""
    is_receipt = isinstance(receipt, dict) and receipt.get("format") == "selvage-receipt"
    check(is_receipt, "its format is not selvage-receipt")
    version, genesis = integer(receipt.get("version"), 64), trusted[0]
    check(version in (1, 2), f"it has version {version}, and this client reads 1 and 2")
    proofs = [name for name in ("outcome", "checkpoint") if name in receipt]
    optional = receipt.keys() & {"group_index", "disclosures"}
    more = ["proves", "last_config", "configs", *proofs, *optional]
    check_fields(receipt, " ".join([_FIELDS, *(more if version == 2 else [])]))
    check(read_hash(receipt["genesis_hash"]) == genesis.hash, "it is for another chain")
    check(receipt["channel_id"] == genesis.channel_id, "its channel_id is not that of block 0")
    if version == 1:
        return [genesis], trusted
    check(receipt["proves"] == ["ordering", *proofs], "it does not have the proofs that it lists")
    given = follow(genesis, receipt["configs"])
    check(integer(receipt["last_config"], 64) == given[-1].number, "its last_config is wrong")
    agrees = all(ours.hash == theirs.hash for ours, theirs in zip(given, trusted, strict=False))
    check(agrees, "its configs contradict the given ones")
    return given, max(given, trusted, key=len)


def _check_outcome(receipt: Any, entry: bytes, given: list[Config]) -> _Status:
    outcome, block = receipt["outcome"], receipt["block"]
    check_fields(outcome, "status code path signature")
    code = integer(outcome["code"], 8)
    status = _STATUSES.get(code, "invalid")
    check(code != 0 and outcome["status"] == status, "its outcome's status is not its code's")
    leaf = sha256(entry).digest() + bytes([code])
    root = merkle_root(leaf, receipt["index"], block["entries"], outcome["path"])
    signed = b"selvage outcomes v1\n" + given[0].hash + read_hash(block["hash"]) + root
    key = given[-1].outcome_key and load_der_public_key(given[-1].outcome_key)
    is_signed = is_signature(key, read_base64(outcome["signature"]), signed)
    check(is_signed, "its outcome is not signed by the chain's Committer")
    return status


def _read_events(entry: bytes, namespace: str, is_group: bool) -> tuple[list[bytes], bool]:
    """Returns the JSON of each event in a block's entry, and whether any has a condition."""
    not_an_event = f"its entry is not an event in the namespace {namespace!r}"
    payload = Message(entry).child(1)
    channel_header, namespaces = payload.child(1, 1), payload.child(2).repeated(1)
    check(channel_header.integer(1) == _MESSAGE and len(namespaces) == 1, not_an_event)
    written, extension = Message(namespaces[0]), channel_header.child(7)
    check(written.content(1) == namespace.encode(), not_an_event)
    check(extension.integer(1) == (2 if is_group else 1), not_an_event)
    conditional = [Message(write).content(3) for write in written.repeated(4)]
    blind = [Message(write).content(2) for write in written.repeated(5)]
    if not is_group:
        check(len(extension.content(2)) == 32 and len(conditional + blind) == 1, not_an_event)
        return conditional + blind, bool(conditional)
    kinds = [bool(Message(member).integer(5)) for member in extension.repeated(5)]
    counts = kinds.count(True), kinds.count(False)
    check(len(kinds) > 1 and counts == (len(conditional), len(blind)), not_an_event)
    return [(conditional if kind else blind).pop(0) for kind in kinds], any(kinds)
