"""Secure sums: each site masks its replies, so that the learner can read only their total.

These are the pairwise masks of Bonawitz et al. (2017), without their recovery from dropouts. They
need the `secure` extra. They carry no formal privacy guarantee: the totals are exact. The manual's
page on privacy says whom they trust.
"""

from radojax.secure._fixed_point import unmask
from radojax.secure._group import Group
from radojax.secure._keys import SiteKey

__all__ = ["Group", "SiteKey"]
