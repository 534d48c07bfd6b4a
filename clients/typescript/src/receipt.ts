/**
 * Verifies a receipt offline, in the steps of docs/reference/receipt-format.md.
 *
 * Each helper throws an error with the reason if its check fails.
 */

import { createHash, type KeyObject, verify, X509Certificate } from "node:crypto";

import { reason, ReceiptError } from "./errors.js";
import { Decimal, isObject, type Json, type JsonObject, parse } from "./json.js";
import { encode, Message } from "./protobuf.js";
import type { StoredEvent } from "./types.js";

const P256_ORDER = 0xffffffff00000000ffffffffffffffffbce6faada7179e84f3b9cac2fc632551n;
const RECEIPT_FIELDS = "format version channel_id genesis_hash event block index entry path";
const BLOCK_FIELDS =
  "number hash previous_hash data_hash time_micros entries merkle_root previous_stamp_hash " +
  "signature_header signature";
// Values of Fabric-X's enums HeaderType, Policy.PolicyType and MSPPrincipal.Classification.
const [MESSAGE, CONFIG, SIGNATURE_POLICY, IDENTITY] = [0, 1, 1, 2];

/** What a receipt proves: `event` is entry `index` of block `block`, sealed at `time`. */
export interface Proof {
  event: StoredEvent;
  channelId: string;
  block: number;
  index: number;
  time: Date;
  /** All the events of the event's atomic group, including itself. It is empty if it has none. */
  group: StoredEvent[];
}

interface Genesis {
  hash: Buffer;
  channelId: string;
  keys: KeyObject[];
}

/**
 * Verifies a receipt's JSON against the chain's block 0, without using the network.
 *
 * Throws {@link ReceiptError} if anything is wrong. A receipt proves that its event was ordered. It
 * does not prove that the event was committed.
 */
export function verifyReceipt(
  receipt: string | Uint8Array,
  genesis: Uint8Array,
  { namespace = "events" }: { namespace?: string } = {},
): Proof {
  let trusted;
  try {
    trusted = readGenesis(Buffer.from(genesis));
  } catch (error) {
    throw new ReceiptError(`Block 0 cannot be used: ${reason(error)}`);
  }
  try {
    return verifyParsed(parse(toText(receipt)), trusted, namespace);
  } catch (error) {
    throw new ReceiptError(`The receipt is not valid: ${reason(error)}`);
  }
}

function verifyParsed(receipt: Json, genesis: Genesis, namespace: string): Proof {
  const isReceipt = isObject(receipt) && receipt.format === "selvage-receipt";
  check(isReceipt, "its format is not selvage-receipt");
  const version = Number(integer(receipt.version, 64));
  const isGroup = version === 2;
  check(version === 1 || isGroup, `it has version ${version}, and this client reads 1 and 2`);
  checkFields(receipt, isGroup ? `${RECEIPT_FIELDS} group_index` : RECEIPT_FIELDS);
  check(hash(receipt.genesis_hash).equals(genesis.hash), "it is for another chain");
  check(receipt.channel_id === genesis.channelId, "its channel_id is not that of block 0");

  const { block, path } = receipt;
  checkFields(block, BLOCK_FIELDS);
  checkSignature(block, genesis);

  const [entry, index] = [base64(receipt.entry), Number(integer(receipt.index, 32))];
  check(Array.isArray(path), "its path is not an array");
  const root = merkleRoot(entry, index, Number(integer(block.entries, 32)), path.map(hash));
  check(root.equals(hash(block.merkle_root)), "its path does not lead to the Merkle root");

  const events = readEvents(entry, namespace, isGroup).map((text) => parse(text.toString()));
  const event = events[isGroup ? Number(integer(receipt.group_index, 32)) : 0];
  check(event, "its group_index is not in its group");
  check(same(event, receipt.event), "its event is not the one in its entry");
  return {
    event: event as unknown as StoredEvent,
    channelId: genesis.channelId,
    block: Number(integer(block.number, 64)),
    index,
    time: new Date(Number(integer(block.time_micros, 64) / 1000n)),
    group: isGroup ? (events as unknown as StoredEvent[]) : [],
  };
}

