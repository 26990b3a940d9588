"""`batch_loss` against optax's losses, and fits inside `grad` against unrolled Newton steps."""

import functools
import sys

import harness
import jax
import jax.numpy as jnp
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
    name = f"training step with `batch_loss`, batch {BATCH}"
    return harness.compare(name, step_with(rj.batch_loss), rival)


def large_batch(m=4096, count=1000):
    key = jax.random.key(0)
    scores, labels = jax.random.normal(key, (m, count)), jax.random.randint(key, (m,), 0, count)

    def theirs(scores, labels):
        targets = jax.nn.one_hot(labels, count)
        return optax.sigmoid_binary_cross_entropy(scores, targets).sum(1).mean()

    losses = functools.partial(rj.batch_loss, None, pair=rj.LOG_EXP), theirs
    ours, peer = (functools.partial(jax.jit(jax.value_and_grad(f)), scores, labels) for f in losses)
    np.testing.assert_allclose(ours()[1], peer()[1], atol=1e-9)
    name = f"logistic `batch_loss` and its gradient, {m:,} × {count:,}"
    return harness.compare(name, ours, harness.Rival("optax's sigmoid loss", peer), first=())


def meta_gradient(tasks=32, ways=5, shots=5, d=256):
    """The rival takes the fewest Newton steps that bring its gradient within 1% of the limit's."""
    labels, keys = jnp.repeat(jnp.arange(ways), shots), jax.random.split(jax.random.key(0))
    features = jax.random.normal(keys[0], (tasks, 2, ways * shots, d)) / 4
    features += jax.random.normal(keys[1], (tasks, 1, ways, d))[:, :, labels] / 8

    def loss(theta, X):
        return optax.softmax_cross_entropy_with_integer_labels(X @ theta.T, labels).sum()

    def ours(X):
        return rj.fit_multinomial(X, labels, ways, regularizer=rj.Ridge(0.5)).theta

    def in_the_rows_span(X, steps):
        basis = jnp.linalg.qr(X.T)[0]
        return unrolled(X @ basis, steps) @ basis.T

    def unrolled(X, steps):
        d = X.shape[1]

        def step(theta, _):
            p = jax.nn.softmax(X @ theta.T)
            classes = p[:, :, None] * (jnp.eye(ways)[None] - p[:, None])
            hessian = jnp.einsum("ikl,ia,ib->kalb", classes, X, X).reshape(ways * d, -1)
            gradient = (jax.grad(loss)(theta, X) + theta).ravel()
            change = jax.scipy.linalg.solve(hessian + jnp.eye(ways * d), gradient, assume_a="pos")
            return theta - change.reshape(ways, d), None

        return jax.lax.scan(step, jnp.zeros((ways, d)), None, steps)[0]

    def gradient(head, features=features):
        outer = jax.vmap(lambda task: loss(head(task[0]), task[1]))
        return functools.partial(jax.jit(jax.grad(lambda f: outer(f).mean())), features)

    first = harness.first_call(work := gradient(ours))
    limit = work()[:1] * tasks
    for steps in range(2, 10):
        found = gradient(head := functools.partial(in_the_rows_span, steps=steps), features[:1])()
        if jnp.linalg.norm(found - limit) < 0.01 * jnp.linalg.norm(limit):
            break
    plain = gradient(functools.partial(unrolled, steps=steps))
    rivals = [harness.Rival(f"{steps} unrolled Newton steps in plain JAX", plain)]
    rivals.append(harness.Rival("those steps in the span of the 25 rows", gradient(head)))
    name = f"meta-gradient of {tasks} tasks, {ways}-way {shots}-shot, {d} features"
    return harness.compare(name, work, *rivals, first=first, least=2)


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


CASES = [(step,), (large_batch,), (meta_gradient,)]

if __name__ == "__main__":
    if sys.argv[1:] == ["--figure"]:
        draw_sampling_error(harness.ROOT / "docs/figures/batch-loss.png")
    else:
        harness.run(CASES)
