/** A receipt verifies as it was issued, and after no change to its content. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import {
  Decimal,
  type Json,
  parse,
  ReceiptError,
  stringify,
  type VerifyOptions,
  verifyReceipt,
} from "selvage";

import { FIXTURES } from "./support.js";

const RECEIPT = readFileSync(`${FIXTURES}/0.1.0/receipt.json`, "utf8");
const GENESIS = readFileSync(`${FIXTURES}/0.1.0/genesis.block`);
const P256_ORDER = 0xffffffff00000000ffffffffffffffffbce6faada7179e84f3b9cac2fc632551n;

const stored = (name: string) => readFileSync(`${FIXTURES}/version-2/${name}`);
const witnesses = [stored("witness.key").toString()];

function verifyStored(name: string, options?: VerifyOptions) {
  return verifyReceipt(stored(`${name}.json`), stored("genesis.block"), options);
}

/**
 * Yields copies of a JSON value that each differ from it in one place. In a string, it changes every
 * `step`th character.
 */
function* changes(value: Json, step = 1): Generator {
  yield* [null, true, 1, "", [], {}].filter((it) => stringify(it) !== stringify(value));
  if (value instanceof Decimal) {
    yield* [value.text, new Decimal(`${value.text}00000000000000000001`)];
  } else if (Array.isArray(value)) {
    yield* [[...value, value.at(-1)], value.slice(1), value.slice(0, -1), [...value].reverse()];
    for (const [at, item] of value.entries()) {
      for (const changed of changes(item, step))
        yield value.map((it, n) => (n === at ? changed : it));
    }
  } else if (typeof value === "string") {
    yield* [`${value}\n`, `${value}AA==`, value.toUpperCase()].filter((it) => it !== value);
    for (let at = 0; at < value.length; at += step) {
      yield value.slice(0, at) + (value[at] === "0" ? "1" : "0") + value.slice(at + 1);
    }
  } else if (typeof value === "bigint" || Number.isInteger(value)) {
    const whole = BigInt(value as number);
    yield* [-whole, whole.toString(), ...[1n, -1n, 8n, 2n ** 32n, 2n ** 64n].map((n) => whole + n)];
  } else if (typeof value === "number") {
    yield* changes(new Decimal(String(value)));
  } else if (value && typeof value === "object") {
    yield { ...value, extra: null };
    for (const [key, item] of Object.entries(value)) {
      for (const changed of [undefined, ...changes(item, step)]) yield { ...value, [key]: changed };
    }
  }
}

test("a receipt of release 0.1.0 verifies", () => {
  const { event, block, index, time } = verifyReceipt(RECEIPT, GENESIS);
  assert.deepEqual([event.event_id, block, index], ["erp-4711", 2, 2]);
  assert.equal(time.toISOString(), "2026-12-31T08:20:52.301Z");
  assert.equal(verifyReceipt(RECEIPT, GENESIS).status, null);
  assert.throws(() => verifyReceipt(RECEIPT, GENESIS, { require: "committed" }), /ordering only/);
});

test("a receipt proves its outcome and its witnesses across rotations", () => {
  const proof = verifyStored("committed", { witnesses, require: "committed" });
  assert.deepEqual([proof.event.event_id, proof.status, proof.lastConfig], ["b", "committed", 6]);
  assert.deepEqual(proof.witnesses, ["witness.example"]);
  assert.equal(verifyStored("conflict", { require: "ordered" }).status, "conflict");
  assert.throws(() => verifyStored("conflict"), /changed nothing/);
  assert.throws(() => verifyStored("cut"), /outcome is not proved/);
  assert.throws(() => verifyStored("cut", { witnesses }), /no witnessed checkpoint/);
  assert.throws(() => verifyStored("committed", { witnesses, witnessThreshold: 2 }), /threshold/);
});

