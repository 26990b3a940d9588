"""Regularized objectives on examples and on rados, both on the examples' scale."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import Shaped, compiled, dot, norm, ops, ratio, replace, xp
from radojax._data import Examples, read_examples
from radojax._problems import AggregateLoss, EstimateFit, as_table, stand_in_rows
from radojax._utils import Data, Scalar, checks, frames
from radojax.pairs import (
    LossPair,
    check_pair,
    class_forms,
    is_own_class,
    moment_loss,
    read_margin,
    split_loss,
)
from radojax.rados import (
    ClassNotes,
    GroupRados,
    Moments,
    Rados,
    VirtualTable,
    check_rados,
    require_sound,
    with_named_intercept,
)
from radojax.regularizers import Regularizer, bind, for_classes


def example_objective(
    theta: Data,
    X: Data,
    y: Data,
    pair: LossPair,
    *,
    regularizer: Regularizer | None = None,
    mu: Scalar = 1.0,
    margin: Scalar = 0.0,
    mask: Data | None = None,
    sample_weight: Data | None = None,
) -> Array:
    """ℓ_e(θ) + ω·Ω(θ), where ℓ_e is a sum over the examples.

    This is the paper's formula, so the margin is 0 for every pair. For the objective that
    `fit_examples` minimises with `HINGE_MAX`, pass `margin=1.0`.

    Args:
        theta: (d,) weights.
        X: (m, d) features, dense or sparse.
        y: (m,) labels: ±1, 0/1 or booleans.
        pair: the pair whose example loss to use.
        regularizer: ω·Ω, or None.
        mu: the scale μ > 0 that divides the margins.
        margin: κ, which is taken off every margin; 1 turns the hinge pair into the usual hinge.
        mask: (m,) booleans; rows where it is False are left out.
        sample_weight: (m,); a weight of k is k copies of the row.

    Example:
        >>> print(rj.example_objective([1.0], [[3.0], [1.0]], [1, -1], rj.SQUARE_MEAN_VARIANCE))
        8.0
    """
    examples = read_examples(X, y, mask, sample_weight, sparse=True)
    arguments = _arguments(theta, examples.design, pair, regularizer, mu, frames.column_names(X))
    margin = checks.cast(checks.finite("margin", margin), arguments[0].dtype)
    value = _example_objective(examples, margin, *arguments)
    examples.explain(value, X)
    return value


def rado_objective(
    theta: Data,
    rados: Rados | Moments | GroupRados,
    pair: LossPair,
    *,
    over: str = "given",
    regularizer: Regularizer | None = None,
    mu: Scalar = 1.0,
    margin: Scalar | None = None,
) -> Array:
    """The rado loss on the examples' scale, plus ω·Ω(θ). On `all_rados` it is `example_objective`.

    By default this is the paper's formula on exactly the rados given, with no margin for any pair.
    On sampled rados, mean-variance and mean estimate their example losses well. Exp and max do not,
    unless n is of the order of 2^m: a model can drive the sampled exp loss far below zero while its
    logistic loss rises. So judge a model on held-out rados with `over="all"`.

    Args:
        theta: (d,) weights.
        rados: uniform `Rados` or `Moments`. The formula on moments needs mean-variance or mean.
            `GroupRados` need `over="all"`, and in K > 2 classes a θ of shape (K, d).
        pair: the pair whose rado loss to use.
        over: "given", or "all" for the loss over all the rados, as `fit_rados` estimates it.
        regularizer: ω·Ω, or None.
        mu: the scale μ > 0 that divides the margins.
        margin: with `over="all"`, κ; by default 1 for `HINGE_MAX`, and 0 for the other pairs.

    Example:
        >>> rados = rj.all_rados([[3.0], [1.0]], [1, -1])
        >>> print(rj.rado_objective([1.0], rados, rj.SQUARE_MEAN_VARIANCE))
        8.0
    """
    kind, kappa = AggregateLoss.of(rados, pair, over, margin)
    if isinstance(rados, GroupRados) and rados.num_classes > 2:
        return _class_objective(theta, rados, pair, regularizer, mu, kappa)
    arguments = _arguments(theta, as_table(rados), pair, regularizer, mu, rados.feature_names)
    unnamed: Any = replace(rados, feature_names=None)
    dtype = as_table(rados).dtype
    if kind == "formula":
        value = _rado_objective(unnamed, *arguments)
    elif kind == "rows":
        X, labels, weights = stand_in_rows(unnamed)
        examples = read_examples(X, labels, None, weights)
        value = _example_objective(examples, checks.cast(kappa, dtype), *arguments)
    else:
        unnamed = with_named_intercept(unnamed, regularizer)
        value = _estimated_objective(unnamed, read_margin(kappa, dtype), *arguments)
    rados.explain(value)
    if kind == "estimate":
        require_sound(unnamed, value)
    return value


def _class_objective(
    theta: Data,
    rados: GroupRados,
    pair: LossPair,
    regularizer: Regularizer | None,
    mu: Scalar,
    margin: Scalar,
) -> Array:
    count, d, names = rados.num_classes, rados.offsets.shape[1], rados.feature_names
    theta = checks.floats("theta", frames.by_name("theta", theta, names))
    if theta.shape != (count, d):
        raise ValueError(f"theta must have shape ({count}, {d}), got {theta.shape}.")
    regularizer = for_classes(regularizer, count, d, names)
    like = jax.ShapeDtypeStruct((1, count * d), rados.offsets.dtype)
    arguments = _arguments(theta.T.ravel(), like, pair, regularizer, mu, None)
    margin = checks.cast(margin, arguments[0].dtype)
    value = _virtual_objective(VirtualTable.of(rados), margin, *arguments)
    rados.explain(value)
    return value


@compiled()
def _virtual_objective(
    table: VirtualTable,
    margin: Array,
    theta: Array,
    pair: LossPair,
    regularizer: Regularizer | None,
    mu: Array,
) -> Array:
    scores = dot(table.X.astype(theta.dtype), theta.reshape(table.X.shape[1], -1)) / mu
    terms = class_forms(pair).soft(scores, is_own_class(scores, table.labels), margin / mu)
    loss = dot(table.weights.astype(theta.dtype), terms) + 0 * scores.sum()
    return loss + penalty(regularizer, theta)


def regularize_rados(
    theta: Data, rados: Rados, pair: LossPair, regularizer: Regularizer, *, mu: Scalar = 1.0
) -> Rados:
    """Moves every rado by −a_e·ω·Ω(θ)/‖θ‖²·θ, as in Theorem 7 of Nock (2016).

    At this θ, the unregularized objective of the moved rados is the regularized objective of the
    given ones. For the max loss, that needs a rado of margin ≤ 0, such as the empty one. Nothing
    moves at θ = 0. This is for inspection; `rado_objective` adds ω·Ω directly.

    Example:
        >>> rados = rj.all_rados([[2.0]], [1])
        >>> print(rj.regularize_rados([1.0], rados, rj.LOG_EXP, rj.Lasso(0.5)).values.ravel())
        [-0.5  1.5]
    """
    arguments = _arguments(
        theta, check_rados(rados).offsets, pair, regularizer, mu, rados.feature_names
    )
    if pair.shift is None:
        raise ValueError(
            f"pair {pair.name!r} has no shift, so Theorem 7 cannot move its rados. Build it with "
            "shift=a_e/mu, or pass the regularizer to rado_objective."
        )
    rados.explain(jnp.nan)
    return _move(rados, *arguments)


def _arguments(
    theta: Data,
    data: Shaped,
    pair: LossPair,
    regularizer: Regularizer | None,
    mu: Scalar,
    names: frames.Names,
) -> tuple[Array, LossPair, Regularizer | None, Array]:
    weights = checks.vector("theta", theta, size=data.shape[1], names=names)
    # A list has no dtype of its own, so it must not widen float32 data.
    dtype = np.promote_types(weights.dtype, data.dtype) if hasattr(theta, "dtype") else data.dtype
    mu = checks.cast(checks.positive("mu", mu), dtype)
    return (
        weights.astype(dtype),
        check_pair(pair),
        bind(regularizer, len(weights), dtype, names),
        mu,
    )


def penalty(regularizer: Regularizer | None, theta: Array) -> Array:
    """ω·Ω(θ) for a bound regularizer, and 0 for none."""
    if regularizer is None:
        return xp.zeros((), theta.dtype)
    return regularizer.omega * regularizer.penalty(theta)


def masked_loss(pair: LossPair, z: Array, mu: Array, mask: Array | None) -> Array:
    """The example loss of the margins, each counted `mask` times: booleans, or any weights."""
    if mask is None:
        return pair.example_loss(z, mu)
    z = xp.where((mask == 0) & ~xp.isfinite(z), 0, z)
    return (mask.astype(z.dtype) * pair.terms_at(z / mu, mu)).sum()


@compiled()
def _example_objective(
    examples: Examples,
    margin: Array,
    theta: Array,
    pair: LossPair,
    regularizer: Regularizer | None,
    mu: Array,
) -> Array:
    z = examples.signs() * examples.rows().times(theta) - margin
    unweighted = examples.mask is None and examples.sample_weight is None
    loss = masked_loss(pair, z, mu, None if unweighted else examples.weights())
    return xp.where(xp.isfinite(z).all(), loss, xp.nan) + penalty(regularizer, theta)


@compiled()
def _rado_objective(
    rados: Rados | Moments, theta: Array, pair: LossPair, regularizer: Regularizer | None, mu: Array
) -> Array:
    common = dot(rados.center, theta)
    if isinstance(rados, Moments):
        variance = dot(theta / mu, dot(rados.covariance, theta / mu))
        loss = moment_loss(pair, common / mu, variance, rados.total_weight) + 0 * variance
    else:
        loss = split_loss(pair, common, dot(rados.offsets, theta), rados.weight, mu)
    return loss + penalty(regularizer, theta)


@compiled()
def _estimated_objective(
    rados: Rados | Moments,
    margin: Array | None,
    theta: Array,
    pair: LossPair,
    regularizer: Regularizer | None,
    mu: Array,
) -> Array:
    fit = EstimateFit.of(rados, pair, mu.astype(rados.center.dtype), margin)
    loss = fit.loss_only((theta / ops.stop_gradient(mu)).astype(rados.center.dtype))
    return loss + penalty(regularizer, theta)


@compiled()
def _move(
    rados: Rados, theta: Array, pair: LossPair, regularizer: Regularizer | None, mu: Array
) -> Rados:
    length = norm(theta, 2)
    distance = mu * jnp.asarray(pair.shift, mu.dtype) * ratio(penalty(regularizer, theta), length)
    center = rados.center - distance * ratio(theta, length)
    return replace(
        rados,
        center=center,
        offsets=rados.offsets.astype(center.dtype),
        constants=None,
        is_complete=None,
        class_offsets=None,
        **dict.fromkeys(ClassNotes._fields),
    )