function readGenesis(data: Buffer): Genesis {
  const block = new Message(data);
  const header = block.child(1);
  const [entry, ...others] = block.child(2).repeated(1);
  check(header.integer(1) === 0 && entry && !others.length, "it is not a chain's first block");
  const dataHash = sha256(bigEndian(entry.length, 4), entry);
  check(header.content(3).equals(dataHash), "its entry does not have the hash in its header");

  const payload = new Message(entry).child(1);
  const channelHeader = payload.child(1, 1);
  check(channelHeader.integer(1) === CONFIG, "its entry is not a config");
  const policy = payload.child(2, 1, 2).lookup(2, "Orderer").lookup(4, "BlockValidation").child(2);
  const envelope = policy.integer(1) === SIGNATURE_POLICY ? policy.child(2) : undefined;
  const keys = envelope ? signingKeys(envelope.child(2), envelope.repeated(3)) : [];
  check(keys.length, "its policy names no certificate that signs alone; use `selvage proof`");
  const blockHash = sha256(headerBytes(0n, header.content(2), dataHash));
  return { hash: blockHash, channelId: channelHeader.content(4).toString(), keys };
}

/** Returns the key of each certificate whose signature alone satisfies `rule`. */
function signingKeys(rule: Message, principals: Buffer[]): KeyObject[] {
  if (rule.has(2)) {
    const parts = rule.child(2).integer(1) === 1 ? rule.child(2).repeated(2) : [];
    return parts.flatMap((part) => signingKeys(new Message(part), principals));
  }
  const encoded = rule.has(1) ? principals[rule.integer(1)] : undefined;
  const principal = encoded && new Message(encoded);
  if (principal?.integer(1) !== IDENTITY || !principal.child(2).has(2)) return [];
  const key = new X509Certificate(principal.child(2).content(2)).publicKey;
  return key.asymmetricKeyDetails?.namedCurve === "prime256v1" ? [key] : [];
}

/** Checks every field of a receipt's `block`. */
function checkSignature(block: JsonObject, genesis: Genesis): void {
  const number = integer(block.number, 64);
  const header = headerBytes(number, hash(block.previous_hash), hash(block.data_hash));
  check(sha256(header).equals(hash(block.hash)), "its block's hash is wrong");

  const previousStamp = hash(block.previous_stamp_hash);
  const stampFields = [
    integer(block.time_micros, 64),
    hash(block.merkle_root),
    previousStamp.some(Boolean) ? previousStamp : undefined,
    integer(block.entries, 32),
  ];
  const stamp = stampFields.flatMap((value, at) => (value ? [encode(at + 1, value)] : []));
  const value = Buffer.concat([encode(1, Buffer.alloc(0)), encode(2, Buffer.concat(stamp))]);
  const parts = [base64(block.signature_header), header, value];
  const signed = der(0x30, ...parts.map((part) => der(0x04, part)));

  const signature = base64(block.signature);
  const isSigned = genesis.keys.some((key) => verify("sha256", signed, key, signature));
  check(isSigned && hasLowS(signature), "its block is not signed by the chain");
}

/** Anybody can turn a signature into a second valid one by negating s, so only one form counts. */
function hasLowS(signature: Buffer): boolean {
  // OpenSSL has checked that the signature is exactly SEQUENCE { r INTEGER, s INTEGER }.
  const s = signature.subarray(4 + signature.readUint8(3) + 2);
  return BigInt(`0x${s.toString("hex")}`) <= P256_ORDER / 2n;
}

function headerBytes(number: bigint, previousHash: Buffer, dataHash: Buffer): Buffer {
  const digits = bigEndian(number, Math.floor(number.toString(2).length / 8) + 1);
  return der(0x30, der(0x02, digits), der(0x04, previousHash), der(0x04, dataHash));
}

function der(tag: number, ...parts: Buffer[]): Buffer {
  const content = Buffer.concat(parts);
  const digits = bigEndian(content.length, Math.ceil(content.length.toString(2).length / 8));
  const head = content.length < 0x80 ? [tag] : [tag, 0x80 | digits.length];
  return Buffer.concat([Buffer.from(head), digits, content]);
}

