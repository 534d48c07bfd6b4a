/** Starts real servers, and scripted ones for the faults that a real one cannot give on demand. */

import assert from "node:assert/strict";
import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { text } from "node:stream/consumers";
import type { TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

assert(process.env.SELVAGE_CHECKOUT, "Run these tests with `clients/test typescript`");
export const CHECKOUT = process.env.SELVAGE_CHECKOUT;
export const PROGRAM = process.env.SELVAGE_BIN ?? `${CHECKOUT}/target/debug/selvage`;
export const FIXTURES = `${CHECKOUT}/clients/fixtures`;
const keys = JSON.parse(readFileSync(`${FIXTURES}/keys.json`, "utf8")) as object;
export const [KEY, SEND_ONLY_KEY] = Object.keys(keys) as [string, string];
export const WITH_KEYS = ["--api-keys", `${FIXTURES}/keys.json`];

/** Waits until `condition` holds, or fails after a minute. */
export async function until(condition: () => boolean): Promise<void> {
  for (const deadline = Date.now() + 60_000; !condition();) {
    assert(Date.now() < deadline, "the condition did not come true");
    await sleep(10);
  }
}

export async function collect<T>(items: AsyncIterable<T>): Promise<T[]> {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}

/** Returns the error with which `promise` fails, which must be of the class `kind`. */
export async function failure<E>(promise: Promise<unknown>, kind: new (...args: never[]) => E) {
  const error = await promise.then(
    () => assert.fail(`there was no ${kind.name}`),
    (error: unknown) => error,
  );
  assert(error instanceof kind, String(error));
  return error;
}

/** A `selvage dev` on loopback, which keeps its port and data across restarts. */
export class Server {
  readonly directory = mkdtempSync(`${tmpdir()}/selvage-`);
  url = "http://127.0.0.1:0";
  #process: ChildProcess | undefined;

  constructor(
    t: TestContext,
    private readonly flags: string[] = [],
  ) {
    t.after(async () => {
      await this.kill();
      rmSync(this.directory, { recursive: true });
    });
  }

  /** Starts a server with HTTPS, whose certificate is issued by `ca.crt` in its directory. */
  static withTls(t: TestContext): Promise<Server> {
    const settings = ["mode=tls", "cert-path=server.crt", "key-path=server.key"];
    const server = new Server(t, [...WITH_KEYS, ...settings.map((it) => `--set=rest.tls.${it}`)]);
    execFileSync(`${FIXTURES}/make-certificates`, { cwd: server.directory });
    return server.start();
  }

  async start(): Promise<this> {
    const flags = ["--config", `${FIXTURES}/settings.yaml`, "--listen", new URL(this.url).host];
    const child = spawn(PROGRAM, ["dev", ...flags, ...this.flags], { cwd: this.directory });
    this.#process = child;
    let log = "";
    for (const output of [child.stdout, child.stderr]) {
      output.on("data", (chunk: Buffer) => (log += chunk.toString()));
    }
    const url = () => /ready at (\S+)\n/.exec(log)?.[1];
    await until(() => url() !== undefined || child.exitCode !== null);
    this.url = url() ?? assert.fail(log);
    return this;
  }

  async kill(): Promise<void> {
    if (this.#process?.kill("SIGKILL")) await once(this.#process, "exit");
  }
}

/** Answers each request with the next of `replies`, as raw text, and closes the connection. */
export async function script(t: TestContext, ...replies: string[]) {
  const requests: { url: URL; body: string; time: number }[] = [];
  const authorizations: (string | undefined)[] = [];
  /** The replies to the route `id-prefix`, which by default gives no prefix. */
  const prefixReplies: string[] = [];
  const server = createServer((request) => {
    if (request.url?.endsWith("/id-prefix")) {
      request.socket.end(prefixReplies.shift() ?? reply(200, { event_id_prefix: "" }));
      return;
    }
    authorizations.push(request.headers.authorization);
    void text(request).then((body) => {
      requests.push({ url: new URL(request.url ?? "", url), body, time: performance.now() });
      request.socket.end(replies.shift() ?? reply(418));
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => void server.close());
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return { url, requests, authorizations, prefixReplies };
}

/** Returns an HTTP response whose body ends when the connection closes. */
export function reply(status: number, body: string | object = "", header = "X-Test: 1"): string {
  const content = typeof body === "string" ? body : JSON.stringify(body);
  return `HTTP/1.1 ${status} -\r\nConnection: close\r\n${header}\r\n\r\n${content}`;
}
