"""A summary's heading and cells, for a terminal, a notebook or a frame."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from radojax._inference._summary import Summary


def columns_of(summary: "Summary") -> dict[str, np.ndarray]:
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


def heading(summary: "Summary") -> list[str]:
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


def cells(summary: "Summary") -> list[list[str]]:
    """The header and the rows, without the columns that hold nothing."""
    titles = {
        "stderr": "std err",
        "z": "z" if summary.residual_df is None else "t",
        "p_value": "p",
    }
    formats = {"z": ".2f", "p_value": ".2g"}
    columns = [["", *summary.labels]]
    for name, values in columns_of(summary).items():
        if not np.isnan(values).all():
            texts = ("" if np.isnan(v) else format(v, formats.get(name, ".4g")) for v in values)
            columns.append([titles.get(name, name.replace("_", " ")), *texts])
    return list(map(list, zip(*columns, strict=True)))
