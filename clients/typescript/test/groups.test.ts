/** Atomic groups commit whole, are safe to retry, and have receipts. */

import assert from "node:assert/strict";
import { test } from "node:test";

import * as selvage from "selvage";

import { failure, reply, script, Server } from "./support.js";

const packed = (entity_id: string) => ({ entity_id, event_type: "packed" });

test("a group commits or conflicts as a whole, and each event has a receipt", async (t) => {
  const client = new selvage.Client((await new Server(t).start()).url);
  const created = { ...packed("P"), expected_version: null };
  const outcomes = await client.sendAtomic([packed("A"), created, packed("B")]);
  const ids = outcomes.map((it) => it.event_id);
  assert(outcomes.every((it) => it.status === "committed" && it.group_id));

  const resent = client.sendAtomic([{ ...packed("A"), event_id: String(ids[0]) }, packed("C")]);
  await failure(resent, selvage.IdTakenError);
  await failure(client.sendAtomic([packed("C"), created]), selvage.ConflictError);
  assert.equal(await client.state("C"), null);

  const genesis = await client.genesis();
  for (const [at, id] of ids.entries()) {
    const receipt = await client.receipt(id);
    const { event, group } = selvage.verifyReceipt(receipt, genesis);
    assert.deepEqual([event.event_id, group.map((it) => it.event_id)], [id, ids]);
    for (const changed of [
      receipt.replace(`"group_index":${at}`, `"group_index":${at + 1}`),
      receipt.replace(`"group_index":${at},`, "").replace('"version":2', '"version":1'),
    ]) {
      assert.throws(() => selvage.verifyReceipt(changed, genesis), selvage.ReceiptError);
    }
  }
});

test("every try repeats the whole group with the ids that an error gives back", async (t) => {
  const ordered = { event_id: "", status: "ordered", message: "" };
  const replies = ["", reply(202, { results: [ordered, ordered] }), reply(401)];
  const { url, requests } = await script(t, reply(200, { results: [], dry_run: true }), ...replies);
  const sent = new selvage.Client(url).sendAtomic([packed("A"), packed("B")]);
  const { group } = await failure(sent, selvage.AuthenticationError);
  assert(group?.every((it) => it.event_id));
  const tries = requests.slice(1).map((it) => [it.url.searchParams.get("atomic"), it.body]);
  assert.deepEqual(tries, Array(3).fill(["true", JSON.stringify(group)]));
});

test("no event goes to a server that would record it alone", async (t) => {
  const { url, requests } = await script(t, reply(200, { results: [] }));
  const sent = new selvage.Client(url).sendAtomic([packed("A"), packed("B")]);
  assert.match((await failure(sent, selvage.RefusedError)).message, /upgrade/);
  assert.equal(requests.map((it) => it.body).join(), "[{}]");
});
