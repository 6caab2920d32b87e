"""Draws, scores and short descents, from which a fit with no guess takes its starts.

Linear parameters are solved for at every trial point, so only the others are drawn. Many draws
are scored by one evaluation each, and the promising ones descended. What the user did guess is
held until the rest has been found, and a peak that is then found at its guess stays there.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gdjax.engine.hardware import Hardware
from gdjax.engine.lane import Ends
from gdjax.fitting.guessing.draws import Prior
from gdjax.fitting.guessing.hints import Hints
from gdjax.fitting.guessing.penalty import constrained_parameters, penalized
from gdjax.fitting.likelihoods import SQUARED
from gdjax.fitting.regression import Regression
from gdjax.fitting.residuals import Residuals
from gdjax.fitting.rows import Rows
from gdjax.fitting.structure.linearity import linear_parameters
from gdjax.interrupts import Deadline
from gdjax.methods.lm import LevenbergMarquardt
from gdjax.problem.objective import Setup
from gdjax.search.learning.moves import MOVES, Parents, redraw, scatter, varied
from gdjax.search.loop import Starts
from gdjax.search.options import Options
from gdjax.search.runner import Runner

Scored = tuple[np.ndarray, np.ndarray]  # (cell, point, parameter), and the points' costs
FEW_DRAWS, _FEWEST_DRAWS = 4096, 16  # where one good point is enough: in all, and for each cell
POINTS_AT_ONCE = 1 << 18  # some ten megabytes
_FIRST_PARENT = 0.4  # the chance that a varied point comes from the best fit, and so on down
# Of each of the search's moves. Few fits are kept, so most of what is new must be drawn.
_CHANCES = np.array([16 if move is redraw else 11 if move is scatter else 1 for move in MOVES])
_HINTED_EVERY = 4  # draws


@dataclass(frozen=True)
class Explorer:
    regression: Regression
    runner: Runner[Residuals]  # on the squared loss, with variable projection
    prior: Prior
    guess: np.ndarray  # (cell, parameter); NaN where there is none
    searched: np.ndarray  # the flat positions to draw
    generator: np.random.Generator
    deadline: Deadline  # after which no new round begins
    reach: np.ndarray | None = None  # (cell, parameter): how far each may go from its guess

    @classmethod
    def of(
        cls, regression: Regression, hardware: Hardware, region: Any, scale: Any, options: Options
    ) -> "Explorer":
        """A partial guess holds; a full one is one candidate."""
        parameters, runner = regression.parameters, regression.refitter(hardware)
        objective = runner.objective
        prior, everyone = Prior.of(regression, region, scale), np.arange(objective.size)
        linear = linear_parameters(objective.program, objective.layout)
        if objective.constraints:
            bound, objective = constrained_parameters(runner, prior.typical), penalized(objective)
            linear = tuple(at for at in linear if at not in bound)
        others = np.setdiff1d(everyone, linear)
        geometric = tuple(prior.having(prior.roles.prefactors, others))
        bounded = bool(np.isfinite([parameters.low, parameters.high])[:, list(linear)].any())
        bounded |= parameters.boxed
        objective = replace(objective, projected=linear, bounded=bounded, geometric=geometric)
        objective = replace(objective, likelihood=SQUARED, orthogonal=False)
        method = LevenbergMarquardt(parameters.bounded, bool(linear + geometric))
        flags = np.isin(everyone, linear), np.isin(everyone, geometric)
        runner = runner.given(method=flags * method.structured)
        runner = replace(runner, objective=objective, method=method, scouting=True)
        missing = np.isnan(parameters.guess).any(axis=0)
        drawn = others[missing[others]] if missing.any() else others
        generator, deadline = np.random.default_rng(options.seed), Deadline(options.time_limit)
        return cls(regression, runner, prior, parameters.guess, drawn, generator, deadline)

    @cached_property
    def guessed(self) -> np.ndarray:
        """The parameters that are neither drawn nor solved for."""
        found = [*self.searched, *self.runner.objective.projected]
        return ~np.isin(np.arange(self.regression.size), found)

    @property
    def held(self) -> np.ndarray:
        return self.guessed & (self.reach is None)

    @cached_property
    def hints(self) -> Hints:
        """There are none where cells differ in x."""
        some = self.searched[:0] if self.regression.observations.x else self.searched
        return Hints(self.prior, some, self.regression.count)

    def on(self, setup: Setup) -> "Explorer":
        return replace(self, runner=replace(self.runner, setup=setup))

    def residuals(self, best: np.ndarray | None, cells: np.ndarray) -> np.ndarray:
        """(cell, value): of a fit for each cell, or of a model that is zero."""
        if best is None:
            return Rows(*self.runner.setup.data).weighted_y(cells)
        found = self.runner.evaluate(Residuals.output, best, 1.0, cells)
        return np.asarray(found)[:, : self.regression.count]

    def starts(self, points: np.ndarray, cells: np.ndarray, held: np.ndarray | bool) -> Starts:
        clipped = np.clip(points, self.prior.low, self.prior.high)
        unit = np.where(held, 0, np.where(clipped == 0, self.prior.typical, np.abs(clipped)))
        x, unit = (array.reshape(-1, points.shape[-1]) for array in (clipped, unit))
        return Starts(x, unit, np.repeat(cells, points.shape[1]))

    def scored(self, ends: Ends, cell: np.ndarray, cells: int) -> Scored:
        """A cost includes its point's handicap."""
        freedom = max(1, self.regression.count - self.regression.size)
        handicap = np.exp(self.prior.handicap(ends.x, self.searched) / freedom)
        costs = (ends.cost + self.regression.exact[cell]) * handicap
        if self.reach is not None:
            costs[(np.abs(ends.x - self.guess[cell]) > self.reach[cell]).any(axis=1)] = np.inf
        costs = np.where(np.isfinite(costs), costs, np.inf).reshape(cells, -1)
        return ends.x.reshape(*costs.shape, -1).astype(float), costs

    def run(
        self, points: np.ndarray, cells: np.ndarray, steps: int, held: np.ndarray | bool = False
    ) -> Scored:
        """Descend (cell, point, parameter) for at most `steps`."""
        x, unit, cell, *_ = self.starts(points, cells, held)
        ends = self.runner.given(max_steps=np.int32(steps)).descend(x, unit, cell)
        return self.scored(ends, cell, len(cells))

    def fresh(self, cells: np.ndarray, count: int) -> np.ndarray:
        points = np.repeat(np.nan_to_num(self.guess[cells, None]), count, axis=1)
        for at in self.searched:
            values = self.prior.draw(self.generator, at, len(cells) * count).reshape(-1, count)
            keep = ~np.isnan(self.guess[cells, at, None]) & (self.generator.random(count) < 0.5)
            points[..., at] = np.where(keep, points[..., at], values)
        return points

    def few_draws(self) -> np.ndarray:
        cells = len(self.guess)
        return self.fresh(np.arange(cells), max(_FEWEST_DRAWS, FEW_DRAWS // cells))

    def varied(self, elite: np.ndarray, cells: np.ndarray, count: int) -> np.ndarray:
        """The best fits, each after one of the moves of a search that learns."""
        generator, searched, shape = self.generator, self.searched, (len(cells), count)
        member = np.minimum(generator.geometric(_FIRST_PARENT, shape) - 1, elite.shape[1] - 1)
        population = np.repeat(cells[:, None], count, axis=1)
        if many := len(elite) > 1:  # like data sets have like fits
            population[:, ::2] = generator.integers(len(elite), size=shape)[:, ::2]
            member[:, ::2] = 0
        points = elite[population, member]
        before = points[..., searched].reshape(-1, len(searched))
        fresh = self.fresh(cells, count)[..., searched].reshape(before.shape)
        chosen = elite[..., searched], population.ravel(), member.ravel()
        move = generator.choice(len(MOVES), len(fresh), p=_CHANCES / _CHANCES.sum())
        moved = varied(Parents(*chosen, fresh, np.abs(before), generator), move).reshape(*shape, -1)
        moves = (np.arange(count) % 4 > 0) | (not many)  # half of what is borrowed stays as it is
        points[..., searched] = np.where(moves[:, None], moved, points[..., searched])
        own = self.guessed & (self.held | (generator.random((count, 1)) < 0.5) | many)
        return np.where(own, self.guess[cells, None], points)

    def with_hints(
        self, points: np.ndarray, best: np.ndarray | None, residuals: np.ndarray
    ) -> np.ndarray:
        """`points`, of which some now follow the `residuals` of the `best` fits."""
        found = self.hints.read(residuals) if self.hints else {}
        for turn, (at, features) in enumerate(found.items()):
            some = slice(1 + _HINTED_EVERY * turn, None, _HINTED_EVERY * len(found))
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
        return np.take_along_axis(points, order[:, np.minimum(ranks, len(order.T) - 1), None], 1)
