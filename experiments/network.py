"""A small neural network held in a pytree, trained by several optimizers at several rates."""

import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import gdjax

SIZES = [1, 16, 16, 1]


def initial_layers(generator):
    pairs = zip(SIZES, SIZES[1:], strict=False)
    return [{"w": generator.normal(0, n**-0.5, (n, m)), "b": np.zeros(m)} for n, m in pairs]


def predict(layers, x):
    for layer in layers[:-1]:
        x = jnp.tanh(x @ layer["w"] + layer["b"])
    return x @ layers[-1]["w"] + layers[-1]["b"]


def loss(layers, x, y):
    return jnp.mean((predict(layers, x) - y) ** 2)


def main(folder):
    generator = np.random.default_rng(0)
    x = generator.uniform(-3, 3, (128, 1))
    y = np.sin(2 * x) + generator.normal(0, 0.1, x.shape)
    swept = gdjax.sweep(
        loss,
        initial_layers(generator),
        args=(x, y),
        over={"method": ["gd", "momentum", "adam"], "learning_rate": np.geomspace(1e-3, 1, 7)},
        max_steps=1500,
        tol=0,  # training takes a fixed number of steps; it does not run to a minimum
    )
    print(swept)
    best = swept.result(swept.best)
    print("The best network's last layer has the bias", best.x[-1]["b"])
    folder.mkdir(parents=True, exist_ok=True)
    gdjax.write_report(swept, folder / "network.html")
    return swept


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "runs/network"))
