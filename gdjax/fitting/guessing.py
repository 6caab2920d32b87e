"""Starts for a fit that has no guess.

Linear parameters are solved for at every trial point, so only the others are drawn. Many draws
are scored by one evaluation each, and the promising ones descended. Later rounds redraw a few
neighbouring parameters of the best fits, which finds one more peak or tone at a time. Some draws
follow the residuals' hints. What the user did guess is held until the rest has been found, and a
peak that is then found at its guess stays there.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jax import Array

from gdjax.engine.lane import Ends
from gdjax.fitting.draws import Prior
from gdjax.fitting.hints import Hints
from gdjax.fitting.residuals import Residuals, Rows
from gdjax.fitting.swaps import unlike
from gdjax.methods.base import Stop, default_tol
from gdjax.problem.cells import PerCell, at_cells
from gdjax.problem.objective import Setup
from gdjax.search.terrain import Terrain

_DRAWS, _DESCENTS, _STEPS = 16_384, 512, 40
_OPERATIONS = 4e9  # for one round
_ELITE, _LAST_STEPS = 8, 400
_MOST_ROUNDS = 16
_PATIENCE, _PATIENCE_WITH_PATTERN = 1, 5
_POINTS_AT_ONCE = 1 << 18
_HINTED_DRAWS, _HINTED_DESCENTS = 24, 4  # on all rows of large data, for each peak or tone
_NEAR, _FAR = 0.05, 1  # shares of the data, by which a position may differ from its guess
_STEEPEST = 30  # an ordinary model's slope, in ranges of y over a span of x

Met = list[tuple[np.ndarray, np.ndarray]]  # every end of one cell's descents, and its cost


def _worth_patches(ends: Ends) -> bool:
    """Wild draws overflow now and then. Only NaN derivatives at good fits call for differences."""
    best = ends.status[np.argsort(ends.cost)[: max(4, len(ends.cost) // 16)]]
    return bool(np.mean(best == Stop.NO_GRADIENT) > 0.5)


def _misfits(objective: Residuals, x: Array, setup: Setup) -> Array:
    return objective.output(x, setup)


@dataclass(frozen=True)
class Explorer:
    terrain: Terrain  # Levenberg-Marquardt on the squared loss, with variable projection
    prior: Prior
    guess: np.ndarray  # (cell, parameter); NaN where there is none
    searched: np.ndarray  # the flat positions to draw
    generator: np.random.Generator
    spans: float  # by which the variables lie from zero; their rounding grows with it
    reach: np.ndarray | None = None  # (cell, parameter): how far each may go from its guess

    @property
    def objective(self) -> Residuals:
        assert isinstance(self.terrain.objective, Residuals)
        return self.terrain.objective

    @cached_property
    def guessed(self) -> np.ndarray:
        """The parameters that are neither drawn nor solved for."""
        return ~np.isin(np.arange(self.objective.size), [*self.searched, *self.objective.projected])

    @property
    def held(self) -> np.ndarray:
        return self.guessed & (self.reach is None)

    @cached_property
    def hints(self) -> Hints:
        return Hints(self.prior, self.searched, self.objective.count)

    def _data(self, cells: np.ndarray) -> np.ndarray:
        """(cell, value): the residuals of a model that is zero."""
        rows = Rows(*self.terrain.setup.data)
        y, precision = (np.asarray(at_cells(part, cells), float) for part in rows[:2])
        if precision.ndim == 1 and isinstance(rows.precision, PerCell):
            precision = precision[:, None]
        return np.broadcast_to(y * precision, (len(cells), self.objective.count))

    def tuned_guess(self) -> np.ndarray | None:
        """With each guessed frequency at the data's nearest tone, if that moves any.

        A descent finds a tone only from within a turn of it, and few guesses are that good.
        """
        hints = Hints(self.prior, np.flatnonzero(self.guessed), self.objective.count)
        if not hints.waves:
            return None
        tuned = hints.nearest_tones(self._data(np.arange(len(self.guess))), self.guess)
        return None if np.array_equal(tuned, self.guess, equal_nan=True) else tuned

    @cached_property
    def exact(self) -> np.ndarray:
        """For each cell, a cost below which fits differ by rounding alone."""
        eps = np.finfo(self.objective.dtype).eps
        return eps**1.25 * np.var(self._data(np.arange(len(self.guess))), axis=1)

    def rounding(self, costs: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """By how much rounding can move these costs, one a cell."""
        eps, exact = np.finfo(self.objective.dtype).eps, self.exact[cells]
        jitter = exact / eps**1.25 * (_STEEPEST * eps * self.spans) ** 2
        return costs * eps**0.5 + exact + jitter + 2 * np.sqrt(costs * jitter)

    def run(
        self, points: np.ndarray, cells: np.ndarray, steps: int, held: np.ndarray | bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Descend (cell, point, parameter) for at most `steps`; give the ends and their costs.

        A cost includes its point's handicap.
        """
        terrain = replace(
            self.terrain, setup=self.terrain.setup._replace(max_steps=np.int32(steps))
        )
        clipped = np.clip(points, self.prior.low, self.prior.high)
        unit = np.where(held, 0, np.where(clipped == 0, self.prior.typical, np.abs(clipped)))
        flat, unit = (array.reshape(-1, points.shape[-1]) for array in (clipped, unit))
        cell = np.repeat(cells, points.shape[1])
        ends = terrain.descend(flat, unit, cell, worth_patches=_worth_patches)
        freedom = max(1, self.objective.count - self.objective.size)
        costs = (ends.cost + self.exact[cell]) * np.exp(
            self.prior.handicap(ends.x, self.searched) / freedom
        )
        if self.reach is not None:
            costs[(np.abs(ends.x - self.guess[cell]) > self.reach[cell]).any(axis=1)] = np.inf
        costs = np.where(np.isfinite(costs), costs, np.inf)
        return ends.x.reshape(points.shape).astype(float), costs.reshape(points.shape[:2])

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
        own = self.guessed & (self.held | (generator.random((count, 1)) < 0.5) | (len(elite) > 1))
        return np.where(own, self.guess[cells, None], points)

    def residuals(self, best: np.ndarray, cells: np.ndarray) -> np.ndarray:
        return self.terrain.evaluate(_misfits, best, 1.0, cells)

    def with_hints(
        self, points: np.ndarray, cells: np.ndarray, best: np.ndarray | None
    ) -> np.ndarray:
        """`points`, of which a quarter now follow the residuals of the `best` fits, or the data."""
        if not self.hints:
            return points
        found = self.hints.read(self._data(cells) if best is None else self.residuals(best, cells))
        for turn, (at, features) in enumerate(found.items()):
            some = slice(1 + 4 * turn, None, 4 * len(found))
            if best is not None:
                points[:, some] = best[:, None]
            points[:, some] = self.hints.apply(points[:, some], at, features, self.generator)
        return points

    def promising(self, points: np.ndarray, cells: np.ndarray, count: int) -> np.ndarray:
        """The best-scoring points, and as many more from the better half, for variety."""
        points, costs = self.run(points, cells, 0, self.held)
        order, best = np.argsort(costs, axis=1), count // 2
        last = max(count, int(np.median(np.isfinite(costs).sum(axis=1))) // 2) - 1
        ranks = np.concatenate([np.arange(best), np.linspace(best, last, count - best).astype(int)])
        return np.take_along_axis(
            points, order[:, np.minimum(ranks, len(order.T) - 1), None], axis=1
        )

    def _has_pattern(self, best: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Whether neighbouring residuals are alike, so that a better fit is likely."""
        residuals = self.residuals(best, cells).astype(float)
        squares = np.sum(residuals**2, axis=1)
        neighbours = np.sum(residuals[:, 1:] * residuals[:, :-1], axis=1) / squares
        exact = squares <= default_tol(self.objective.dtype) ** 2 * residuals.shape[1] * np.var(
            self._data(cells), axis=1
        )
        return ~exact & ~(neighbours < 2.5 / np.sqrt(residuals.shape[1]))

    def _oddness(self, points: np.ndarray) -> np.ndarray:
        """Decades from the typical sizes. Of equal fits, one far out is the hardest to judge."""
        decades = np.abs(np.log10(np.abs(points) / self.prior.typical + 1e-3))
        return np.nan_to_num(decades.sum(axis=-1))

    def _best(
        self, points: np.ndarray, costs: np.ndarray, keep: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lowest few of distinct cost, for each cell."""
        near = costs <= costs.min(axis=1, keepdims=True) * (1 + self._tie)
        order = np.lexsort((np.where(near, self._oddness(points), costs), ~near), axis=1)
        ranked = np.take_along_axis(costs, order, axis=1)
        repeats = np.pad(~(ranked[:, 1:] > ranked[:, :-1] * (1 + 1e-4)), ((0, 0), (1, 0)))
        first = np.argsort(repeats, axis=1, kind="stable")[:, :keep]
        chosen = np.take_along_axis(order, first, axis=1)
        cell = np.arange(len(costs))[:, None]
        return points[cell, chosen], np.where(repeats[cell, first], np.inf, costs[cell, chosen])

    @property
    def _tie(self) -> float:
        return default_tol(self.objective.dtype) / 10

    def explore(self) -> tuple[np.ndarray, np.ndarray]:
        """The best distinct fits of each cell, best first, and their costs.

        For one cell, other fits of the best cost that are no mere rewriting of it come last.
        """
        (count, size), cells = self.guess.shape, np.arange(len(self.guess))
        keep = _ELITE if count == 1 else 2
        blank = np.zeros((count, keep, size)), np.full((count, keep), np.inf)
        search, (elite, costs, met) = self, self._rounds(*blank)
        if self.guessed.any():
            search = self._letting_go(elite[:, :1])
            elite, costs = search._best(*search.run(elite, cells, _LAST_STEPS), keep)
            elite, costs, met = search._rounds(elite, costs)
        if count > 1:
            return elite, costs
        # Fits that were still on their way may end as the best one in another form.
        found = elite[:, : max(1, np.isfinite(costs).sum())]
        elite, costs = self._best(*search.run(found, cells, _LAST_STEPS), keep)
        ends, reached = map(np.concatenate, zip(*met, strict=True))
        equals = ends[np.abs(reached / costs[0, 0] - 1) <= self._tie]
        equals = equals[np.argsort(self._oddness(equals))]
        shaping = self.prior.roles.shaping(self.prior.leaf, self.searched)
        equals = equals[unlike(elite[0, :1][:, shaping], equals[:, shaping])]
        return np.hstack([elite, equals[None]]), np.hstack([costs, costs[:, [0] * len(equals)]])

    def _letting_go(self, best: np.ndarray) -> "Explorer":
        """The search with nothing held. A guessed position that proves right stays near."""
        ends = self.run(best, np.arange(len(best)), _LAST_STEPS)[0][:, 0]
        reach = np.full(self.guess.shape, np.inf)
        places = self.prior.having(self.prior.positions, np.flatnonzero(self.guessed))
        for at in places:
            span = np.ptp(self.prior.positions[self.prior.leaf[at]])
            apart = np.abs(self.guess[:, places] - self.guess[:, [at]])
            near = np.minimum(_NEAR * span, np.where(apart > 0, apart, np.inf).min(axis=1) / 2)
            reach[:, at] = np.where(np.abs(ends - self.guess)[:, at] <= near, near, _FAR * span)
        return replace(self, reach=reach)

    def _rounds(self, elite: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray, Met]:
        (count, keep, size), objective = elite.shape, self.objective
        stale, active = np.zeros(count, int), np.arange(count)
        met: Met = []
        for round_ in range(_MOST_ROUNDS):
            affordable = (
                _OPERATIONS * min(count, 4) / (len(active) * (size + 1) * objective.operations)
            ) / (1 if objective.forward else 3)
            if count > 1:  # data sets lend each other their fits, so each needs fewer draws
                affordable = min(affordable, 64 * 4.0 ** len(self.searched) * 2**round_)
            draws = int(np.clip(affordable / 2, 32, _DRAWS >> min(round_, 2)))
            descents = int(np.clip(affordable / 2 / _STEPS, 4, _DESCENTS >> min(round_, 2)))
            before = costs[active, 0]
            for cells in np.array_split(active, -(-len(active) * draws // _POINTS_AT_ONCE)):
                points = self.varied(elite, cells, draws) if round_ else self.fresh(cells, draws)
                points = self.with_hints(points, cells, elite[cells, 0] if round_ else None)
                starts = self.promising(points, cells, descents)
                if round_:  # those that ran out of steps go on
                    starts = np.concatenate([starts, elite[cells]], axis=1)
                ends, reached = self.run(starts, cells, _STEPS, self.held)
                met += [(ends[0], reached[0])] * (count == 1)
                elite[cells], costs[cells] = self._best(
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
        return elite, costs, met

    def refine(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For one cell, from the fits to a sample of its rows: add what only all rows show."""
        cells = np.arange(1)
        elite, costs = self._best(*self.run(points, cells, _STEPS), _ELITE)
        for _ in range(2 * len(self.hints)):
            found = self.hints.read(self.residuals(elite[:, 0], cells))
            best = np.repeat(elite[:, :1], _HINTED_DRAWS, axis=1)
            drawn = [
                self.hints.apply(best, at, features, self.generator)
                for at, features in found.items()
                if features.significant[0, 0]
            ]
            if not drawn:
                break
            starts = self._best(*self.run(np.hstack(drawn), cells, 0), _HINTED_DESCENTS)[0]
            ends, reached = self.run(starts, cells, _STEPS)
            before = costs[0, 0]
            elite, costs = self._best(np.hstack([ends, elite]), np.hstack([reached, costs]), _ELITE)
            if not costs[0, 0] < before * (1 - 1 / self.objective.count):
                break
        return elite, costs
