"""The sweep's seeded problems.

A form fixes all that a compilation depends on, and its tasks differ in their values.
"""

import dataclasses
import itertools

import numpy as np

SHAPES = {"tall": (80, 6), "wide": (20, 48), "long": (1100, 5), "broad": (40, 300)}
MORE_SHAPES = {"square": (130, 150)}
PAIRS = ("log-exp", "square", "hinge")
PENALTIES = ("ridge", "lasso", "elastic net")
_PLAIN = {
    "shape": "tall",
    "num_classes": 2,
    "is_sparse": False,
    "is_compiled": False,
    "num_tasks": 4,
}
# Routes that need other entry points, options or shapes, and norms that tie weights together.
OTHERS = (
    _PLAIN | {"pair": "hinge", "penalty": "ridge", "dtype": "float64", "entry": "holders"},
    _PLAIN | {"pair": "hinge", "entry": "no margin"},
    _PLAIN | {"pair": "log-exp", "penalty": "ridge", "dtype": "float32", "entry": "optax"},
    _PLAIN | {"pair": "log-exp", "penalty": "ridge", "shape": "broad", "is_sparse": True},
    _PLAIN | {"pair": "log-exp", "penalty": "ridge", "shape": "square", "num_classes": 3},
    {"pair": "hinge", "penalty": "max norm", "num_tasks": 4},
    {"pair": "hinge", "penalty": "slope", "shape": "long", "num_classes": 2, "num_tasks": 4},
    {"penalty": "ridge", "is_sparse": True, "is_compiled": True, "num_tasks": 1},
)


@dataclasses.dataclass(frozen=True)
class Form:
    pair: str
    penalty: str
    shape: str
    num_classes: int
    has_intercept: bool
    is_sparse: bool
    dtype: str
    is_compiled: bool
    num_tasks: int
    seed: int
    entry: str = "rows"

    @property
    def has_derivative(self):
        return self.is_compiled and (self.pair != "hinge" or self.penalty == "ridge")


@dataclasses.dataclass(frozen=True)
class Task:
    """Values that float32 holds exactly. `change` is the direction of the derivative in X."""

    X: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    omega: float
    change: np.ndarray
    is_standard: bool


def forms():
    """Without end. Every 42 in a row hold each pair with each penalty on each shape."""
    kinds = list(itertools.product(PAIRS, PENALTIES, SHAPES))
    for seed in itertools.count():
        rng, (pair, penalty, shape) = np.random.default_rng(seed), kinds[seed * 5 % len(kinds)]
        is_compiled = rng.random() < (0.5 if penalty == "ridge" else 0.2)
        is_sparse = not is_compiled and rng.random() < 0.3
        count = int(rng.choice([2, 3] if shape in ("long", "broad") else [2, 2, 3, 5]))
        if shape == "broad" and penalty != "ridge" and is_compiled:  # Such a batch takes minutes.
            count = 2
        dtype = str(rng.choice(["float32", "float64"]))
        size = 4 if shape in ("long", "broad") else 10
        if is_compiled and (penalty, shape) == ("ridge", "wide"):
            size = int(rng.choice([32, 256], p=[0.7, 0.3]))
        has_intercept = bool(rng.integers(2))
        form = Form(
            pair, penalty, shape, count, has_intercept, is_sparse, dtype, is_compiled, size, seed
        )
        yield form
        if seed % 6 == 0:
            yield dataclasses.replace(form, **OTHERS[seed // 6 % len(OTHERS)])


def task(form, number):
    rng, (m, d) = np.random.default_rng([form.seed, number]), (SHAPES | MORE_SHAPES)[form.shape]
    X = rng.normal(size=(m, d)) * (rng.random((m, d)) < (0.3 if form.is_sparse else 1))
    signal = 2 * X @ rng.normal(size=(d, form.num_classes)) / np.sqrt(d)
    labels = (signal + rng.gumbel(size=signal.shape)).argmax(1)
    labels[: form.num_classes] = range(form.num_classes)
    kind = rng.choice(["standard", "standard", "scaled", "uneven"])
    sizes = {
        "standard": 1,
        "scaled": 10 ** rng.uniform(-3, 3),
        "uneven": 10 ** rng.uniform(-3, 3, d),
    }
    X, change = X * sizes[kind], rng.normal(size=(m, d)) * sizes[kind]
    if rng.random() < 0.3:
        # Three copies, of which the first keeps a label of its own. If that one moved with its
        # original, two huge slopes of a smooth fit would cancel, and leave only their rounding.
        X[-3:], change[-2:], labels[-2:] = X[:3], change[1:3], labels[1:3]
        change[-3] = change[0 if form.pair == "hinge" else -3]
    if form.has_intercept:
        X[:, -1], change[:, -1] = 1, 0
    change *= not form.is_sparse  # A sparse X is a constant to JAX.
    weights = rng.uniform(0.2, 3, m) if rng.random() < 0.3 else np.ones(m)
    omega = 10 ** rng.uniform(-3, 2)
    X, weights, omega, change = (np.float32(v).astype(float) for v in (X, weights, omega, change))
    return Task(X, labels, weights, float(omega), change, kind == "standard")
