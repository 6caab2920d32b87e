"""Starts for a fit that has no guess.

Linear parameters are solved for at every trial point, so only the others are drawn. Many draws
are scored by one evaluation each, and the promising ones descended. Later rounds redraw a few
neighbouring parameters of the best fits, which finds one more peak or tone at a time.
"""

from dataclasses import dataclass, replace

import numpy as np

from gdjax.engine.descend import descend
from gdjax.fitting import uncertainty
from gdjax.fitting.draws import Prior
from gdjax.fitting.residuals import Residuals
from gdjax.methods.base import Stop, default_tol
from gdjax.search.terrain import Terrain

_DRAWS, _DESCENTS, _STEPS = 16_384, 512, 40
_OPERATIONS = 4e9  # for one round
_ELITE, _LAST_STEPS = 8, 400
_MOST_ROUNDS = 16
_PATIENCE, _PATIENCE_WITH_PATTERN = 1, 5
_POINTS_AT_ONCE = 1 << 18


@dataclass
class Explorer:
    terrain: Terrain  # Levenberg-Marquardt on the squared loss, with variable projection
    prior: Prior
    guess: np.ndarray  # (cell, parameter); NaN where there is none
    searched: np.ndarray  # the flat positions to draw
    generator: np.random.Generator

    def run(
        self, points: np.ndarray, cells: np.ndarray, steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Descend (cell, point, parameter) for at most `steps`; give the ends and their costs."""
        terrain = self.terrain
        setup = terrain.setup._replace(max_steps=np.int32(steps))
        flat = np.clip(points.reshape(-1, points.shape[-1]), self.prior.low, self.prior.high)
        cell = np.repeat(cells, points.shape[1])
        unit = np.where(flat == 0, self.prior.typical, np.abs(flat))
        ends = descend(terrain.method, terrain.objective, setup, flat, unit, cell, terrain.hardware)
        # Wild draws overflow now and then. Only NaN derivatives at good fits call for differences.
        best = ends.status[np.argsort(ends.cost)[: max(4, len(flat) // 16)]]
        if not terrain.objective.patched and np.mean(best == Stop.NO_GRADIENT) > 0.5:
            terrain.objective = terrain.objective.with_patches()
            return self.run(points, cells, steps)
        usable = np.isfinite(ends.cost) & ~self.prior.is_wild(ends.x, self.searched)
        costs = np.where(usable, ends.cost, np.inf)
        return ends.x.reshape(points.shape), costs.reshape(points.shape[:2])

    def fresh(self, cells: np.ndarray, count: int) -> np.ndarray:
        points = np.repeat(np.nan_to_num(self.guess[cells, None]), count, axis=1)
        for at in self.searched:
            values = self.prior.draw(self.generator, at, len(cells) * count).reshape(-1, count)
            keep = ~np.isnan(self.guess[cells, at, None]) & (self.generator.random(count) < 0.5)
            points[..., at] = np.where(keep, points[..., at], values)
        return points

    def varied(self, elite: np.ndarray, cells: np.ndarray, count: int) -> np.ndarray:
        """The best fits, each with a short run of its parameters drawn again."""
        generator, size = self.generator, len(self.searched)
        parent = np.minimum(generator.geometric(0.4, count) - 1, elite.shape[1] - 1)
        points = elite[cells[:, None], parent]
        if len(elite) > 1:  # like data sets have like fits
            points[:, ::2] = elite[generator.integers(len(elite), size=points[:, ::2].shape[:2]), 0]
        first = generator.integers(size, size=(count, 1))
        length = generator.integers(1, 4, (count, 1))
        redrawn = (np.arange(size) - first) % size < length
        redrawn |= generator.random((count, size)) < generator.choice(
            [0, 0.15, 1], (count, 1), p=[0.6, 0.25, 0.15]
        )
        if len(elite) > 1:
            redrawn[::4] = False
        new = self.fresh(cells, count)[..., self.searched]
        points[..., self.searched] = np.where(redrawn, new, points[..., self.searched])
        return points

    def promising(self, points: np.ndarray, cells: np.ndarray, count: int) -> np.ndarray:
        """The best-scoring points, and as many more from the better half, for variety."""
        points, costs = self.run(points, cells, 0)
        order, best = np.argsort(costs, axis=1), count // 2
        last = max(count, int(np.median(np.isfinite(costs).sum(axis=1))) // 2) - 1
        ranks = np.concatenate([np.arange(best), np.linspace(best, last, count - best).astype(int)])
        return np.take_along_axis(
            points, order[:, np.minimum(ranks, len(order.T) - 1), None], axis=1
        )

    def _has_pattern(self, best: np.ndarray, cells: np.ndarray) -> np.ndarray:
        objective = self.terrain.objective
        assert isinstance(objective, Residuals)
        plain = replace(self.terrain, objective=replace(objective, projected=(), bounded=False))
        spread = plain.evaluate(uncertainty.spread, best, self.prior.typical, cells, objective.size)
        exact = spread.rss <= default_tol(best.dtype) ** 2 * spread.total
        return ~exact & ~(spread.neighbours < 2.5 / np.sqrt(objective.count))

    def explore(self) -> tuple[np.ndarray, np.ndarray]:
        """The best distinct fits of each cell, best first, and their costs."""
        (count, size), objective = self.guess.shape, self.terrain.objective
        keep = _ELITE if count == 1 else 2
        elite = np.zeros((count, keep, size))
        costs = np.full((count, keep), np.inf)
        stale, active = np.zeros(count, int), np.arange(count)
        for round_ in range(_MOST_ROUNDS):
            affordable = (
                _OPERATIONS * min(count, 4) / (len(active) * (size + 1) * objective.operations)
            )
            if count > 1:  # data sets lend each other their fits, so each needs fewer draws
                affordable = min(affordable, 64 * 4.0 ** len(self.searched) * 2**round_)
            draws = int(np.clip(affordable / 2, 32, _DRAWS >> min(round_, 2)))
            descents = int(np.clip(affordable / 2 / _STEPS, 4, _DESCENTS >> min(round_, 2)))
            before = costs[active, 0]
            for cells in np.array_split(active, -(-len(active) * draws // _POINTS_AT_ONCE)):
                points = self.varied(elite, cells, draws) if round_ else self.fresh(cells, draws)
                starts = self.promising(points, cells, descents)
                if round_:  # those that ran out of steps go on
                    starts = np.concatenate([starts, elite[cells]], axis=1)
                ends, reached = self.run(starts, cells, _STEPS)
                elite[cells], costs[cells] = _distinct_best(
                    np.concatenate([elite[cells], ends], axis=1),
                    np.hstack([costs[cells], reached]),
                    keep,
                )
            pattern = self._has_pattern(elite[active, 0], active)
            improved = costs[active, 0] < before * (1 - 1e-4)
            stale[active] = np.where(improved & (pattern | (round_ < 4)), 0, stale[active] + 1)
            active = active[stale[active] < np.where(pattern, _PATIENCE_WITH_PATTERN, _PATIENCE)]
            if not active.size:
                break
        if count > 1:
            return elite, costs
        # Fits that were still on their way may end as the best one in another form.
        found = elite[:, : max(1, np.isfinite(costs).sum())]
        return _distinct_best(*self.run(found, np.arange(1), _LAST_STEPS), keep)


def _distinct_best(
    points: np.ndarray, costs: np.ndarray, keep: int
) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(costs, axis=1, kind="stable")
    ranked = np.take_along_axis(costs, order, axis=1)
    repeats = np.pad(~(ranked[:, 1:] > ranked[:, :-1] * (1 + 1e-4)), ((0, 0), (1, 0)))
    first = np.argsort(repeats, axis=1, kind="stable")[:, :keep]
    chosen = np.take_along_axis(order, first, axis=1)
    cell = np.arange(len(costs))[:, None]
    return points[cell, chosen], np.where(repeats[cell, first], np.inf, costs[cell, chosen])
