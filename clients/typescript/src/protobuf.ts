/** The small part of protobuf that verifying a receipt needs. */

const [VARINT, FIXED64, BYTES, FIXED32] = [0n, 1n, 2n, 5n];

/** A parsed message. It throws wherever parsers could disagree on its content. */
export class Message {
  readonly #fields = new Map<number, (bigint | Buffer | null)[]>();

  constructor(data: Buffer) {
    let at = 0;
    const readVarint = () => {
      let value = 0n;
      for (let shift = 0n; shift < 70n && at < data.length; shift += 7n) {
        const byte = data.readUint8(at++);
        value |= BigInt(byte & 0x7f) << shift;
        if (byte < 0x80 && value < 1n << 64n) return value;
      }
      throw new Error("a protobuf number is malformed");
    };
    while (at < data.length) {
      const key = readVarint();
      const [number, wireType] = [Number(key >> 3n), key & 7n];
      let value = null;
      if (wireType === VARINT) {
        value = readVarint();
      } else if (wireType === BYTES) {
        const size = Number(readVarint());
        value = data.subarray(at, at + size);
        at += size;
      } else if (wireType === FIXED64 || wireType === FIXED32) {
        at += wireType === FIXED64 ? 8 : 4;
      } else {
        throw new Error("a protobuf field has an unknown wire type");
      }
      if (at > data.length || number === 0 || number >= 2 ** 29) {
        throw new Error("a protobuf field is malformed");
      }
      const values = this.#fields.get(number) ?? [];
      values.push(value);
      this.#fields.set(number, values);
    }
  }

  /** Returns whether the field is present. */
  has(number: number): boolean {
    return this.#fields.has(number);
  }

  /** Returns a singular varint field that holds a small number, or 0 if it is absent. */
  integer(number: number): number {
    const [value = 0n, ...others] = this.#fields.get(number) ?? [];
    if (others.length > 0 || typeof value !== "bigint") {
      throw new Error("a protobuf field is repeated or has the wrong type");
    }
    return Number(value);
  }

  /** Returns the items of a repeated field of bytes or messages. */
  repeated(number: number): Buffer[] {
    const values = this.#fields.get(number) ?? [];
    if (!values.every((value) => Buffer.isBuffer(value))) {
      throw new Error("a protobuf field has the wrong type");
    }
    return values;
  }

  /** Returns a singular field of bytes or text, which is empty if it is absent. */
  content(number: number): Buffer {
    const [value = Buffer.alloc(0), ...others] = this.repeated(number);
    if (others.length > 0) throw new Error("a protobuf field is repeated");
    return value;
  }

  /** Returns the nested message at a path of singular fields. */
  child(...numbers: number[]): Message {
    return numbers.reduce<Message>((parent, number) => new Message(parent.content(number)), this);
  }

  /** Returns the message under `key` in a map field. */
  lookup(number: number, key: string): Message {
    const items = this.repeated(number).map((item) => new Message(item));
    const [found, ...others] = items.filter((item) => item.content(1).toString() === key);
    if (!found || others.length > 0) throw new Error(`it must have exactly one ${key}`);
    return found.child(2);
  }
}

/** Encodes one field, even if it has its default value. */
export function encode(number: number, value: bigint | Buffer): Buffer {
  const key = BigInt(number) << 3n;
  if (typeof value === "bigint") return Buffer.from([...varint(key | VARINT), ...varint(value)]);
  const head = Buffer.from([...varint(key | BYTES), ...varint(BigInt(value.length))]);
  return Buffer.concat([head, value]);
}

function varint(value: bigint): number[] {
  return value < 0x80n ? [Number(value)] : [Number(value & 0x7fn) | 0x80, ...varint(value >> 7n)];
}
