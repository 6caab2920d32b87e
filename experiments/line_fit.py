"""Example 4: a line, one step of gradient descent at a time."""

import sys
from pathlib import Path

import numpy as np

import gdjax
from gdjax import figures


def points():
    """The synthetic points in configs/data/line.csv. Only their moments set the figures."""
    generator = np.random.default_rng(0)
    x, noise = generator.uniform(-1, 1, 50), generator.normal(0, 1, 50)
    x = (x - x.mean()) / x.std()
    noise -= noise.mean() + x * np.mean(x * noise)
    x = -10.225050 + np.sqrt(150.462782) * x
    return x, 0.674 * x - 10.848 + np.sqrt(7.042) * noise / noise.std()


def main(folder):
    start = {"a": 0, "b": 0}
    line = gdjax.fit(
        "a*x + b", *points(), guess=start, method="gd", learning_rate=0.0025, record=True
    )
    mse = line.search.runs.path_cost[0]
    print(
        f"The MSE is {mse[0]:.2f} at the start, {mse[1]:.2f} after one step, {mse[-1]:.3f} at the"
        " end."
    )
    print(line)

    folder.mkdir(parents=True, exist_ok=True)
    figures.stages(line).savefig(folder / "stages.png")
    figures.animate(line).save(folder / "descent.gif")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "runs/figures"))
