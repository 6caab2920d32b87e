"""The compiled loop: a pool of lanes, stepped in bursts and refilled with new starts.

A lane holds one run. After each burst the lanes' results are written out, and those that have
ended take the next starts, so no lane waits long for a slow neighbour and memory does not grow
with the number of starts.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gdjax.engine.batching import each_lane
from gdjax.methods.base import Method, Run, Stop
from gdjax.problem.cells import Sharing

_MOST_REJECTED = 400
_LONGEST_BURST = 64


class Lane(NamedTuple):
    run: Run
    memory: Any
    unit: Array
    own: list[Array]
    slot: Array  # the run's row in the chunk; past its end for an idle lane
    rejected: Array  # trials since the last accepted step
    trials: Array  # in all


class Carry(NamedTuple):
    lanes: Lane
    loaded: Array  # how many starts have been handed out
    ends: Array  # a row a run: x, cost, steps, status, trials
    path: Array  # (run, kept step, x and cost)


@dataclass(frozen=True)
class Pool:
    """All that shapes the compiled loop."""

    method: Method
    objective: Any
    sharing: Sharing
    lanes: int
    capacity: int  # runs in a chunk
    path_length: int

    def _load(self, slot: Array, starts: Array, shared: list[Any], own: list[Any]) -> Lane:
        start, unit = jnp.split(starts[slot], 2)
        own = [table[slot] for table in own]
        setup = self.sharing.join(shared, own)._replace(unit=unit)
        zero = jnp.int32(0)
        return Lane(Run.at(start), self.method.init(start, setup), unit, own, slot, zero, zero)

    def _step(self, lane: Lane, shared: list[Any]) -> Lane:
        setup = self.sharing.join(shared, lane.own)._replace(unit=lane.unit)
        run, memory = self.method.step(self.objective, lane.run, lane.memory, setup)
        running = lane.run.status == Stop.RUNNING
        if not self.method.textbook:  # max_steps counts accepted steps, so alone it ends no loop
            rejected = jnp.where(run.steps > lane.run.steps, 0, lane.rejected + 1)
            spent = jnp.where(lane.trials >= setup.max_trials, Stop.MAX_STEPS, Stop.RUNNING)
            stop = jnp.where(rejected > _MOST_REJECTED, Stop.STALLED, spent).astype(jnp.int32)
            run = run._replace(status=jnp.where(run.status == Stop.RUNNING, stop, run.status))
            lane = lane._replace(rejected=rejected, trials=lane.trials + running)
        run = jax.tree.map(lambda new, old: jnp.where(running, new, old), run, lane.run)
        return lane._replace(run=run, memory=memory)

    def _refill(self, carry: Carry, count: Array, *tables: Any) -> Carry:
        idle = carry.lanes.run.status != Stop.RUNNING
        order = jnp.cumsum(idle, dtype=jnp.int32).reshape(idle.shape)

        def refill(lane: Lane, slot: Array) -> Lane:
            # With no start left, a lane idles at the last one: any other point may be off limits.
            new = self._load(jnp.minimum(slot, count - 1), *tables)
            new = new._replace(
                run=new.run._replace(status=jnp.where(slot < count, new.run.status, 0)),
                slot=jnp.where(slot < count, slot, self.capacity),
            )
            ended = lane.run.status != Stop.RUNNING
            return jax.tree.map(lambda a, b: jnp.where(ended, a, b), new, lane)

        lanes = each_lane(refill, self.lanes, carry.lanes, carry.loaded + order - 1)
        return carry._replace(lanes=lanes, loaded=jnp.minimum(carry.loaded + order.max(), count))

    def _rows(self, lanes: Lane, *columns: Array) -> Array:
        x = lanes.run.x
        return jnp.concatenate([x, jnp.stack([column.astype(x.dtype) for column in columns])]).T

    def blank(self, starts: Array, shared: list[Any], own: list[Any]) -> Carry:
        """A carry whose lanes are all idle. Only its shapes matter: it is all zeros."""
        slots = jnp.zeros((self.lanes,) * (self.lanes > 1), jnp.int32)
        lanes = each_lane(lambda slot: self._load(slot, starts, shared, own), self.lanes, slots)
        size = self.objective.size
        return Carry(
            lanes,
            jnp.int32(0),
            jnp.zeros((self.capacity, size + 4), starts.dtype),
            jnp.zeros((self.capacity, self.path_length, size + 1), starts.dtype),
        )

    def advance(
        self, carry: Carry, counts: Array, starts: Array, shared: list[Any], own: list[Any]
    ) -> tuple[Carry, Array]:
        """Step until the chunk is done or the fuel is spent; give the fuel and the runs left.

        `counts` holds the runs in the chunk, the steps of fuel, and the steps between records.
        """
        count, fuel, every = counts

        def running(carry: Carry) -> Array:
            return carry.lanes.run.status == Stop.RUNNING

        def step(state: tuple[Carry, Array]) -> tuple[Carry, Array]:
            carry, used = state
            lanes = each_lane(lambda lane: self._step(lane, shared), self.lanes, carry.lanes)
            path = carry.path
            if self.path_length:
                steps = lanes.run.steps
                kept = jnp.where(steps % every == 0, steps // every, self.path_length)
                path = path.at[lanes.slot, kept].set(self._rows(lanes, lanes.run.cost), mode="drop")
            return carry._replace(lanes=lanes, path=path), used + 1

        def burst(state: tuple[Carry, Array]) -> tuple[Carry, Array]:
            carry, used = state
            carry = self._refill(carry, count, starts, shared, own)
            if self.lanes == 1:
                carry, used = jax.lax.while_loop(
                    lambda state: running(state[0]) & (state[1] < fuel), step, (carry, used)
                )
            else:
                # A refill costs as much as several cheap steps, so long runs get fewer.
                length = jnp.sum(carry.lanes.run.steps // 4, dtype=jnp.int32) // self.lanes
                shortest = 4 if self.lanes > 64 else 2  # a narrow pool has costly steps
                until = jnp.minimum(used + jnp.clip(length, shortest, _LONGEST_BURST), fuel)
                carry, used = jax.lax.while_loop(lambda s: s[1] < until, step, (carry, used))
            run = carry.lanes.run
            rows = self._rows(carry.lanes, run.cost, run.steps, run.status, carry.lanes.trials)
            return carry._replace(ends=carry.ends.at[carry.lanes.slot].set(rows, mode="drop")), used

        def left(carry: Carry) -> Array:
            return count - carry.loaded + jnp.sum(running(carry), dtype=jnp.int32)

        carry, used = jax.lax.while_loop(
            lambda state: (left(state[0]) > 0) & (state[1] < fuel), burst, (carry, jnp.int32(0))
        )
        return carry, jnp.stack([used, left(carry)])
