/**
 * Reads the values in a receipt strictly, and follows Merkle paths.
 *
 * Each function throws an error with the reason if its check fails.
 */

import { createHash } from "node:crypto";

import { Decimal, isObject, type Json, type JsonObject } from "./json.js";

/** Returns the root that the JSON `path` gives for leaf `index` of `count`, as in RFC 6962. */
export function merkleRoot(leaf: Buffer, index: bigint, count: bigint, path?: Json): Buffer {
  const fits = Array.isArray(path) && index < count && path.length > 0 === count > 1n;
  check(fits, "a Merkle path does not fit its position");
  if (count === 1n) return sha256(Buffer.of(0), leaf);
  const [sibling, below] = [hash(path.at(-1)), path.slice(0, -1)];
  const left = 1n << BigInt((count - 1n).toString(2).length - 1);
  return index < left
    ? sha256(Buffer.of(1), merkleRoot(leaf, index, left, below), sibling)
    : sha256(Buffer.of(1), sibling, merkleRoot(leaf, index - left, count - left, below));
}

/** Compares two JSON values, and their numbers by exact value. */
export function same(a: Json | undefined, b: Json | undefined): boolean {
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
export function toText(file: string | Uint8Array): string {
  if (typeof file === "string") return file.replace(/^\ufeff/, "");
  const encoding = file[0] === 0xff ? "utf-16le" : file[0] === 0xfe ? "utf-16be" : "utf-8";
  return new TextDecoder(encoding, { fatal: true }).decode(file);
}

export function sha256(...parts: Buffer[]): Buffer {
  return createHash("sha256").update(Buffer.concat(parts)).digest();
}

export function check(condition: unknown, failure: string): asserts condition {
  if (!condition) throw new Error(failure);
}

export function checkFields(value: Json | undefined, names: string): asserts value is JsonObject {
  const fields = names.split(" ");
  const keys = isObject(value) ? Object.keys(value) : [];
  const hasThem = keys.length === fields.length && fields.every((name) => keys.includes(name));
  check(hasThem, `expected an object with exactly these fields: ${names}`);
}

export function integer(value: Json | undefined, bits: number): bigint {
  const isWhole =
    typeof value === "bigint" || (typeof value === "number" && Number.isSafeInteger(value));
  check(isWhole && value >= 0 && value < 2 ** bits, `expected a ${bits}-bit whole number`);
  return BigInt(value);
}

export function hash(value: Json | undefined): Buffer {
  const isHash = typeof value === "string" && /^[0-9a-f]{64}$/.test(value);
  check(isHash, "expected 64 hex digits in lower case");
  return Buffer.from(value, "hex");
}

export function base64(value: Json | undefined): Buffer {
  const data = Buffer.from(typeof value === "string" ? value : "", "base64");
  check(data.toString("base64") === value, "expected canonical base64");
  return data;
}
