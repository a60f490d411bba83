"""Ed25519 signatures, always over a framed input with a purpose label."""

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from fairsum_secagg.framing import Part, frame


def sign(key: Ed25519PrivateKey, purpose: str, *parts: Part) -> bytes:
    """Sign the purpose label and the parts."""
    return key.sign(frame(purpose, *parts))


def is_signed(key: Ed25519PublicKey, signature: bytes, purpose: str, *parts: Part) -> bool:
    """Whether `signature` is a valid signature by `key` on this purpose label and these parts."""
    return signs_frame(key, signature, frame(purpose, *parts))


def signs_frame(key: Ed25519PublicKey, signature: bytes, framed: bytes) -> bool:
    """The same for a label and parts that are already framed, as when many keys sign them."""
    try:
        key.verify(signature, framed)
    except InvalidSignature:
        return False
    return True
