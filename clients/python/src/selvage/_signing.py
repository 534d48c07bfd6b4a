"""Signs events with a detached JWS (RFC 7515, appendix F)."""

import base64
import re

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature

_CURVES: dict[str, tuple[str, hashes.HashAlgorithm]] = {
    "secp256r1": ("ES256", hashes.SHA256()),
    "secp256k1": ("ES256K", hashes.SHA256()),
    "secp384r1": ("ES384", hashes.SHA384()),
    "secp521r1": ("ES512", hashes.SHA512()),
}
# Keys made by Selvage 0.1.0 are in version 2 of PKCS #8, which `cryptography` may refuse.
# An Ed25519 key in that form starts with these bytes, and its 32 secret bytes follow.
_ED25519_V2 = bytes.fromhex("3051020101300506032b657004220420")


class Signer:
    """A sender's private key: Ed25519, or ECDSA on P-256, secp256k1, P-384 or P-521."""

    sender: str
    """The public key in hex, as it appears in an event's `sender` and in `trusted-signers`."""

    def __init__(self, key: PrivateKeyTypes) -> None:
        if isinstance(key, ed25519.Ed25519PrivateKey):
            public = key.public_key().public_bytes_raw()
        elif isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name in _CURVES:
            form = serialization.PublicFormat.SubjectPublicKeyInfo
            public = key.public_key().public_bytes(serialization.Encoding.DER, form)
        else:
            raise ValueError("The key must be Ed25519, P-256, secp256k1, P-384 or P-521")
        self._key = key
        self.sender = "0x" + public.hex()

    @classmethod
    def from_pem(cls, pem: str | bytes, password: bytes | None = None) -> "Signer":
        """Reads a private key, such as the content of a file from `selvage key generate`."""
        pem = pem.encode() if isinstance(pem, str) else pem
        if body := re.search(rb"-----BEGIN PRIVATE KEY-----([^-]+)", pem):
            der = base64.b64decode(body[1])
            if der.startswith(_ED25519_V2):
                secret = der.removeprefix(_ED25519_V2)[:32]
                return cls(ed25519.Ed25519PrivateKey.from_private_bytes(secret))
        return cls(serialization.load_pem_private_key(pem, password))

    def sign(self, text: bytes) -> str:
        """Returns the detached JWS over `text`."""
        if isinstance(self._key, ed25519.Ed25519PrivateKey):
            header = _base64(b'{"alg":"EdDSA"}')
            signature = self._key.sign(header + b"." + _base64(text))
        else:
            name, digest = _CURVES[self._key.curve.name]
            header = _base64(b'{"alg":"%s"}' % name.encode())
            der = self._key.sign(header + b"." + _base64(text), ec.ECDSA(digest))
            size = (self._key.curve.key_size + 7) // 8
            signature = b"".join(part.to_bytes(size, "big") for part in decode_dss_signature(der))
        return (header + b".." + _base64(signature)).decode()


def _base64(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")
