import matplotlib.pyplot as plt
import numpy as np
import pytest

import radojax as rj
from tests.helpers import examples

plt.switch_backend("agg")
X, Y = examples(8, 3, noise=9.0)


@pytest.fixture
def ax():
    yield plt.subplots()[1]
    plt.close("all")


def test_convergence_puts_boosting_on_the_solvers_scale(ax):
    rados = rj.all_rados(X, Y)
    runs = {"boost": rj.boost(rados, num_rounds=300), "newton": rj.fit_rados(rados, rj.LOG_EXP)}
    assert rj.plot.convergence(runs, num_examples=8, ax=ax) is ax
    for line, run in zip(ax.lines, runs.values(), strict=True):
        loss = np.logaddexp(0, -Y * (X @ run.theta)).sum()
        assert line.get_ydata()[-1] == pytest.approx(loss, rel=1e-4)
    with pytest.raises(ValueError, match="num_examples"):
        rj.plot.convergence(runs, num_examples=9)


def test_coefficient_paths_end_at_theta(ax):
    result = rj.boost(rj.all_rados(X, Y), num_rounds=300)
    assert rj.plot.coefficient_paths(result, feature_names="abc", ax=ax) is ax
    ends = {line.get_label(): line.get_ydata()[-1] for line in ax.lines}
    assert ends == dict(zip("abc", np.asarray(result.theta), strict=True))


def test_the_two_loss_curves_coincide_on_all_rados(ax):
    assert rj.plot.loss_curve(np.ones(3), X, Y, rj.LOG_EXP, ax=ax) is ax
    np.testing.assert_allclose(ax.lines[0].get_ydata(), ax.lines[1].get_ydata(), rtol=1e-4)


def test_margin_histogram_counts_every_example(ax):
    made = rj.plot.margin_histogram(np.ones(3), X, Y, 2)
    assert made is not ax and sum(bar.get_height() for bar in made.patches) == 8
