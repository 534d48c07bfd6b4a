/**
 * Sends single HTTP requests, and holds the API key.
 *
 * It uses `node:http` because `fetch` cannot be given a certificate authority without a dependency.
 * That module never follows a redirect, which would carry the key to another host.
 */

import http from "node:http";
import https from "node:https";
import type { TLSSocket } from "node:tls";

import { CertificateError, httpError, ProtocolError, reason, UnavailableError } from "./errors.js";
import { isObject, type JsonObject, parse } from "./json.js";
import type { ClientOptions } from "./types.js";

/** How long connecting may take, and how long an unused connection is kept. */
const CONNECT_MS = 5000;

export type Params = Record<
  string,
  string | number | boolean | readonly string[] | null | undefined
>;

/** A POST if it has a body, and a GET otherwise. Null and undefined parameters are left out. */
export interface Request {
  path: string;
  params?: Params;
  body?: string;
  headers?: Record<string, string>;
  signal: AbortSignal | undefined;
}

export class Transport {
  readonly #base: URL;
  readonly #agent: http.Agent;
  readonly #headers: Record<string, string> = {};
  readonly #token: ClientOptions["token"];

  /** `silenceMs` is how long the server may send nothing before a request fails. */
  constructor(
    url: string,
    { apiKey, token, tls }: ClientOptions,
    private readonly silenceMs: number,
  ) {
    const base = URL.canParse(url) ? new URL(url.replace(/\/?$/, "/")) : undefined;
    if (!base || !/^https?:$/.test(base.protocol) || base.username + base.password + base.search) {
      throw new TypeError("url must be like https://host:2661, with no password or query");
    }
    if (tls && base.protocol === "http:") {
      throw new TypeError("tls is set, so url must start with https://");
    }
    if (apiKey !== undefined && token !== undefined) {
      throw new TypeError("give either apiKey or token, but not both");
    }
    this.#token = token;
    if (apiKey !== undefined) {
      if (!/^[ -~]+$/.test(apiKey.trim())) {
        throw new TypeError("apiKey must be printable ASCII, and not empty");
      }
      this.#headers["X-API-Key"] = apiKey.trim();
    }
    const { Agent } = base.protocol === "https:" ? https : http;
    this.#agent = new Agent({ ...tls, keepAlive: true, timeout: CONNECT_MS });
    this.#base = base;
  }

  /** Sends `request` once, and returns the status and body of a 2xx response. */
  async fetch(request: Request): Promise<{ statusCode: number; body: Buffer }> {
    const { statusCode, chunks } = await this.start(request);
    return { statusCode, body: await collect(chunks) };
  }

  /** Sends `request` once. Returns a 2xx response with its body unread, and throws for any other. */
  async start(request: Request): Promise<{ statusCode: number; chunks: AsyncIterable<Buffer> }> {
    const response = await this.#send(request);
    const statusCode = response.statusCode ?? 0;
    const chunks = this.#read(response, request.signal);
    if (statusCode >= 200 && statusCode < 300) return { statusCode, chunks };
    const error = httpError(statusCode, errorBody(await collect(chunks)));
    if (error instanceof UnavailableError) {
      error.retryAfterMs = retryAfterMs(response.headers["retry-after"] ?? "");
    }
    throw error;
  }

  async #send({
    path,
    params = {},
    body,
    headers,
    signal,
  }: Request): Promise<http.IncomingMessage> {
    const authorization = await this.#authorization();
    signal?.throwIfAborted();
    const url = new URL(path, this.#base);
    for (const [name, values] of Object.entries(params)) {
      for (const value of [values ?? []].flat()) url.searchParams.append(name, String(value));
    }
    const request = (url.protocol === "https:" ? https : http).request(url, {
      method: body === undefined ? "GET" : "POST",
      headers: {
        ...(body && { "Content-Type": "application/json" }),
        ...headers,
        ...this.#headers,
        ...authorization,
      },
      agent: this.#agent,
      signal,
    });
    request.setTimeout(this.silenceMs, () => request.destroy(new Error("it timed out")));
    try {
      return await new Promise((resolve, reject) => {
        request.on("response", resolve).on("error", reject).end(body);
      });
    } catch (error) {
      // Node records there the code of the error with which it refused a certificate.
      const refusal: unknown = (request.socket as Partial<TLSSocket> | null)?.authorizationError;
      if (refusal && refusal === (error as NodeJS.ErrnoException | undefined)?.code) {
        throw new CertificateError(`Cannot trust ${this.#base.href}: ${reason(error)}`);
      }
      throw this.#describe(error, signal);
    }
  }

  /** Returns the header with the current token, if the client has one. */
  async #authorization(): Promise<Record<string, string>> {
    if (this.#token === undefined) return {};
    const token = (typeof this.#token === "string" ? this.#token : await this.#token()).trim();
    if (!/^[!-~]+$/.test(token)) throw new TypeError("token must be one word of printable ASCII");
    return { Authorization: `Bearer ${token}` };
  }

  /** Yields the chunks of a body. Leaving the loop early closes the connection. */
  async *#read(response: http.IncomingMessage, signal?: AbortSignal): AsyncGenerator<Buffer> {
    try {
      yield* response as AsyncIterable<Buffer>;
    } catch (error) {
      throw this.#describe(error, signal);
    }
  }

  /** Returns what to throw for a broken connection. */
  #describe(error: unknown, signal?: AbortSignal): unknown {
    if (signal?.aborted) return signal.reason;
    return new UnavailableError(`No response from ${this.#base.href}: ${reason(error)}`);
  }
}

/** Parses a JSON response. Throws {@link ProtocolError} unless it is an object that has `field`. */
export function decode<T>(body: Buffer | string, field: keyof T & string): T {
  try {
    const value = parse(body.toString());
    if (!isObject(value) || !(field in value)) throw new Error(`it has no field ${field}`);
    return value as T;
  } catch (error) {
    throw new ProtocolError(`The response is not from the Selvage API: ${reason(error)}`);
  }
}

async function collect(chunks: AsyncIterable<Buffer>): Promise<Buffer> {
  const all = [];
  for await (const chunk of chunks) all.push(chunk);
  return Buffer.concat(all);
}

function errorBody(body: Buffer): JsonObject {
  try {
    const value = parse(body.toString());
    return isObject(value) ? value : {};
  } catch {
    return {}; // A proxy's error pages are not JSON.
  }
}

/** Converts a `Retry-After` header, which holds seconds or a date, to milliseconds. */
function retryAfterMs(header: string): number {
  if (/^\d+$/.test(header)) return 1000 * Number(header);
  return Math.max(0, Date.parse(header) - Date.now()) || 0;
}