test("a replaced key is refused only with later configs", () => {
  const configs = stored("committed.json");
  for (const name of ["stolen", "early"]) assert.equal(verifyStored(name).status, "committed");
  assert.throws(() => verifyStored("stolen", { configs }), /not signed/);
  assert.throws(() => verifyStored("early", { configs }), /a key that the chain has replaced/);
  const { status, lastConfig } = verifyStored("early", { configs, require: "ordered" });
  assert.deepEqual([status, lastConfig], [null, 6]);
});

test("any change to any field of version 2 fails", () => {
  const [receipt, genesis] = [parse(stored("committed.json").toString()), stored("genesis.block")];
  const changed = new Set(Array.from(changes(receipt, 97), stringify));
  changed.delete(stringify(receipt));
  assert(changed.size > 1000);
  for (const text of changed) {
    assert.throws(
      () => verifyReceipt(text, genesis, { witnesses, require: "ordered" }),
      /not valid/,
    );
  }
});

test("a checkpoint has the limits that the command has", () => {
  const verifyWith = (lines: string) => {
    const receipt = parse(stored("committed.json").toString()) as { checkpoint: { note: string } };
    receipt.checkpoint.note += lines;
    return verifyReceipt(stringify(receipt), stored("genesis.block"));
  };
  const [other, large] = ["— other AAAAAAAA\n", `— other ${"A".repeat(128 << 10)}\n`];
  assert.equal(verifyWith(other.repeat(98)).status, "committed");
  for (const lines of [other.repeat(99), large, "— other AAAAAA==\n"]) {
    assert.throws(() => verifyWith(lines), /its checkpoint/);
  }
});

test("reformatting does not matter", () => {
  const reversed = Object.fromEntries(Object.entries(parse(RECEIPT) as object).reverse());
  const text = `\ufeff${stringify(reversed).replace("412.50", "4125e-1").replace("é", "\\u00e9")}`;
  const utf16 = () => Buffer.from(text, "utf16le");
  for (const file of [text, Buffer.from(text), utf16(), utf16().swap16()]) {
    assert.deepEqual(verifyReceipt(file, GENESIS).event.details.kg, new Decimal("412.50"));
  }
});

test("any change to any field fails", () => {
  const changed = Array.from(changes(parse(RECEIPT)), stringify);
  assert(changed.length > 2000);
  for (const index of ['"index":2,"index":2', '"index":2.0']) {
    changed.push(RECEIPT.replace('"index": 2', index));
  }
  for (const text of [...changed, "", "[".repeat(100_000) + "]".repeat(100_000)]) {
    assert.throws(() => verifyReceipt(text, GENESIS), ReceiptError, text);
  }
});

test("no other form of the signature counts", () => {
  const text = (JSON.parse(RECEIPT) as { block: { signature: string } }).block.signature;
  // In this receipt, r and s have 32 bytes each. The negated s needs a leading zero.
  const hex = Buffer.from(text, "base64").toString("hex");
  const highS = P256_ORDER - BigInt(`0x${hex.slice(-64)}`);
  for (const other of [`3045${hex.slice(4, 72)}022100${highS.toString(16)}`, `${hex}00`]) {
    const receipt = RECEIPT.replace(text, Buffer.from(other, "hex").toString("base64"));
    assert.throws(() => verifyReceipt(receipt, GENESIS), /not signed/);
  }
});

test("the error names the cause", () => {
  const newer = RECEIPT.replace('"version": 1', '"version": 3, "new": 1');
  assert.throws(() => verifyReceipt(newer, GENESIS), /version 3/);
  assert.throws(() => verifyReceipt(RECEIPT, GENESIS, { namespace: "other" }), /not an event/);
  const altered = Buffer.from(GENESIS.toString("latin1").replace("Admins", "Admint"), "latin1");
  for (const genesis of [Buffer.of(), GENESIS.subarray(0, 500), altered, Buffer.from(RECEIPT)]) {
    assert.throws(() => verifyReceipt(RECEIPT, genesis), /Block 0 cannot be used/);
  }
});
