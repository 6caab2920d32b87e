"""One run's step, which the fused pool and the host loop share. It ends runs that go nowhere."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.methods.base import Method, Run, Stop
from gdjax.problem.objective import Expansion, Setup

USUAL_STEPS = 30
_MOST_REJECTED = 400  # in a row; a step that shrinks each time has underflowed by then


class Lane(NamedTuple):
    run: Run
    trials: Array  # evaluations; zero for a method that rejects no step
    rejected: Array  # trials since the last accepted step
    memory: object


class Ends(NamedTuple):
    """Where runs ended, in start order. A path has a row a kept step: x, then the cost."""

    x: np.ndarray
    cost: np.ndarray
    steps: np.ndarray
    status: np.ndarray
    trials: np.ndarray
    paths: np.ndarray  # of arrays; it has no entries unless steps are recorded

    @classmethod
    def blank(cls, count: int, size: int, dtype: np.dtype, record: int) -> "Ends":
        paths = np.empty(count if record else (count, 0), object)
        steps, trials = np.zeros((2, count), np.int32)
        cost, status = np.full(count, np.nan, dtype), np.full(count, Stop.RUNNING, np.int8)
        return cls(np.zeros((count, size), dtype), cost, steps, status, trials, paths)


def begin(method: Method, start: Array, setup: Setup) -> Lane:
    return Lane(Run.at(start), jnp.int32(0), jnp.int32(0), method.init(start, setup))


def step(method: Method, lane: Lane, found: Expansion, setup: Setup) -> Lane:
    """Tell the method what was `found` at its trial point. A run that has ended stays as it is."""
    run, memory = method.step(found, lane.run, lane.memory, setup)
    running = lane.run.status == Stop.RUNNING
    if not method.textbook:  # max_steps counts accepted steps, so alone it ends no loop
        rejected = jnp.where(run.steps > lane.run.steps, 0, lane.rejected + 1)
        spent = jnp.where(lane.trials >= setup.max_trials, Stop.MAX_STEPS, Stop.RUNNING)
        stop = jnp.where(rejected > _MOST_REJECTED, Stop.STALLED, spent).astype(jnp.int32)
        run = run._replace(status=jnp.where(run.status == Stop.RUNNING, stop, run.status))
        lane = lane._replace(rejected=rejected, trials=lane.trials + running)
    run = jax.tree.map(lambda new, old: jnp.where(running, new, old), run, lane.run)
    return lane._replace(run=run, memory=memory)
