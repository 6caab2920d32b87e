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
from gdjax.search.learning.challenge import challenging
from gdjax.search.learning.chart import Chart
from gdjax.search.learning.evolution import evolving
from gdjax.search.learning.populations import TRIES, hopping
from gdjax.search.learning.standing import Ranked, Standing, Step, joined
from gdjax.search.runner import Runner

MOST_KEPT = 1000
_LOOSE = 0.625  # power of the usual tolerance: 1e-5 in float64
_TRIALS, _TRIALS_A_PARAMETER = 100, 10  # of one descent; a later one goes on from its end
_PILOT, _MOSTLY = 16, 3 / 4  # first descents; if fewer of them end apart, the minima may be few
_OPENING_SHARE, _SEARCH_SHARE = 1 / 12, 0.9  # of the budget; the rest of the second is for judging
_FEWEST_MEMBERS, _FIRST_MEMBERS, _MOST_MEMBERS = 2, 32, 256
_GENERATIONS, _USUAL_TRIALS, _WAVE_SHARE = 60, 100, 1 / 3  # of a first wave, to size it
_FIRST_STEPS = np.array([0.3, 0.1, 0.03, 0.003])  # of CMA-ES; the small ones suit rough costs
_FIRST_SAMPLES, _MOST_SAMPLES = 64, 1024
_LARGEST_EVOLVED = 100  # parameters; a covariance takes their square in samples to learn
_TRIES_WITH_TIME = 24  # that must agree before a search hands back time that it was given
# Shares of the work, where that of CMA-ES begins at 1. On a level cost, descents go nowhere.
_HOPPING_WEIGHT, _LEVEL_WEIGHT, _LEAD, _LEAST_WEIGHT = 2, 1 / 2, 10, 1 / 8


class Lesson(NamedTuple):
    """What one cell has learned. The points are best first."""

    x: np.ndarray
    final: np.ndarray  # whether a point is the last word of a try
    tied: np.ndarray  # and whether that is as good as the best
    beats: float  # the best is clearly lower than any cost above this
    tries: int
    descents: int
    ending: Ending
    course: np.ndarray  # rows of seconds, and the lowest cost by then


class _Waves(NamedTuple):
    """The tries of one kind."""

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

    def confirms(self, step: Step, standing: Standing) -> bool:
        """At a wave's end. Tries also agree on a good local minimum, so unless all populations
        did, it takes a further wave that finds nothing lower."""
        unanimous = step.ends is not None and standing.at_best(self.ended).all()
        return bool(unanimous or standing.ties(np.array(standing.lowest), self.before))


def _scout(runner: Runner) -> Runner:
    dtype, size = runner.objective.dtype, runner.objective.size
    tol = np.asarray(default_tol(dtype) ** _LOOSE, dtype)
    loose = runner.given(tol=tol, max_trials=np.int32(_TRIALS + _TRIALS_A_PARAMETER * size))
    return replace(loose, scouting=True)


def _generations(
    chart: Chart, standing: Standing, generator: np.random.Generator, level: bool, needed: int
) -> Iterator[tuple[Step, Ranked]]:
    """Each with the best of all unfinished tries. It ends once the `needed` number agree."""
    first, second, third = generator.spawn(3)
    work = TRIES * _GENERATIONS * _USUAL_TRIALS * chart.runner.step_work
    members = affordable(work, _WAVE_SHARE, _FEWEST_MEMBERS, _FIRST_MEMBERS)
    # 1, 2, 1, 4, 1, 2, 1, 8: each size gets the same work, as in Luby's restarts (1993).
    sizes = (min(members * (wave & -wave), _MOST_MEMBERS) for wave in itertools.count(1))
    samples = (min(_FIRST_SAMPLES << wave, _MOST_SAMPLES) for wave in itertools.count())
    starts = (first.random((TRIES, n, chart.size)) for n in sizes)
    hops = (step for wave in starts for step in hopping(chart, standing, first, wave))
    draws = (step for n in samples for step in evolving(chart, standing, second, _FIRST_STEPS, n))
    none = Ranked(np.empty((0, chart.size)), np.empty(0))
    weight = _LEVEL_WEIGHT if level else _HOPPING_WEIGHT
    kinds = [_Waves(hops, weight, none, none), _Waves(draws, 1, none, none)]
    kinds = kinds[: 1 + (chart.size <= _LARGEST_EVOLVED)]
    while True:
        at, spent = int(np.argmin([kind.turn for kind in kinds])), chart.spent
        standing.note(step := next(kinds[at].steps))
        kinds[at] = kinds[at].after(step, chart.spent - spent, standing)
        yield step, (going := joined(*(kind.going for kind in kinds)))
        if not step.over.all():
            continue
        if kinds[at].confirms(step, standing) and standing.agreeing >= ENOUGH_TRIES:
            for rival in challenging(chart, standing, third, members):
                standing.note(rival)
                yield rival, joined(going, rival.best.take(~rival.over))
            if standing.agreeing >= needed:
                return
        kinds[at] = kinds[at].next_wave(standing)


def learn(runner: Runner, region: Region, cell: int, seed: int) -> Iterator[Lesson]:
    """Two lessons: after a short opening, and at the end. The budget may be charged between."""
    budget, deadline = runner.budget, runner.hardware.deadline
    assert budget is not None
    chart, generator = Chart(_scout(runner), region, cell), np.random.default_rng(seed)
    descents = affordable(_USUAL_TRIALS * runner.step_work, _OPENING_SHARE, TRIES, _PILOT)
    pilot = Ranked(*chart.descend(starts := generator.random((descents, chart.size))))
    standing = Standing(chart.size, pilot.costs, runner.objective.dtype, MOST_KEPT)
    standing.note(Step(pilot, np.zeros(descents, bool), pilot))
    level = np.isclose(pilot.points, starts).mean() > _MOSTLY
    listable, timed = len(standing.kept().costs) < _MOSTLY * descents, budget.seconds is not None
    needed, going = _TRIES_WITH_TIME if timed else ENOUGH_TRIES, pilot.take(slice(0))
    generations = _generations(chart, standing, generator, level, needed)
    course, agreed = [(deadline.elapsed, standing.lowest)], False
    for share in 0 if listable else _OPENING_SHARE, np.inf if timed else _SEARCH_SHARE:
        while not (agreed or deadline.passed) and chart.spent < share * budget.total:
            step, going = next(generations, (None, going))
            agreed = step is None
            descents += 0 if step is None or step.ends is None else len(step.ends.costs)
            if standing.lowest < course[-1][1]:
                course.append((deadline.elapsed, standing.lowest))
        finals = joined(*standing.finals, going)
        found, tries = joined(finals, standing.kept()), len(finals.costs)
        order = np.argsort(found.costs, kind="stable")[: np.isfinite(found.costs).sum()]
        x, final = chart.parameters(found.points[order]), order < tries
        best = standing.at_best(found) | standing.ties(found.costs, standing.lowest)
        tied = final & best[order]
        beats = standing.lowest + float(standing.tolerance(np.array(standing.lowest)))
        ending = Ending.AGREED if agreed else Ending.of(deadline)
        yield Lesson(x, final, tied, beats, tries, descents, ending, np.array(course))
