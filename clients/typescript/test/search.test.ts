/** Searches, summaries, reads of an entity's past, lineage and rejections. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { Client, type Conditions, Decimal, NotFoundError, RejectedError } from "selvage";

import { collect, failure, Server } from "./support.js";

test("the history is searched, counted and read as of a moment", async (t) => {
  const { url } = await new Server(t).start();
  const client = new Client(url);
  const send = (event_type: string, day: number, details: object) =>
    client.send({ entity_id: "P", event_type, details, occurred_at: `2026-03-0${day}T12:00:00Z` });
  const { block = 0 } = await send("0", 1, { lot: "007", kg: new Decimal("1.50") });
  await send("1", 2, { lot: 7, kg: 9 });
  await send("2", 2, { lot: null });

  const cases: [Conditions, string][] = [
    [{}, "012"],
    [{ details: { lot: "007" } }, "0"],
    [{ details: { lot: [7, null] } }, "12"],
    [{ details: { "kg.gt": new Decimal("1.5") } }, "1"],
    [{ from: "2026-03-02", eventType: ["0", "1"] }, "1"],
    [{ to: new Date("2026-03-02T12:00:00Z") }, "0"],
    [{ latest: true }, "2"],
  ];
  for (const [conditions, types] of cases) {
    const found = await collect(client.search({ entityId: "P", ...conditions }, { pageSize: 2 }));
    assert.equal(found.map((it) => it.event_type).join(""), types);
  }
  assert.equal((await collect(client.search({}, { newestFirst: true })))[0]?.event_type, "2");
  assert.throws(() => client.search({ eventType: [] }), /no values/);
  const { total, buckets } = await client.summary({ entityId: "P" });
  assert.deepEqual([total, buckets.map((it) => it.total)], [3, [1, 2]]);

  const first = await client.entity("P", { asOfBlock: block });
  assert(first?.version === 0 && (await client.entity("P"))?.version === 2);
  assert.deepEqual(await client.entity("P", { asOf: first.event.timestamp }), first);
  assert.equal(await client.entity("P", { asOf: "2020-01-01" }), null);
  await failure(new Client(url, { chain: "missing" }).entity("P"), NotFoundError);
});

test("corrections change an entity's details and its lineage", async (t) => {
  const client = new Client((await new Server(t).start()).url);
  const packed = { entity_id: "P", event_type: "packed" };
  await client.sendMany([
    { ...packed, event_id: "a", details: { kg: 1 }, inputs: ["other"] },
    { ...packed, event_id: "b" },
    { ...packed, event_id: "c", details: { kg: 2 }, inputs: [".."], corrects: "a" },
    { ...packed, event_id: "d", corrects: "b", void: true },
    { entity_id: "box", event_type: "filled", event_id: "e", inputs: ["P"] },
  ]);
  assert.equal((await client.outcome("a"))?.corrected_by, "c");
  const found = await client.entity("P");
  assert.deepEqual([found?.details?.kg, found?.types?.packed, found?.last_event_id], [2, 1, "c"]);
  for (const conditions of [{ standing: true }, { current: true, details: { kg: 2 } }]) {
    const events = await collect(client.search({ entityId: "P", ...conditions }));
    assert.equal(events.map((it) => it.event_id).join(), "c");
  }
  const reached = await collect(client.lineage(".."));
  assert.equal(reached.map((it) => it.last?.event_type).join(), "packed,filled");
  const links = await collect(client.links("box", { direction: "back", depth: 1 }));
  assert.equal(links.map((it) => `${it.from}>${it.to}`).join(), "P>box");

  await failure(client.send({ ...packed, event_id: "f", corrects: "a" }), RejectedError);
  const [newest] = await collect(client.rejections());
  assert.match(`${newest?.event_id} ${newest?.message}`, /^f .*already been corrected/);
});
