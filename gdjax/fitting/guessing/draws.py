"""Values for parameters that have no guess, drawn from what such parameters tend to be."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gdjax.fitting.regression import Regression
from gdjax.fitting.structure.roles import Roles
from gdjax.problem.bounds import OPEN, read_limits
from gdjax.problem.region import read_scale

_MOST_TURNS, _MOST_SPANS, _MOST_ALIASES = 1e5, 1e3, 30  # beyond them, rounding fits the noise
_ROLE_WEIGHT = 50  # three in four draws follow a role that the model shows
_NEGATIVE, _ANYWHERE = 0.25, 0.2  # shares of draws: below zero; spread between the limits
_ON_GRID = 1e-3  # of a step; rounded times are off by less
MOST_UNEVEN_TURNS = 1 << 16  # rows at uneven times have no highest frequency, so this stands in
_LOG_RATIO = 100  # limits further apart are drawn between by decades
_EVEN_TURNS = 0.6  # of drawn frequencies are spread evenly, and the rest by decades
_MOST_VALUES = 4096  # of a variable, to draw among
# In chi-square, what a wave beyond the rows' resolution must gain: three sigma, and more for each
# factor of e, since among so many frequencies some always fit the noise.
_ALIAS_GAIN, _GAIN_A_FACTOR = 9, 4


class Sampling(NamedTuple):
    turns: float  # over the data, at which a wave repeats from one usual row to the next
    even: bool  # the rows lie on a grid, so faster waves are aliases

    @classmethod
    def of(cls, along: np.ndarray) -> "Sampling":
        gaps = np.diff(np.unique(along))
        steps = gaps / np.median(gaps)
        even = (np.abs(steps - np.rint(steps)) < _ON_GRID * steps).all()
        return cls(1 / np.median(gaps), bool(even))


def _thinned(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    return ordered[np.linspace(0, len(values) - 1, min(len(values), _MOST_VALUES)).astype(int)]


@dataclass(frozen=True)
class Prior:
    roles: Roles
    leaf: np.ndarray  # of each flat parameter
    variables: list[np.ndarray]  # distinct values of each, in order
    low: np.ndarray
    high: np.ndarray
    log: np.ndarray  # between finite limits, it is spread over decades

    @classmethod
    def of(cls, regression: Regression, region: Any, scale: Any) -> "Prior":
        parameters = regression.parameters
        low, high = read_limits(region, parameters.layout, "region")
        low, high = np.maximum(low, parameters.low), np.minimum(high, parameters.high)
        log = read_scale(scale, (low > 0) & (_LOG_RATIO * low < high), low, parameters.layout)
        columns = [column for x in regression.x for column in np.real(x).reshape(len(x), -1).T[:8]]
        variables = [_thinned(values) for values in map(np.unique, columns) if len(values) > 1]
        leaf = parameters.layout.leaf_of_entries
        return cls(regression.roles, leaf, variables or [np.array([0.0, 1.0])], low, high, log)

    @property
    def typical(self) -> np.ndarray:
        return self.roles.typical[self.leaf]

    @cached_property
    def positions(self) -> dict[int, np.ndarray]:
        return {leaf: _thinned(values) for leaf, values in self.roles.positions.items()}

    @cached_property
    def sampling(self) -> dict[int, Sampling]:
        return {leaf: Sampling.of(wave.along) for leaf, wave in self.roles.frequencies.items()}

    def having(self, leaves: Collection[int], among: np.ndarray) -> list[int]:
        """Those of the flat positions `among` that belong to these leaves."""
        return [int(at) for at in among if self.leaf[at] in leaves]

    def turns(self, at: int, values: np.ndarray) -> np.ndarray:
        """How often the wave repeats over the data, if the frequency `at` has these values."""
        one_turn, power, _ = self.roles.frequencies[self.leaf[at]]
        return np.abs(values / one_turn) ** power

    def allowed_turns(self, at: int) -> tuple[float, float]:
        """The fewest and the most turns that the limits of the frequency `at` allow."""
        low, high = self.low[at], self.high[at]
        turns = self.turns(at, np.array([low, np.clip(0, low, high), high]))
        return turns.min(), turns.max()

    def handicap(self, points: np.ndarray, searched: np.ndarray) -> np.ndarray:
        """The chi-square that each point must gain to be believed.

        It is infinite where an angle is so large that its rounding could fit the noise.
        """
        handicap = np.zeros(len(points))
        for at in searched:
            leaf, values = self.leaf[at], points[:, at]
            is_open = self.high[at] - self.low[at] > OPEN
            if leaf in self.roles.phases and is_open:
                handicap[np.abs(values) > _MOST_TURNS * self.roles.phases[leaf]] = np.inf
            if leaf in self.positions and self.roles.frequencies and is_open:
                seen = self.positions[leaf]
                handicap[np.abs(values - seen[0]) > _MOST_SPANS * np.ptp(seen)] = np.inf
            if leaf in self.sampling and np.isinf((allowed := self.allowed_turns(at))[1]):
                turns, (repeat, even) = self.turns(at, values) - allowed[0], self.sampling[leaf]
                beyond = np.log(turns / (repeat / 2))
                handicap += np.where(beyond > 0, _ALIAS_GAIN + _GAIN_A_FACTOR * beyond, 0)
                most = max(_MOST_ALIASES * repeat, MOST_UNEVEN_TURNS * (not even))
                handicap[turns > most] = np.inf
        return handicap

    def draw(self, generator: np.random.Generator, at: int, count: int) -> np.ndarray:
        """`count` values of the flat parameter `at`, within its limits."""
        roles, leaf = self.roles, int(self.leaf[at])
        typical, uniform = roles.typical[leaf], generator.uniform
        x = self.variables[generator.integers(len(self.variables))]
        span, sizes = np.ptp(x), np.abs(x[x != 0])
        # Data that spans decades leaves the sizes that depend on it less sure.
        doubt = 0.8 + min(np.log10(sizes.max()) - np.log10(sizes.min()), 20) / 6

        def signed(values: np.ndarray) -> np.ndarray:
            return np.where(generator.random(len(values)) < _NEGATIVE, -values, values)

        def decades(low: float, high: float, n: int) -> np.ndarray:
            return signed(10 ** generator.uniform(low, high, n))

        def among(ordered: np.ndarray, n: int) -> np.ndarray:
            ranks = generator.uniform(0, len(ordered) - 1, n)
            by_rank = np.interp(ranks, np.arange(len(ordered)), ordered)
            even = ordered[0] + np.ptp(ordered) * generator.uniform(-0.1, 1.1, n)
            return np.where(generator.random(n) < 0.5, by_rank, even)

        def turns(n: int) -> np.ndarray:
            most = max(1.0, len(x) / 2)
            evenly = generator.random(n) < _EVEN_TURNS
            return np.where(evenly, uniform(0, most, n), most ** uniform(-0.3, 1, n))

        # Each kind has a weight. Most values lie near the typical size; the others cover sizes of
        # any decade, near one, among x, like a width, like a rate, and like a frequency.
        kinds = [
            (10.0, lambda n: signed(typical * 10 ** generator.normal(0, doubt, n))),
            (1.5, lambda n: typical * decades(-8, 8, n)),
            (1.5, lambda n: decades(-1, 1, n)),
            (0.7, lambda n: among(x, n)),
            (1.0, lambda n: span * decades(-2.5, 0.5, n)),
            (1.0, lambda n: decades(-0.5, 2.5, n) / span),
            (0.3, lambda n: 2 * np.pi * turns(n) / span),
        ]
        if leaf in roles.positions:
            kinds.append((_ROLE_WEIGHT, lambda n: among(self.positions[leaf], n)))
        if leaf in roles.frequencies:
            one_turn, power, _ = roles.frequencies[leaf]
            kinds.append((_ROLE_WEIGHT, lambda n: one_turn * turns(n) ** (1 / power)))
        if leaf in roles.phases:
            kinds.append((_ROLE_WEIGHT, lambda n: roles.phases[leaf] * uniform(-0.5, 0.5, n)))
        weights = np.array([weight for weight, _ in kinds])
        counts = generator.multinomial(count, weights / weights.sum())
        values = np.concatenate([kind(n) for (_, kind), n in zip(kinds, counts, strict=True)])
        return self._inside(generator, generator.permutation(values), at)

    def _inside(self, generator: np.random.Generator, values: np.ndarray, at: int) -> np.ndarray:
        low, high = self.low[at], self.high[at]
        outside = ~((values >= low) & (values <= high))
        if high - low < OPEN:
            shares = generator.random(len(values))
            spread = low * (high / low) ** shares if self.log[at] else low + (high - low) * shares
            return np.where(outside | (generator.random(len(values)) < _ANYWHERE), spread, values)
        mirrored = low + np.abs(values) if low > -OPEN else high - np.abs(values)
        return np.where(outside, mirrored, values)
