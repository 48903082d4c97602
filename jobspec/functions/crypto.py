"""Hashes, UUIDs and decryption."""

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from ...structs.errors import SteppeError
from ..hcl.calls import Caller, Function
from ..hcl.source import quote
from ..hcl.values import to_integer, to_string
from .encoding import from_base64, to_text

_NAMESPACES = {
    "dns": uuid.NAMESPACE_DNS,
    "url": uuid.NAMESPACE_URL,
    "oid": uuid.NAMESPACE_OID,
    "x500": uuid.NAMESPACE_X500,
}


def _digest(name: str) -> Function:
    def run(text: str) -> str:
        return hashlib.new(name, text.encode(), usedforsecurity=False).hexdigest()

    return Function(run, (to_string,))


def _uuidv5(namespace: str, name: str) -> str:
    try:
        return str(uuid.uuid5(_NAMESPACES.get(namespace) or uuid.UUID(namespace), name))
    except ValueError:
        raise ValueError(f"{quote(namespace)} must be dns, url, oid, x500 or a UUID") from None


@contextmanager
def _extra() -> Iterator[None]:
    """Name the extra if an import fails. That is no ValueError, so `try()` cannot hide it."""
    try:
        yield
    except ImportError:
        advice = "in Steppe's folder, run: pip install '.[crypto]'"
        raise SteppeError(f"bcrypt() and rsadecrypt() need the crypto extra; {advice}") from None


def _bcrypt(caller: Caller, text: str, cost: int = 10, *extra: int) -> str:
    with _extra():
        import bcrypt

    if extra or cost > 31:
        raise ValueError("give it the text and at most a cost, from 4 to 31")
    if len(text.encode()) > 72:
        raise ValueError("the text is longer than the 72 bytes that bcrypt can hash")
    cost = cost if cost >= 4 else 10
    caller.spend(8 * 2**cost)
    return bcrypt.hashpw(text.encode(), bcrypt.gensalt(cost, prefix=b"2a")).decode()


def _rsadecrypt(caller: Caller, ciphertext: str, pem: str) -> str:
    with _extra():
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives.asymmetric import padding, rsa
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

    caller.spend(1000 + len(pem) ** 3 // 2_000_000)  # checking a key takes time cubic in its size
    try:
        key = load_pem_private_key(pem.encode(), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, rsa.RSAPrivateKey):
        raise ValueError("the key must be an RSA private key in PEM form, with no passphrase")
    return to_text(key.decrypt(from_base64(ciphertext), padding.PKCS1v15()))


FUNCTIONS = {
    **{name: _digest(name) for name in ("md5", "sha1", "sha256", "sha512")},
    "bcrypt": Function(_bcrypt, (to_string,), to_integer, takes_caller=True),
    "rsadecrypt": Function(_rsadecrypt, (to_string, to_string), takes_caller=True),
    "uuidv4": Function(lambda: str(uuid.uuid4()), ()),
    "uuidv5": Function(_uuidv5, (to_string, to_string)),
}
