"""A design matrix whose rows each occur several times, with no copy."""

import dataclasses
from typing import Self

import numpy as np
from jax import Array

from radojax._backend import STATIC, replace, xp
from radojax._data._design import Design


class Repeated(Design):
    """Repeats each row of `inner` `count` times in a row. Column factors are kept in `inner`."""

    inner: Design
    count: int = dataclasses.field(metadata=STATIC)

    @property
    def shape(self) -> tuple[int, int]:
        return self.inner.shape[0] * self.count, self.inner.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self.inner.dtype

    def _summed(self, values: Array) -> Array:
        return values.reshape(-1, self.count, *values.shape[1:]).sum(1)

    def scaled(self, factors: Array) -> Self:
        return replace(self, inner=self.inner.scaled(factors))

    def gram(self, weights: Array) -> Array:
        return self.inner.gram(self._summed(weights))

    def squares(self, weights: Array) -> Array:
        return self.inner.squares(self._summed(weights))

    def take_rows(self, rows: Array) -> Array:
        return self.inner.take_rows(rows // self.count)

    def only_rows(self, rows: Array | None) -> Design:
        return self if rows is None else self.inner.only_rows(rows // self.count)

    def keep_rows(self, kept: Array) -> Self:
        raise NotImplementedError("Rows are left out before they are repeated.")

    def sample(self) -> Array | None:
        return self.inner.sample()

    def _times(self, v: Array) -> Array:
        return xp.repeat(self.inner.times(v), self.count, axis=0)

    def _transpose_times(self, u: Array) -> Array:
        return self.inner.transpose_times(self._summed(u))

    def _magnitudes_times(self, v: Array) -> Array:
        return xp.repeat(self.inner.term_sizes(v), self.count, axis=0)

    def _sizes(self) -> Array:
        return self.inner.sizes()
