/** Reads and writes JSON without losing any digit of a number. */

const NUMBER = /^(-?)(0|[1-9]\d*)(?:\.(\d+))?(?:[eE]([+-]?\d+))?$/;

/** A JSON number that a JavaScript `number` would change, such as `19.90`, held as its text. */
export class Decimal {
  constructor(readonly text: string) {
    if (!NUMBER.test(text)) throw new TypeError(`"${text}" is not a JSON number`);
  }

  toString(): string {
    return this.text;
  }

  /** Gives `JSON.stringify` the digits as a string. {@link stringify} writes them as a number. */
  toJSON(): string {
    return this.text;
  }

  /** Returns whether the two numbers have exactly the same value, however they are spelled. */
  equals(other: Decimal | number | bigint): boolean {
    return canonical(this.text) === canonical(String(other));
  }
}

/** A parsed JSON value. For a number of any of its three types, `String(value)` is its JSON text. */
export type Json = null | boolean | string | number | bigint | Decimal | Json[] | JsonObject;
export interface JsonObject {
  [key: string]: Json;
}

/**
 * Parses JSON. A number becomes a `bigint` if it is an integer beyond the safe range, a `number` if
 * that prints as the same text, and a {@link Decimal} otherwise.
 *
 * Throws a `SyntaxError` if the text is not JSON, or if an object has the same key twice.
 */
export function parse(text: string): Json {
  // The built-in parser checks the syntax, so the code below need not.
  JSON.parse(text);
  const tokens = /[\s,:]*("[^"\\]*(?:\\.[^"\\]*)*"|[{}[\]]|[^\s,\]}]+)/y;
  const next = () => tokens.exec(text)?.[1] ?? "";

  function read(token: string): Json {
    if (token === "[") {
      const items = [];
      for (let item = next(); item !== "]"; item = next()) items.push(read(item));
      return items;
    }
    if (token === "{") {
      const members = new Map<string, Json>();
      for (let key = next(); key !== "}"; key = next()) {
        const name = JSON.parse(key) as string;
        if (members.has(name)) throw new SyntaxError("A JSON object has the same key twice");
        members.set(name, read(next()));
      }
      // Unlike an assignment, this makes "__proto__" an ordinary key.
      return Object.fromEntries(members);
    }
    if (!/^[-\d]/.test(token)) return JSON.parse(token) as Json;
    const value = Number(token);
    if (!Number.isSafeInteger(value) && /^-?\d+$/.test(token)) return BigInt(token);
    return String(value) === token ? value : new Decimal(token);
  }
  return read(next());
}

/**
 * Serialises `value` as compact JSON, with every digit of each `bigint` and {@link Decimal}.
 *
 * Throws a `TypeError` where `JSON.stringify` would lose data, as for `NaN` or a `Map`.
 */
export function stringify(value: unknown): string {
  if (value instanceof Decimal || typeof value === "bigint") return value.toString();
  if (value === null || typeof value === "string" || typeof value === "boolean") {
    return JSON.stringify(value);
  }
  if (typeof value === "number") {
    if (!Number.isFinite(value)) throw new TypeError(`${value} is not a JSON number`);
    if (!Number.isSafeInteger(value) && /^-?\d+$/.test(String(value))) {
      throw new TypeError(`${value} may have been rounded already; pass it as a bigint`);
    }
    return String(value);
  }
  if (Array.isArray(value)) return `[${Array.from(value, stringify).join(",")}]`;
  if (value instanceof Date) return JSON.stringify(value.toISOString());
  if (typeof value === "object" && "toJSON" in value && typeof value.toJSON === "function") {
    return stringify((value as { toJSON(): unknown }).toJSON());
  }
  const kind = Object.prototype.toString.call(value);
  if (kind !== "[object Object]") throw new TypeError(`JSON cannot hold ${kind}`);
  const members = Object.entries(value as object).filter(([, item]) => item !== undefined);
  return `{${members.map(([key, item]) => `${JSON.stringify(key)}:${stringify(item)}`).join(",")}}`;
}

/** Returns whether `value` is a JSON object. */
export function isObject(value: Json | undefined): value is JsonObject {
  if (typeof value !== "object" || value === null) return false;
  return !Array.isArray(value) && !(value instanceof Decimal);
}

/** Spells a number's exact value in one way: its significant digits, and a power of ten. */
function canonical(text: string): string {
  const match = NUMBER.exec(text);
  if (!match) return text;
  const [, sign = "", whole = "", fraction = "", exponent = "0"] = match;
  const digits = (whole + fraction).replace(/^0+/, "");
  let length = digits.length;
  while (digits[length - 1] === "0") length--;
  const power = BigInt(exponent) + BigInt(digits.length - length - fraction.length);
  return length === 0 ? "0" : `${sign}${digits.slice(0, length)}e${power.toString()}`;
}
