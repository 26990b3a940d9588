"""A site's X25519 key."""

import os
import re
import stat
from types import ModuleType
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey


def _x25519() -> ModuleType:
    try:
        from cryptography.hazmat.primitives.asymmetric import x25519
    except ImportError:
        raise ImportError(
            "Secure sums need cryptography: pip install cryptography, or radojax's 'secure' extra."
        ) from None
    return x25519


def read_public_key(text: object) -> str:
    """A public key in its one spelling."""
    if not isinstance(text, str) or not re.fullmatch("[0-9a-fA-F]{64}", text.strip()):
        raise ValueError("A roster lists each site's key.public, which is 64 hexadecimal digits.")
    return text.strip().lower()


class SiteKey:
    """A site's secret key. Only `public` may leave the site.

    Attributes:
        public: 64 hexadecimal digits, for the roster.

    Example:
        >>> len(rj.secure.SiteKey.generate().public)
        64
    """

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self.public: str = self._key().public_key().public_bytes_raw().hex()

    def _key(self) -> "X25519PrivateKey":
        return _x25519().X25519PrivateKey.from_private_bytes(self._secret)

    def __repr__(self) -> str:
        return f"SiteKey(public={self.public!r})"

    @classmethod
    def generate(cls) -> Self:
        """A new key, from the operating system's randomness."""
        return cls(_x25519().X25519PrivateKey.generate().private_bytes_raw())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a new file, in PEM, that only its owner can read. It never replaces one."""
        from cryptography.hazmat.primitives import serialization as s

        pem = self._key().private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption())
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(pem)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a file from `save`. One that others can read is refused."""
        kind = _x25519().X25519PrivateKey
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        with open(path, "rb") as file:
            if os.name == "posix" and os.fstat(file.fileno()).st_mode & (
                stat.S_IRWXG | stat.S_IRWXO
            ):
                raise ValueError(f"Others can read the key {path}. Run: chmod 600 {path}")
            try:
                key: object = load_pem_private_key(file.read(), None)
            except (ValueError, TypeError):
                key = None
        if not isinstance(key, kind):
            raise ValueError(f"{path} is no site key. Make one with: python -m radojax key FILE")
        return cls(key.private_bytes_raw())

    def shared_with(self, public: str) -> bytes:
        """The secret that this site and another both arrive at."""
        return self._key().exchange(
            _x25519().X25519PublicKey.from_public_bytes(bytes.fromhex(public))
        )
