"""Waves of independent tries, of two kinds by turns, until they agree or the budget ends."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gdjax.methods.base import default_tol
from gdjax.problem.region import Region
from gdjax.search.budget import affordable
from gdjax.search.findings import ENOUGH_TRIES, Ending
from gdjax.search.learning.chart import Chart
from gdjax.search.learning.evolution import evolving
from gdjax.search.learning.populations import hopping
from gdjax.search.learning.standing import Ranked, Standing, Step, joined
from gdjax.search.runner import Runner

MOST_KEPT = 1000
_LOOSE = 0.625  # power of the usual tolerance: 1e-5 in float64
_TRIALS, _TRIALS_A_PARAMETER = 100, 10  # of one descent; a later one goes on from its end
_TRIES = 4  # in a wave
_FEWEST_MEMBERS, _FIRST_MEMBERS, _MOST_MEMBERS = 2, 32, 256
_GENERATIONS, _USUAL_TRIALS, _WAVE_SHARE = 60, 100, 1 / 3  # of a first wave, to size it
_FIRST_STEPS = np.array([0.3, 0.1, 0.03, 0.003])  # of CMA-ES; the small ones suit rough costs
_FIRST_SAMPLES, _MOST_SAMPLES = 64, 1024
_LARGEST_EVOLVED = 100  # parameters; a covariance takes their square in samples to learn
_TRIES_WITH_TIME = 24  # that must agree before a search hands back time that it was given
_SEARCH_SHARE = 0.9  # of the budget; the rest is for judging
_HOPPING_WEIGHT, _LEAD, _LEAST_WEIGHT = 2, 6, 1 / 8  # shares of the work, where CMA-ES begins at 1


class Lesson(NamedTuple):
    """What one cell has learned. The points are best first."""

    x: np.ndarray
    final: np.ndarray  # whether a point is the last word of a try
    tied: np.ndarray  # and whether that is as good as the best
    tries: int
    descents: int
    ending: Ending
    course: list[tuple[float, float]]  # seconds, and the lowest cost by then


class _Waves(NamedTuple):
    """The tries of one kind. Each wave is twice as large as the last."""

    steps: Iterator[Step]
    weight: float
    going: Ranked
    ended: Ranked  # in this wave
    turn: float = 0  # its work so far, over its weight
    before: float = np.inf  # the lowest cost when this wave began

    def after(self, step: Step, work: float, standing: Standing) -> "_Waves":
        going, ended = step.best.take(~step.over), joined(self.ended, step.best.take(step.over))
        # Descents always lead at first, so only plain evaluations gain by leading.
        leads = step.ends is None and step.best.costs.min() == standing.lowest
        turn = self.turn + work / (_LEAD if leads else self.weight)
        return self._replace(going=going, ended=ended, turn=turn)

    def next_wave(self, standing: Standing) -> "_Waves":
        reached = standing.at_best(self.ended).any()
        weight = _LEAD if reached else max(self.weight / 2, _LEAST_WEIGHT)
        return self._replace(weight=weight, ended=self.going, before=standing.lowest)


def _scout(runner: Runner) -> Runner:
    dtype, size = runner.objective.dtype, runner.objective.size
    tol = np.asarray(default_tol(dtype) ** _LOOSE, dtype)
    loose = runner.given(tol=tol, max_trials=np.int32(_TRIALS + _TRIALS_A_PARAMETER * size))
    return replace(loose, scouting=True)


def _doubling(first: int, most: int) -> Iterator[int]:
    return itertools.accumulate(itertools.repeat(2), lambda a, b: min(a * b, most), initial=first)


def _kinds(chart: Chart, standing: Standing, seed: int) -> list[_Waves]:
    first, second = np.random.default_rng(seed).spawn(2)
    wave = _TRIES * _GENERATIONS * _USUAL_TRIALS * chart.runner.step_work
    members = affordable(wave, _WAVE_SHARE, _FEWEST_MEMBERS, _FIRST_MEMBERS)
    sizes, samples = _doubling(members, _MOST_MEMBERS), _doubling(_FIRST_SAMPLES, _MOST_SAMPLES)
    hops = (step for n in sizes for step in hopping(chart, standing, first, _TRIES, n))
    draws = (step for n in samples for step in evolving(chart, standing, second, _FIRST_STEPS, n))
    none = Ranked(np.empty((0, chart.size)), np.empty(0))
    kinds = [_Waves(hops, _HOPPING_WEIGHT, none, none), _Waves(draws, 1, none, none)]
    return kinds[: 1 + (chart.size <= _LARGEST_EVOLVED)]


def _agree(wave: _Waves, step: Step, standing: Standing, needed: int) -> bool:
    """At a wave's end. Tries also agree on a good local minimum, so unless all populations did,
    it takes a larger wave that finds nothing lower."""
    unanimous = step.ends is not None and standing.at_best(wave.ended).all()
    tested = unanimous or standing.ties(np.array(standing.lowest), wave.before)
    return bool(tested) and standing.at_best(joined(*standing.finals)).sum() >= needed


def learn(runner: Runner, region: Region, cell: int, seed: int, earlier: np.ndarray) -> Lesson:
    """`earlier` are the costs at which independent starts ended. No try starts from those."""
    budget = runner.budget
    assert budget is not None
    chart, deadline = Chart(_scout(runner), region, cell), runner.hardware.deadline
    standing = Standing(chart.size, earlier, runner.objective.dtype, MOST_KEPT)
    kinds, timed = _kinds(chart, standing, seed), budget.seconds is not None
    course, descents, ending = [], 0, None
    while ending is None:
        at = int(np.argmin([kind.turn for kind in kinds]))
        spent, lowest = budget.spent[cell], standing.lowest
        standing.note(step := next(kinds[at].steps))
        kinds[at] = kinds[at].after(step, budget.spent[cell] - spent, standing)
        descents += 0 if step.ends is None else len(step.ends.costs)
        if standing.lowest < lowest:
            course.append((deadline.elapsed, standing.lowest))
        if deadline.passed:
            ending = Ending.of(deadline)
        elif not timed and budget.spent[cell] > _SEARCH_SHARE * budget.total:
            ending = Ending.BUDGET
        if step.over.all():
            if _agree(kinds[at], step, standing, _TRIES_WITH_TIME if timed else ENOUGH_TRIES):
                ending = Ending.AGREED
            kinds[at] = kinds[at].next_wave(standing)
    finals = joined(*standing.finals, *(kind.going for kind in kinds))
    found, tries = joined(finals, standing.kept()), len(finals.costs)
    order = np.argsort(found.costs, kind="stable")[: np.isfinite(found.costs).sum()]
    x, final = chart.parameters(found.points[order]), order < tries
    tied = final & (standing.at_best(found) | standing.ties(found.costs, standing.lowest))[order]
    return Lesson(x, final, tied, tries, descents, ending, course)
