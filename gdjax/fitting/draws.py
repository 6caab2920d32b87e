"""Values for parameters that have no guess, drawn from what such parameters tend to be."""

from dataclasses import dataclass

import numpy as np

from gdjax.fitting.regression import Regression
from gdjax.fitting.roles import Roles, read_roles

_MOST_TURNS, _MOST_SPANS, _MOST_ALIASES = 1e5, 1e3, 30


@dataclass(frozen=True)
class Prior:
    roles: Roles
    leaf: np.ndarray  # of each flat parameter
    variables: list[np.ndarray]  # the distinct values of each
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, regression: Regression, low: np.ndarray, high: np.ndarray) -> "Prior":
        parts = regression.parameters.layout.slices
        leaf = np.repeat(np.arange(len(parts)), [part.stop - part.start for part in parts])
        columns = [column for x in regression.x for column in np.real(x).reshape(len(x), -1).T[:8]]
        variables = [values for values in map(np.unique, columns) if len(values) > 1]
        return cls(read_roles(regression), leaf, variables or [np.array([0.0, 1.0])], low, high)

    @property
    def typical(self) -> np.ndarray:
        return self.roles.typical[self.leaf]

    @property
    def sampling(self) -> float:
        """The turns over the data at which a wave repeats from one usual row to the next."""
        return np.ptp(self.variables[0]) / np.median(np.diff(self.variables[0]))

    def turns(self, at: int, values: np.ndarray) -> np.ndarray:
        """How often the wave repeats over the data, if the frequency `at` has these values."""
        one_turn, power = self.roles.frequencies[self.leaf[at]]
        return np.abs(values / one_turn) ** power

    def is_wild(self, points: np.ndarray, searched: np.ndarray) -> np.ndarray:
        """Whether an angle is so large that its rounding could fit the noise."""
        wild = np.zeros(len(points), bool)
        for at in searched:
            leaf, low, high = self.leaf[at], self.low[at], self.high[at]
            if leaf in self.roles.phases and high - low == np.inf:
                wild |= np.abs(points[:, at]) > _MOST_TURNS * self.roles.phases[leaf]
            if leaf in self.roles.positions and self.roles.frequencies and high - low == np.inf:
                values = self.roles.positions[leaf]
                wild |= np.abs(points[:, at] - values[0]) > _MOST_SPANS * np.ptp(values)
            if leaf in self.roles.frequencies:
                extremes = np.array([low, np.clip(0, low, high), high])
                if np.isinf(self.turns(at, extremes)).any():  # else the user has set a limit
                    wild |= self.turns(at, points[:, at]) > _MOST_ALIASES * self.sampling
        return wild

    def draw(self, generator: np.random.Generator, at: int, count: int) -> np.ndarray:
        """`count` values of the flat parameter `at`, within its limits."""
        roles, leaf = self.roles, int(self.leaf[at])
        typical = roles.typical[leaf]
        x = self.variables[generator.integers(len(self.variables))]
        span, sizes = np.ptp(x), np.abs(x[x != 0])
        # Data that spans decades leaves the sizes that depend on it less sure.
        doubt = 0.8 + np.log10(sizes.max() / sizes.min()) / 6

        def signed(values: np.ndarray) -> np.ndarray:
            return np.where(generator.random(len(values)) < 0.25, -values, values)

        def decades(low: float, high: float, n: int) -> np.ndarray:
            return signed(10 ** generator.uniform(low, high, n))

        def among(values: np.ndarray, n: int) -> np.ndarray:
            ordered = np.sort(values)
            by_rank = np.interp(
                generator.uniform(0, len(ordered) - 1, n), np.arange(len(ordered)), ordered
            )
            even = ordered[0] + np.ptp(ordered) * generator.uniform(-0.1, 1.1, n)
            return np.where(generator.random(n) < 0.5, by_rank, even)

        def turns(n: int) -> np.ndarray:
            most = max(1.0, len(x) / 2)
            return np.where(
                generator.random(n) < 0.6,
                generator.uniform(0, most, n),
                most ** generator.uniform(-0.3, 1, n),
            )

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
            kinds.append((50, lambda n: among(roles.positions[leaf], n)))
        if leaf in roles.frequencies:
            one_turn, power = roles.frequencies[leaf]
            kinds.append((50, lambda n: one_turn * turns(n) ** (1 / power)))
        if leaf in roles.phases:
            kinds.append((50, lambda n: roles.phases[leaf] * generator.uniform(-0.5, 0.5, n)))
        weights = np.array([weight for weight, _ in kinds])
        counts = generator.multinomial(count, weights / weights.sum())
        values = np.concatenate([kind(n) for (_, kind), n in zip(kinds, counts, strict=True)])
        return self._inside(generator, generator.permutation(values), self.low[at], self.high[at])

    @staticmethod
    def _inside(
        generator: np.random.Generator, values: np.ndarray, low: float, high: float
    ) -> np.ndarray:
        outside = ~((values >= low) & (values <= high))
        if high - low < 1e150:
            fractions = generator.random(len(values))
            spread = (
                low * (high / low) ** fractions
                if 0 < 100 * low < high
                else low + (high - low) * fractions
            )
            return np.where(outside | (generator.random(len(values)) < 0.2), spread, values)
        mirrored = low + np.abs(values) if low > -1e150 else high - np.abs(values)
        return np.where(outside, mirrored, values)
