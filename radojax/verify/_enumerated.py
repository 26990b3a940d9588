"""Closed forms against the rados that they stand for, each of which is written out."""

import itertools

import jax
import numpy as np
from jax import Array
from scipy.special import logsumexp, softmax

from radojax._data import Dense
from radojax._problems import MultinomialFit
from radojax._utils import checks
from radojax.rados import rado_moments
from radojax.training import batch_loss
from radojax.verify._draws import generator_from, limited_examples
from radojax.verify._report import Report, worst

_RELATIVE = 2.0**-40  # About four thousand rounding units, since every rado is summed.
_SCALES = (0.0, 0.1, 1.0, 10.0)  # Of θ: from uniform rados to nearly a single one.


def moments(key: Array, *, num_examples: int = 10, num_features: int = 4) -> Report:
    """Checks `rado_moments` and the tilted law against all 2^m rados.

    The exp loss weighs rado J by exp(−θ·π_J). The checks are that this law takes each example on
    its own with probability sigmoid(−θ·y·x), and that its mean and covariance are the moments.

    Args:
        key: a JAX key.
        num_examples: m, at most 16.
        num_features: d.

    Example:
        >>> rj.verify.moments(jax.random.key(0)).ok
        True
    """
    rng, m = generator_from(key), limited_examples(num_examples, 16, "for this check")
    X, y = rng.normal(size=(m, checks.count("num_features", num_features))), rng.choice([-1, 1], m)
    members = np.array(list(itertools.product([0, 1], repeat=m)))
    rados, draws, gaps = members @ (X * y[:, None]), [], []
    for scale in _SCALES:
        theta = scale * rng.normal(size=X.shape[1])
        law, z = softmax(-rados @ theta), y * (X @ theta)
        product = np.exp(-np.logaddexp(0, np.where(members, z, -z)).sum(1))
        mean = law @ rados
        with jax.enable_x64(True):
            exact = jax.device_get(rado_moments(X, y, theta=theta if scale else None))
        covariance = (rados - mean).T * law @ (rados - mean)
        misses = (law - product, exact.center - mean, exact.covariance - covariance)
        gaps.append([np.abs(miss).max() for miss in misses])
        draws.append({"theta": theta})
    names = ("tilted law is a product law", "center", "covariance")
    sizes = (1, np.abs(X).sum(0).max(), np.square(X).sum(0).max())
    claims = zip(names, np.transpose(gaps), sizes, strict=True)
    return Report(
        f"moments of all 2^{m} rados, uniform and tilted",
        tuple(worst(name, gap, _RELATIVE * size, draws) for name, gap, size in claims),
    )


def multinomial(
    key: Array, *, num_examples: int = 6, num_classes: int = 3, num_features: int = 4
) -> Report:
    """Checks that the multinomial loss is the exp loss of all K^m rados, in value and gradient.

    A rado here gives each example a class c_i, and is the d×K matrix Σ x_i·(q_i − 1_{c_i})ᵀ, for
    labels q that are one-hot or soft. Both kinds are checked. So is `batch_loss` with soft labels,
    against the square loss averaged over all K^m labellings.

    Args:
        key: a JAX key.
        num_examples: m.
        num_classes: K, with K^m at most a million.
        num_features: d.

    Example:
        >>> rj.verify.multinomial(jax.random.key(0)).ok
        True
    """
    rng, m = generator_from(key), checks.count("num_examples", num_examples, most=20)
    count = checks.count("num_classes", num_classes, least=2)
    d = checks.count("num_features", num_features)
    checks.count(f"The number of rados, {count}^{m},", count**m, most=10**6)
    checks.require_room(f"{count**m:,} rados", (count**m, d + m, count), np.float64, "Use fewer.")
    X, units = rng.normal(size=(m, d)), np.eye(count)
    assignments = np.array(list(itertools.product(range(count), repeat=m)))
    given, soft = units[assignments], rng.dirichlet(np.ones(count), m)
    thetas = [scale * rng.normal(size=d * count) for scale in _SCALES]
    draws, sizes = [{"theta": theta} for theta in thetas], np.abs(X).sum() * (1 + np.array(_SCALES))
    results = []
    for kind, labels in {"": units[rng.integers(count, size=m)], ", soft labels": soft}.items():
        rados, gaps = np.einsum("id,jik->jdk", X, labels - given).reshape(len(given), -1), []
        for theta in thetas:
            with jax.enable_x64(True):
                fit = MultinomialFit.of(Dense(X), labels, count, np.ones(m))  # type: ignore[arg-type]
                value, gradient = jax.device_get(_value_and_gradient(fit, theta))
            scores = -rados @ theta
            gaps.append(
                [abs(value - logsumexp(scores)), np.abs(gradient + softmax(scores) @ rados).max()]
            )
        claims = zip(("value", "gradient"), np.transpose(gaps), strict=True)
        results += [worst(name + kind, gap, _RELATIVE * sizes, draws) for name, gap in claims]

    chances, square_gaps = soft[np.arange(m), assignments].prod(1), []
    for scores in (X @ theta.reshape(d, count) for theta in thetas):
        with jax.enable_x64(
            True
        ):  # With more Hadamard rados than examples, their variance is exact.
            loss = float(batch_loss(jax.random.key(0), scores, soft, n=32))
        square_gaps.append(abs(m * loss - chances @ np.square(2 * given - 1 - scores).sum((1, 2))))
    results.append(
        worst("square loss, soft labels", np.array(square_gaps), _RELATIVE * sizes**2, draws)
    )
    return Report(f"multinomial loss on all {count}^{m} rados", tuple(results))


@jax.jit
def _value_and_gradient(fit: MultinomialFit, theta: Array) -> tuple[Array, Array]:
    return fit.loss(fit.at(theta)), fit.gradient(fit.at(theta))
