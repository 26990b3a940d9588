"""The sites that mask their replies together."""

import hashlib
from collections.abc import Iterable

import numpy as np

from radojax._utils import checks
from radojax.secure._fixed_point import carried, encode
from radojax.secure._keys import SiteKey, read_public_key

_MOST_SITES = 2**15


class Group:
    """One site's place among the sites whose replies are added up.

    **Get the roster from the other sites, never from the learner**, who could list keys of its own
    and so take the masks off.

    Args:
        key: this site's key.
        roster: every site's `key.public`, this one's included, in any order.
        allow_two: whether to accept a roster of two. The other site can then work out this one's
            sums from the total and its own.

    Example:
        >>> keys = [rj.secure.SiteKey.generate() for _ in range(3)]
        >>> roster = [key.public for key in keys]
        >>> X, y = np.linspace(-1, 1, 10)[:, None], np.arange(10) % 3 > 0
        >>> holders = [rj.Holder(X, y, secure=rj.secure.Group(key, roster)) for key in keys]
        >>> print(rj.fit_holders(holders, rj.LOG_EXP).converged)
        True
    """

    def __init__(self, key: SiteKey, roster: Iterable[str], *, allow_two: bool = False) -> None:
        if not isinstance(key, SiteKey):
            raise TypeError(f"key must be a SiteKey, got {type(key).__name__}.")
        self.public, self.roster = key.public, tuple(sorted(map(read_public_key, roster)))
        if len(set(self.roster)) < len(self.roster):
            raise ValueError("roster lists a key twice; each site needs its own.")
        if key.public not in self.roster:
            raise ValueError("roster must list this site's own key.public too.")
        if not 3 - checks.flag("allow_two", allow_two) <= len(self.roster) <= _MOST_SITES:
            raise ValueError(
                f"roster must list from three to {_MOST_SITES:,} sites, got {len(self.roster)}. "
                "With two, each can work out the other's sums; pass allow_two=True to accept that."
            )
        self._secrets = {public: key.shared_with(public) for public in self.roster}
        # X25519 ignores a key's top bit, among other differences, so one key has several spellings.
        if len(set(self._secrets.values())) < len(self.roster):
            raise ValueError("roster lists a key twice, in two spellings; each site needs its own.")
        del self._secrets[key.public]

    def __repr__(self) -> str:
        return f"Group(site {self.roster.index(self.public)} of {len(self.roster)})"

    def mask(self, terms: np.ndarray, limbs: int, context: bytes) -> np.ndarray:
        """(limbs, n + 1) uint32: the sums of (k, n) terms and then a 0, under this site's masks.

        The masks cancel only among sites with one roster and one `context`, which must never be
        used for two replies.
        """
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        digits = encode(np.pad(terms, ((0, 0), (0, 1))), limbs)
        salt, zeros = hashlib.sha256("".join(self.roster).encode()).digest(), bytes(4 * digits.size)
        for public, secret in self._secrets.items():
            # X25519 gives one secret for a key and its inverse, so the keys count too (RFC 7748).
            info = f"radojax secure sums 3 {' '.join(sorted((self.public, public)))} ".encode()
            key = HKDF(SHA256(), 32, salt, info + context).derive(secret)
            # Each key makes one stream, so its nonce may be 0.
            stream = Cipher(algorithms.ChaCha20(key, bytes(16)), None).encryptor().update(zeros)
            combine = np.add if self.public < public else np.subtract
            combine(digits, np.frombuffer(stream, "<u4").reshape(digits.shape), out=digits)
        return carried(digits)
