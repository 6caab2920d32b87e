"""Among fits of equal cost (swapped terms, flipped signs, whole turns, aliases), the plainest."""

import itertools
from collections.abc import Iterator

import numpy as np

from gdjax.fitting.guessing import Explorer

_MOST_REWRITTEN = 24  # parameters
_POINTS_AT_ONCE = 1 << 18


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
    for count in (1, 2, 3) if len(free) <= 8 else (1, 2):
        for places in map(list, itertools.combinations(free, count)):
            if count == 1 or set(places) & set(negative):
                yield changed(places, -x[:, places])
    for at, whole in zip(phases, turn, strict=True):
        yield changed([at], x[:, at] + whole / 2)
    for at in (at for at in free if prior.leaf[at] in roles.frequencies):
        one_turn, power = roles.frequencies[prior.leaf[at]]
        turns, sampling = prior.turns(at, x[:, at]), prior.sampling
        alias = one_turn * np.abs((turns + sampling / 2) % sampling - sampling / 2) ** (1 / power)
        yield changed([at], alias)
        for phase, whole in zip(phases, turn, strict=True):
            for part in np.arange(1, 8) / 8:
                yield changed([at, phase], np.column_stack([alias, x[:, phase] + part * whole]))
        for origin in (origin for origin in free if prior.leaf[origin] in roles.positions):
            values = roles.positions[prior.leaf[origin]]
            period = np.ptp(values) / turns
            for part in 0, 0.5:
                offset = (x[:, origin] + part * period - values.min()) % period
                yield changed([origin], values.min() + offset)
    for length in 1, 2, 3:
        for i, j in itertools.combinations(range(len(free) - length + 1), 2):
            if j - i >= length and (j - i) % length == 0:
                left, right = free[i : i + length], free[j : j + length]
                yield changed(left + right, x[:, right + left])


def _ornateness(explorer: Explorer, points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Lower for positive values of ordinary size, near any guess, with terms in rising order."""
    prior, guess = explorer.prior, explorer.guess[cells, None]
    phase = np.isin(prior.leaf, list(prior.roles.phases))
    position = np.isin(prior.leaf, list(prior.roles.positions))
    drawn = np.isin(np.arange(len(phase)), explorer.searched)
    size = np.log1p(np.abs(points) / prior.typical)
    for at, leaf in enumerate(prior.leaf):
        if leaf in prior.roles.frequencies:  # the lowest alias of a period is the largest
            size[..., at] = np.log1p(prior.turns(at, points[..., at]))
        elif (values := prior.roles.positions.get(leaf)) is not None:
            outside = points[..., at] - np.clip(points[..., at], values.min(), values.max())
            size[..., at] = np.log1p(np.abs(outside) / np.ptp(values))
    score = np.where(phase, 0.1 * size, size + (points < 0) * np.where(drawn, 1.0, 0.7))
    score = np.where(
        np.isnan(guess),
        score,
        10 * np.log1p(np.abs(points - guess) / (np.abs(guess) + prior.typical)),
    )
    ordered = position if position.any() else drawn & ~phase
    rising = np.arcsinh(points / prior.typical) * np.cumsum(ordered) * ordered
    return score.sum(axis=-1) - 1e-3 * rising.sum(axis=-1)


def plainest(explorer: Explorer, best: np.ndarray, total: np.ndarray) -> np.ndarray:
    """For each cell's `best` fit, the plainest equal one. `total` is the cost of a constant."""
    best, active = best.copy(), np.arange(len(best))
    eps = np.finfo(explorer.terrain.objective.dtype).eps
    for _ in range(2 * len(explorer.searched) + 2):
        width = sum(1 for _ in _rewritings(explorer, best[active[:64]]))
        moved = []
        for cells in np.array_split(active, -(-len(active) * width // _POINTS_AT_ONCE)):
            points = np.stack(list(_rewritings(explorer, best[cells])), axis=1)
            points, costs = explorer.run(
                points, cells, 20 if explorer.prior.roles.frequencies else 0
            )
            equal = costs <= costs[:, :1] * (1 + eps**0.5) + eps**1.25 * total[cells, None]
            score = np.where(equal, _ornateness(explorer, points, cells), np.inf)
            choice = np.nan_to_num(score, nan=np.inf).argmin(axis=1)
            plainer = score[np.arange(len(cells)), choice] < score[:, 0] - 1e-6
            best[cells[plainer]] = points[plainer, choice[plainer]]
            moved.append(cells[plainer])
        if not (active := np.concatenate(moved)).size:
            break
    return best
