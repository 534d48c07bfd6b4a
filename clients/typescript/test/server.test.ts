/** Each operation against a real server. */

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { generateKeyPairSync } from "node:crypto";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import * as selvage from "selvage";
import { Client, Decimal, type NewEvent, parse, Signer, stringify, verifyReceipt } from "selvage";

import {
  collect,
  failure,
  FIXTURES,
  KEY,
  PROGRAM,
  SEND_ONLY_KEY,
  Server,
  WITH_KEYS,
} from "./support.js";

const ids = (items: ({ event_id: string } | null)[]) => items.map((item) => item?.event_id);

test("a real server", async (t) => {
  const { url, directory } = await new Server(t, WITH_KEYS).start();
  const client = new Client(url, { apiKey: KEY });

  await t.test("records an event once if it is sent twice", async () => {
    const event = {
      entity_id: "once",
      event_type: "a",
      event_id: "e",
      occurred_at: new Date(1e12),
    };
    assert.deepEqual([await client.state("once"), await client.outcome("e")], [null, null]);
    const [first, second] = [await client.send(event), await client.send(event)];
    assert.deepEqual([first.status, first.duplicate, second.duplicate], ["committed", false, true]);
    assert.equal((await client.outcome("e"))?.block, first.block);
    const state = await client.state("once");
    assert.deepEqual([state?.version, state?.event.occurred_at], [0, "2001-09-09T01:46:40.000Z"]);
    assert.deepEqual(ids(await collect(client.trace("once"))), ["e"]);
  });

  await t.test("has its own error for each failure", async () => {
    const event = { entity_id: "failing", event_type: "a" };
    await client.send({ ...event, event_id: "taken", expected_version: null });
    await client.send({ ...event, expected_version: 0 });
    for (const [change, kind, words] of [
      [{ expected_version: null }, selvage.ConflictError, /version/],
      [{ expected_version: 0 }, selvage.ConflictError, /version/],
      [{ event_type: "forbidden" }, selvage.RejectedError, /this type is forbidden/],
      [{ event_id: "taken" }, selvage.IdTakenError, /other content/],
      [{ event_type: " " }, selvage.BadRequestError, /event_type/],
      [{ details: { a: "x".repeat(2 ** 20) } }, selvage.BadRequestError, /1 MiB/],
    ] as const) {
      const error = await failure<selvage.SelvageError>(client.send({ ...event, ...change }), kind);
      assert.match(error.message, words);
      assert(error.eventId);
    }
    for (const [options, kind] of [
      [{ apiKey: "wrong" }, selvage.AuthenticationError],
      [{ apiKey: SEND_ONLY_KEY }, selvage.PermissionDeniedError],
      [{ apiKey: KEY, chain: "missing" }, selvage.NotFoundError],
    ] as const) {
      await failure(new Client(url, options).state("failing"), kind);
      await failure(new Client(url, options).follow().next(), kind);
    }
    await failure(client.follow({ cursor: "1.1.00000000" }).next(), selvage.CursorLostError);
  });

  await t.test("returns every digit of a number", async () => {
    const text = readFileSync(`${FIXTURES}/numbers.json`, "utf8").trim();
    const details = parse(text) as selvage.JsonObject;
    assert.deepEqual([details.price, details.odd], [new Decimal("19.90"), -9007199254740993n]);
    const { event_id } = await client.send({ entity_id: "digits", event_type: "a", details });
    const receipt = await client.receipt(event_id);
    assert(receipt.includes(text));
    const events = [
      (await client.state("digits"))?.event,
      ...(await collect(client.trace("digits"))),
      ...(await collect(client.follow({ entityId: "digits", live: false }))),
      verifyReceipt(receipt, await client.genesis()).event,
    ];
    assert.deepEqual(
      events.map((event) => stringify(event?.details)),
      [text, text, text, text],
    );
  });

  await t.test("takes any text as an id", async () => {
    const names = [".", "..", "~", "a/../b?c=d#e %2F+\n\u2028é😀"];
    await client.sendMany(names.map((it) => ({ entity_id: it, event_id: it, event_type: "a" })));
    for (const name of names) {
      assert.equal((await client.state(name))?.event.event_id, name);
      assert.deepEqual(ids(await collect(client.trace(name))), [name]);
      assert.equal((await client.outcome(name))?.status, "committed");
      const proof = verifyReceipt(await client.receipt(name), await client.genesis());
      assert.equal(proof.event.event_id, name);
    }
    assert.deepEqual(ids(await collect(client.follow({ entityId: names, live: false }))), names);
  });

  await t.test("goes on after a bad event of a bulk send", async () => {
    const changes: Partial<NewEvent>[] = [
      {},
      { event_type: "forbidden" },
      { expected_version: null },
      { event_type: "" },
      { details: { a: "x".repeat(2 ** 20) } },
      {},
    ];
    const events = changes.map((change) => ({ entity_id: "mixed", event_type: "a", ...change }));
    const { results, unfinished } = await failure(client.sendMany(events), selvage.BulkError);
    assert.equal(
      results.map((it) => (it instanceof Error ? it.name : it.status)).join(" "),
      "committed RejectedError ConflictError BadRequestError BadRequestError committed",
    );
    assert.deepEqual(unfinished, []);
  });

  await t.test("resumes the feed after a cursor, and lets a signal end it", async () => {
    await client.sendMany(["p", "q", "r", "s"].map((it) => ({ entity_id: "fed", event_type: it })));
    const abort = new AbortController();
    const feed = client.follow({ entityPrefix: "fed", eventType: "q", signal: abort.signal });
    const cursor = (await feed.next()).value?.cursor;
    const rest = await collect(client.follow({ cursor, eventType: ["p", "q", "s"], live: false }));
    assert.deepEqual(
      rest.map((event) => event.event_type),
      ["s"],
    );
    const waiting = feed.next();
    abort.abort(new RangeError());
    await failure(waiting, RangeError);
    assert.deepEqual(await collect(client.follow({ cursor: "now", live: false })), []);
    assert.throws(() => client.follow({ entityId: [] }), /no values/);
  });

  await t.test("accepts each kind of signature", async () => {
    const curves = ["P-256", "secp256k1", "P-384", "P-521"];
    const pairs = curves.map((namedCurve) => generateKeyPairSync("ec", { namedCurve }));
    for (const { privateKey } of [generateKeyPairSync("ed25519"), ...pairs]) {
      const signer = new Signer(privateKey.export({ type: "pkcs8", format: "pem" }).toString());
      const signing = new Client(url, { apiKey: KEY, signer });
      const details = { price: new Decimal("19.90"), text: 'é"\n' };
      const event = { entity_id: "signed", event_type: "a", details };
      const { event_id } = await signing.send(event);
      assert((await signing.sendMany([{ ...event, event_id }]))[0]?.duplicate);
      const stored = (await client.state("signed"))?.event;
      assert.deepEqual([stored?.sender, stored?.signature_scheme], [signer.sender, "jws"]);
      assert(stored?.signed_text?.includes('"price":19.90'));
    }
  });

  await t.test("has a command line whose key files give the same sender", () => {
    for (const algorithm of ["ed25519", "p256"]) {
      const file = `${directory}/${algorithm}.pem`;
      const printed = execFileSync(PROGRAM, ["key", "generate", "--type", algorithm, file]);
      assert(printed.includes(new Signer(readFileSync(file, "utf8")).sender));
    }
  });

  await t.test("gives a valid receipt for each position in a block", async () => {
    const genesis = await client.genesis();
    for (const length of [1, 2, 7]) {
      const events = Array.from({ length }, () => ({ entity_id: "proved", event_type: "a" }));
      for (const { event_id, block, index } of await client.sendMany(events)) {
        const proof = verifyReceipt(await client.receipt(event_id), genesis);
        assert.deepEqual([proof.block, proof.index], [block, index]);
      }
    }
    const foreign = readFileSync(`${FIXTURES}/0.1.0/receipt.json`, "utf8");
    assert.throws(() => verifyReceipt(foreign, genesis), /another chain/);
    const field = /"genesis_hash": ?"\w+"/;
    const claimed = foreign.replace(field, field.exec(await client.receipt("e"))?.[0] ?? "");
    assert.throws(() => verifyReceipt(claimed, genesis), /not signed/);
  });

  await t.test("keeps the order of more events than fit in a request or a page", async () => {
    const event = { entity_id: "many", event_type: "a" };
    const sent = Array.from({ length: 1001 }, (_, n) => `many-${n}`);
    const outcomes = await client.sendMany(sent.map((event_id) => ({ ...event, event_id })));
    assert.deepEqual(ids(outcomes), sent);
    assert.deepEqual(ids(await collect(client.trace("many"))), sent);
    assert.deepEqual(ids(await client.outcomes([...sent, "unknown"])), [...sent, undefined]);
    assert.deepEqual(
      (await collect(client.states("many"))).map((state) => state.version),
      [1000],
    );
  });

  await t.test("gets more bytes than fit in a request in several", async () => {
    const event = { entity_id: "large", event_type: "a", details: { text: "é".repeat(500_000) } };
    const outcomes = await client.sendMany(new Array<NewEvent>(9).fill(event), { wait: null });
    assert.equal(new Set(ids(outcomes)).size, 9);
  });
});

test("HTTPS needs a trusted authority", async (t) => {
  const { url, directory } = await Server.withTls(t);
  await failure(new Client(url, { apiKey: KEY }).genesis(), selvage.CertificateError);
  const tls = { ca: readFileSync(`${directory}/ca.crt`, "utf8") };
  const client = new Client(url, { apiKey: KEY, tls });
  assert.equal((await client.send({ entity_id: "a", event_type: "b" })).status, "committed");
});

test("a value that JSON would lose or change is an error", () => {
  for (const value of [NaN, 2 ** 53, new Map(), new Date(NaN), undefined, Symbol(), () => 1]) {
    assert.throws(() => stringify({ a: [value] }));
  }
  assert.throws(() => new Decimal('1,"more":2'), TypeError);
});
