"""Peaks with no guess: added one at a time from the residuals, and taken out again where a fit
with fewer is then better than the one before (Pudil, Novovičová and Kittler, 1994)."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gdjax.engine.hardware import Hardware
from gdjax.fitting.parameters import Named
from gdjax.fitting.peaks import moves
from gdjax.fitting.peaks.atoms import Atoms
from gdjax.fitting.peaks.bench import Bench, Limits, PeakFit
from gdjax.fitting.peaks.coarse import coarsened, for_search
from gdjax.fitting.peaks.shapes import HALF_WIDTH, MOST_PEAKS, Peaks
from gdjax.fitting.regression import Regression
from gdjax.interrupts import Deadline
from gdjax.search.notes import OUT_OF_TIME

_ROOM = 16  # peaks; beyond, the program is compiled again with twice the room
_STEPS, _LAST_STEPS = 25, 200
_BUMPS, _SPLITS, _DROPS = 2, 2, 2  # tried in one move; near the wanted count, twice as many
_BEYOND = 2  # peaks past the wanted count, from which it comes back
_BETTER = 0.5  # in chi-square: a smaller gain reopens nothing
_BEHIND, _RIVAL = 3, 1.5  # times the cost of the other sign: it gives up; it is worth finishing
_ALONE, _PLAIN = 3, 25  # for a peak in plain sight: widths from any other; its gain in chi-square
_WIDTHS = 8  # that are tried at guessed centres


class Found(NamedTuple):
    values: Named
    sign: int
    notes: tuple[str, ...]


def _limits(regression: Regression, peaks: Peaks) -> dict[str, np.ndarray]:
    """What is fixed has equal sides. What is tied is free until the last descent."""
    parameters, own = regression.parameters, peaks.bounds(regression.x[0])
    given = parameters.named(np.array([parameters.low, parameters.high]))
    return {n: given.get(n, np.array(own.get(n, (-np.inf, np.inf)))) for n in peaks.parameters}


def _with_sign(limits: Limits, sign: int) -> Limits:
    low, high = 0 if sign > 0 else -np.inf, 0 if sign < 0 else np.inf
    return {**limits, "area": np.clip(limits["area"], low, high)}


class _Search:
    def __init__(
        self, regression: Regression, peaks: Peaks, hardware: Hardware, deadline: Deadline
    ) -> None:
        self.peaks, self.each = peaks, _limits(regression, peaks)
        self.hull = {name: np.array([v[0].min(), v[1].max()]) for name, v in self.each.items()}
        self.deadline, self.penalty = deadline, len(peaks.arrays) * np.log(regression.count)
        regression = coarsened(for_search(regression, peaks))
        self._benches = functools.cache(lambda room: Bench(regression, peaks, room, hardware))
        first = self.bench(1)
        self.x, self.y, self.precision = first.x, first.y, first.precision
        self.is_poisson = first.counts
        self.count = int(np.count_nonzero(self.precision))
        self.atoms = Atoms(self.x, self.precision, tuple(self.hull["center"]))
        room = (self.count - len(peaks.parameters)) // len(peaks.arrays) + 1
        self.most: int = min(MOST_PEAKS + _BEYOND, max(room, peaks.count or 1))

    def bench(self, count: int) -> Bench:
        """With room for so many peaks, and for as many as are wanted."""
        count = max(count, self.peaks.count or 1)
        return self._benches(min(max(_ROOM, 1 << (count - 1).bit_length()), MOST_PEAKS + _BEYOND))

    def bare(self) -> PeakFit:
        values = {name: np.zeros(() if name in self.peaks.of_baseline else 0) for name in self.hull}
        values |= {"c0": np.array(self.y.mean())} if "c0" in values else {}
        return self.bench(1).fitted([values], self.hull, _LAST_STEPS)[0]

    def lowest(self, starts: list[Named], limits: Limits) -> PeakFit:
        bench = self.bench(len(starts[0]["area"]))
        best = bench.fitted(starts, limits, _STEPS)[0]
        return bench.fitted([best.values], limits, _LAST_STEPS)[0]

    def more(self, old: PeakFit, sign: int, effort: int) -> PeakFit:
        peaks, values, limits = self.peaks, old.values, _with_sign(self.hull, sign)
        misfit, columns = self.bench(old.count).linearized(values, limits)
        bumps = self.atoms.best(misfit, columns, sign, _BUMPS * effort)
        starts = [moves.with_bump(peaks, values, bump, False) for bump in bumps]
        if peaks.shared and old.count:
            starts.append(moves.with_bump(peaks, values, bumps[0], True))
        # A peak that hides two leaves misfits around it, of which its own columns take up most.
        away = (self.x - values["center"][:, None]) / moves.half_widths(peaks, values)[:, None]
        under = np.exp(-(away**2) / 4)
        alike = under[:, 1:] @ (misfit[1:] * misfit[:-1]) + under @ (misfit**2 - np.mean(misfit**2))
        worst = np.argsort(-alike)[: _SPLITS * effort]
        return self.lowest(starts + [moves.with_split(peaks, values, at) for at in worst], limits)

    def fewer(self, old: PeakFit, sign: int, effort: int) -> PeakFit:
        """Without one of the peaks that the others can best make up for."""
        values, limits = old.values, _with_sign(self.hull, sign)
        columns = self.bench(old.count).linearized(values, limits)[1]
        sizes = np.linalg.norm(columns, axis=1)
        columns /= np.where(sizes > 0, sizes, 1)[:, None]
        variances = np.diagonal(np.linalg.inv(columns @ columns.T + 1e-9 * np.eye(len(sizes))))
        heights = values["area"] / (values["width"] + values.get("gamma", 0))
        worth = (heights * sizes[: old.count]) ** 2
        ranks = np.argsort(worth / variances[: old.count])[: _DROPS * effort]
        dropped = dict.fromkeys([*ranks, worth.argmin()])
        return self.lowest([moves.without(self.peaks, values, at) for at in dropped], limits)

    def with_all_in_sight(self, old: PeakFit, sign: int) -> PeakFit:
        """Where the shape is not quite right, two peaks on a strong one can gain more than one
        on a weak one that stands alone. But whoever counted the peaks meant the weak one."""
        values, limits, atoms = old.values, _with_sign(self.hull, sign), self.atoms
        if (apart := moves.apart(self.peaks, values).min(axis=1)).min() > 1:
            return old
        misfit, columns = self.bench(old.count).linearized(values, limits)
        half, own = moves.half_widths(self.peaks, values), HALF_WIDTH * atoms.width[:, None]
        away = np.abs(atoms.center[:, None] - values["center"]) / (half + own)
        alone = away.min(axis=1) > _ALONE
        alike = np.abs(np.log(own[:, 0] / np.median(half))) < np.log(_ALONE)
        [bump] = atoms.best(misfit, columns, sign, 1, alone & alike)
        if not bump.gain > _PLAIN * np.mean(misfit**2):
            return old
        merged = moves.without(self.peaks, values, apart.argmin())
        new = self.lowest([moves.with_bump(self.peaks, merged, bump, False)], limits)
        now, before = (np.sum(moves.apart(self.peaks, one.values) <= 1) for one in (new, old))
        parted = now < before
        return self.with_all_in_sight(new, sign) if parted and new.cost < _RIVAL * old.cost else old

    def bic(self, found: PeakFit) -> float:
        badness = 2 * found.cost if self.is_poisson else np.log(found.cost)
        return self.count * badness + found.count * self.penalty

    def wanted(self, best: list[PeakFit]) -> int:
        scores = [*map(self.bic, best[1 : MOST_PEAKS + 1]), np.inf]
        return self.peaks.count or 1 + int(np.argmin(scores))

    def grown(self, sign: int) -> list[PeakFit]:
        """The best fit of each count."""
        best, count, tried, better = [self.bare()], 0, set[float](), 1 - _BETTER / self.count
        for _ in range(self.most * (4 + _BEYOND)):
            late = self.deadline.passed and len(best) > self.wanted(best)
            if late or count >= min(self.wanted(best) + _BEYOND, self.most):
                break
            effort = 2 if self.peaks.count and count + 1 >= self.peaks.count else 1
            if best[count].cost in tried and count + 1 < len(best):
                count += 1
                continue
            tried.add(best[count].cost)
            new, count = self.more(best[count], sign, effort), count + 1
            if count < len(best) and not new.cost < best[count].cost * better:
                continue
            best[count : count + 1] = [new]
            while count > 1 and not self.deadline.passed:
                if not (new := self.fewer(new, sign, effort)).cost < best[count - 1].cost * better:
                    break
                best[count := count - 1] = new
        return best

    def keeps_up(self, sign: int, ahead: list[PeakFit]) -> bool:
        """Whether peaks of this sign, added without second thoughts, fit nearly as well."""
        found = ahead[0]
        for count in range(1, self.wanted(ahead) + 1):
            found = self.more(found, sign, 1)
            if count > 1 and found.cost > _BEHIND * ahead[count].cost:
                return False
        return found.cost < _RIVAL * ahead[found.count].cost

    def from_nothing(self, signs: tuple[int, ...]) -> tuple[PeakFit, int]:
        trend = np.polynomial.Polynomial.fit(self.x, self.y, 1)(self.x)
        rises = np.sum(((self.y - trend) / np.ptp(self.y)) ** 3) >= 0
        first, *others = signs if rises else signs[::-1]
        found = {first: self.grown(first)}
        found |= {
            sign: self.grown(sign)
            for sign in others
            if not self.deadline.passed and self.keeps_up(sign, found[first])
        }
        chosen = (
            (best[min(self.wanted(best), len(best) - 1)], sign) for sign, best in found.items()
        )
        return min(chosen, key=lambda pair: self.bic(pair[0]))

    def _at_centers(self, guess: Named, sign: int) -> Iterator[Named]:
        bare, center, order = self.bare().values, guess["center"], np.argsort(self.x)
        level = np.quantile(self.y, 0.1 if sign >= 0 else 0.9) if self.peaks.of_baseline else 0
        level = max(level, self.y.mean() / 10) if self.is_poisson else level
        heights = np.interp(center, self.x[order], self.y[order]) - level
        for half in np.geomspace(
            self.atoms.width[0], np.ptp(self.x) / (2 + 2 * len(center)), _WIDTHS
        ):
            own = moves.shaped(self.peaks, np.full(len(center), half))
            own["area"] = 2 * half * heights
            flat = {name: np.array(level * (name == "c0")) for name in self.peaks.of_baseline}
            given = {n: v + 0 * (own | flat).get(n, v) for n, v in guess.items() if n in bare}
            yield own | flat | given

    def from_centers(self, guess: Named, signs: tuple[int, ...]) -> tuple[PeakFit, int]:
        """They are held until the widths have been found."""
        bench, found = self.bench(len(guess["center"])), []
        for sign in signs:
            limits = _with_sign(self.each, sign)
            held = bench.fitted(list(self._at_centers(guess, sign)), limits, _STEPS, ["center"])
            found.append((self.lowest([one.values for one in held[:2]], limits), sign))
        return min(found, key=lambda pair: pair[0].cost)


def find_spectrum(
    regression: Regression, signs: tuple[int, ...], hardware: Hardware, seconds: float | None
) -> Found:
    """For one cell, with areas that take one of these `signs`; 0 allows either."""
    peaks, parameters = regression.model.definition, regression.parameters
    assert isinstance(peaks, Peaks)
    search = _Search(
        regression, peaks, replace(hardware, batched=False, brief=False), Deadline(seconds)
    )
    guess = {n: v for n, v in parameters.named(parameters.guess[0]).items() if np.isfinite(v).all()}
    box = search.each["center"].reshape(2, -1)
    if np.ptp(box, axis=1).any() or (box[0] == box[1]).all():
        guess.setdefault("center", box.mean(axis=0))  # each has its own range
    found, sign = (
        search.from_centers(guess, signs) if "center" in guess else search.from_nothing(signs)
    )
    lowest, notes = found.cost, [OUT_OF_TIME] * search.deadline.passed
    if peaks.count and "center" not in guess:
        found = search.with_all_in_sight(found, sign)
    if not peaks.count and found.count == MOST_PEAKS:
        notes.append(
            f"The count reached its limit of {MOST_PEAKS}. Check the shape and the baseline."
        )
    if found.cost > lowest:
        cause = f"A fit with a {1 - lowest / found.cost:.0%} lower cost leaves a separate peak out,"
        cause += " to put two on another."
        notes.append(f"{cause} Try one more peak or another shape, or share less.")
    values = found.values | {name: found.values[name][0] for name in peaks.shared}
    return Found(values if "center" in guess else peaks.in_order(values), sign, tuple(notes))


def start_at(regression: Regression, values: Named) -> np.ndarray:
    """(1, 1, parameter)"""
    parameters = regression.parameters
    point = np.concatenate(
        [
            np.ravel(values.get(name, np.full(shape, np.nan)))
            for name, shape in parameters.layout.leaves_by_name.items()
        ]
    )
    return np.where(
        np.isnan(point), parameters.guess_or(1), np.clip(point, parameters.low, parameters.high)
    )[None]
