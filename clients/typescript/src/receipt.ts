/**
 * Verifies a receipt offline, in the steps of docs/reference/receipt-format.md.
 *
 * Each helper throws an error with the reason if its check fails.
 */

import { createPublicKey } from "node:crypto";

import { checkCheckpoint, type Demands, readDemands } from "./checkpoint.js";
import * as chain from "./configs.js";
import { disclose } from "./disclosures.js";
import { reason, ReceiptError } from "./errors.js";
import { isObject, type Json, type JsonObject, parse } from "./json.js";
import {
  base64,
  check,
  checkFields,
  hash,
  integer,
  merkleRoot,
  same,
  sha256,
  toText,
} from "./proof-values.js";
import { Message } from "./protobuf.js";
import type { StoredEvent, Wait } from "./types.js";

const FIELDS = "format version channel_id genesis_hash event block index entry path";
/** The value of Fabric-X's enum HeaderType for a transaction. */
const MESSAGE = 0;

/** What a receipt proves: `event` is entry `index` of block `block`, sealed at `time`. */
export interface Proof {
  event: StoredEvent;
  channelId: string;
  block: number;
  index: number;
  time: Date;
  /** All the events of the event's atomic group, including itself. It is empty if it has none. */
  group: StoredEvent[];
  /** The outcome that a Committer has signed, or `null` if the receipt proves ordering only. */
  status: "committed" | "conflict" | "invalid" | null;
  /** The names of those of the given witnesses that have seen the block. */
  witnesses: string[];
  /** The newest config block that the check had. A key that was replaced later is not refused. */
  lastConfig: number;
  /** The erasable details that were erased or withheld. `event` has only their digests. */
  undisclosed: string[];
}

/** The options of {@link verifyReceipt}. They mean the same as the flags of `selvage proof verify`. */
export interface VerifyOptions {
  namespace?: string;
  /** `ordered` accepts any outcome, and `committed` refuses a receipt that proves ordering only. */
  require?: Wait;
  /** The output of `selvage proof configs`, or a newer receipt. Keys that it replaces are refused. */
  configs?: string | Uint8Array;
  /** The verifier keys of the witnesses that must have seen the event's block. */
  witnesses?: string[];
  /** How many of those witnesses are enough. The default is all of them. */
  witnessThreshold?: number;
  /** The hashes of the restores that do not count as forks. */
  acceptRestores?: string[];
}

/**
 * Verifies a receipt's JSON against the chain's block 0, without using the network.
 *
 * Throws {@link ReceiptError} if anything is wrong, or if the event changed nothing. The sender's own
 * signature is not checked.
 */
export function verifyReceipt(
  receipt: string | Uint8Array,
  genesis: Uint8Array,
  options: VerifyOptions = {},
): Proof {
  const { namespace = "events", configs, witnesses = [], acceptRestores = [] } = options;
  const demands = attempt("The options cannot be used", () => {
    const isKnown = [undefined, "ordered", "committed"].includes(options.require);
    check(isKnown, 'require must be "ordered" or "committed"');
    return readDemands(witnesses, acceptRestores, options.witnessThreshold);
  });
  const first = attempt("Block 0 cannot be used", () => chain.readGenesis(Buffer.from(genesis)));
  const trusted = attempt("The configs cannot be used", (): chain.Configs => {
    if (configs === undefined) return [first];
    const holder = parse(toText(configs));
    check(isObject(holder), "they are not a JSON object");
    check(hash(holder.genesis_hash).equals(first.hash), "they are those of another chain");
    return chain.follow(first, holder.configs);
  });
  const verify = () => verifyParsed(parse(toText(receipt)), trusted, namespace, demands);
  const [proof, shortfall] = attempt("The receipt is not valid", verify);
  const isWeak = options.require === "committed" && !proof.status;
  const problem = shortfall ?? (isWeak ? "The receipt proves ordering only" : undefined);
  if (problem && options.require !== "ordered") {
    throw new ReceiptError(`${problem}; require: "ordered" accepts that`);
  }
  return proof;
}

function attempt<T>(failure: string, step: () => T): T {
  try {
    return step();
  } catch (error) {
    throw new ReceiptError(`${failure}: ${reason(error)}`);
  }
}

