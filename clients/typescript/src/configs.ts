/**
 * Follows a chain's configs from block 0, and checks the signatures on its blocks.
 *
 * Each function throws an error with the reason if its check fails.
 */

import { type KeyObject, verify, X509Certificate } from "node:crypto";

import type { Json, JsonObject } from "./json.js";
import { base64, check, checkFields, hash, integer, merkleRoot, sha256 } from "./proof-values.js";
import { encode, Message } from "./protobuf.js";

const P256_ORDER = 0xffffffff00000000ffffffffffffffffbce6faada7179e84f3b9cac2fc632551n;
const BLOCK_FIELDS =
  "number hash previous_hash data_hash time_micros entries merkle_root previous_stamp_hash " +
  "signature_header signature";
// Values of Fabric-X's enums HeaderType, Policy.PolicyType and MSPPrincipal.Classification.
const [CONFIG, SIGNATURE_POLICY, IDENTITY] = [1, 1, 2];

/** A verified config block, and the keys that it names. */
export interface Config {
  number: bigint;
  hash: Buffer;
  /** The log's leaf for the block before this one. */
  previous: Buffer;
  entryHash: Buffer;
  channelId: string;
  sequence: number;
  /** The config's group `Orderer`. */
  orderer: Message;
  isChangeable: boolean;
  ordererKeys: KeyObject[];
  outcomeKey: Buffer;
  checkpointKeys: Buffer[];
}

/** Block 0, followed by each later config. */
export type Configs = [Config, ...Config[]];

/** Reads a chain's block 0. */
export function readGenesis(data: Buffer): Config {
  const block = new Message(data);
  const header = block.child(1);
  const [entry, ...others] = block.child(2).repeated(1);
  check(header.integer(1) === 0 && entry && !others.length, "it is not a chain's first block");
  const holdsEntry = header.content(3).equals(dataHash(entry));
  check(holdsEntry, "its entry does not have the hash in its header");
  const blockHash = sha256(headerBytes(0n, header.content(2), dataHash(entry)));
  return readConfig(entry, 0n, blockHash, Buffer.of());
}

/** Verifies the JSON of the config blocks after `genesis`, and returns all the configs. */
export function follow(genesis: Config, changes: Json | undefined): Configs {
  check(Array.isArray(changes), "its configs are not an array");
  const configs: Configs = [genesis];
  for (const change of changes) {
    checkFields(change, "block entry");
    const [block, entry, previous] = [change.block, base64(change.entry), latest(configs)];
    checkFields(block, BLOCK_FIELDS);
    const number = integer(block.number, 64);
    check(number > previous.number, "its configs are out of order");
    const leaf = checkSignature(block, previous, number);
    const root = merkleRoot(entry, 0n, integer(block.entries, 32), []);
    const holdsEntry =
      hash(block.data_hash).equals(dataHash(entry)) && hash(block.merkle_root).equals(root);
    check(holdsEntry, `config block ${number} has another entry`);
    const before = Buffer.concat([hash(block.previous_hash), hash(block.previous_stamp_hash)]);
    const config = readConfig(entry, number, leaf.subarray(0, 32), before);
    checkChange(entry, previous, config);
    configs.push(config);
  }
  return configs;
}

/** Returns the newest config. */
export function latest(configs: Configs): Config {
  return configs.at(-1) ?? configs[0];
}

/** Returns the config under which block `number` is signed. */
export function signerOf(configs: Configs, number: bigint): Config {
  return configs.filter((config) => config.number < number).at(-1) ?? configs[0];
}

/** Checks every field of an event's `block`, and returns its leaf in the chain's log. */
export function checkBlock(block: Json | undefined, configs: Configs): Buffer {
  checkFields(block, BLOCK_FIELDS);
  const number = integer(block.number, 64);
  const signer = signerOf(configs, number);
  const leaf = checkSignature(block, signer, signer.number);
  const fits = (it: Config) =>
    it.number !== number && (it.number !== number + 1n || it.previous.equals(leaf));
  check(configs.every(fits), "its block is not the one that the chain's configs name");
  return leaf;
}

/** Returns whether `key` is on P-256 and has made `signature`, in its one valid form. */
export function isSignature(key: KeyObject, signature: Buffer, signed: Buffer): boolean {
  const isP256 = key.asymmetricKeyDetails?.namedCurve === "prime256v1";
  return isP256 && verify("sha256", signed, key, signature) && hasLowS(signature);
}

function readConfig(entry: Buffer, number: bigint, hash: Buffer, previous: Buffer): Config {
  const payload = new Message(entry).child(1);
  const [channelHeader, config] = [payload.child(1, 1), payload.child(2, 1)];
  check(channelHeader.integer(1) === CONFIG, "its entry is not a config");
  const orderer = config.child(2).lookup(2, "Orderer");
  const policy = orderer.lookup(4, "BlockValidation").child(2);
  const envelope = policy.integer(1) === SIGNATURE_POLICY ? policy.child(2) : undefined;
  const keys = envelope ? signingKeys(envelope.child(2), envelope.repeated(3)) : [];
  check(keys.length, "its policy names no certificate that signs alone; use `selvage proof`");
  const consensus = orderer.lookup(3, "ConsensusType").child(2);
  const isChangeable = consensus.content(1).toString() === "selvage";
  const named = isChangeable ? consensus.child(2) : new Message(Buffer.of());
  return {
    number,
    hash,
    previous,
    entryHash: sha256(entry),
    channelId: channelHeader.content(4).toString(),
    sequence: config.integer(1),
    orderer,
    isChangeable,
    ordererKeys: keys,
    outcomeKey: named.content(5),
    checkpointKeys: named.repeated(4),
  };
}

/** Checks that the admin of the `previous` config has signed `entry` as the next one. */
function checkChange(entry: Buffer, previous: Config, config: Config): void {
  const envelope = new Message(entry);
  const [payload, signature] = [envelope.content(1), envelope.content(2)];
  const isNext =
    entry.equals(Buffer.concat([encode(1, payload), encode(2, signature)])) &&
    config.channelId === previous.channelId &&
    config.sequence === previous.sequence + 1 &&
    envelope.child(1, 1, 1).content(7).equals(previous.entryHash) &&
    envelope.child(1, 1, 1).content(5).toString() === `SYSTEM:config:${config.sequence}`;
  check(isNext, `config block ${config.number} does not hold the chain's next config`);
  const [owner, ...others] = previous.orderer.repeated(2);
  check(previous.isChangeable && owner && !others.length, "the chain's config cannot be changed");
  const [admin] = new Message(owner).child(2).lookup(3, "MSP").child(2, 2).repeated(12);
  const isSigned = admin && isSignature(new X509Certificate(admin).publicKey, signature, payload);
  check(isSigned, `config block ${config.number} is not signed by the chain's admin`);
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

/** Checks a block's hash and signature, and returns its leaf in the chain's log. */
function checkSignature(block: JsonObject, signer: Config, lastConfig: bigint): Buffer {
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
  const config = lastConfig ? encode(1, lastConfig) : Buffer.of();
  const value = Buffer.concat([encode(1, config), encode(2, Buffer.concat(stamp))]);
  const parts = [base64(block.signature_header), header, value];
  const signed = der(0x30, ...parts.map((part) => der(0x04, part)));

  const signature = base64(block.signature);
  const isSigned = signer.ordererKeys.some((key) => isSignature(key, signature, signed));
  check(isSigned, `block ${number} is not signed by the chain's key for that block`);
  return Buffer.concat([sha256(header), sha256(...stamp)]);
}

function dataHash(entry: Buffer): Buffer {
  return sha256(bigEndian(entry.length, 4), entry);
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
