"""The rate constants of A <-> B -> C from many starts, through an ODE solver. Needs diffrax."""

import sys
from pathlib import Path

import diffrax
import jax.numpy as jnp
import numpy as np

import gdjax


def amounts(t, forward, back, onward):
    """A and B at the times `t`, a column each."""

    def change(_, state, __):
        exchange = forward * state[0] - back * state[1]
        return jnp.array([-exchange, exchange - onward * state[1]])

    return diffrax.diffeqsolve(
        diffrax.ODETerm(change),
        diffrax.Tsit5(),
        0.0,
        t[-1],
        None,
        jnp.array([1.0, 0.0]),
        saveat=diffrax.SaveAt(ts=t),
        stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-10),
        throw=False,  # a start at which the solver gives up then fails alone
    ).ys


def measurements():
    """Synthetic, from the rates 0.8, 0.2 and 0.05."""
    t = np.linspace(0.5, 30, 30)
    rates, modes = np.linalg.eig([[-0.8, 0.2], [0.8, -0.25]])
    exact = (np.exp(np.outer(t, rates)) * np.linalg.solve(modes, [1, 0])) @ modes.T
    return t, exact + np.random.default_rng(0).normal(0, 0.01, exact.shape)


def main(folder):
    found = gdjax.fit(amounts, *measurements(), bounds=(1e-3, 10), starts=32)
    print(found)
    print(found.search)
    folder.mkdir(parents=True, exist_ok=True)
    found.plot().savefig(folder / "kinetics.png")
    return found


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "runs/kinetics"))
