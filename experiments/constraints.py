"""Mishra's bird, inside a disc and above a line."""

import sys
from pathlib import Path

import gdjax

BIRD = "sin(y)*exp((1 - cos(x))^2) + cos(x)*exp((1 - sin(y))^2) + (x - y)^2"
LIMITS = ["(x + 5)^2 + (y + 5)^2 <= 25", "x + y >= -9"]


def main(folder):
    result = gdjax.minimize(BIRD, bounds={"x": (-10, 0), "y": (-6.5, 0)}, constraints=LIMITS)
    print(result)
    folder.mkdir(parents=True, exist_ok=True)
    gdjax.figures.contours(result).savefig(folder / "constraints.png")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "runs/figures"))
