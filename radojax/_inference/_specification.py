"""What an estimator asks to have fitted."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from radojax._inference._advice import Features
from radojax.regularizers import Regularizer


class Specification(NamedTuple):
    """What is to be fitted, from an estimator's checked options.

    Attributes:
        classes: in their declared order, which the results keep.
        regularizer: ω·Ω on one separator's scaled weights, from ω; None if there is none.
        omega: a number, or "auto".
        is_separable: whether Ω is a sum over the weights.
        mean_weight: that of the sample weights, if there are any.
        exempts_columns: whether Ω leaves more than the intercept free.
    """

    loss: str
    features: Features
    classes: np.ndarray
    regularizer: Callable[[float], Regularizer | None]
    omega: float | str
    is_separable: bool
    is_multinomial: bool
    is_sampled: bool
    has_class_weights: bool
    mean_weight: float | None
    exempts_columns: bool
    cov_type: str
    tol: float
    max_steps: int | None

    @property
    def is_penalised(self) -> bool:
        return self.regularizer(1.0) is not None

    @property
    def gradient_factor(self) -> int:
        """The empty model's gradient over the logistic loss's; for the hinge, a bound."""
        return {"logistic": 1, "hinge": 2, "square": 4}[self.loss]

    @property
    def is_robust(self) -> bool:
        return self.cov_type != "nonrobust"
