"""Example 3: a line underfits a parabola, and a high degree overfits it."""

import sys
from pathlib import Path

import numpy as np

import gdjax
from gdjax import figures


def points():
    """The synthetic points in configs/data/parabola.csv."""
    generator = np.random.default_rng(0)
    x = 10 * generator.normal(0, 1, 70)
    return x, -10 * x**2 + generator.normal(-100, 100, 70)


def main(folder):
    comparison = gdjax.compare("polynomial", *points(), degrees=range(1, 13))
    print(comparison)

    folder.mkdir(parents=True, exist_ok=True)
    figures.fits_together(comparison).savefig(folder / "line_and_parabola.png")
    figures.fits_side_by_side(comparison).savefig(folder / "under_and_over.png")
    figures.errors_by_model(comparison).savefig(folder / "errors_by_degree.png")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "runs/figures"))
