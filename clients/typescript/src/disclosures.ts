/** Puts the erasable values that a receipt discloses in its event. */

import { isObject, type Json, type JsonObject, parse } from "./json.js";
import { check, sha256 } from "./proof-values.js";

const SIGNATURE_FIELDS = ["signature", "signature_content", "signed_text"];

/** Replaces the digests in `event` by their values. Returns the details that have none. */
export function disclose(event: Json, disclosures: Json | undefined = []): string[] {
  check(Array.isArray(disclosures), "its disclosures are not a list");
  const values = new Map(disclosures.map(read));
  check(values.size === disclosures.length, "it has a disclosure twice");
  /** Fills the places `names` of `holder`, and returns those that keep their digest. */
  const fill = (holder: JsonObject, names: string[]) =>
    names.filter((name) => {
      const digest = digestIn(holder[name]);
      const found = values.get(digest);
      if (found?.name !== name) return digest !== "";
      // Unlike an assignment, this treats "__proto__" as an ordinary key.
      Object.defineProperty(holder, name, { value: found.value });
      return !values.delete(digest);
    });
  let undisclosed: string[] = [];
  if (isObject(event) && "erasable" in event && isObject(event.details)) {
    undisclosed = fill(event.details, Object.keys(event.details));
    fill(event, SIGNATURE_FIELDS);
  }
  check(values.size === 0, "it has a disclosure that is not of its event");
  return undisclosed;
}

/** Returns the digest that `value` stands for, or an empty string if it is an ordinary value. */
function digestIn(value: Json | undefined): string {
  const digest = isObject(value) && Object.keys(value).length === 1 ? value._sd : null;
  return typeof digest === "string" && /^[\w-]{43}$/.test(digest) ? digest : "";
}

/** Returns a disclosure's digest, with its name and value. */
function read(disclosure: Json): [string, { name: Json; value: Json }] {
  check(typeof disclosure === "string", "a disclosure is not a string");
  const items = parse(Buffer.from(disclosure, "base64url").toString());
  check(Array.isArray(items) && items.length === 3, "a disclosure is not [salt, name, value]");
  const [, name = null, value = null] = items;
  return [sha256(Buffer.from(disclosure)).toString("base64url"), { name, value }];
}
