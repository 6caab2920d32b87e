"""Refits with other weights on the rows, for the bootstrap and for cross-validation."""

import warnings
from typing import NamedTuple

import numpy as np

from gdjax.fitting import uncertainty
from gdjax.fitting.basis import LinearSystem
from gdjax.fitting.dataset import Dataset
from gdjax.fitting.derivation import Derivation
from gdjax.fitting.lowest import lowest_ends
from gdjax.fitting.problem import FitProblem
from gdjax.fitting.result import FitResult, Intervals
from gdjax.fitting.rows import with_rows
from gdjax.fitting.usual import in_usual_form
from gdjax.methods.base import Stop
from gdjax.problem.cells import PerCell
from gdjax.search.runner import Runner

_NOTABLE = 1 / 20  # of the tails: so many failed refits can move an edge


class Refits(NamedTuple):
    """Of one problem, from its best `point`. Counts say how often each row of the data is taken."""

    problem: FitProblem
    point: np.ndarray
    threshold: float
    rank: int

    def _weights(self, counts: np.ndarray) -> np.ndarray:
        present = self.problem.regression.observations.present
        return np.repeat(counts, len(present) // counts.shape[1], axis=1) * present

    def _runner(self, counts: np.ndarray) -> Runner:
        working = self.problem.working
        weight = PerCell(self._weights(counts).astype(working.objective.dtype))
        setup = with_rows(working.with_threshold(self.threshold), weight=weight)
        return working.refitter(self.problem.hardware(True), setup)

    def __call__(self, counts: np.ndarray, judged: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """A point and a status for each row of `counts`. One that has lost rank has `STALLED`."""
        problem, points = self.problem, np.repeat(self.point, len(counts), axis=0)
        if problem.direct and problem.basis is not None:
            system = LinearSystem.of(problem.regression, problem.basis)
            solved, _, blind = zip(*map(system.solve, self._weights(counts)), strict=True)
            return np.array(solved), Stop.STALLED * (
                points.shape[1] - np.array([*map(len, blind)]) < self.rank
            )
        if judged and not problem.working.arrow:
            with np.errstate(all="ignore"):
                return lowest_ends(self._runner(counts), problem.working, points[:, None], True)[:2]
        ends = self._runner(counts).descend(
            points, problem.working.units(points), np.arange(len(counts))
        )
        return ends.x, ends.status


class Bootstrap(Intervals):
    """Intervals by name. Of `samples` resamplings, `failed` had no best fit."""

    def __init__(self, intervals: Intervals, samples: int, failed: int) -> None:
        super().__init__(intervals)
        self.samples, self.failed = samples, failed

    @property
    def note(self) -> str:
        return (
            f"{self.failed:,} of {self.samples:,} bootstrap refits failed or ran out of steps, so"
            " the intervals may be too narrow. Compare them with method='profile'."
        ) * bool(self.failed)

    def __repr__(self) -> str:
        return f"{super().__repr__()}\nNote: {self.note}" if self.failed else super().__repr__()


def _resampled(data: Dataset, count: int, generator: np.random.Generator) -> np.ndarray:
    """Each group keeps its number of rows."""
    counts = np.empty((count, len(data.y)), int)
    for rows in data.members if data.groups else [np.arange(len(data.y))]:
        counts[:, rows] = generator.multinomial(len(rows), np.full(len(rows), 1 / len(rows)), count)
    return counts


def bootstrap(
    fit: FitResult, derivation: Derivation | None, level: float, samples: int, seed: int
) -> Bootstrap:
    """Percentiles of the fits to `samples` resamplings of the rows."""
    generator, problem, found = np.random.default_rng(seed), fit.problem, fit.estimates
    refits = Refits(problem, found.point, fit.description.threshold, found.count[0] - found.dof[0])
    points, kept, failed = [], [], 0
    for batch in uncertainty.in_batches(np.arange(samples), fit.description.count):
        x, status = refits(_resampled(fit.description.data, len(batch), generator), True)
        points.append(x)  # one that ran off belongs in a tail
        kept.append(status == Stop.CONVERGED if problem.direct else status != Stop.NON_FINITE)
        failed += int(np.count_nonzero(status))
    values = problem.working.parameters.values(np.concatenate(points).astype(float))
    values = in_usual_form(problem, values)
    values = values if derivation is None else np.hstack([values, derivation(values)])
    values = np.where(np.concatenate(kept)[:, None], values, np.nan)
    with warnings.catch_warnings(action="ignore"):  # about columns that hold only NaN
        edges = np.nanquantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)
    result = Bootstrap(fit.pairs(edges, derivation), samples, failed)
    if failed > samples * (1 - level) * _NOTABLE:
        warnings.warn(result.note, RuntimeWarning, stacklevel=3)
    return result
