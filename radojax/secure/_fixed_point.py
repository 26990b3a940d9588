"""Numbers as integers modulo 2^(32·limbs), with the point in the middle. Limbs run along axis 0."""

import os
from collections.abc import Iterable

import numpy as np

from radojax._utils import extended

_HEADROOM = 16  # Bits that are left free, so that the total of 2^15 sites cannot wrap around.


def encode(terms: np.ndarray, limbs: int) -> np.ndarray:
    """(limbs, n) signed digits of the sums of (k, n) float64 terms, before any carry.

    If one is out of range, all are random. That spoils the total, where a refusal would name the
    site, and zeros would let the learner drop all sites but one from it.
    """
    if not (np.abs(terms) < 2.0 ** (16 * limbs - _HEADROOM)).all():
        noise = np.frombuffer(os.urandom(4 * limbs * terms.shape[1]), np.uint32)
        return noise.astype(np.int64).reshape(limbs, -1)
    rest, digits = terms * 2.0 ** (16 * limbs), np.empty((limbs, terms.shape[1]), np.int64)
    for limb in reversed(range(limbs)):
        digit = np.trunc(rest * 2.0 ** (-32 * limb))
        rest -= digit * 2.0 ** (32 * limb)
        digits[limb] = digit.sum(0)
    return digits


def carried(digits: np.ndarray) -> np.ndarray:
    """The same residues as uint32 digits. It overwrites its argument."""
    for limb in range(len(digits) - 1):
        digits[limb + 1] += digits[limb] >> 32
    return digits.astype(np.uint32)


def unmask(replies: Iterable[np.ndarray]) -> np.ndarray | None:
    """(2, n): the total of the masked replies to 32 digits, or None if the masks did not cancel."""
    total = carried(sum(reply.astype(np.int64) for reply in replies)).astype(np.int64)  # type: ignore[arg-type]
    if total[:, -1].any():  # Every site ends its reply with a masked 0.
        return None
    signs = np.where(total[-1] >= 2**31, -1, 1)
    sizes, result = carried(signs * total), extended.of(np.zeros(total.shape[1]))
    for limb, digits in enumerate(sizes):
        result = extended.add(result, extended.of(digits * 2.0 ** (32 * limb - 16 * len(sizes))))
    return (signs * result)[:, :-1]
