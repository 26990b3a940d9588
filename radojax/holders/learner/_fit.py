"""The entry point for a fit across holders."""

import dataclasses
from collections.abc import Iterable

from jax import Array

from radojax._backend import STATIC, pytree
from radojax._utils import Data, Scalar, frames
from radojax.holders.learner._learner import RemoteRows, greeting_for, read_loss
from radojax.holders.learner._sites import Sites, pooled
from radojax.holders.protocol import HolderLike
from radojax.pairs import LossPair
from radojax.regularizers import Regularizer
from radojax.solvers import FitOptions, Solution, backend_for


@pytree
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class HolderSolution(Solution):
    """A `Solution` of NumPy arrays, whose `num_steps` counts the rounds.

    Attributes:
        num_exchanges: how many times all the holders were asked.
        num_bytes: the size of all the arrays that went either way.
        feature_names: the order of `theta`, if any holder has named columns. Static.

    Example:
        >>> holder = rj.Holder([[1.0], [3.0]], [1, 1], min_examples=1, policy=None)
        >>> print(rj.fit_holders([holder], rj.SQUARE_MEAN_VARIANCE).num_exchanges)
        1
    """

    num_exchanges: int
    num_bytes: int
    feature_names: tuple[str, ...] | None = dataclasses.field(metadata=STATIC)


def fit_holders(
    holders: Iterable[HolderLike],
    pair: LossPair,
    *,
    regularizer: Regularizer | None = None,
    mu: Scalar = 1.0,
    margin: Scalar | None = None,
    n: int | None = None,
    key: Array | None = None,
    init: Data | None = None,
    tol: Scalar | None = None,
    max_steps: int | None = None,
    keep_path: bool = False,
    columns: Iterable[str | int] | None = None,
    backend: str = "auto",
) -> HolderSolution:
    """The fit that `fit_examples` would give on the holders' pooled rows, without pooling them.

    The square loss takes one message. The logistic loss and the support vector machine take rounds,
    each a Newton step from the moments of tilted rados. Remote holders are asked at the same time,
    from threads. It runs outside `jit`, in float64 unless a holder has float32.

    The arguments not listed here are those of `fit_examples`.

    Args:
        holders: `Holder`s, or anything with their `answer`. For the square loss, also what they
            have released, or the paths of what they have published.
        pair: one of the four pairs.
        n: if given, a round uses this many sampled rados in place of the exact covariance. A
            holder with a policy or secure sums sends normal offsets with that covariance instead.
        key: makes those samples repeatable. By default each holder uses a secret key of its own.
        columns: the names of the columns to use, in the order of θ; by default all.
        backend: the learner's own. Each holder has its own too.

    Raises:
        HolderError: a holder failed or refused, its reply was malformed, or its columns differ.

    Example:
        >>> X, y, _ = rj.datasets.correlated_logistic(jax.random.key(0), 300, 3)
        >>> holders = [rj.Holder(X[:100], y[:100]), rj.Holder(X[100:], y[100:])]
        >>> fit, pooled = rj.fit_holders(holders, rj.LOG_EXP), rj.fit_examples(X, y, rj.LOG_EXP)
        >>> print(f"{fit.theta[0]:.2f} {pooled.theta[0]:.2f}")
        3.52 3.52
    """
    sites = Sites(holders, columns=columns)
    loss = read_loss(pair, margin, n, key)
    chosen = backend_for(backend, None, pair=pair, regularizer=regularizer)
    totals = sites.greet(greeting_for(loss), {})
    if sites.releases:
        raise ValueError(
            "Private releases come with a scaling and an intercept of their own. Learn from them "
            "with RadoClassifier(loss='square').fit_holders."
        )
    if sites.num_classes > 2:
        raise ValueError(
            f"The holders have {sites.num_classes} classes. Use RadoClassifier().fit_holders."
        )
    options = FitOptions(init=init, tol=tol, max_steps=max_steps, keep_path=keep_path)
    rows = RemoteRows(sites, pooled(totals), None, loss, chosen)
    solution = rows.solve(
        1, None, False, regularizer=regularizer, mu=mu, names=sites.names, **options
    )
    names = None if sites.names == frames.numbered(sites.width) else sites.names
    return HolderSolution(
        **vars(solution),
        num_exchanges=sites.num_exchanges,
        num_bytes=sites.num_bytes,
        feature_names=names,
    )
