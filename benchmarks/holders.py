"""`fit_holders` over four uneven holders, against scikit-learn on the pooled rows."""

import warnings

import harness
import numpy as np
import solvers
import tuning

import radojax as rj


def holders_of(X, y):
    cuts = (len(X) * np.array([0.1, 0.3, 0.6])).astype(int)
    return [rj.Holder(*part) for part in zip(np.split(X, cuts), np.split(y, cuts), strict=True)]


def four_holders():
    warnings.simplefilter("ignore")
    problem = solvers.Problem("ridge", solvers.TALL)
    holders = holders_of(problem.X, problem.y)

    def fit(tol, holders=holders, omega=problem.omega):
        return rj.fit_holders(holders, rj.LOG_EXP, regularizer=rj.Ridge(omega), tol=tol)

    first = harness.first_call(lambda: fit(1e-4))
    ours = tuning.ours(fit, lambda solution: problem.gap(solution.theta))
    solution = ours()
    traffic = f"{solution.num_exchanges} exchanges, {harness.digits(solution.num_bytes / 1e6)} MB"
    peer = tuning.fastest(problem.peers(), problem.gap, 1)
    rows = harness.compare(
        f"`fit_holders`, {problem.name}: {traffic}", ours, peer, first=first, least=7
    )

    # Ten copies of each row, and ten times ω, have the same solution.
    many = holders_of(np.tile(problem.X, (10, 1)), np.tile(problem.y, 10))
    solution = ours(many, 10 * problem.omega)
    name = f"the same at ten times m: {harness.digits(solution.num_bytes / 1e6)} MB"
    smaller = harness.Rival("10 × its time at m/10", ours, times=10)
    return rows + harness.compare(
        name, lambda: ours(many, 10 * problem.omega), smaller, first=(None, None), least=3
    )


CASES = [(four_holders,)]

if __name__ == "__main__":
    harness.run(CASES)
