"""Constrained problems with published answers."""

import re
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Task(NamedTuple):
    """Constraints are zero, or at least zero. Either function may be None."""

    name: str
    cost: Callable
    equal: Callable | None
    above: Callable | None
    bounds: np.ndarray  # a (low, high) for each parameter
    start: np.ndarray | None = None
    best: float | None = None

    @property
    def constraints(self):
        kinds = {"eq": self.equal, "ineq": self.above}
        return [{"type": kind, "fun": fun} for kind, fun in kinds.items() if fun]


def _mixture(x):
    """Problem 105. sif2jax loops over its 235 values, which no solver compiles in ten minutes."""
    values = np.array([95, *range(105, 225, 5), *range(230, 255, 5)])
    counts = "1 1 4 4 15 15 15 13 21 12 17 4 20 8 17 8 6 6 7 4 3 3 8 1 6 5 1 7 1 2"
    shares = jnp.append(x[:2], 1 - x[0] - x[1])
    density = jax.scipy.stats.norm.pdf(values[:, None], x[2:5], x[5:]) @ shares
    return -jnp.log(density) @ np.array(counts.split(), float)


def _task(problem):
    def part(at):
        if not jax.tree.leaves(rows := problem.constraint(problem.y0)[at]) or not np.size(rows):
            return None
        return lambda x: jnp.concatenate(list(map(jnp.ravel, jax.tree.leaves(both(x)[at]))))

    both, start = problem.constraint, np.asarray(problem.y0, float)
    bounds = np.broadcast_arrays(*(problem.bounds or (-np.inf, np.inf)), start)[:2]
    start = np.clip(start, *bounds)

    def cost(x):
        return problem.objective(x, problem.args)

    if problem.name == "HS105":
        assert np.isclose(_mixture(start), cost(start), rtol=1e-13)
        cost = _mixture
    return Task(problem.name, cost, part(0), part(1), np.transpose(bounds).astype(float), start)


def hock_schittkowski():
    """Hock and Schittkowski (1981), as the package sif2jax has them."""
    import sif2jax

    every = (*sif2jax.constrained_minimisation_problems, *sif2jax.constrained_quadratic_problems)
    named = {one.name: one for one in every if re.fullmatch(r"HS\d+", one.name)}
    return [_task(named[name]) for name in sorted(named, key=lambda name: int(name[2:]))]


def _spring_limits(x):
    wire, coil, turns = x
    stress = (4 * coil**2 - wire * coil) / (12566 * (coil * wire**3 - wire**4))
    deflection, surge = coil**3 * turns / (71785 * wire**4), 140.45 * wire / (coil**2 * turns)
    shear = stress + 1 / (5108 * wire**2)
    return jnp.array([deflection - 1, 1 - shear, surge - 1, 1.5 - wire - coil])


def _vessel_cost(x):
    shell, head, radius, length = x
    welds = 3.1661 * shell**2 * length + 19.84 * shell**2 * radius
    return 0.6224 * shell * radius * length + 1.7781 * head * radius**2 + welds


def _vessel_limits(x):
    shell, head, radius, length = x
    volume = jnp.pi * radius**2 * (length + 4 / 3 * radius)
    return jnp.array([shell - 0.0193 * radius, head - 0.00954 * radius, volume - 1_296_000])


def _beam_limits(x):
    weld, seam, height, width = x
    load, span, young, shear = 6000, 14, 30e6, 12e6
    arm = jnp.hypot(seam / 2, (weld + height) / 2)
    polar = 8**0.5 * weld * seam * (seam**2 / 12 + (weld + height) ** 2 / 4)
    direct, twist = load / (2**0.5 * weld * seam), load * (span + seam / 2) * arm / polar
    tau = jnp.sqrt(direct**2 + direct * twist * seam / arm + twist**2)
    sigma = 6 * load * span / (width * height**2)
    sag = 4 * load * span**3 / (young * height**3 * width)
    buckling = 4.013 * young * height * width**3 / 6 / span**2
    buckling *= 1 - height / (2 * span) * (young / (4 * shear)) ** 0.5
    return jnp.array([13600 - tau, 30000 - sigma, width - weld, 0.25 - sag, buckling - load])


# Arora's spring (1989), Sandgren's vessel with plates of any thickness (1990), and the welded beam
# as Coello (2000) states it.
DESIGNS = [
    Task(
        "spring",
        lambda x: (x[2] + 2) * x[1] * x[0] ** 2,
        None,
        _spring_limits,
        np.array([(0.05, 2), (0.25, 1.3), (2, 15)]),
        best=0.01266523,
    ),
    Task(
        "pressure vessel",
        _vessel_cost,
        None,
        _vessel_limits,
        np.array([(0, 99), (0, 99), (10, 200), (10, 200)], float),
        best=5885.3328,
    ),
    Task(
        "welded beam",
        lambda x: 1.10471 * x[0] ** 2 * x[1] + 0.04811 * x[2] * x[3] * (14 + x[1]),
        None,
        _beam_limits,
        np.array([(0.125, 2), (0.1, 10), (0.1, 10), (0.1, 2)]),
        best=1.724852,
    ),
]

PROBLEM_71 = Task(
    "HS71",
    lambda x: x[0] * x[3] * (x[0] + x[1] + x[2]) + x[2],
    lambda x: jnp.sum(x**2, keepdims=True) - 40,
    lambda x: (x[0] * x[1] * x[2] * x[3] - 25)[None],
    np.array([(1.0, 5.0)] * 4),
    best=17.01401729,
)