function bigEndian(value: number | bigint, bytes: number): Buffer {
  return Buffer.from(value.toString(16).padStart(2 * bytes, "0"), "hex");
}

/** Returns the root that `path` gives for entry `index` of `count`, as in RFC 6962. */
function merkleRoot(entry: Buffer, index: number, count: number, path: Buffer[]): Buffer {
  const [sibling, below] = [path.at(-1), path.slice(0, -1)];
  check(index < count && !sibling === (count === 1), "its index and path do not fit its block");
  if (!sibling) return sha256(Buffer.of(0), entry);
  const left = 2 ** (31 - Math.clz32(count - 1));
  return index < left
    ? sha256(Buffer.of(1), merkleRoot(entry, index, left, below), sibling)
    : sha256(Buffer.of(1), sibling, merkleRoot(entry, index - left, count - left, below));
}

/** Returns the JSON of each event in a block's entry, which is one event or an atomic group. */
function readEvents(entry: Buffer, namespace: string, isGroup: boolean): Buffer[] {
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
  const count = conditional.length + blind.length;
  if (!isGroup) {
    check(extension.content(2).length === 32 && count === 1, notAnEvent);
    return [...conditional, ...blind];
  }
  const members = extension.repeated(5);
  check(count > 1 && members.length === count, notAnEvent);
  return members.map((member) => {
    const value = (new Message(member).integer(5) ? conditional : blind).shift();
    check(value, notAnEvent);
    return value;
  });
}

/** Compares two JSON values, and their numbers by exact value. */
function same(a: Json | undefined, b: Json | undefined): boolean {
  if (isObject(a) && isObject(b)) {
    const keys = Object.keys(a);
    const isShared = (key: string) => Object.hasOwn(b, key) && same(a[key], b[key]);
    return keys.length === Object.keys(b).length && keys.every(isShared);
  }
  if (Array.isArray(a) && Array.isArray(b)) {
    return a.length === b.length && a.every((item, at) => same(item, b[at]));
  }
  return isNumber(a) && isNumber(b) ? new Decimal(String(a)).equals(b) : a === b;
}

function isNumber(value: Json | undefined): value is number | bigint | Decimal {
  return typeof value === "number" || typeof value === "bigint" || value instanceof Decimal;
}

/** Decodes a file of UTF-8, or of UTF-16 with a byte-order mark. */
function toText(file: string | Uint8Array): string {
  if (typeof file === "string") return file.replace(/^\ufeff/, "");
  const encoding = file[0] === 0xff ? "utf-16le" : file[0] === 0xfe ? "utf-16be" : "utf-8";
  return new TextDecoder(encoding, { fatal: true }).decode(file);
}

function sha256(...parts: Buffer[]): Buffer {
  return createHash("sha256").update(Buffer.concat(parts)).digest();
}

function check(condition: unknown, failure: string): asserts condition {
  if (!condition) throw new Error(failure);
}

function checkFields(value: Json | undefined, names: string): asserts value is JsonObject {
  const fields = names.split(" ");
  const keys = isObject(value) ? Object.keys(value) : [];
  const hasThem = keys.length === fields.length && fields.every((name) => keys.includes(name));
  check(hasThem, `expected an object with exactly these fields: ${names}`);
}

function integer(value: Json | undefined, bits: number): bigint {
  const isWhole =
    typeof value === "bigint" || (typeof value === "number" && Number.isSafeInteger(value));
  check(isWhole && value >= 0 && value < 2 ** bits, `expected a ${bits}-bit whole number`);
  return BigInt(value);
}

function hash(value: Json | undefined): Buffer {
  const isHash = typeof value === "string" && /^[0-9a-f]{64}$/.test(value);
  check(isHash, "expected 64 hex digits in lower case");
  return Buffer.from(value, "hex");
}

function base64(value: Json | undefined): Buffer {
  const data = Buffer.from(typeof value === "string" ? value : "", "base64");
  check(data.toString("base64") === value, "expected canonical base64");
  return data;
}
