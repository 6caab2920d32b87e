"""The fused loop: a pool of lanes, stepped in bursts and refilled with new starts.

A lane holds one run. After each burst the lanes' results are written out, and those that have
ended take the next starts, so no lane waits long for a slow neighbour and memory does not grow
with the number of starts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gdjax.engine import lane
from gdjax.engine.batching import each_lane
from gdjax.engine.lane import Lane
from gdjax.methods.base import Method, Stop
from gdjax.problem.cells import Sharing
from gdjax.problem.objective import Objective

_LONGEST_BURST = 64  # steps; a refill is then a small part of the work


class Slot(NamedTuple):
    lane: Lane
    unit: Array
    own: list[Array]
    row: Array  # the run's, in the chunk; past its end for an idle lane


class Carry(NamedTuple):
    slots: Slot
    loaded: Array  # how many starts have been handed out
    ends: Array  # a row a run: x, cost, steps, status, trials
    path: Array  # (run, kept step, x and cost)


def _rows(x: Array, *columns: Array) -> Array:
    return jnp.concatenate([x, jnp.stack([column.astype(x.dtype) for column in columns])]).T


@dataclass(frozen=True)
class Pool:
    """All that shapes the compiled loop."""

    method: Method
    objective: Objective
    sharing: Sharing
    lanes: int
    capacity: int  # runs in a chunk
    path_length: int

    def _load(self, row: Array, starts: Array, shared: list[Array], own: list[Array]) -> Slot:
        start, unit = jnp.split(starts[row], 2)
        own = [table[row] for table in own]
        setup = self.sharing.join(shared, own, unit)
        return Slot(lane.begin(self.method, start, setup), unit, own, row)

    def _step(self, slot: Slot, shared: list[Array]) -> Slot:
        run = slot.lane.run
        setup = self.sharing.join(shared, slot.own, slot.unit)._replace(step=run.steps + 1)
        found = self.method.needs(self.objective, run.trial, setup)
        return slot._replace(lane=lane.step(self.method, slot.lane, found, setup))

    def _refill(self, carry: Carry, count: Array, load: Callable[[Array], Slot]) -> Carry:
        idle = carry.slots.lane.run.status != Stop.RUNNING
        order = jnp.cumsum(idle, dtype=jnp.int32).reshape(idle.shape)

        def refill(slot: Slot, row: Array) -> Slot:
            # With no start left, a lane idles at the last one: any other point may be off limits.
            new = load(jnp.minimum(row, count - 1))
            run = new.lane.run._replace(status=jnp.where(row < count, new.lane.run.status, 0))
            row = jnp.where(row < count, row, self.capacity)
            new = new._replace(lane=new.lane._replace(run=run), row=row)
            ended = slot.lane.run.status != Stop.RUNNING
            return jax.tree.map(lambda a, b: jnp.where(ended, a, b), new, slot)

        slots = each_lane(refill, self.lanes, carry.slots, carry.loaded + order - 1)
        return carry._replace(slots=slots, loaded=jnp.minimum(carry.loaded + order.max(), count))

    def blank(self, starts: Array, shared: list[Array], own: list[Array]) -> Carry:
        """A carry whose lanes are all idle. Only its shapes matter: it is all zeros."""
        rows = jnp.zeros((self.lanes,) * (self.lanes > 1), jnp.int32)
        size = self.objective.size
        slots = each_lane(lambda row: self._load(row, starts, shared, own), self.lanes, rows)
        path = jnp.zeros((self.capacity, self.path_length, size + 1), starts.dtype)
        return Carry(slots, jnp.int32(0), jnp.zeros((self.capacity, size + 4), starts.dtype), path)

    def advance(
        self, carry: Carry, counts: Array, starts: Array, shared: list[Array], own: list[Array]
    ) -> tuple[Carry, Array]:
        """Step until the chunk is done or the fuel is spent; give the fuel and the runs left.

        `counts` holds the runs in the chunk, the steps of fuel, and the steps between records.
        """
        count, fuel, every = counts

        def running(carry: Carry) -> Array:
            return carry.slots.lane.run.status == Stop.RUNNING

        def step(state: tuple[Carry, Array]) -> tuple[Carry, Array]:
            carry, used = state
            slots = each_lane(lambda slot: self._step(slot, shared), self.lanes, carry.slots)
            path, run = carry.path, slots.lane.run
            if self.path_length:
                kept = jnp.where(run.steps % every == 0, run.steps // every, self.path_length)
                path = path.at[slots.row, kept].set(_rows(run.x, run.cost), mode="drop")
            return carry._replace(slots=slots, path=path), used + 1

        def burst(state: tuple[Carry, Array]) -> tuple[Carry, Array]:
            carry, used = state
            carry = self._refill(carry, count, lambda row: self._load(row, starts, shared, own))
            if self.lanes == 1:
                state = lax.while_loop(lambda s: running(s[0]) & (s[1] < fuel), step, (carry, used))
            else:
                # A refill costs as much as several cheap steps, so long runs get fewer.
                length = jnp.sum(carry.slots.lane.run.steps // 4, dtype=jnp.int32) // self.lanes
                shortest = 4 if self.lanes > 64 else 2  # a narrow pool has costly steps
                until = jnp.minimum(used + jnp.clip(length, shortest, _LONGEST_BURST), fuel)
                state = lax.while_loop(lambda s: s[1] < until, step, (carry, used))
            (carry, used), (run, trials, *_) = state, state[0].slots.lane
            rows = _rows(run.x, run.cost, run.steps, run.status, trials)
            return carry._replace(ends=carry.ends.at[carry.slots.row].set(rows, mode="drop")), used

        def left(carry: Carry) -> Array:
            return count - carry.loaded + jnp.sum(running(carry), dtype=jnp.int32)

        first = carry, jnp.int32(0)
        carry, used = lax.while_loop(lambda s: (left(s[0]) > 0) & (s[1] < fuel), burst, first)
        return carry, jnp.stack([used, left(carry)])
