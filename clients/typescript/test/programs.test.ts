/** Compiles and runs two programs: the manual's examples, and a client that a generator makes. */

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { test } from "node:test";

import { CHECKOUT, KEY, PROGRAM, Server } from "./support.js";

/** Compiles `code` with strict types, runs it in `directory`, and returns the words that it prints. */
function run(name: string, code: string, directory: string): string[] {
  writeFileSync(`${name}.ts`, code);
  const flags = "--strict --skipLibCheck --module nodenext --target es2022".split(" ");
  execFileSync("../node_modules/.bin/tsc", [...flags, `${name}.ts`], { stdio: "inherit" });
  const env = { ...process.env, SELVAGE_API_KEY: KEY, FORCE_COLOR: "0" };
  const printed = execFileSync(process.execPath, [resolve(`${name}.js`)], { cwd: directory, env });
  return printed.toString().trim().split(/\s+/);
}

test("the manual's examples print what the page says", async (t) => {
  const [server, secure] = await Promise.all([new Server(t).start(), Server.withTls(t)]);
  copyFileSync(`${secure.directory}/ca.crt`, `${server.directory}/ca.crt`);
  execFileSync(PROGRAM, ["key", "generate", "sender.pem"], {
    cwd: server.directory,
    stdio: "pipe",
  });
  const page = readFileSync(`${CHECKOUT}/docs/tasks/typescript.md`, "utf8");
  const code = (page.match(/(?<=```ts\n).*?(?=```)/gs) ?? [])
    .join("")
    .replace(/http(s?):\/\/[^"]+/g, (_, isSecure) => (isSecure ? secure.url : server.url));
  const expected = code.match(/(?<=\/\/ Prints: ).*/g)?.flatMap((line) => line.split(" "));
  assert.deepEqual(run("manual", code, server.directory), expected);
});

test("a standard generator makes a working client from the OpenAPI document", async (t) => {
  const { url, directory } = await new Server(t).start();
  writeFileSync("openapi.json", await (await fetch(`${url}/openapi.json`)).text());
  execFileSync("../node_modules/.bin/openapi-typescript", ["openapi.json", "--output", "api.d.ts"]);
  const code = `
    import createClient from "openapi-fetch";
    import type { paths } from "./api.js";

    const api = createClient<paths>({ baseUrl: "${url}" });
    const sent = await api.POST("/api/ledger/chains/{chain}/events", {
      params: { path: { chain: "default" }, query: { wait: "committed" } },
      body: { entity_id: "PALLET/1", event_type: "packed", details: { kg: 412.5 } },
    });
    const trace = await api.GET("/api/ledger/entities/{entity_id}/trace", {
      params: { path: { entity_id: "PALLET/1" } },
    });
    const missing = await api.GET("/api/ledger/chains/{chain}/stats", {
      params: { path: { chain: "missing" } },
    });
    console.log(sent.data?.status, trace.data?.events[0].details.kg, missing.error?.status_code);`;
  assert.deepEqual(run("generated", code, directory), ["committed", "412.5", "404"]);
});
