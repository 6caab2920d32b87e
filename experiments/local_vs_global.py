"""Example 1: where gradient descent ends depends on its start and on its rate."""

import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import gdjax
from gdjax import figures


def f(x):
    return 2 * x**2 * jnp.cos(x) - 5 * x


def main(folder):
    two = gdjax.minimize(
        f, starts=[-1, -2], bounds=(-5, 5), method="gd", learning_rate=0.05, record=True
    )
    print("From -1:", two.runs.path[0, :3].round(4), "...", two.runs.path[0, 20].round(4))
    print("The two runs end at", two.runs.x.round(6))
    many = gdjax.minimize(f, bounds=(-5, 5))
    print(many)
    rates = {"learning_rate": np.geomspace(1e-3, 0.3, 64)}
    swept = gdjax.sweep(f, over=rates, bounds=(-5, 5), starts=512, method="gd", max_steps=2000)

    folder.mkdir(parents=True, exist_ok=True)
    figures.curve(two).savefig(folder / "curve.png")
    figures.cost_by_step(two).savefig(folder / "cost_by_step.png")
    figures.basins(many).savefig(folder / "basins.png")
    figures.outcomes(swept).savefig(folder / "rates.png")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "runs/figures"))
