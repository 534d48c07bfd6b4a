/** Follows the event feed across reconnections, so that each event is yielded exactly once. */

import { CursorLostError, ProtocolError, RefusedError, UnavailableError } from "./errors.js";
import type { Backoff } from "./retry.js";
import { decode, type Request, type Transport } from "./transport.js";
import type { FeedEvent, OrderedEvent } from "./types.js";

/** Several times the largest stored event. */
const MESSAGE_CHARS_MAX = 16 << 20;
/** A live stream that lasts this long counts as progress, even if it brings no event. */
const HEALTHY_MS = 1000;

/**
 * Yields events until the feed ends, and reconnects after each failure.
 *
 * The cursor moves only past whole messages. A message that was cut off is therefore dropped, and
 * the next connection delivers it again.
 */
export async function* follow(
  transport: Transport,
  request: Request,
  backoff: Backoff,
): AsyncGenerator<FeedEvent, void> {
  let params = { ...request.params };
  connections: for (;;) {
    let opened = Infinity;
    try {
      const { chunks } = await transport.start({ ...request, params });
      opened = performance.now();
      for await (const message of messages(chunks)) {
        request.signal?.throwIfAborted();
        const [name, cursor, data] = ["event", "id", "data"].map((field) => message.get(field));
        if (name === "end") return;
        if (name === "renew") {
          backoff.reset();
          continue connections;
        }
        if (name === "stalled") {
          throw new UnavailableError("The chain's Committer reports no outcome for the next event");
        }
        if (name === "failure") throw new UnavailableError(`The feed failed: ${data ?? ""}`);
        if (name || cursor === undefined) continue;
        if (cursor !== params.cursor) {
          params = { ...params, cursor, from_block: undefined };
          backoff.reset();
        }
        if (data) yield { ...decode<OrderedEvent>(data, "event_id"), cursor };
      }
      throw new UnavailableError("The feed's connection was closed");
    } catch (error) {
      if (error instanceof RefusedError && error.statusCode === 409) {
        const { message, statusCode, body } = error;
        throw Object.assign(new CursorLostError(message), { statusCode, body });
      }
      if (params.follow && performance.now() - opened >= HEALTHY_MS) backoff.reset();
      await backoff.pause(error);
    }
  }
}

/** Splits a stream of server-sent events into messages, and yields the fields of each. */
async function* messages(chunks: AsyncIterable<Buffer>): AsyncGenerator<Map<string, string>> {
  const decoder = new TextDecoder();
  let message = new Map<string, string>();
  let size = 0;
  let partial = "";
  for await (const chunk of chunks) {
    const ends = decoder.decode(chunk, { stream: true }).split("\n");
    const rest = ends.pop() ?? "";
    for (const end of ends) {
      const line = (partial + end).replace(/\r$/, "");
      partial = "";
      if (line) {
        const [, name = "", value = ""] = /^([^:]*):? ?(.*)$/s.exec(line) ?? [];
        message.set(name, (name === "data" ? (message.get(name) ?? "") : "") + value);
        size += line.length;
      } else {
        yield message;
        message = new Map();
        size = 0;
      }
    }
    partial += rest;
    if (size + partial.length > MESSAGE_CHARS_MAX) {
      throw new ProtocolError(`A message of the feed is over ${MESSAGE_CHARS_MAX} characters`);
    }
  }
}
