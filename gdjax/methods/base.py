"""What every method has in common: a run's state, how it can end, and the stopping scale."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar, Generic, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.problem.bounds import OPEN
from gdjax.problem.objective import Expansion, Need, Setup

Memory = TypeVar("Memory")
Numbers = TypeVar("Numbers", np.ndarray, Array)
COST_ROUNDING = 64  # last bits by which a sum of many terms may be off


class Stop(IntEnum):
    """Why a run ended. The first seven are the statuses that users see."""

    CONVERGED = 0
    SADDLE = 1
    STALLED = 2
    MAX_STEPS = 3
    DIVERGED = 4
    NON_FINITE = 5
    INFEASIBLE = 6
    NO_GRADIENT = 7  # the cost is finite and its derivative is not: rerun on differences
    RUNNING = 8


STATUSES = tuple(stop.name.lower() for stop in Stop if stop < Stop.NO_GRADIENT)


class Run(NamedTuple):
    """The part of a run's state that the engine reads, and freezes once the run has ended."""

    x: Array  # the last accepted point
    cost: Array
    trial: Array  # the point to evaluate next, always inside the bounds
    steps: Array  # accepted steps; -1 until the start has been evaluated
    status: Array

    @classmethod
    def at(cls, start: Array) -> "Run":
        cost = jnp.full((), jnp.nan, start.dtype)
        return cls(start, cost, start, jnp.int32(-1), jnp.int32(Stop.RUNNING))


@dataclass(frozen=True)
class Method(ABC, Generic[Memory]):
    """Ask and tell: a method names what it `needs` at `run.trial`, and `step` is given that.

    A line search or a rejected step is state, never an inner loop: in a batch, an inner loop
    would make every run wait for the slowest.
    """

    bounded: bool

    needs: ClassVar[Need]
    textbook: ClassVar[bool] = False  # its end points are reported as they are, never improved
    floor: ClassVar[float] = 1e-6  # see `resolution`
    usual_trials: ClassVar[int] = 100  # of a run, to size the first round of a search

    @abstractmethod
    def init(self, start: Array, setup: Setup) -> Memory:
        """The method's memory at a run's start."""

    @abstractmethod
    def step(self, found: Expansion, run: Run, memory: Memory, setup: Setup) -> tuple[Run, Memory]:
        """Take in what was `found` at the trial point, and choose the next."""

    def default_max_steps(self, size: int) -> int:
        return min(1000 + 200 * size, 15_000)

    def state_size(self, size: int) -> int:
        """About how many numbers a step touches, apart from the objective's."""
        return size * size

    def work(self, size: int) -> int:
        """About how many operations a step takes, likewise."""
        return 4 * self.state_size(size)

    def project(self, x: Array, setup: Setup) -> Array:
        return jnp.clip(x, setup.low, setup.high) if self.bounded else x

    def free(self, x: Array, gradient: Array, setup: Setup) -> Array:
        """The parameters that no bound holds back."""
        if not self.bounded:
            return jnp.ones(x.shape, bool)
        near = 1e-2 * default_tol(x.dtype) * resolution(x, setup.unit, self.floor)
        held_low = (x - setup.low <= near) & ~(gradient < 0)
        held_high = (setup.high - x <= near) & ~(gradient > 0)
        return ~(held_low | held_high | (setup.low == setup.high))

    def meets_tolerance(self, taken: Array, small: Array, setup: Setup) -> Array:
        """The method's own test, `small`, or the classroom rule on the step just `taken`."""
        return small if setup.step_tol is None else jnp.sum(jnp.abs(taken)) < setup.step_tol


def default_tol(dtype: np.dtype) -> float:
    """About the root of the precision, which is how finely a cost can place its minimum."""
    return 1e-8 if dtype == np.float64 else 1e-4


def resolution(x: Numbers, unit: Numbers | float, floor: float) -> Numbers:
    """The size against which a change of each parameter counts as small.

    It is the parameter's unit, or its own magnitude where that is less: a box of [0, 1e10] says
    nothing about a minimum at 0.3. Near zero it does not fall below `floor` units.
    """
    xp = np if isinstance(x, np.ndarray) else jnp
    return xp.minimum(unit, xp.abs(x) + floor * unit)


def runaway(x: Array, setup: Setup) -> Array:
    """Whether `x` is so far out that no mistaken unit explains it."""
    far = jnp.abs(x) / (1e50 if x.dtype == np.float64 else 1e15) > setup.unit
    return jnp.any(far & is_open(setup.low, setup.high) & (setup.unit > 0))


def is_open(low: Numbers, high: Numbers) -> Numbers:
    """Whether a parameter has no limit on some side. A bound near the largest float is none."""
    return high - low > (OPEN if high.dtype == np.float64 else 1e38)


def first_true(*cases: tuple[Array, Stop]) -> Array:
    """The status of the first case that holds; RUNNING if none does."""
    status = jnp.int32(Stop.RUNNING)
    for condition, stop in reversed(cases):
        status = jnp.where(condition, jnp.int32(stop), status)
    return status
