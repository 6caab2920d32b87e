"""Values for parameters that have no guess, drawn from what such parameters tend to be."""

from dataclasses import dataclass

import numpy as np

from gdjax.fitting.regression import Regression
from gdjax.fitting.roles import Roles, read_roles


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
            kinds.append((50, lambda n: generator.uniform(-np.pi, np.pi, n)))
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