/** Returns what the receipt proves, and why that is too little by default, if it is. */
function verifyParsed(
  receipt: Json,
  trusted: chain.Configs,
  namespace: string,
  demands: Demands,
): [Proof, string | undefined] {
  const isReceipt = isObject(receipt) && receipt.format === "selvage-receipt";
  check(isReceipt, "its format is not selvage-receipt");
  const given = checkChain(receipt, trusted);
  const known = given.length > trusted.length ? given : trusted;
  const [leaf, block] = [chain.checkBlock(receipt.block, known), receipt.block as JsonObject];
  const number = integer(block.number, 64);
  const signer = chain.signerOf(known, number);
  check(signer.number === chain.signerOf(given, number).number, "its configs end before its block");

  const [entry, index] = [base64(receipt.entry), integer(receipt.index, 32)];
  const root = merkleRoot(entry, index, integer(block.entries, 32), receipt.path);
  check(root.equals(hash(block.merkle_root)), "its path does not lead to the Merkle root");

  const isGroup = "group_index" in receipt;
  const [texts, isConditional] = readEvents(entry, namespace, isGroup);
  const events = texts.map((text) => parse(text.toString()));
  const event = events[isGroup ? Number(integer(receipt.group_index, 32)) : 0];
  check(event, "its group_index is not in its group");
  const undisclosed = disclose(event, receipt.disclosures);
  check(same(event, receipt.event), "its event is not the one in its entry");

  let status = "outcome" in receipt ? checkOutcome(receipt, block, entry, given) : null;
  let shortfall;
  const { outcomeKey } = chain.latest(given);
  if (status && known.slice(given.length).some((it) => !it.outcomeKey.equals(outcomeKey))) {
    [status, shortfall] = [null, "The outcome is signed with a key that the chain has replaced"];
  } else if (status && status !== "committed") {
    shortfall = `The event changed nothing: its outcome is ${status}`;
  } else if (!status && isConditional && signer.outcomeKey.length) {
    shortfall = "The event depends on an expected_version, and its outcome is not proved";
  }

  const { checkpoint } = receipt;
  check(checkpoint !== undefined || !demands.witnesses.size, "it has no witnessed checkpoint");
  const proof = {
    event: event as unknown as StoredEvent,
    channelId: known[0].channelId,
    block: Number(number),
    index: Number(index),
    time: new Date(Number(integer(block.time_micros, 64) / 1000n)),
    group: isGroup ? (events as unknown as StoredEvent[]) : [],
    status,
    witnesses:
      checkpoint === undefined ? [] : checkCheckpoint(checkpoint, number, leaf, known, demands),
    lastConfig: Number(chain.latest(known).number),
    undisclosed,
  };
  return [proof, shortfall];
}

/** Checks the receipt's fields and configs, and returns those configs. */
function checkChain(receipt: JsonObject, trusted: chain.Configs): chain.Configs {
  const [version, genesis] = [Number(integer(receipt.version, 64)), trusted[0]];
  check(version === 1 || version === 2, `it has version ${version}, and this client reads 1 and 2`);
  const present = (...names: string[]) => names.filter((name) => name in receipt);
  const proofs = present("outcome", "checkpoint");
  const more = [
    "proves",
    "last_config",
    "configs",
    ...proofs,
    ...present("group_index", "disclosures"),
  ];
  checkFields(receipt, [FIELDS, ...(version === 2 ? more : [])].join(" "));
  check(hash(receipt.genesis_hash).equals(genesis.hash), "it is for another chain");
  check(receipt.channel_id === genesis.channelId, "its channel_id is not that of block 0");
  if (version === 1) return [genesis];
  check(same(receipt.proves, ["ordering", ...proofs]), "it does not have the proofs that it lists");
  const given = chain.follow(genesis, receipt.configs);
  check(
    integer(receipt.last_config, 64) === chain.latest(given).number,
    "its last_config is wrong",
  );
  const agrees = given.every((config, at) => trusted[at]?.hash.equals(config.hash) ?? true);
  check(agrees, "its configs contradict the given ones");
  return given;
}

function checkOutcome(
  { outcome, index }: JsonObject,
  block: JsonObject,
  entry: Buffer,
  given: chain.Configs,
): Proof["status"] {
  checkFields(outcome, "status code path signature");
  const code = Number(integer(outcome.code, 8));
  const status = code === 1 ? "committed" : code === 3 ? "conflict" : "invalid";
  check(code && outcome.status === status, "its outcome's status is not its code's");
  const leaf = Buffer.concat([sha256(entry), Buffer.of(code)]);
  const root = merkleRoot(leaf, integer(index, 32), integer(block.entries, 32), outcome.path);
  const context = Buffer.from("selvage outcomes v1\n");
  const signed = Buffer.concat([context, given[0].hash, hash(block.hash), root]);
  const der = chain.latest(given).outcomeKey;
  const key = der.length && createPublicKey({ key: der, format: "der", type: "spki" });
  const isSigned = key && chain.isSignature(key, base64(outcome.signature), signed);
  check(isSigned, "its outcome is not signed by the chain's Committer");
  return status;
}

/** Returns the JSON of each event in a block's entry, and whether any has a condition. */
function readEvents(entry: Buffer, namespace: string, isGroup: boolean): [Buffer[], boolean] {
  const notAnEvent = `its entry is not an event in the namespace "${namespace}"`;
  const payload = new Message(entry).child(1);
  const channelHeader = payload.child(1, 1);
  const [first, ...others] = payload.child(2).repeated(1);
  check(channelHeader.integer(1) === MESSAGE && first && !others.length, notAnEvent);
  const [written, extension] = [new Message(first), channelHeader.child(7)];
  check(written.content(1).toString() === namespace, notAnEvent);
  check(extension.integer(1) === (isGroup ? 2 : 1), notAnEvent);
  const conditional = written.repeated(4).map((write) => new Message(write).content(3));
  const blind = written.repeated(5).map((write) => new Message(write).content(2));
  const [count, isConditional] = [conditional.length + blind.length, conditional.length > 0];
  if (!isGroup) {
    check(extension.content(2).length === 32 && count === 1, notAnEvent);
    return [[...conditional, ...blind], isConditional];
  }
  const members = extension.repeated(5);
  check(count > 1 && members.length === count, notAnEvent);
  const texts = members.map((member) => {
    const value = (new Message(member).integer(5) ? conditional : blind).shift();
    check(value, notAnEvent);
    return value;
  });
  return [texts, isConditional];
}
