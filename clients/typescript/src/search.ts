/** Converts the conditions of a search to query parameters. */

import { Decimal } from "./json.js";
import type { Params } from "./transport.js";
import type { Conditions, DetailValue } from "./types.js";

type Value = DetailValue | Date;

/** Returns the conditions as the REST API takes them. The server refuses an unknown name. */
export function toParams({ details = {}, ...fields }: Conditions): Params {
  const params: Params = {};
  const add = (name: string, given: Value | readonly Value[]) => {
    const values = [given].flat();
    // An empty list would send no parameter, and so match every event instead of none.
    if (values.length === 0) {
      throw new TypeError(`The condition ${name} has no values; omit it to get every event`);
    }
    params[name] = values.map(toText);
  };
  for (const [name, value] of Object.entries<Value | readonly Value[] | undefined>(fields)) {
    const parameter = name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
    if (value !== undefined) add(parameter, value);
  }
  for (const [path, value] of Object.entries(details)) add(`details.${path}`, value);
  return params;
}

/** Returns the conditions as a query string. Flags that are not set are left out. */
export function toQuery(conditions: Conditions): string {
  const query = new URLSearchParams();
  for (const [name, values] of Object.entries(toParams(conditions))) {
    const isUnset = (conditions as Record<string, unknown>)[name] === false;
    for (const value of isUnset ? [] : [values].flat()) query.append(name, String(value));
  }
  return query.toString();
}

/** Returns a value as a query parameter spells it. */
export function toText(value: Value): string {
  if (value instanceof Date) return value.toISOString();
  if (value instanceof Decimal) return value.text;
  if (value !== null && typeof value === "object") {
    throw new TypeError("A condition is an object; write a nested key as a dotted path");
  }
  return String(value);
}
