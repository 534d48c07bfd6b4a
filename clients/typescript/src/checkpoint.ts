/**
 * Checks a receipt's checkpoint: the chain's signature, the block's place in it, and witnesses.
 *
 * Each function throws an error with the reason if its check fails.
 */

import { createPublicKey, verify } from "node:crypto";

import { type Configs, signerOf } from "./configs.js";
import type { Json } from "./json.js";
import { base64, check, checkFields, merkleRoot, sha256 } from "./proof-values.js";

// The signature types of a log and of a witness.
const [PLAIN, COSIGNATURE] = [1, 4];
const TEXT =
  /^(selvage\/([0-9a-f]{64})(?:\/([0-9a-f]{64}))?)\n([1-9]\d{0,19})\n([^\n]+)\n(?:[^\n]+\n)*$/;
const [NOTE_BYTES_MAX, SIGNATURES_MAX] = [128 << 10, 100];
const SIGNATURE = /— ([^\s+]+) (\S+)\n/g;

/** The public keys of the trusted witnesses by name, and the accepted restores. */
export interface Demands {
  witnesses: Map<string, Buffer>;
  threshold: number;
  restores: string[];
}

interface Note {
  text: string;
  signatures: { name: string; data: Buffer }[];
}

/** Reads the witnesses' verifier keys, and checks the threshold against their number. */
export function readDemands(keys: string[], restores: string[], threshold?: number): Demands {
  const witnesses = new Map(keys.map(readKey));
  const distinct = new Set([...witnesses.values()].map((key) => key.toString("hex")));
  check(distinct.size === keys.length, "two witnesses have the same name or key");
  const isInRange = threshold === undefined || (threshold >= 1 && threshold <= keys.length);
  check(isInRange, "the threshold must be from 1 to the number of witnesses");
  const accepted = restores.map((it) => it.toLowerCase());
  return { witnesses, threshold: threshold ?? keys.length, restores: accepted };
}

/** Checks that block `number` has `leaf`, and returns the names of the witnesses who saw it. */
export function checkCheckpoint(
  checkpoint: Json | undefined,
  number: bigint,
  leaf: Buffer,
  configs: Configs,
  demands: Demands,
): string[] {
  checkFields(checkpoint, "note path");
  const note = readNote(checkpoint.note);
  const [, origin = "", genesis, restore, size = "", root] = TEXT.exec(note.text) ?? [];
  check(genesis === configs[0].hash.toString("hex"), "its checkpoint is not one of this chain's");

  const keys = signerOf(configs, BigInt(size)).checkpointKeys;
  const signers = keys.filter((key) => hasSigned(note, origin, PLAIN, key));
  check(signers.length, "its checkpoint is not signed by the chain");
  const isIncluded = merkleRoot(leaf, number, BigInt(size), checkpoint.path).equals(base64(root));
  check(isIncluded, "its checkpoint does not include its block");

  const seen = [...demands.witnesses].filter(([it, key]) => hasSigned(note, it, COSIGNATURE, key));
  check(seen.length >= demands.threshold, "too few of the witnesses have seen its checkpoint");
  if (restore && !demands.restores.includes(restore)) {
    throw new Error(`the chain has forked, in a restore with the hash ${restore}`);
  }
  return seen.map(([name]) => name);
}

function readNote(note: Json | undefined): Note {
  const notANote = "its checkpoint is not a signed note";
  const isControl = (byte: number) => byte < 0x20 && byte !== 0x0a;
  check(typeof note === "string" && !Buffer.from(note).some(isControl), notANote);
  const end = note.lastIndexOf("\n\n");
  const lines = note.slice(end + 2);
  check(end > 0 && !lines.replace(SIGNATURE, ""), notANote);
  const isSmall =
    Buffer.byteLength(note) <= NOTE_BYTES_MAX && lines.split("\n").length - 1 <= SIGNATURES_MAX;
  check(isSmall, "its checkpoint is over 128 KiB, or has over 100 signatures");
  const read = ([, name = "", data]: string[]) => ({ name, data: base64(data) });
  const signatures = Array.from(lines.matchAll(SIGNATURE), read);
  check(!signatures.some(({ data }) => data.length <= 4), "its checkpoint has an empty signature");
  return { text: note.slice(0, end + 1), signatures };
}

/** Returns whether a key has signed the note. A wrong signature in its name is an error. */
function hasSigned(note: Note, name: string, kind: number, raw: Buffer): boolean {
  const id = keyId(name, Buffer.concat([Buffer.of(kind), raw]));
  const own = note.signatures.filter((it) => it.name === name && id.equals(it.data.subarray(0, 4)));
  const jwk = { kty: "OKP", crv: "Ed25519", x: raw.toString("base64url") };
  const key = createPublicKey({ key: jwk, format: "jwk" });
  for (const { data } of own) {
    const prefix = kind === PLAIN ? "" : `cosignature/v1\ntime ${data.readBigUint64BE(4)}\n`;
    const signature = data.subarray(kind === PLAIN ? 4 : 12);
    const isValid = verify(null, Buffer.from(prefix + note.text), key, signature);
    check(isValid, `the signature of ${name} on its checkpoint is not valid`);
  }
  return own.length > 0;
}

function readKey(text: string): [string, Buffer] {
  const [, name, id = "", data] = /^([^\s+]+)\+([0-9a-f]{8})\+(\S{44})$/i.exec(text.trim()) ?? [];
  check(name, "a witness's key must have the form NAME+ID+KEY");
  const material = base64(data);
  const isEd25519 = material[0] === PLAIN || material[0] === COSIGNATURE;
  const isValid = isEd25519 && keyId(name, material).equals(Buffer.from(id, "hex"));
  check(isValid, `the key of ${name} is mistyped, or is not an Ed25519 key`);
  return [name, material.subarray(1)];
}

function keyId(name: string, material: Buffer): Buffer {
  return sha256(Buffer.from(`${name}\n`), material).subarray(0, 4);
}
