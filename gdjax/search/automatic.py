"""`starts="auto"`: list every minimum while that is possible, and else learn from the best ends."""

from dataclasses import replace

import numpy as np

from gdjax.methods.base import Stop
from gdjax.search.catalogue import Catalogue
from gdjax.search.findings import Course, Ending, Findings
from gdjax.search.learning.learner import MOST_KEPT, Lesson, learn
from gdjax.search.loop import Starts, once, search
from gdjax.search.options import Options
from gdjax.search.proposers import Draws

_FIRST_BATCH, _GROWTH = 4, 8
_JUDGING_SHARE = 1 / 24  # of the budget, for all but the first batch


def _with_best_ends(catalogue: Catalogue, lesson: Lesson, cell: int, record: int) -> Catalogue:
    """Finish and judge what was learned, best first, as far as the budget or the time goes."""
    runner, region = catalogue.judge.runner, catalogue.region
    budget, deadline = runner.budget, runner.hardware.deadline
    assert budget is not None
    allowed = budget.spent[cell] + _JUDGING_SHARE * budget.total
    first = lesson.tied | (np.arange(len(lesson.x)) < _FIRST_BATCH)
    rows, waiting = np.flatnonzero(first), np.flatnonzero(~first)
    while rows.size:
        spent, began, x = budget.spent[cell], deadline.elapsed, lesson.x[rows]
        starts = Starts(x, region.unit_at(x), np.full(len(x), cell), final=lesson.final[rows])
        catalogue = search(runner.in_overtime(), once(starts, catalogue.rounds), catalogue, record)
        by_work = (allowed - budget.spent[cell]) / (budget.spent[cell] - spent)
        growth = min(_GROWTH, by_work, deadline.left / (deadline.elapsed - began))
        rows, waiting = np.split(waiting, [int(len(rows) * growth) * (growth >= 1)])
    return catalogue


def search_automatically(draws: Draws, empty: Catalogue, options: Options) -> Findings:
    runner, deadline = draws.runner, draws.runner.hardware.deadline
    catalogue = search(runner, draws.doubling, empty, options.record)
    crowded, settled, courses = catalogue.crowded, catalogue.settled, [catalogue.course()]
    # Descents that come to nothing may have met a rough, stepped or level cost.
    stuck = [Stop.STALLED] + [Stop.MAX_STEPS] * (options.max_steps is None)
    stalls = catalogue.lowest(*stuck) < catalogue.lowest(Stop.CONVERGED)
    ending = np.where(settled, Ending.SETTLED, Ending.BUDGET)
    if deadline.passed:
        ending[:] = Ending.of(deadline)
    populations, hops = np.zeros((2, catalogue.cells), int)
    repeated = replace(runner, hardware=replace(runner.hardware, brief=False, repeats=True))
    # A first-order method shows its own textbook descents, and nothing else.
    learns = not runner.method.textbook and not deadline.passed
    for cell in np.flatnonzero((~settled | stalls) & learns).tolist():
        catalogue = replace(catalogue, judge=replace(catalogue.judge, runner=repeated))
        lesson = learn(repeated, catalogue.region, cell, options.seed, catalogue.costs(cell))
        catalogue = _with_best_ends(catalogue, lesson, cell, options.record)
        ending[cell], populations[cell], hops[cell] = lesson.ending, lesson.tries, lesson.descents
        seconds, costs = np.transpose([*lesson.course, (deadline.elapsed, np.inf)])
        courses.append(Course(np.full(len(costs), cell), seconds, costs))
    found = catalogue.best_only(MOST_KEPT, crowded).findings(options.record, True)
    found = replace(found, course=Course(*map(np.concatenate, zip(*courses, strict=True))))
    tries = found.effort.tries + populations
    return found.with_effort(tries=tries, ending=ending, hops=hops, partial=crowded)
