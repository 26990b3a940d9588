"""Turns an estimator's plain parameters into a regularizer and a key."""

from typing import Any

import jax
import numpy as np
from jax import Array
from sklearn.utils import check_random_state

from radojax import regularizers
from radojax._utils import checks
from radojax.estimators._base import LinearClassifier


class RegularizedClassifier(LinearClassifier):
    """A classifier with the parameters of `RadoClassifier`'s regularizer."""

    regularizer: str | None
    omega: Any
    l1_ratio: float
    q: float | None
    random_state: Any

    @property
    def penalty(self) -> str | None:
        """Is "l1" if the regularizer makes exact zeros, which `SelectFromModel` looks for."""
        has_zeros = {"lasso": True, "slope": True, "elastic_net": self.l1_ratio, "lq": self.q == 1}
        return "l1" if has_zeros.get(str(self.regularizer)) else None

    def _regularizer(self, num_intercepts: int, omega: Any) -> regularizers.Regularizer | None:
        """ω·Ω on all but the last few weights."""
        if self.regularizer is None:
            return None
        q = self.q
        makers = {
            "ridge": lambda: regularizers.Ridge(omega),
            "lasso": lambda: regularizers.Lasso(omega),
            "linf": lambda: regularizers.LInf(omega),
            "slope": lambda: regularizers.Slope(omega, 0.1 if q is None else q),
            "elastic_net": lambda: regularizers.ElasticNet(omega, self.l1_ratio),
            "lq": lambda: regularizers.Lq(omega, 1.5 if q is None else q),
        }
        made = makers[checks.choice("regularizer", self.regularizer, makers)]()
        return regularizers.Unpenalized(made, range(-num_intercepts, 0)) if num_intercepts else made

    def _key(self) -> Array:
        words = check_random_state(self.random_state).randint(2**32, size=2, dtype=np.uint32)
        return jax.random.wrap_key_data(words, impl="threefry2x32")
