"""Among fits of equal cost (swapped terms, flipped signs, whole turns, aliases), the plainest."""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from gdjax.fitting.guessing.explorer import POINTS_AT_ONCE, Explorer
from gdjax.fitting.structure.swaps import STEPS, Swap, possible_swaps, swapped
from gdjax.search.ties import tie

_MOST_REWRITTEN, _MOST_TRIPLED = 24, 8  # parameters whose signs are flipped in twos, and in threes
_PHASES, _ALIAS_STEPS = 8, 20  # an alias is tried at so many phases, and descends from each
_NEAR_GUESS, _SOLVED_MINUS, _PHASE = 10, 0.7, 0.1  # weights beside that of a drawn one's minus sign
_ORDER, _PLAINER = 1e-4, 1e-6  # a weight that only breaks ties; a gain that is more than rounding

# From rows of fits: (fit, form, parameter) with the fit itself first, steps to take, what to hold.
Others = Callable[[np.ndarray], tuple[np.ndarray, int, np.ndarray | bool]]
Score = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _rewritings(explorer: Explorer, x: np.ndarray) -> Iterator[np.ndarray]:
    """Other values for the rows of `x` that may predict the same; the costs decide."""
    prior, roles = explorer.prior, explorer.prior.roles
    free = [int(at) for at in explorer.searched[:_MOST_REWRITTEN]]
    phases = [at for at in free if prior.leaf[at] in roles.phases]

    turn = np.array([roles.phases[prior.leaf[at]] for at in phases])

    def changed(places: list[int], values: np.ndarray) -> np.ndarray:
        other = x.copy()
        other[:, places] = values.reshape(len(x), -1)
        other[:, phases] = (other[:, phases] + turn / 2) % turn - turn / 2
        return other

    yield x
    yield changed([], x[:, []])
    negative = [at for at in free if (x[:, at] < 0).any()]
    for count in (1, 2, 3) if len(free) <= _MOST_TRIPLED else (1, 2):
        for places in map(list, itertools.combinations(free, count)):
            if count == 1 or set(places) & set(negative):
                yield changed(places, -x[:, places])
    for at, whole in zip(phases, turn, strict=True):
        yield changed([at], x[:, at] + whole / 2)
    for at in prior.having(roles.frequencies, np.array(free)):
        one_turn, power, _ = roles.frequencies[prior.leaf[at]]
        turns, sampling = prior.turns(at, x[:, at]), prior.sampling[prior.leaf[at]].turns
        if (turns > sampling / 2).any():
            folded = np.abs((turns + sampling / 2) % sampling - sampling / 2)
            alias = one_turn * folded ** (1 / power)
            yield changed([at], alias)
            for phase, whole in zip(phases, turn, strict=True):
                for part in np.arange(1, _PHASES) / _PHASES:
                    yield changed([at, phase], np.column_stack([alias, x[:, phase] + part * whole]))
        for origin in (origin for origin in free if prior.leaf[origin] in roles.positions):
            values = prior.positions[prior.leaf[origin]]
            period = np.ptp(values) / turns
            for half in 0, 0.5:
                offset = (x[:, origin] + half * period - values.min()) % period
                yield changed([origin], values.min() + offset)


def _from_guess(explorer: Explorer, points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """For each parameter, how far it is from its guess; NaN if it has none."""
    guess = explorer.guess[cells, None]
    return _NEAR_GUESS * np.log1p(np.abs(points - guess) / (np.abs(guess) + explorer.prior.typical))


def _ornateness(explorer: Explorer, points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Lower for positive values of ordinary size, near any guess."""
    prior = explorer.prior
    phase = np.isin(prior.leaf, list(prior.roles.phases))
    drawn = np.isin(np.arange(len(phase)), explorer.searched)
    size = np.log1p(np.abs(points) / prior.typical)
    for at, leaf in enumerate(prior.leaf):
        if leaf in prior.roles.frequencies:  # the lowest alias of a period is the largest
            size[..., at] = np.log1p(prior.turns(at, points[..., at]))
        elif (values := prior.positions.get(leaf)) is not None:
            outside = points[..., at] - np.clip(points[..., at], values.min(), values.max())
            size[..., at] = np.log1p(np.abs(outside) / np.ptp(values))
    by_name = np.argsort(np.argsort(explorer.runner.objective.layout.names))  # for the last sign
    minus = np.where(drawn, 1.0, _SOLVED_MINUS) + _ORDER * by_name
    score = np.where(phase, _PHASE * size, size + (points < 0) * minus)
    distance = _from_guess(explorer, points, cells)
    return np.where(np.isnan(distance), score, distance).sum(axis=-1)


def _improved(
    explorer: Explorer, best: np.ndarray, cells: np.ndarray, others: Others, score: Score
) -> None:
    """Replace rows of `best` by equal fits of a lower `score`, while the `others` offer one."""
    active = np.arange(len(best))
    for _ in range(2 * len(explorer.searched) + 2):
        width = others(best[active[:64]])[0].shape[1]
        moved = []
        for rows in np.array_split(active, -(-len(active) * width // POINTS_AT_ONCE)):
            points, steps, held = others(best[rows])
            points, costs = explorer.run(points, cells[rows], steps, held)
            margin = explorer.regression.margin(costs[:, :1], cells[rows, None])
            equal = (costs <= costs[:, :1]) | tie(costs, 0, costs[:, :1], margin)
            scores = np.nan_to_num(np.where(equal, score(points, cells[rows]), np.inf), nan=np.inf)
            choice = scores.argmin(axis=1)
            plainer = scores[np.arange(len(rows)), choice] < scores[:, 0] - _PLAINER
            best[rows[plainer]] = points[plainer, choice[plainer]]
            moved.append(rows[plainer])
        if not (active := np.concatenate(moved)).size:
            break


def plainest(explorer: Explorer, best: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """For each of the `best` fits, which belong to these cells, the plainest equal one."""
    best, prior, objective = best.copy(), explorer.prior, explorer.runner.objective
    swaps = possible_swaps(prior.roles, objective.layout, objective.projected)
    same = np.arange(objective.size)
    swaps = [swap for swap in swaps if not explorer.guessed[swap.order != same].any()]
    low, high = ([swap[side] for swap in swaps] for side in (0, 1))

    def rewritten(x: np.ndarray) -> tuple[np.ndarray, int, np.ndarray | bool]:
        waves = prior.having(prior.sampling, explorer.searched)
        limits = (prior.sampling[prior.leaf[at]].turns / 2 for at in waves)
        aliased = any((prior.turns(at, x[:, at]) > next(limits)).any() for at in waves)
        return np.stack(list(_rewritings(explorer, x)), axis=1), _ALIAS_STEPS * aliased, False

    def exchanged(x: np.ndarray) -> tuple[np.ndarray, int, np.ndarray | bool]:
        with_guess = np.isfinite(explorer.guess).any()
        useful = [s for s in swaps if with_guess or (x[:, s.low] > x[:, s.high]).any()]
        points, held = swapped(x, [Swap(0, 0, tuple(range(objective.size))), *useful])
        return points, STEPS * bool(useful), held

    def disorder(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
        inversions = np.sum(points[..., low] > points[..., high], axis=-1)
        return np.nansum(_from_guess(explorer, points, cells), axis=-1) + _ORDER * inversions

    ornateness = functools.partial(_ornateness, explorer)
    _improved(explorer, best, cells, rewritten, ornateness)
    if swaps:
        before = best.copy()
        _improved(explorer, best, cells, exchanged, disorder)
        if (best != before).any():
            _improved(explorer, best, cells, rewritten, ornateness)
    return best
