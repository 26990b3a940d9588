"""The table that a study publishes."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from radojax._inference._errors import Uncertainty
from radojax._inference._estimate import Estimate, LikelihoodRatio, WaldTest
from radojax._tables import Levels, Terms, Variable
from radojax._utils import Data, Label, as_html, as_text, checks

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Summary(Estimate):
    """A fitted model's coefficients with their uncertainty, from `RadoClassifier.summary`.

    The arrays have an entry for each of the `names`. With more than two classes they have a row
    for each of the `outcomes`. What is unknown is NaN, and `notes` says why.

    Attributes:
        names: the columns, and then "intercept".
        outcomes: the class that each row of coefficients favours.
        reference: the class that they are compared with; None if it is all the rest.
        coef: in the units of X.
        stderr: of the `cov_type`, "nonrobust", "HC0" or "sampling".
        level: that of `interval`.
        num_rows: the rows used.
        num_dropped: the rows that the schema left out for their gaps.
        num_parameters: those that the AIC counts.
        residual_df: for the square loss's own errors, the degrees of freedom of Student's t.
        epsilon: with `delta`, the guarantee of a private fit.
        noise: for a private fit, a lower bound on the noise's deviation in each coefficient.
        class_totals: the weight of each class's rows.
        means: with `spreads`, those of the columns, by weight.
        terms: those of the formula, if there was one; `levels` are the schema's.

    Example:
        >>> X, y = [[0.0], [0.0], [0.0], [1.0], [1.0], [1.0]], [0, 0, 1, 0, 1, 1]
        >>> table = rj.estimators.RadoClassifier(regularizer=None).fit(X, y).summary()
        >>> print(table.names, table.odds_ratio.round(2), table.stderr.round(2))
        ('x0', 'intercept') [4.  0.5] [1.73 1.22]
    """

    names: tuple[str, ...]
    outcomes: tuple[Label, ...]
    reference: Label | None
    cov_type: str
    num_rows: int | None = None
    num_dropped: int | None = None
    log_likelihood: float = np.nan
    num_parameters: int | None = None
    epsilon: float | None = None
    delta: float | None = None
    notes: tuple[str, ...] = ()
    noise: np.ndarray | None = None
    uncertainty: Uncertainty | None = None
    class_totals: np.ndarray | None = None
    means: np.ndarray | None = None
    spreads: np.ndarray | None = None
    terms: Terms | None = None
    levels: Levels | None = None

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        if self.num_parameters is None:
            return np.nan
        return 2 * (self.num_parameters - self.log_likelihood)

    @property
    def covariance(self) -> np.ndarray:
        """The covariance matrix of `coef.ravel()`, with NaN wherever it is unknown."""
        if self.uncertainty is None:
            return np.full((self.coef.size,) * 2, np.nan)
        known = 0 * self.stderr.ravel()
        return self.uncertainty.covariance + np.add.outer(known, known)

    def _weights(self, combinations: Iterable[Mapping[str, float]]) -> np.ndarray:
        if self.uncertainty is None:
            reason = self.notes[0] if np.isnan(self.stderr).all() else "Fit the model again."
            raise ValueError(f"This needs the coefficients' covariance. {reason}")
        combinations, labels = list(combinations), self.labels
        if unknown := [name for own in combinations for name in own if name not in labels]:
            raise ValueError(f"There are no coefficients {unknown}. These are: {labels}.")
        rows = [[checks.finite(name, own.get(name, 0)) for name in labels] for own in combinations]
        return np.array(rows).reshape(-1, len(labels))

    def _estimate(
        self, combinations: Iterable[Mapping[str, float]], shape: tuple[int, ...]
    ) -> Estimate:
        weights = self._weights(combinations)
        variances = np.diagonal(self.uncertainty.of(weights))  # type: ignore[union-attr]
        coef, stderr = (v.reshape(shape)[()] for v in (weights @ self.coef.ravel(), variances**0.5))
        return Estimate(
            loss=self.loss, coef=coef, stderr=stderr, level=self.level, residual_df=self.residual_df
        )

    def contrast(self, weights: Mapping[str, float]) -> Estimate:
        """A sum of coefficients, each given by its entry in `labels`, times their weights."""
        return self._estimate([weights], ())

    def wald_test(self, names: Iterable[str]) -> WaldTest:
        """Tests that some coefficients, given by their `labels`, are all 0."""
        names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
        weights, df = self._weights({name: 1} for name in names), len(names)
        coef, covariance = weights @ self.coef.ravel(), self.uncertainty.of(weights)  # type: ignore[union-attr]
        if not (df and np.isfinite(covariance).all()):
            raise ValueError(f"A test needs coefficients whose covariance is known, got {names}.")
        statistic = float(coef @ np.linalg.solve(covariance, coef))
        if self.residual_df is None:
            return WaldTest(statistic, df, float(special.chdtrc(df, statistic)))
        return WaldTest(statistic, df, float(special.fdtrc(df, self.residual_df, statistic / df)))

    def effect(
        self, column: str, values: Data, reference: Label, *, at: Mapping[str, Label] | None = None
    ) -> Estimate:
        """The change in the score from one of the table's columns, at its values against one.

        `at` sets the columns that it interacts with. By default a category is at its first level,
        and a number at its mean. It is for two classes.
        """
        assert self.means is not None
        levels, means = self.levels or {}, dict(zip(self.names, self.means, strict=False))
        plain = [name for name in means if name.partition("[")[0] not in levels]
        terms = self.terms or Terms((Variable("value", name),) for name in (*plain, *levels))
        given: dict[str, Any] = {**(at or {}), column: [*values, reference]}
        if self.coef.ndim > 1 or not set(given) <= set(terms.columns):
            raise ValueError(f"An effect needs two classes, and columns among {terms.columns}.")
        partners = {own.column for term in terms for own in term if column in Terms([term]).columns}
        if unset := partners - {*given, *levels, *means}:
            raise ValueError(f"{column!r} interacts with {sorted(unset)}; give their values in at.")
        rows, m = {}, len(given[column])
        for name in terms.columns:
            own = given.get(name, levels[name][0] if name in levels else means.get(name, 1.0))
            own = own if name == column else [own] * m
            rows[name] = np.array([levels[name].index(v) for v in own] if name in levels else own)
        X, names = terms.evaluate(rows, levels, m), terms.names(levels)
        return self._estimate((dict(zip(names, row - X[-1], strict=True)) for row in X[:-1]), (-1,))

    def plot_effect(
        self,
        column: str,
        *,
        values: Data | None = None,
        reference: float | None = None,
        at: Mapping[str, Label] | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """`radojax.plot.effect` of one column."""
        from radojax._drawing import band  # It loads matplotlib.

        if values is None:
            if not (own := [name for name in (f"log({column})", column) if name in self.names]):
                raise ValueError(
                    f"The model has no numeric term {column!r} or its log; give values."
                )
            k = self.names.index(own[0])
            assert self.means is not None and self.spreads is not None
            values = self.means[k] + self.spreads[k] * np.linspace(-2, 2, 101)
            values = values if own[0] == column else np.exp(values)
        reference = float(np.median(values)) if reference is None else reference
        found = self.effect(column, values, reference, at=at)
        effects = np.column_stack([found.coef, found.interval])
        return band(ax, column, values, effects, self.loss == "logistic", reference)

    def likelihood_ratio_test(self, smaller: "Summary") -> LikelihoodRatio:
        """Tests this model against one that is nested in it, and was fitted to the same rows."""
        if not np.isfinite([self.aic, smaller.aic]).all():
            raise ValueError(
                "Both models need a likelihood: unpenalised, and with no class weights."
            )
        same = ("loss", "outcomes", "num_rows", "num_dropped")
        if offending := [name for name in same if getattr(self, name) != getattr(smaller, name)]:
            raise ValueError(f"The models differ in {offending}; fit both to the same holders.")
        df = self.num_parameters - smaller.num_parameters  # type: ignore[operator]
        if not set(smaller.names) < set(self.names) or df < 1:
            raise ValueError(
                "The smaller model must have some of this one's columns, and no others."
            )
        if not self._has_the_weights_of(smaller):
            raise ValueError(
                "The models were fitted to other rows, with other weights, or with other knots."
            )
        statistic = max(2 * (self.log_likelihood - smaller.log_likelihood), 0.0)
        return LikelihoodRatio(statistic, df, float(special.chdtrc(df, statistic)))

    def _has_the_weights_of(self, smaller: "Summary") -> bool:
        if self.means is None or smaller.means is None:  # Earlier versions did not record them.
            return True
        assert not (
            self.class_totals is None or smaller.class_totals is None or smaller.spreads is None
        )
        own = dict(zip(self.names, self.means, strict=False))
        others = zip(smaller.names, smaller.means, smaller.spreads, strict=False)
        has_means = all(abs(own.get(n, m) - m) <= 1e-6 * (s + abs(m)) for n, m, s in others)
        return bool(has_means and np.allclose(self.class_totals, smaller.class_totals, 1e-7, 0))

    def to_frame(self) -> "pd.DataFrame":
        """A pandas DataFrame, indexed by name; with more than two classes, by outcome and name."""
        import pandas as pd

        index = pd.Index(self.names, name="name")
        if self.coef.ndim > 1:
            index = pd.MultiIndex.from_product([self.outcomes, index], names=["outcome", "name"])
        return pd.DataFrame(_columns_of(self), index)

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """`radojax.plot.forest` of this table."""
        from radojax._drawing import intervals  # It loads matplotlib.

        shown = np.broadcast_to(self.names, self.coef.shape).ravel() != "intercept"
        values = np.column_stack([self.coef.ravel(), self.interval.reshape(-1, 2)])[shown]
        names = np.array(self.labels)[shown].tolist()
        return intervals(ax, names, values, self.loss == "logistic", self.level)

    @property
    def labels(self) -> list[str]:
        """A label for each coefficient, in the order of `coef.ravel()`."""
        if self.coef.ndim == 1:
            return list(self.names)
        return [f"{outcome}: {name}" for outcome in self.outcomes for name in self.names]

    def __repr__(self) -> str:
        return as_text(_heading(self), _cells(self), self.notes)

    def _repr_html_(self) -> str:
        return as_html(_heading(self), _cells(self), self.notes)


def _columns_of(summary: Summary) -> dict[str, np.ndarray]:
    low, high = np.moveaxis(summary.interval, -1, 0)
    columns = {
        "coef": summary.coef,
        "stderr": summary.stderr,
        "z": summary.z,
        "p_value": summary.p_value,
    }
    columns |= {"low": low, "high": high}
    columns |= {} if summary.noise is None else {"noise": summary.noise}
    if summary.loss == "logistic":
        columns |= {"odds_ratio": summary.odds_ratio}
        columns |= {"odds_low": summary._odds(low), "odds_high": summary._odds(high)}
    return {name: values.ravel() for name, values in columns.items()}


def _heading(summary: Summary) -> list[str]:
    model = {
        "logistic": "Logistic regression",
        "square": "Least squares on ±1",
        "hinge": "Support vector machine",
    }
    against = "the rest" if summary.reference is None else repr(summary.reference)
    facts = []
    if summary.num_rows:
        facts.append(f"{summary.num_rows:,} rows used, {summary.num_dropped:,} dropped")
    facts += [f"ε = {summary.epsilon:g}, δ = {summary.delta:g}"] if summary.epsilon else []
    for name, value in (("log-likelihood", summary.log_likelihood), ("AIC", summary.aic)):
        facts += [f"{name} {value:,.2f}"] if np.isfinite(value) else []
    if np.isfinite(summary.stderr).any():
        facts += [] if summary.cov_type == "nonrobust" else [f"robust errors ({summary.cov_type})"]
        facts.append(f"{100 * summary.level:g}% intervals")
    title = f"{model[summary.loss]}: {', '.join(map(repr, summary.outcomes))} against {against}"
    return [title, "; ".join(facts)]


def _cells(summary: Summary) -> list[list[str]]:
    """The header and the rows, without the columns that hold nothing."""
    titles = {
        "stderr": "std err",
        "z": "z" if summary.residual_df is None else "t",
        "p_value": "p",
    }
    formats = {"z": ".2f", "p_value": ".2g"}
    columns = [["", *summary.labels]]
    for name, values in _columns_of(summary).items():
        if not np.isnan(values).all():
            texts = ("" if np.isnan(v) else format(v, formats.get(name, ".4g")) for v in values)
            columns.append([titles.get(name, name.replace("_", " ")), *texts])
    return list(map(list, zip(*columns, strict=True)))
