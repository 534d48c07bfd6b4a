/** Retries with exponential back-off and jitter. */

import { setTimeout as sleep } from "node:timers/promises";

import { UnavailableError } from "./errors.js";

const FIRST_PAUSE_MS = 100;
const PAUSE_MS_MAX = 5000;

/** Paces the retries after consecutive failures, for at most `retryForMs`. */
export class Backoff {
  #deadline: number | undefined;
  #pauseMs = FIRST_PAUSE_MS;

  constructor(
    private readonly retryForMs: number,
    private readonly signal: AbortSignal | undefined,
  ) {}

  /** Forgets the failures so far. Call it when the operation has made progress. */
  reset(): void {
    this.#deadline = undefined;
    this.#pauseMs = FIRST_PAUSE_MS;
  }

  /** Waits until the next try is due. Throws `error` if it is permanent, or if that is too late. */
  async pause(error: unknown): Promise<void> {
    if (!(error instanceof UnavailableError)) throw error;
    const now = performance.now();
    this.#deadline ??= now + this.retryForMs;
    const ms = error.retryAfterMs + (this.#pauseMs * (1 + Math.random())) / 2;
    if (now + ms > this.#deadline) throw error;
    this.#pauseMs = Math.min(2 * this.#pauseMs, PAUSE_MS_MAX);
    await sleep(ms, undefined, { signal: this.signal }).catch(() => this.signal?.throwIfAborted());
  }

  /** Repeats `attempt` until it succeeds, or until {@link pause} gives up. */
  async retry<T>(attempt: () => Promise<T>): Promise<T> {
    for (;;) {
      try {
        return await attempt();
      } catch (error) {
        await this.pause(error);
      }
    }
  }
}
