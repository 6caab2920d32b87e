"""Where the residuals of a fit say that a peak or a tone lies.

Both are far too narrow for draws to find: a peak may cover a few rows of a million, and a
frequency must be right to within one turn in thousands.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gdjax.fitting.guessing.draws import MOST_UNEVEN_TURNS, Prior
from gdjax.fitting.regression import rounded_up

_TONES = 128  # among few rows, the true tone may be far down the periodogram's list
_OVERSAMPLING = 4
_LONGEST_TRANSFORM = 1 << 23  # for all data sets together
_SIDELOBES, _ROUGH = 3, 1.5  # turns around a stronger tone; the factor by which a guess may be off
_OVERTONES = [0.7, 0.25, 0.05]  # chances: in sin(w*x)**2, the strongest tone is the second
_TUNED, _WIDTH_DECADES = 0.3, 0.2  # turns from which a descent finds a tone; a peak's doubt
_REDRAWN = 0.6  # the chance for each companion of a tone that has moved
_SURE = 15  # in chi-square, above the most that noise is expected to reach


class Features(NamedTuple):
    """(cell, rank), strongest first."""

    place: np.ndarray  # a peak's row, or a tone's turns over the data
    share: np.ndarray  # of the data, that a peak covers
    significant: np.ndarray  # for peaks, only the first rank is given


def _noise(residuals: np.ndarray) -> np.ndarray:
    return np.mean(residuals**2, axis=(1, 2))


def find_peaks(values: np.ndarray, order: np.ndarray, residuals: np.ndarray) -> Features:
    """For each of many widths, the window of (cell, row, column) that most exceeds its flanks."""
    count, ordered = len(order), values[order]
    sums = np.cumsum(np.pad(residuals[:, order], ((0, 0), (1, 0), (0, 0))), axis=1)
    gaps = np.diff(ordered)
    finest = np.median(gaps[gaps > 0][:: 1 + count // 1000])
    rows, shares, scores = [], [], []
    for width in (2**power for power in range(max(1, count // 3).bit_length())):
        stride = max(1, width // 2)
        ends = np.arange(-width, count + width + 1, stride)
        windows = sums[:, np.clip(ends, 0, count)]
        lag = width // stride
        windows = windows[:, lag:] - windows[:, :-lag]
        excess = windows[:, lag:-lag] - (windows[:, : -2 * lag] + windows[:, 2 * lag :]) / 2
        score = np.sum(excess**2, axis=2) / (1.5 * width)
        first = score.argmax(axis=1) * stride
        rows.append(order[first + width // 2])
        extent = ordered[np.minimum(first + width - 1, count - 1)] - ordered[first] + finest
        shares.append(2 * extent / (ordered[-1] - ordered[0]))
        scores.append(score.max(axis=1))
    ranks = np.argsort(-np.array(scores).T, axis=1)
    usual = 2 * np.log(count) + 2 * residuals.shape[2]
    sure = np.max(scores, axis=0) > (usual + _SURE) * _noise(residuals)
    place, share = (np.take_along_axis(np.array(a).T, ranks, 1) for a in (rows, shares))
    return Features(place, share, sure[:, None])


def find_tones(
    along: np.ndarray, residuals: np.ndarray, turns: tuple[float, float, float]
) -> Features:
    """The periodogram's highest peaks. `turns` are the fewest, the most resolved, and the most."""
    (cells, count, columns), (fewest, resolved, most) = residuals.shape, turns
    most = min(most, max(count, _LONGEST_TRANSFORM / (cells * columns * _OVERSAMPLING**2)))
    bins = int(_OVERSAMPLING * most) + 2  # each row moves to the nearest, by little of a turn
    nearest = np.rint(along * (bins - 1)).astype(int)
    series = np.arange(cells * columns).reshape(cells, 1, columns)
    places = (series * bins + nearest[:, None]).ravel()
    binned = np.bincount(places, residuals.ravel(), series.size * bins).reshape(-1, bins)
    length = rounded_up(_OVERSAMPLING * bins)
    grid = np.arange(length // 2 + 1) * (bins - 1) / length
    grid = grid[grid <= most + 1]
    spectrum = np.fft.rfft(binned.astype(np.float32), length)[:, : len(grid)]
    power = 2 * (np.abs(spectrum) ** 2).reshape(cells, columns, -1).sum(axis=1)
    power /= (count * _noise(residuals))[:, None]
    local = (power[:, 1:-1] >= power[:, :-2]) & (power[:, 1:-1] >= power[:, 2:])
    grid = grid[1:-1]
    favoured = power[:, 1:-1] - 2 * np.log(np.maximum(grid / resolved, 1))
    favoured = np.where(local & (grid >= fewest), favoured, -np.inf)
    top = np.argpartition(-favoured, min(_TONES, len(grid)) - 1, axis=1)[:, :_TONES]
    top = np.take_along_axis(top, np.argsort(-np.take_along_axis(favoured, top, 1), axis=1), 1)
    sure = np.take_along_axis(favoured, top, 1) > 2 * np.log(resolved + 1) + 2 * columns + _SURE
    return Features(grid[top], np.ones(top.shape), sure)


@dataclass(frozen=True)
class Hints:
    prior: Prior
    searched: np.ndarray
    count: int  # the flat values of y

    def _aligned(self, values: dict[int, np.ndarray]) -> list[int]:
        """The searched parameters that have such a value for each row of the residuals."""
        leaves = [leaf for leaf, rows in values.items() if not self.count % len(rows)]
        return self.prior.having(leaves, self.searched)

    @cached_property
    def waves(self) -> list[int]:
        frequencies = self.prior.roles.frequencies
        return self._aligned({leaf: wave.along for leaf, wave in frequencies.items()})

    @cached_property
    def places(self) -> dict[int, np.ndarray]:
        """For each parameter that can place a peak, the rows within its limits, in order."""
        prior, found = self.prior, {}
        for at in self._aligned(prior.roles.crossings):
            values = self._values(at)
            rows = np.flatnonzero((values >= prior.low[at]) & (values <= prior.high[at]))
            if len(rows) > 3 and np.ptp(values[rows]) < np.inf and np.ptp(values[rows]):
                found[at] = rows[np.argsort(values[rows], kind="stable")]
        return found

    def __len__(self) -> int:
        return len(self.places) + len(self.waves)

    def _values(self, at: int) -> np.ndarray:
        return self.prior.roles.crossings[self.prior.leaf[at]]

    def read(self, residuals: np.ndarray) -> dict[int, Features]:
        """For each parameter that can take a hint, what the (cell, value) residuals show."""
        prior, known, found = self.prior, {}, {}
        residuals = np.nan_to_num(residuals.astype(float), posinf=0, neginf=0)
        residuals /= np.maximum(np.abs(residuals).max(axis=1, keepdims=True), 1e-300)
        for at in [*self.places, *self.waves]:
            wave = at in self.waves
            values = prior.roles.frequencies[prior.leaf[at]].along if wave else self._values(at)
            key = values[:: 1 + len(values) // 61].tobytes(), wave, prior.low[at], prior.high[at]
            if key not in known:  # several peaks or tones of one variable share their hints
                rows = residuals.reshape(len(residuals), len(values), -1)
                rows = rows - rows.mean(axis=1, keepdims=True)
                if wave:
                    known[key] = find_tones(values, rows, self._turns(at))
                else:
                    known[key] = find_peaks(values, self.places[at], rows)
            found[at] = known[key]
        return found

    def nearest_tones(self, data: np.ndarray, guess: np.ndarray) -> np.ndarray:
        """(cell, parameter): `guess`, with each frequency at a tone that no other is nearer to."""
        tuned, cells, found = guess.copy(), np.arange(len(guess)), self.read(data)
        turns = {at: self.prior.turns(at, guess[:, [at]]) for at in self.waves}
        for at, own in turns.items():
            place, real = found[at].place, found[at].significant.copy()
            for rank in range(1, real.sum(axis=1).max()):
                real[:, rank] &= (np.abs(place[:, :rank] - place[:, [rank]]) > _SIDELOBES).all(1)
            off = np.abs(np.log(place / own))
            for other in turns.values():
                real &= off <= np.abs(np.log(place / other))
            off = np.where(real & (off < np.log(_ROUGH)), off, np.inf)
            tone, own = place[cells, off.argmin(axis=1)], own[:, 0]
            moves = np.isfinite(off.min(axis=1)) & (np.abs(tone - own) > _TUNED)
            power = self.prior.roles.frequencies[self.prior.leaf[at]].power
            tuned[moves, at] *= (tone / own)[moves] ** (1 / power)
        return tuned

    def _turns(self, at: int) -> tuple[float, float, float]:
        fewest, allowed = self.prior.allowed_turns(at)
        repeat, even = self.prior.sampling[self.prior.leaf[at]]
        resolved = fewest + repeat / 2
        most = resolved if even else max(resolved, MOST_UNEVEN_TURNS)
        return fewest, resolved, max(2, min(allowed, most))

    def _companions(self, at: int, rivals: list[int]) -> list[int]:
        leaf = self.prior.leaf
        own = self.prior.roles.companions(leaf[at], set(leaf[rivals]) - {leaf[at]})
        return self.prior.having(own - {leaf[at]}, self.searched)

    def apply(
        self, points: np.ndarray, at: int, features: Features, generator: Generator
    ) -> np.ndarray:
        """(cell, point, parameter), each with the peak or tone of `at` moved to a feature."""
        shape, points = points.shape[:2], points.copy()
        rank = ((features.place.shape[1] + 1) ** generator.random(shape) ** 2).astype(int) - 1
        place, share = (np.take_along_axis(a, rank, 1) for a in features[:2])
        if at in self.waves:
            self._tune(points, at, place, generator)
        else:
            share = share * 10 ** generator.normal(0, _WIDTH_DECADES, shape)
            self._move(points, at, place, share, generator)
        return points

    def _tune(self, points: np.ndarray, at: int, turns: np.ndarray, generator: Generator) -> None:
        prior, shape = self.prior, turns.shape
        one_turn, power, _ = prior.roles.frequencies[prior.leaf[at]]
        overtone = generator.choice([1, 2, 3], shape, p=_OVERTONES)
        points[..., at] = one_turn * (turns / overtone) ** (1 / power)
        for other in self._companions(at, self.waves):
            chance = 1 if prior.leaf[other] in prior.roles.phases else _REDRAWN
            redrawn = generator.random(shape) < chance
            points[redrawn, other] = prior.draw(generator, other, int(redrawn.sum()))

    def _move(
        self, points: np.ndarray, at: int, row: np.ndarray, share: np.ndarray, generator: Generator
    ) -> None:
        prior, leaf, values = self.prior, self.prior.leaf, self._values(at)
        allowed = np.ptp(values[self.places[at][[0, -1]]])
        share = share * allowed / np.ptp(values[np.isfinite(values)])
        points[..., at] = values[row]
        rivals = [k for k in self.places if np.array_equal(self._values(k)[-64:], values[-64:])]
        for other in self._companions(at, rivals):
            if other in self.places and len(self._values(other)) == len(values):
                points[..., other] = self._values(other)[row]  # in an image, the same pixel
            elif power := prior.roles.narrowing[leaf[at], leaf[other]]:
                points[..., other] = prior.typical[other] * share**power
            elif leaf[at] not in prior.roles.positions:  # which one is the width is not known
                powers = generator.choice([-2, -1, 0, 0, 1, 2], row.shape)
                points[..., other] = prior.typical[other] * share**powers
