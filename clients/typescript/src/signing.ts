/** Signs events with a detached JWS (RFC 7515, appendix F). */

import { createPrivateKey, createPublicKey, type KeyObject, sign } from "node:crypto";

/** The JWS algorithm and the hash for each kind of key, by OpenSSL's name for it. */
const ALGORITHMS: Record<string, { alg: string; hash: string | null }> = {
  ed25519: { alg: "EdDSA", hash: null },
  prime256v1: { alg: "ES256", hash: "sha256" },
  secp256k1: { alg: "ES256K", hash: "sha256" },
  secp384r1: { alg: "ES384", hash: "sha384" },
  secp521r1: { alg: "ES512", hash: "sha512" },
};
const ED25519_KEY_BYTES = 32;
// The bytes that precede the secret of an Ed25519 key, in versions 1 and 2 of PKCS #8.
const ED25519_V1 = Buffer.from("302e020100300506032b657004220420", "hex");
const ED25519_V2 = Buffer.from("3051020101300506032b657004220420", "hex");

/** A sender's private key: Ed25519, or ECDSA on P-256, secp256k1, P-384 or P-521. */
export class Signer {
  /** The public key in hex, as it appears in an event's `sender` and in `trusted-signers`. */
  readonly sender: string;
  readonly #key: KeyObject;
  readonly #header: string;
  readonly #hash: string | null;

  /** Reads a private key in PEM, such as the content of a file from `selvage key generate`. */
  constructor(pem: string, passphrase?: string) {
    const key = readKey(pem, passphrase);
    const kind = key.asymmetricKeyDetails?.namedCurve ?? key.asymmetricKeyType ?? "";
    const algorithm = ALGORITHMS[kind];
    if (!algorithm)
      throw new TypeError("The key must be Ed25519, P-256, secp256k1, P-384 or P-521");
    const der = createPublicKey(key).export({ type: "spki", format: "der" });
    this.sender = `0x${der.subarray(kind === "ed25519" ? -ED25519_KEY_BYTES : 0).toString("hex")}`;
    this.#key = key;
    this.#header = Buffer.from(JSON.stringify({ alg: algorithm.alg })).toString("base64url");
    this.#hash = algorithm.hash;
  }

  /** Returns the detached JWS over the UTF-8 bytes of `text`. */
  sign(text: string): string {
    const input = Buffer.from(`${this.#header}.${Buffer.from(text).toString("base64url")}`);
    const signature = sign(this.#hash, input, { key: this.#key, dsaEncoding: "ieee-p1363" });
    return `${this.#header}..${signature.toString("base64url")}`;
  }
}

/** Reads a key. Those of Selvage 0.1.0 are in version 2 of PKCS #8, which OpenSSL 3.0 refuses. */
function readKey(pem: string, passphrase: string | undefined): KeyObject {
  const der = Buffer.from(/-----BEGIN PRIVATE KEY-----([^-]+)/.exec(pem)?.[1] ?? "", "base64");
  const start = ED25519_V2.length;
  if (!der.subarray(0, start).equals(ED25519_V2)) return createPrivateKey({ key: pem, passphrase });
  const key = Buffer.concat([ED25519_V1, der.subarray(start, start + ED25519_KEY_BYTES)]);
  return createPrivateKey({ key, format: "der", type: "pkcs8" });
}
