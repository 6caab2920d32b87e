"""Fits of any number of peaks in one compiled program, in which spare places are held at zero."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.engine.hardware import Hardware
from gdjax.fitting.model import Model, read_model
from gdjax.fitting.parameters import Named, Parameters
from gdjax.fitting.peaks.coarse import count_noise
from gdjax.fitting.peaks.shapes import Peaks
from gdjax.fitting.regression import Regression
from gdjax.fitting.residuals import Residuals, Vector
from gdjax.fitting.rows import Rows
from gdjax.problem.cells import PerCell
from gdjax.problem.objective import Setup

Limits = Mapping[str, np.ndarray]  # (side, peak) or (side,), by name
_LOOSE = 1e-4  # a step that gains a millionth of the cost ends a descent


def _one_moved(
    part: Callable[..., Array], t: Array, values: Named, name: str, value: Array
) -> Array:
    return jnp.atleast_2d(part(t, values | {name: value}))


@dataclass(frozen=True, kw_only=True)
class PeakResiduals(Residuals):
    """One derivative gives a parameter's column for every peak, since their terms are apart."""

    peaks: Peaks

    def columns(self, x: Vector, setup: Setup, which: tuple[int, ...] = ()) -> Array:
        rows, found = Rows(*setup.data), []
        values, units = self.layout.unflatten(jnp.asarray(x)), self.layout.unflatten(setup.unit)
        for name, value in values.items():
            part = self.peaks.background if name in self.peaks.of_baseline else self.peaks.each
            moved = functools.partial(_one_moved, part, rows.inputs[0].ravel(), values, name)
            slopes = jax.jvp(moved, (value,), (units[name],))[1]
            found.append(slopes if value.ndim else slopes.sum(axis=0, keepdims=True))
        factor = 1 if self.likelihood.deviance else rows.precision
        return jnp.where(rows.weight > 0, jnp.concatenate(found) * factor, 0)


def _linearized(objective: Residuals, x: Array, setup: Setup) -> tuple[Array, Array]:
    return objective.output(x, setup), jnp.asarray(objective.columns(x, setup))


@dataclass(frozen=True)
class PeakFit:
    values: Named  # what peaks share is repeated for each
    cost: float

    @property
    def count(self) -> int:
        return len(self.values["area"])


class Bench:
    """On the rows of `given`, with `room` for so many peaks."""

    def __init__(self, given: Regression, peaks: Peaks, room: int, hardware: Hardware) -> None:
        self.peaks, self.room, self.x = replace(peaks, count=room), room, given.x[0].ravel()
        model = Model.of(read_model(self.peaks), given.data, None)
        parameters, seen = Parameters.read(model, None, None, None), given.observations
        parts = (
            given.data,
            model,
            given.likelihood,
            parameters,
            seen._replace(sigma_x={}),
            given.dtype,
        )
        self.regression = Regression(*parts, length=given.length, fewest=1)
        runner, self.layout = self.regression.runner(hardware), parameters.layout
        objective = PeakResiduals(**vars(runner.objective), peaks=self.peaks)
        self.runner = replace(runner, objective=objective, scouting=True)
        self.height = np.abs(seen.y[0, seen.present]).max() or 1.0
        rows, self.counts = Rows(*self.regression.setup.data), given.likelihood.deviance
        self.y = np.asarray(rows.y, float)
        self.precision = np.asarray(rows.precision * rows.weight) / (
            count_noise(self.x, self.y) if self.counts else np.ones(len(self.x))
        )

    def _packed(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        leaves = self.layout.leaves_by_name.items()
        return np.concatenate([np.resize(values[name], shape or 1) for name, shape in leaves])

    def _placed(self, values: Named, limits: Limits, held: Sequence[str]) -> np.ndarray:
        """The point, its units and its bounds."""
        peaks, count = self.peaks, len(values["area"])
        low, high = (self._packed({n: pair[side] for n, pair in limits.items()}) for side in (0, 1))
        point = np.clip(self._packed(values), low, high)
        width = values["width"] + values.get("gamma", 0)
        unit = {n: self.height / np.abs(self.x).max() ** k for k, n in enumerate(peaks.of_baseline)}
        sizes = dict(area=self.height * width, mix=np.ones(count))
        for name in "area", "center", *peaks.shaping:
            unit[name] = np.pad(sizes.get(name, width) * (name not in held), (0, self.room - count))
        point[count : self.room] = low[count : self.room] = high[count : self.room] = 0  # areas
        return np.array([point, self._packed(unit), low, high])

    def fitted(
        self, starts: Sequence[Named], limits: Limits, steps: int, held: Sequence[str] = ()
    ) -> list[PeakFit]:
        """Where each start leads, lowest first."""
        dtype = self.runner.objective.dtype
        x, unit, *box = np.stack([self._placed(one, limits, held) for one in starts], axis=1)
        low, high = (PerCell(side.astype(dtype)) for side in box)
        runner = self.runner.given(
            low=low, high=high, max_steps=np.int32(steps), tol=dtype.type(_LOOSE)
        )
        ends, found = runner.descend(x, unit, np.arange(len(x))), []
        for start, end, cost in zip(starts, ends.x.astype(float), ends.cost, strict=True):
            named = self.layout.unflatten(end)
            values = {name: np.resize(named[name], np.shape(start[name])) for name in named}
            found.append(
                PeakFit(values, np.nan_to_num(cost, nan=np.inf) + self.regression.exact[0])
            )
        return sorted(found, key=lambda spectrum: spectrum.cost)

    def linearized(self, values: Named, limits: Limits) -> tuple[np.ndarray, np.ndarray]:
        """The misfits and their derivatives, with the areas' first."""
        x, unit = self._placed(values, limits, ())[:2, None]
        [misfit], [columns] = self.runner.evaluate(
            _linearized, x, unit, np.zeros(1, int), self.room
        )
        misfit, columns = (part[..., : len(self.x)].astype(float) for part in (misfit, columns))
        return (
            ((misfit - self.y) * self.precision, columns * self.precision)
            if self.counts
            else (misfit, columns)
        )
