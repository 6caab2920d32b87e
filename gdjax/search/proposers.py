"""Which starts a search tries: given ones, drawn ones, or rounds until nothing is new."""

from dataclasses import dataclass

import numpy as np

from gdjax.problem.problem import Problem
from gdjax.search.budget import affordable
from gdjax.search.catalogue import Catalogue
from gdjax.search.loop import Starts
from gdjax.search.runner import Runner
from gdjax.search.triage import MOST_STARTS

FIRST_ROUND = 4096  # starts, for a cheap cost: enough to meet a basin of 0.2% several times
_FIRST_SHARE = 1 / 250  # of the budget, for the first round
_FEWEST, _COSTLY_SHARE, _FEWEST_COSTLY = 64, 1 / 8, 8  # starts, if that share pays; and in any case
_REDRAWS = 30  # nearly always enough, if the cost is finite on a fifth of the region
_FACES_EVERY = 4  # drawn starts


def in_each_cell(problem: Problem, x: np.ndarray, cells: np.ndarray) -> Starts:
    cell = np.broadcast_to(cells, len(x)) if len(cells) == 1 else np.repeat(cells, len(x))
    x = x if len(cells) == 1 else np.tile(x, (len(cells), 1))
    return Starts(x, problem.region.unit_of_runs(x, problem.layout), cell)


@dataclass(frozen=True)
class Draws:
    """The seed's endless sequence of starts, which all cells share. `x0` takes its first place."""

    problem: Problem
    runner: Runner
    seed: int

    def starts(self, first: int, count: int, cells: np.ndarray, faces: int = 0) -> Starts:
        """Those from number `first` on, and then some on the `faces` of the bounds."""
        problem, region = self.problem, self.problem.region
        drawn = region.draw(self.seed, first, count)
        if own := (problem.x0 is not None and first == 0):
            drawn[0] = problem.x0
        x, unit, cell, *_ = in_each_cell(problem, drawn, cells)
        if faces:
            bounds = problem.setup.low, problem.setup.high
            more = in_each_cell(problem, region.on_faces(self.seed, first, faces, bounds), cells)
            x, cell = np.concatenate([x, more.x]), np.concatenate([cell, more.cell])
            unit = region.unit_of_runs(x, problem.layout)

        def redraw(rows: np.ndarray) -> Starts:
            new = x[rows]
            waiting = np.flatnonzero((rows % count >= own) & (rows < count * len(cells)))
            for attempt in range(_REDRAWS):
                if waiting.size:
                    new[waiting] = region.redraw(self.seed, attempt, first + rows[waiting] % count)
                    given = new[waiting], region.unit_at(new[waiting]), cell[rows[waiting]]
                    costs = self.runner.landed(*given)[1]
                    waiting = waiting[~np.isfinite(costs)]
            return Starts(new, region.unit_of_runs(new, problem.layout), cell[rows])

        return Starts(x, unit, cell, faces * len(cells), redraw)

    def _first_round(self) -> int:
        work = self.runner.method.usual_trials * self.runner.step_work
        fewest = affordable(work, _COSTLY_SHARE, _FEWEST_COSTLY, _FEWEST)
        return 1 << affordable(work, _FIRST_SHARE, fewest, FIRST_ROUND).bit_length() >> 1

    def doubling(self, catalogue: Catalogue) -> Starts | None:
        """As many again, until every minimum has been reached often, or that is out of reach."""
        budget, deadline = self.runner.budget, self.runner.hardware.deadline
        assert budget is not None
        made = catalogue.starts
        total = int(made.max())
        count = total or self._first_round()
        unfinished = (made == total) & (2 * budget.spent <= budget.for_listing)
        unfinished &= ~catalogue.settled & ~catalogue.crowded
        if not unfinished.any() or 2 * total > MOST_STARTS or (total and deadline.passed):
            return None
        region, setup = self.problem.region, self.problem.setup
        has_faces = ((region.low == setup.low) | (region.high == setup.high)).any()
        faces = count // _FACES_EVERY if has_faces else 0
        return self.starts(total, count, np.flatnonzero(unfinished), faces)
