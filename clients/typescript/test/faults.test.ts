/** Retries, redirects and broken streams, against a scripted server. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "node:util";

import * as selvage from "selvage";
import { Client } from "selvage";

import { collect, failure, KEY, reply, script } from "./support.js";

const EVENT = { entity_id: "a", event_type: "b" };
const outcome = (event_id: string, status = "committed") => ({ event_id, status, message: "" });
const message = (n: number) => `id: c${n}\ndata: ${JSON.stringify(outcome(`e${n}`))}\n\n`;

test("every try sends the same event", async (t) => {
  const cut = reply(200, "{", "Content-Length: 9");
  const [pending, done] = [reply(202, outcome("e", "pending")), reply(200, outcome("e"))];
  const { url, requests } = await script(t, "", cut, reply(502, "<html>"), pending, done);
  assert.equal((await new Client(url).send(EVENT)).status, "committed");
  assert.deepEqual([requests.length, new Set(requests.map((it) => it.body)).size], [5, 1]);
  assert.match(requests[0]?.body ?? "", /"event_id":"[\w-]{36}"/);
});

test("a retry comes no sooner than Retry-After", async (t) => {
  const { url, requests } = await script(t, reply(429, "", "Retry-After: 1"), reply(200));
  await new Client(url).genesis();
  const [first = 0, second = 0] = requests.map((request) => request.time);
  assert(second - first >= 1000);
});

test("a Retry-After beyond the limit ends the call", async (t) => {
  for (const when of ["3600", "Fri, 01 Jan 2100 00:00:00 GMT"]) {
    const { url } = await script(t, reply(429, "", `Retry-After: ${when}`));
    const error = await failure(new Client(url).send(EVENT), selvage.RateLimitError);
    assert(error.retryAfterMs >= 3_600_000 && error.eventId);
  }
});

test("an unfinished wait is not a success", async (t) => {
  const { url } = await script(t, reply(202, outcome("e", "ordered")), reply(202));
  const client = new Client(url, { retryForMs: 0 });
  await failure(client.send(EVENT), selvage.WaitTimeoutError);
  await failure(client.outcome("e", { wait: "committed" }), selvage.WaitTimeoutError);
});

test("a bulk send repeats only the unfinished events", async (t) => {
  const full = { status: "refused", status_code: 503 };
  const { url, requests } = await script(
    t,
    reply(202, { results: [outcome("a"), outcome("b", "ordered"), full] }),
    reply(503),
    reply(200, { results: [outcome("b"), outcome("c")] }),
  );
  const events = ["a", "b", "c"].map((event_id) => ({ ...EVENT, event_id }));
  const outcomes = await new Client(url).sendMany(events);
  assert.deepEqual(outcomes, [outcome("a"), outcome("b"), outcome("c")]);
  const sent = requests.map((request) => JSON.parse(request.body) as unknown);
  assert.deepEqual(sent, [events, events.slice(1), events.slice(1)]);
});

test("a bulk send that stops returns the unfinished events with their ids", async (t) => {
  const results = Array.from({ length: 1000 }, () => outcome("e"));
  const { url, requests } = await script(t, reply(200, { results }), reply(401));
  const events = Array.from({ length: 2500 }, () => EVENT);
  const error = await failure(new Client(url).sendMany(events), selvage.BulkError);
  assert.deepEqual([error.unfinished.length, requests.length], [1500, 2]);
  assert.deepEqual(error.unfinished.slice(0, 1000), JSON.parse(requests[1]?.body ?? ""));
  assert(error.results.at(-1) instanceof selvage.AuthenticationError);
});

test("an event that was never sent is not called durable", async (t) => {
  const results = Array.from({ length: 1000 }, () => outcome("e", "ordered"));
  const { url } = await script(t, reply(202, { results }));
  const sending = new Client(url, { retryForMs: 0 }).sendMany(
    Array.from({ length: 1001 }, () => EVENT),
  );
  const error = await failure(sending, selvage.BulkError);
  assert.equal(error.results.at(-1)?.constructor, selvage.UnavailableError);
  assert.equal(error.unfinished.length, 1001);
});

test("the feed resumes after the last whole message", async (t) => {
  const { url, requests } = await script(
    t,
    reply(200, "id: c0\n\n"),
    reply(200, `${message(1)}: comment\n\n${message(2).slice(0, -1)}`),
    reply(200, `${message(2).replaceAll("\n", "\r\n")}event: renew\ndata: {}\n\n`),
    reply(503),
    reply(200, "id: c3\n\nevent: failure\ndata: {}\n\n"),
    reply(200, `${message(4)}event: stalled\ndata: {}\n\n`),
    reply(200, `${message(5)}event: end\ndata: {}\n\n`),
  );
  const events = await collect(new Client(url).follow({ cursor: "now" }));
  assert.equal(events.map((event) => event.event_id).join(" "), "e1 e2 e4 e5");
  const cursors = requests.map((request) => request.url.searchParams.get("cursor"));
  assert.equal(cursors.join(" "), "now c0 c1 c2 c2 c3 c4");
});

test("a feed without progress gives up", async (t) => {
  const stalled = reply(200, "id: c0\n\nevent: stalled\ndata: {}\n\n");
  const { url } = await script(t, ...new Array<string>(20).fill(stalled));
  const feed = new Client(url, { retryForMs: 300 }).follow({ live: false });
  assert.match((await failure(collect(feed), selvage.UnavailableError)).message, /Committer/);
});

test("a cursor that a restore lost is never skipped", async (t) => {
  const { url } = await script(t, reply(200, message(1)), reply(409, { cursor: "c0" }));
  const error = await failure(collect(new Client(url).follow()), selvage.CursorLostError);
  assert.equal(error.cursor, "c0");
});

test("another kind of server is a protocol error", async (t) => {
  for (const body of ["<html>", "[]", "{}"]) {
    const { url } = await script(t, reply(200, body));
    await failure(new Client(url).send(EVENT), selvage.ProtocolError);
  }
});

test("a redirect is not followed", async (t) => {
  const other = await script(t);
  const { url } = await script(t, reply(307, "", `Location: ${other.url}`));
  const error = await failure(new Client(url, { apiKey: KEY }).send(EVENT), selvage.RefusedError);
  assert.match(error.message, /redirect/);
  assert.deepEqual(other.requests, []);
});

test("neither the client nor an error shows the key", async (t) => {
  const { url } = await script(t, "");
  const client = new Client(url, { apiKey: KEY, retryForMs: 0 });
  const error = await failure(client.genesis(), selvage.UnavailableError);
  const hidesKey = (it: unknown) => !inspect(it, { depth: null, showHidden: true }).includes(KEY);
  assert(hidesKey(client) && hidesKey(error));
  assert.throws(() => new Client(url, { apiKey: `${KEY}\nmore` }), hidesKey);
});

test("every try asks for the current token", async (t) => {
  const { url, authorizations } = await script(t, reply(503), reply(200, outcome("e")), reply(200));
  const tokens = ["old", "new\n"];
  const client = new Client(url, { token: () => Promise.resolve(tokens.shift() ?? "") });
  await client.send({ ...EVENT, event_id: "e" });
  await new Client(url, { token: "fixed" }).genesis();
  assert.deepEqual(authorizations, ["Bearer old", "Bearer new", "Bearer fixed"]);
  await assert.rejects(new Client(url, { token: "two\nlines" }).genesis(), /one word/);
  assert.throws(() => new Client(url, { apiKey: KEY, token: "fixed" }), /not both/);
});

test("random ids get the key's prefix once, and chosen ids stay", async (t) => {
  const server = await script(
    t,
    reply(403),
    reply(403),
    reply(200, { results: [], dry_run: true }),
  );
  server.prefixReplies.push(reply(503), reply(200, { event_id_prefix: "acme-" }));
  const client = new Client(server.url, { apiKey: "key", retryForMs: 0 });
  const random = { entity_id: "a", event_type: "e" };
  const events = [random, { ...random, event_id: "own" }];
  const stopped = await failure(client.sendMany(events), selvage.BulkError);
  assert.equal(server.requests.length, 0);
  const refused = await failure(client.sendMany(stopped.unfinished), selvage.BulkError);
  const single = await failure(client.send(random), selvage.SelvageError);
  assert.match(single.eventId ?? "", /^acme-/);
  await failure(client.sendAtomic([...refused.unfinished, random]), selvage.SelvageError);
  const sent = JSON.parse(server.requests.at(-1)?.body ?? "") as { event_id: string }[];
  const [first, chosen, last] = sent.map((it) => it.event_id);
  assert.deepEqual([first, chosen], [`acme-${stopped.unfinished[0]?.event_id ?? ""}`, "own"]);
  assert.match(last ?? "", /^acme-/);
});
