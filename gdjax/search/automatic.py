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
from gdjax.search.runner import Runner

_FEW_PARAMETERS = 6  # more can seldom be listed, so learning has the first turn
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
        growth = min(_GROWTH, by_work, np.divide(deadline.left, deadline.elapsed - began))
        rows, waiting = np.split(waiting, [int(len(rows) * growth) * (growth >= 1)])
    return catalogue


def _for_learning(runner: Runner) -> Runner:
    return replace(runner, hardware=replace(runner.hardware, brief=False, repeats=True))


def _wanting(catalogue: Catalogue, openings: dict[int, Lesson], options: Options) -> np.ndarray:
    """For each cell, whether the listing may have missed its lowest point."""
    # Descents that come to nothing may have met a rough, stepped or level cost.
    stuck = [Stop.STALLED] + [Stop.MAX_STEPS] * (options.max_steps is None)
    listed = catalogue.lowest(Stop.CONVERGED)
    wanting = ~catalogue.settled | (catalogue.lowest(*stuck) < listed)
    for cell, lesson in openings.items():
        wanting[cell] |= lesson.beats < listed[cell]
    return wanting


def _course(catalogue: Catalogue, lessons: dict[int, Lesson]) -> Course:
    cells, now = np.arange(catalogue.cells), catalogue.judge.runner.hardware.deadline.elapsed
    falls = (Course(np.full(len(one.course), c), *one.course.T) for c, one in lessons.items())
    end = Course(cells, np.full(len(cells), now), catalogue.lowest(Stop.CONVERGED))
    return Course.joined([catalogue.course(), *falls, end])


def search_automatically(draws: Draws, empty: Catalogue, options: Options) -> Findings:
    runner, region, cells = draws.runner, empty.region, empty.cells
    listing, deadline = runner.budget, runner.hardware.deadline
    assert listing is not None
    # The listing has an account of its own, from which it tells how many starts it can afford.
    budget = replace(listing, spent=np.zeros(cells))
    learner = replace(_for_learning(runner), budget=budget)
    learning = [learn(learner, region, cell, options.seed) for cell in range(cells)]
    # A first-order method shows its own textbook descents, and nothing else.
    learns, lessons = not runner.method.textbook, {}
    if learns and np.sum(region.low < region.high) > _FEW_PARAMETERS:
        lessons, runner = dict(enumerate(map(next, learning))), _for_learning(runner)
    catalogue = search(runner, draws.doubling, empty.judged_with(runner), options.record)
    budget.spent[:] += listing.spent
    crowded, (populations, hops) = catalogue.crowded, np.zeros((2, cells), int)
    settled = catalogue.settled & (not deadline.passed)
    ending = np.where(settled, Ending.SETTLED, Ending.of(deadline))
    learns &= bool(lessons) or not deadline.passed
    for cell in np.flatnonzero(_wanting(catalogue, lessons, options) & learns).tolist():
        *_, lesson = learning[cell]
        catalogue = _with_best_ends(catalogue.judged_with(learner), lesson, cell, options.record)
        ending[cell], populations[cell], hops[cell] = lesson.ending, lesson.tries, lesson.descents
        lessons[cell] = lesson
    found = catalogue.best_only(MOST_KEPT, crowded).findings(options.record, True)
    found, tries = replace(found, course=_course(catalogue, lessons)), found.effort.tries
    return found.with_effort(tries=tries + populations, ending=ending, hops=hops, partial=crowded)
