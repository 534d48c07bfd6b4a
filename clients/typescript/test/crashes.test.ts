/** The client sends and follows 10,000 events while the server is killed twice. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { Client, type FeedEvent } from "selvage";

import { Server, until } from "./support.js";

const [SENDERS, EVENTS_EACH, LOT] = [4, 2500, 250];
/** The follower triggers the kills, so the senders must not get far ahead of it. */
const LEAD_MAX = 2000;

test("each event arrives exactly once through two kills", { timeout: 240_000 }, async (t) => {
  const server = await new Server(t).start();
  const client = new Client(server.url);
  const sent = Array.from({ length: SENDERS }, (): string[] => []);
  const followed: FeedEvent[] = [];

  async function send(ids: string[], sender: number) {
    // Both ways of sending are in use, and half of the senders do not wait for blocks.
    const options = { wait: sender < 2 ? "committed" : null } as const;
    const event = (n: number) => ({ entity_id: `s${sender}`, event_type: "a", details: { n } });
    for (let first = 0; first < EVENTS_EACH; first += LOT) {
      await until(() => sent.flat().length < followed.length + LEAD_MAX);
      ids.push((await client.send(event(first), options)).event_id);
      const lot = Array.from({ length: LOT - 1 }, (_, n) => event(first + 1 + n));
      ids.push(...(await client.sendMany(lot, options)).map((outcome) => outcome.event_id));
    }
  }
  async function sendAll() {
    await Promise.all(sent.map(send));
    await client.send({ entity_id: "stop", event_type: "last" });
  }
  async function follow() {
    for await (const event of client.follow({ entityPrefix: "s" })) {
      if (event.event_type === "last") return;
      followed.push(event);
    }
  }
  async function crash() {
    for (const count of [1000, 4000]) {
      await until(() => followed.length >= count);
      await server.kill();
      assert(sent.flat().length < SENDERS * EVENTS_EACH, "the kill came too late");
      await server.start();
    }
  }
  await Promise.all([sendAll(), follow(), crash()]);

  assert.equal(followed.length, 10_000);
  assert(followed.every((event) => event.status === "committed"));
  for (const [sender, ids] of sent.entries()) {
    const own = followed.filter((event) => event.entity_id === `s${sender}`);
    const numbered = own.map((event) => [event.details.n, event.event_id]);
    assert.deepEqual(numbered, [...ids.entries()]);
    assert.equal((await client.state(`s${sender}`))?.version, EVENTS_EACH - 1);
  }
});
