"""Times the working tree against an earlier commit: `python benchmarks/regressions.py COMMIT`.

The calls are warm and on JAX, which any commit has. Further words select cases.
"""

import contextlib
import functools
import inspect
import io
import subprocess
import sys
import tarfile
import tempfile

import boosting
import estimators
import harness
import holders
import jax
import margins
import numpy as np
import sampling
import solvers
import streaming
import training

import radojax as rj
from radojax.estimators import RadoClassifier

ON_JAX = {"backend": "jax"} if "backend" in inspect.signature(rj.fit_examples).parameters else {}


def estimator(table):
    model = RadoClassifier(multi_class="multinomial", **ON_JAX)
    return estimators.fit_of(model, table)


def function(name, kind, shape, correlation=0.9):
    problem = solvers.Problem(kind, shape, correlation)
    data, options = (problem.X, problem.y), {"regularizer": problem.regularizer, "tol": 3e-3}
    if name == "fit_holders":
        sites = holders.holders_of(*data, policy=None, **ON_JAX)
        return lambda: rj.fit_holders(sites, rj.LOG_EXP, **options, **ON_JAX)
    if name == "fit_tilted":
        return lambda: rj.fit_tilted(jax.random.key(1), *data, **options)
    if name == "fit_path":
        omegas = problem.top * np.geomspace(1, 1e-3, 50)
        return lambda: rj.fit_path(*data, rj.LOG_EXP, rj.Lasso(1), omegas, tol=3e-3, **ON_JAX)
    if name == "ten copies":
        return solvers.fit_of_ten_copies(problem)
    if name == "gradient":

        def size(omega, X, y):
            regularizer = type(problem.regularizer)(omega)
            return rj.fit_examples(X, y, rj.LOG_EXP, regularizer=regularizer).theta.sum()

        return functools.partial(jax.jit(jax.grad(size)), problem.omega, *jax.device_put(data))
    return lambda: rj.fit_examples(*data, rj.LOG_EXP, **options, **ON_JAX)


def soft_margin(p):
    return functools.partial(margins.work(p), **ON_JAX)


def sampler(method, m, d, n):
    return functools.partial(rj.sample_rados, *sampling.data(m, d), n, method=method)


def stream():
    batches = list(streaming.Source(4 * 10**6))
    return lambda: rj.stream_rados(jax.random.key(0), batches, 1024, method="hadamard")


def booster(kind):
    regularizer = getattr(rj, kind)(boosting.OMEGA)
    return functools.partial(rj.boost, np.array(boosting.rados().values), regularizer=regularizer)


def boosters_under_vmap():
    return boosting.sweep(np.array(boosting.rados().values))


def training_steps():
    step = training.step_with(rj.batch_loss)
    return lambda: [step() for _ in range(100)]


def verification(name):
    pair = next(pair for pair in rj.PAIRS if pair.name == name)
    return lambda: rj.verify.equivalence(jax.random.key(0), pair, num_examples=26)


def demo():
    folder = rj.__path__[0] + "/.."
    return lambda: subprocess.check_output([sys.executable, "-m", "radojax"], cwd=folder)


_prepared = []


def _prepare(folder, make, *arguments):
    assert rj.__file__.startswith(folder)
    _prepared.append(make(*arguments))


def _run_prepared():
    harness.once(_prepared[-1])


def against(commit, make, *arguments):
    """Each side has a process of its own, and they take turns."""
    archive = subprocess.check_output(["git", "archive", commit, "radojax"], cwd=harness.ROOT)
    with contextlib.ExitStack() as stack:
        earlier, works = stack.enter_context(tempfile.TemporaryDirectory()), []
        stack.enter_context(tarfile.open(fileobj=io.BytesIO(archive))).extractall(
            earlier, filter="data"
        )
        subprocess.run([sys.executable, "-m", "compileall", "-q", earlier], check=True)
        for folder in (str(harness.ROOT), earlier):
            sys.path.insert(0, folder)  # A spawned process inherits the path.
            pool = stack.enter_context(harness.process())
            pool.submit(_prepare, folder, make, *arguments).result()
            sys.path.remove(folder)
            works.append(lambda pool=pool: pool.submit(_run_prepared).result())
        name, rival = f"{make.__name__} {arguments}", harness.Rival(commit, works[1])
        works[0]()
        return harness.compare(name, works[0], rival, first=(), least=3)


CASES = [
    *[(estimator, table) for table in estimators.TABLES],
    *[(function, "fit_examples", *case[1:]) for case in solvers.CASES if len(case) == 4],
    *[
        (function, name, "ridge", solvers.TALL)
        for name in ("fit_holders", "fit_tilted", "gradient")
    ],
    *[(function, name, "lasso", solvers.TALL) for name in ("fit_path", "gradient", "ten copies")],
    *[(soft_margin, p) for p in (1, 1.5, 2, np.inf)],
    *[(sampler, "iid", 65_536, d, 2048) for d in (64, 10)],
    *[(sampler, "hadamard", m, 64, 2048) for m in (65_536, 655_360)],
    (sampler, "iid", 10**6, 64, 10_000),
    (stream,),
    *[(booster, kind) for kind in ("Lasso", "Slope")],
    (boosters_under_vmap,),
    (training_steps,),
    *[(verification, pair.name) for pair in rj.PAIRS],
    (demo,),
]

if __name__ == "__main__":
    commit, *words = sys.argv[1:]
    print(harness.HEADER)
    for make, *arguments in CASES:
        if all(word in f"{make.__name__} {arguments}" for word in words):
            print(*against(commit, make, *arguments), flush=True)
