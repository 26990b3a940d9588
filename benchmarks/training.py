"""The losses against optax's."""

import functools
import sys

import harness
import jax
import numpy as np
import optax

import radojax as rj

BATCH, SIZES = 128, (64, 256, 256, 10)


def softmax(key, scores, labels):
    return optax.softmax_cross_entropy_with_integer_labels(scores, labels).mean()


def step_with(loss):
    keys, adam = jax.random.split(jax.random.key(0), 6), optax.adam(1e-3)
    layers = [jax.random.normal(keys[i], SIZES[i : i + 2]) / SIZES[i] ** 0.5 for i in range(3)]
    X, y = (
        jax.random.normal(keys[3], (BATCH, SIZES[0])),
        jax.random.randint(keys[4], (BATCH,), 0, 10),
    )

    @jax.jit
    def update(layers, state, key, X, y):
        def objective(layers):
            hidden = functools.reduce(lambda x, layer: jax.nn.relu(x @ layer), layers[:-1], X)
            return loss(key, hidden @ layers[-1], y)

        changes, state = adam.update(jax.grad(objective)(layers), state)
        return optax.apply_updates(layers, changes), state

    return functools.partial(update, layers, adam.init(layers), keys[5], X, y)


def step():
    rival = harness.Rival("optax's softmax loss", step_with(softmax))
    name = f"training step with `multiclass_loss`, batch {BATCH}"
    return harness.compare(
        name, step_with(lambda _, *batch: rj.multiclass_loss(*batch).mean()), rival
    )


LOSSES = {
    "softmax": ("multiclass_loss", rj.LOG_EXP, optax.softmax_cross_entropy_with_integer_labels),
    "K-class hinge": ("multiclass_loss", rj.HINGE_MAX, optax.losses.multiclass_hinge_loss),
    "sigmoid": ("binary_loss", rj.LOG_EXP, optax.sigmoid_binary_cross_entropy),
    "hinge": ("binary_loss", rj.HINGE_MAX, optax.hinge_loss),
}


def losses(name, m=4096, count=1000):
    (ours, pair, theirs), key = LOSSES[name], jax.random.key(0)
    scores, labels = jax.random.normal(key, (m, count)), jax.random.randint(key, (m,), 0, count)
    if ours == "binary_loss":
        labels = jax.nn.one_hot(labels, count, dtype=int)
        labels = 2 * labels - 1 if pair is rj.HINGE_MAX else labels

    def with_gradient(loss):
        return functools.partial(
            jax.jit(jax.value_and_grad(lambda *a: loss(*a).mean())), scores, labels
        )

    work, peer = map(with_gradient, (functools.partial(getattr(rj, ours), pair=pair), theirs))
    np.testing.assert_allclose(work()[0], peer()[0], rtol=1e-4)
    label = f"{name} loss and its gradient, {m:,} × {count:,}"
    return harness.compare(label, work, harness.Rival("optax", peer), first=())


def draw_sampling_error(path):
    """The relative error of the square loss's gradient, for ten classes."""
    import matplotlib.pyplot as plt

    ax, counts = plt.subplots(figsize=(5.5, 3.2), layout="constrained")[1], 4 ** np.arange(2, 7)
    gradient = jax.grad(rj.batch_loss, 1)
    for m, colour in zip((64, 256, 1024, 4096), ("C0", "C1", "C2", "C3"), strict=True):
        key = jax.random.key(m)
        batch = key, jax.random.normal(key, (m, 10)), jax.random.randint(key, (m,), 0, 10)
        exact = gradient(*batch)
        for method, style in (("hadamard", "o-"), ("iid", ":")):
            found = np.array([gradient(*batch, n=int(n), method=method) for n in counts])
            errors = np.linalg.norm(found - exact, axis=(1, 2)) / np.linalg.norm(exact)
            label = f"batch of {m:,}" if method == "hadamard" else None
            ax.semilogx(counts, errors, style, color=colour, label=label, base=2)
    ax.set(xlabel="rados, n (solid: Hadamard; dotted: independent)", ylabel="relative error")
    ax.set_yscale("symlog", linthresh=0.1)
    ax.legend()
    ax.figure.savefig(path, dpi=110)


CASES = [(step,), *[(losses, name) for name in LOSSES]]

if __name__ == "__main__":
    if sys.argv[1:] == ["--figure"]:
        draw_sampling_error(harness.ROOT / "docs/figures/batch-loss.png")
    else:
        harness.run(CASES)
