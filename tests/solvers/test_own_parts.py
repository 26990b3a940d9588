"""A regularizer and a pair that a user wrote, with every documented hook."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import radojax as rj
from tests.helpers import examples


class OwnNet(rj.Regularizer):
    """‖θ‖₁ + share·‖θ‖², written with every hook."""

    share: float = 0.5

    def bind(self, num_features, dtype):
        return super().bind(num_features, dtype)

    def penalty(self, theta):
        return jnp.abs(theta).sum() + self.share * (theta**2).sum()

    def penalty_prox(self, theta, weight):
        return (theta - jnp.clip(theta, -weight, weight)) / (1 + 2 * weight * self.share)

    def coordinate_costs(self, theta, steps):
        return jnp.abs(theta + steps) - jnp.abs(theta) + self.share * steps * (2 * theta + steps)

    def growth(self, direction):
        return jnp.where(direction.any(), jnp.inf, 0)

    def split(self, theta):
        return jnp.full_like(theta, 2 * self.omega * self.share), OwnLasso(self.omega)

    def on_subset(self, size):
        return self


class OwnLasso(rj.Regularizer):
    is_norm = True

    def penalty(self, theta):
        return jnp.abs(theta).sum()

    def penalty_prox(self, theta, weight):
        return theta - jnp.clip(theta, -weight, weight)

    def metric(self, curvature):
        return curvature

    def scaled_prox(self, theta, metric):
        return self.penalty_prox(theta, self.omega / metric)


@pytest.mark.parametrize("shape", [(60, 5), (30, 300)], ids=["tall", "wide"])
def test_a_regularizer_with_every_hook_and_a_pair_of_ones_own(shape):
    X, y = examples(*shape)
    X[:, -1] = 1
    pair = rj.LossPair("own", lambda z, mu: jax.nn.softplus(-z / mu).sum(), max, max, smooth=True)
    model = LogisticRegression(C=1 / 4, l1_ratio=0.5, solver="saga", tol=1e-10, max_iter=10**5)
    model.fit(X[:, :-1].astype(float), y)
    for loss in (pair, rj.LOG_EXP):
        fit = rj.fit_examples(X, y, loss, regularizer=rj.FreeIntercept(OwnNet(2.0)))
        assert fit.converged
        np.testing.assert_allclose(fit.theta, np.append(model.coef_, model.intercept_), atol=2e-3)
    own, net = (
        rj.boost(X, regularizer=r, num_rounds=9) for r in (OwnNet(2.0, 1), rj.ElasticNet(4))
    )
    assert own.features.tolist() == net.features.tolist()
