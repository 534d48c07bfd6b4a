/** Erasable values, their receipts and their erasure. */

import assert from "node:assert/strict";
import { test } from "node:test";

import {
  BadRequestError,
  Client,
  type JsonObject,
  parse,
  ReceiptError,
  stringify,
  verifyReceipt,
} from "selvage";

import { failure, Server } from "./support.js";

test("a value is proved until it is erased", async (t) => {
  const client = new Client((await new Server(t).start()).url);
  const details = { driver: "Zoë Lee", lot: 7 };
  const event = { entity_id: "P", event_type: "loaded", details, erasable: ["driver"] };
  await client.sendMany(["a", "b"].map((event_id) => ({ ...event, event_id })));
  const [genesis, receipt] = [await client.genesis(), await client.receipt("a")];
  const proof = verifyReceipt(receipt, genesis);
  assert.deepEqual([proof.event.details, proof.undisclosed], [details, []]);

  const [ours, theirs] = [receipt, await client.receipt("b")].map((it) => parse(it) as JsonObject);
  for (const change of [
    { event: { ...proof.event, details: { ...details, driver: "Ann" } } },
    { disclosures: theirs?.disclosures },
    { disclosures: [ours?.disclosures, theirs?.disclosures].flat() },
    { disclosures: [ours?.disclosures, ours?.disclosures].flat() },
    { disclosures: [] },
  ]) {
    assert.throws(() => verifyReceipt(stringify({ ...ours, ...change }), genesis), ReceiptError);
  }

  const [conditions, reason] = [{ details: { driver: details.driver } }, "asked"];
  await failure(client.erase({ latest: false }, { reason }), BadRequestError);
  assert.equal((await client.erase(conditions, { reason, dryRun: true })).status, "planned");
  const erasure = await client.erase(conditions, { reason });
  const id = erasure.erasure_id ?? assert.fail("nothing was recorded");
  assert.deepEqual([erasure.status, erasure.events.length], ["finished", 2]);
  assert.deepEqual(await client.erasure(id), erasure);
  assert.equal((await client.erase(["a"], { reason })).status, "nothing_to_erase");
  assert.deepEqual((await client.entity("P"))?.details?.driver, { erased_by: id });
  assert.deepEqual(verifyReceipt(receipt, genesis), proof);
  assert.deepEqual(verifyReceipt(await client.receipt("a"), genesis).undisclosed, ["driver"]);
});

test("an erasure by search covers more events than one request takes", async (t) => {
  const client = new Client((await new Server(t).start()).url);
  const ids = Array.from({ length: 1005 }, (_, number) => `trip-${number}`);
  const event = { event_type: "loaded", details: { driver: "Ann" }, erasable: ["driver"] };
  await client.sendMany(ids.map((id) => ({ ...event, event_id: id, entity_id: id })));
  const [conditions, reason] = [{ details: event.details }, "asked"];
  for (const dryRun of [true, false]) {
    const { status, events, more } = await client.erase(conditions, { reason, dryRun });
    assert.deepEqual([status, more], [dryRun ? "planned" : "finished", false]);
    assert.deepEqual(events.map((it) => it.event_id).sort(), [...ids].sort());
  }
  assert.equal((await client.erase(conditions, { reason })).status, "nothing_to_erase");
});
