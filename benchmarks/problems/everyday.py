"""Costs and models of every size, on which no default of gdjax was chosen."""

import jax
import jax.numpy as jnp
import numpy as np


def ripples(x):
    return jnp.sum(jnp.sin(x) + jnp.sin(10 * x / 3) + x**2 / 20)


def three_humps(x, tilt=0.0):
    u, v = x[0], x[1]
    return 2 * u**2 - 1.05 * u**4 + u**6 / 6 + u * v + v**2 + tilt * u


def chain(x):
    """Double wells in a row, joined by springs."""
    return jnp.sum((x**2 - 1) ** 2) + 2 * jnp.sum(jnp.diff(x) ** 2) + 0.1 * jnp.sum(x)


def charges(x):
    """Repelling charges in a harmonic trap, in the plane; the trap is not round."""
    points = x.reshape(-1, 2)
    squared = jnp.sum((points[:, None] - points) ** 2, axis=-1) + 0.01
    return jnp.sum(squared**-0.5) / 2 + jnp.sum(points**2 * jnp.array([1.0, 1.3]))


def classifier(rows, size):
    """Logistic regression with a ridge, on correlated features."""
    generator = np.random.default_rng(0)
    features = generator.normal(size=(rows, size)) + generator.normal(size=(rows, 1)) / 3
    signs = np.sign(features @ generator.normal(size=size) + generator.normal(size=rows))
    return lambda w: jnp.sum(jax.nn.softplus(-signs * (features @ w))) + jnp.sum(w**2)


def membrane(size):
    """A stiffening square membrane on a soft bed, under an uneven load."""
    side = round(size**0.5)
    load = np.random.default_rng(0).normal(1, 1, (side, side))

    def energy(x):
        z = x.reshape(side, side)
        bending = jnp.sum(jnp.diff(z, axis=0) ** 2) + jnp.sum(jnp.diff(z, axis=1) ** 2)
        return bending + jnp.sum(0.05 * z**2 + z**4 / 40 - load * z)

    return energy


def hill(x, top, half, power, xp=jnp):
    return top / (1 + xp.exp(power * xp.log(half / x)))


def ringing(x, size, rate, angular, phase, level, xp=jnp):
    return size * xp.exp(-rate * x) * xp.cos(angular * x + phase) + level


def lines(x, *values, xp=jnp):
    """Lorentzians, each a height, a centre and a width."""
    return sum(h / (1 + ((x - m) / w) ** 2) for h, m, w in zip(*[iter(values)] * 3, strict=True))


def recovery(x, level, depth, time, xp=jnp):
    return level - depth * xp.exp(-x / time)


TRUTH = {
    hill: [4.0, 2.5, 1.8],
    ringing: [3.0, 0.3, 2.2, 0.6, 1.0],
    lines: [value for at in range(6) for value in (2 + at % 3, 1.2 + 1.5 * at, 0.2 + at / 40)],
    recovery: [5.0, 8.0, 2.0],
}


def measured(model, rows, sets=()):
    """x, noisy y and a guess a few percent off; `sets` is the leading shape of y and the guess."""
    generator, truth = np.random.default_rng(0), np.array(TRUTH[model])
    x = np.linspace(0.2, 10, rows)
    y = model(x, *truth, xp=np) + generator.normal(0, 0.1, (*sets, rows))
    spread = 0.01 if model is lines else 0.1
    return x, y, truth * generator.uniform(1 - spread, 1 + spread, (*sets, len(truth)))
