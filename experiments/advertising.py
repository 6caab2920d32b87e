"""Example 2: sales against TV and radio spending, exactly and by the classroom descent.

Usage: python experiments/advertising.py [FOLDER [TABLE]]
"""

import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd

import gdjax
from gdjax import figures

PUBLISHED = "https://www.statlearning.com/s/Advertising.csv"


def standardized(table):
    features = table[["TV", "radio"]].to_numpy()
    return (features - features.mean(axis=0)) / features.std(axis=0)


def classroom_run(table):
    features, sales = standardized(table), table["sales"].to_numpy()

    def half_mse(slopes):
        return jnp.mean((features @ jnp.array([slopes["TV"], slopes["radio"]]) - sales) ** 2) / 2

    start = {"TV": -40, "radio": -40}
    return gdjax.minimize(
        half_mse, start, method="gd", learning_rate=0.1, max_steps=200, step_tol=1e-3, record=True
    )


def condition_number(features):
    """Of the Hessian of the MSE, in the intercept and the slopes."""
    design = np.column_stack([np.ones(len(features)), features])
    return np.linalg.cond(design.T @ design)


def main(folder, source):
    table = pd.read_csv(source)
    exact = gdjax.fit("linear", ["TV", "radio"], "sales", data=table, standardize=True)
    print(exact)

    run = classroom_run(table)
    steps = run.runs.steps[0]
    for step in range(10, steps + 1, 10):  # step 10 begins from the point after 9 steps
        print(f"step {step:3}: MSE {2 * run.runs.path_cost[0, step - 1]:.4f}")
    print(
        f"Stopped at step {steps}, at",
        {name: round(float(x[0]), 4) for name, x in run.runs.x.items()},
    )
    error = max(abs(run.runs.x[name][0] - run.x[name]) for name in run.x)
    grid = (80 / (2 * error)) ** 3
    print(
        f"A grid over (a, b, c) in [-40, 40], as accurate ({error:.3f}), takes {grid:.1e}"
        " evaluations."
    )
    raw = condition_number(table[["TV", "radio"]])
    scaled = condition_number(standardized(table))
    print(f"The Hessian's condition number is {scaled:.1f} standardized, against {raw:,.0f}.")

    folder.mkdir(parents=True, exist_ok=True)
    figures.plane(exact).savefig(folder / "plane.png")
    figures.surface(run).savefig(folder / "surface.png")
    figures.contours(run, every=10).savefig(folder / "contours.png")


if __name__ == "__main__":
    main(
        Path(sys.argv[1] if sys.argv[1:] else "runs/figures"),
        sys.argv[2] if sys.argv[2:] else PUBLISHED,
    )
