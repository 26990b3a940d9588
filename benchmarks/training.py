"""One Adam step of a small network on 8 × 8 images, with `batch_loss` and with optax's loss."""

import functools

import harness
import jax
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


CASES = [(step,)]

if __name__ == "__main__":
    harness.run(CASES)
