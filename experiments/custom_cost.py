"""A cost written in Python. Run this file, or `gdjax run configs/custom_cost.yaml`."""

import jax.numpy as jnp

import gdjax


def energy(x, tilt=0.0):
    """A bead on a spring, on a tilted table with three dimples around the anchor."""
    spring = 4 * (x["stretch"] - 1) ** 2
    dimples = -jnp.cos(3 * x["angle"]) * jnp.exp(-((x["stretch"] - 1.3) ** 2))
    return spring + dimples + tilt * x["stretch"] * jnp.sin(x["angle"])


if __name__ == "__main__":
    box = {"angle": (-3.2, 3.2), "stretch": (0.2, 3)}
    print(gdjax.minimize(energy, args={"tilt": 0.3}, bounds=box))
