"""How one fit is carried out: directly, or as a search on the same engine as `minimize`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from gdjax.engine.hardware import Hardware, find_devices
from gdjax.errors import Error
from gdjax.fitting import starts
from gdjax.fitting.basis import Basis, is_linear
from gdjax.fitting.curve import formula_names, read_model
from gdjax.fitting.dataset import read_dataset
from gdjax.fitting.guessing import Explorer
from gdjax.fitting.regression import Regression
from gdjax.fitting.residuals import Batch, Rows
from gdjax.fitting.trimming import trimmed_fits
from gdjax.methods.choice import LARGEST_DENSE, METHODS, read_method, refuse_settings
from gdjax.problem.cells import PerCell
from gdjax.problem.layout import by_label
from gdjax.problem.objective import Setup
from gdjax.problem.precision import SINGLE
from gdjax.problem.problem import Problem, check_inside, flatten_given, is_count
from gdjax.problem.region import Region, read_region
from gdjax.report.progress import Progress
from gdjax.search.options import Options, whole_number
from gdjax.search.plan import Plan

_GIVE = 1e-5  # counts by which a likelihood's wall at zero may give way


def is_first_order(options: Options) -> bool:
    return read_method(options.method)[0] not in ("auto", *METHODS)


@dataclass(frozen=True)
class Fitting:
    user: Regression
    options: Options
    standardize: bool = False
    batch_size: int | None = None
    region: Any = None
    scale: Any = None
    progress: Progress | None = None

    @classmethod
    def of(
        cls,
        options: Options,
        model: Any,
        x: Any = None,
        y: Any = None,
        *,
        data: Any = None,
        guess: Any = None,
        bounds: Any = None,
        fixed: Any = None,
        sigma: Any = None,
        loss: str = "squared",
        standardize: bool = False,
        batch_size: int | None = None,
        region: Any = None,
        scale: Any = None,
    ) -> "Fitting":
        known = read_model(model)
        names = formula_names(known[0])
        for given in guess, bounds, fixed:  # these are parameters, whatever the columns are called
            if names is not None and isinstance(given, Mapping):
                names = [name for name in names if name not in given]
        seen = read_dataset(x, y, sigma, data, names)
        user = Regression.of(known, seen, guess, bounds, fixed, loss, options)
        user.loss.check(seen.y, seen.sigma)
        if batch_size is not None:
            batch_size = min(whole_number(batch_size, "batch_size", 1, 2**31 - 1), len(seen.y))
        if standardize not in (True, False):
            raise Error(f"standardize must be True or False, not {standardize!r}.", "standardize")
        first_order = is_first_order(options)
        if batch_size is not None and not first_order:
            raise Error("batch_size needs a first-order method, such as 'adam'.", "batch_size")
        if not first_order:
            refuse_settings(options.method, options.learning_rate)
        parameters = user.parameters
        if region is not None or scale is not None:
            read_region(
                region, scale, parameters.layout, (parameters.low, parameters.high), None, True
            )
        user = replace(user, levelled=False) if first_order else user
        return cls(user, options, bool(standardize), batch_size, region, scale)

    def __reduce__(self) -> tuple[Any, ...]:
        options = replace(self.options, device=None)
        return Fitting, (
            self.user,
            options,
            self.standardize,
            self.batch_size,
            self.region,
            self.scale,
        )

    @cached_property
    def method_name(self) -> str | None:
        return read_method(self.options.method)[0]

    @property
    def first_order(self) -> bool:
        return is_first_order(self.options)

    @cached_property
    def basis(self) -> Basis | None:
        """The basis to work in: the one asked for, or a better one where no one would notice."""
        options, user = self.options, self.user
        if self.standardize and not is_linear(user):
            message = "standardize needs a model that is linear in its parameters, or 'logistic'."
            raise Error(message, "standardize")
        plain = self.method_name == "auto" and not user.parameters.bounded and self.region is None
        plain = plain and isinstance(options.starts, str | None) and options.learning_rate is None
        return (
            Basis.of(user, self.standardize)
            if self.standardize or (plain and is_linear(user))
            else None
        )

    @property
    def direct(self) -> bool:
        plain = self.method_name == "auto" and isinstance(self.options.starts, str | None)
        plain = plain and not self.user.parameters.bounded and not self.options.record
        return self.basis is not None and plain and self.user.loss.name == "squared"

    @cached_property
    def working(self) -> Regression:
        return self.user if self.basis is None else self.basis.restated(self.user)

    def hardware(self, batched: bool, many_cells: bool = False) -> Hardware:
        return Hardware(
            find_devices(self.options.device),
            batched,
            self.progress or Progress(),
            many_cells,
            0 if many_cells else 1 << 20,
        )

    def explorer(self, regression: Regression, setup: Setup, guess: np.ndarray) -> Explorer:
        hardware = self.hardware(True, len(guess) > 1)
        return starts.explorer(
            regression, setup, guess, hardware, self.region, self.scale, self.options.seed
        )

    def first_points(self, setup: Setup, guess: np.ndarray) -> np.ndarray:
        """(cell, candidate, parameter): starts for each row of `guess`, if none are asked for."""
        working, many = self.working, isinstance(Rows(*setup.data).y, PerCell)
        limits, searching = working.parameters, self.options.starts == "auto"
        if not np.isnan(guess).any() and not searching:
            return guess[:, None]
        loss, unsearched = working.loss, self.first_order or limits.layout.size > LARGEST_DENSE
        trimmed = loss.name == "cauchy" and not unsearched
        if is_linear(working) and (loss.logit or not loss.likelihood) and not trimmed:
            return np.where(np.isnan(guess), np.clip(0, limits.low, limits.high), guess)[:, None]
        if limits.layout.size > LARGEST_DENSE:
            raise Error(f"With over {LARGEST_DENSE} parameters, give a guess for each.", "guess")
        sample = working if many else starts.searched_rows(working, self.options.seed)
        search = self.explorer(sample, setup if sample is working else sample.traced[1], guess)
        if self.first_order:  # the descent is left to the method that was asked for
            cells = np.arange(len(guess))
            draws = search.fresh(cells, max(16, 4096 // len(cells)))
            return search.promising(draws, cells, 2)[:, :1]
        whole = self.explorer(working, setup, guess) if sample.count < working.count else None
        found = starts.candidates(search, whole, working, setup)
        if trimmed:
            found = np.concatenate([found, trimmed_fits(search, sample, found[:, :1])], axis=1)
        return found if np.isnan(guess).any() else np.concatenate([found, guess[:, None]], axis=1)

    def _asked_starts(self) -> np.ndarray:
        working, asked = self.working, self.options.starts
        limits, guess = working.parameters, working.parameters.guess
        if not is_count(asked):
            points = flatten_given(limits.layout, by_label(asked), "starts", 1)
            user = self.user.parameters
            check_inside(points, (user.low, user.high), user.layout, "starts")
            return points if self.basis is None else self.basis.from_user(points)
        anchor = np.where(np.isnan(guess), np.clip(0, limits.low, limits.high), guess)
        spread = np.stack(
            [anchor - (reach := 2 * starts.units(working, anchor[None])[0]), anchor + reach]
        )
        region = read_region(
            self.region, self.scale, limits.layout, (limits.low, limits.high), spread, True
        )
        if not region.guessed.any() or is_linear(working):
            points = region.draw(self.options.seed, 0, asked)
        else:
            sample = starts.searched_rows(working, self.options.seed)
            search = self.explorer(sample, sample.traced[1], guess[None])
            points = search.promising(
                search.fresh(np.arange(1), max(4096, 4 * asked)), np.arange(1), asked
            )[0]
        if not np.isnan(guess).any():
            points[0] = guess
        return points.astype(float)

    def _batched(self, setup: Setup) -> tuple[Any, Setup]:
        working, rows = self.working, len(self.working.seen.y)
        objective = working.traced[0]
        if self.batch_size is None or self.batch_size == rows:
            return objective, setup
        alone = self.basis is not None or working.rows_stand_alone
        small = working.on_rows(np.arange(self.batch_size)).traced[0] if alone else None
        order = np.random.default_rng(self.options.seed).permutation(rows).astype(np.int32)
        batch = Batch(self.batch_size, rows, small, working.variable_inputs)
        data = Rows(*setup.data)._replace(order=jax.device_put(order))
        return replace(objective, batch=batch), setup._replace(data=data)

    def plan_from(
        self, regression: Regression, objective: Any, setup: Setup, points: np.ndarray
    ) -> Plan:
        first = points[0]
        unit = starts.units(regression, first[None])[0]
        region = Region(
            first - unit, first + unit, np.zeros(len(unit), bool), unit, np.ones(len(unit), bool)
        )
        notes: tuple[str, ...] = ()
        if objective.dtype == SINGLE and self.options.dtype is None:
            notes = ("The model works only in float32, so the fit ran in float32.",)
        title = regression.title + ", on standardized features" * self.standardize
        problem = Problem(
            objective, setup, region, None, points, title, notes, regression.level(objective.dtype)
        )
        return Plan.of(problem, self.options, fitting=True)

    @cached_property
    def plan(self) -> Plan:
        working = self.working
        setup = working.traced[1]
        with np.errstate(all="ignore"):
            if isinstance(self.options.starts, str | None):
                points = self.first_points(setup, working.parameters.guess[None])[0].astype(float)
            else:
                points = self._asked_starts()
            if working.loss.threshold and working.seen.sigma is None:
                setup, moved = starts.with_robust_scale(
                    working, setup, points[None, :64], self.hardware(False)
                )
                if not self.first_order and not self.options.record:
                    points = np.concatenate([moved[0], points[64:]])
        return self.plan_from(working, *self._batched(setup), points)

    def second_try(self, setup: Setup, guess: np.ndarray, cells: np.ndarray) -> np.ndarray | None:
        """Where these cells' guesses lead if the linear parameters are solved for at each step.

        That path avoids the plateaus and endless valleys on which a plain descent can end.
        """
        plain = self.method_name == "auto" and self.options.starts is None and self.basis is None
        if not plain or self.options.max_steps is not None or guess.shape[1] > LARGEST_DENSE:
            return None
        search = self.explorer(self.user, setup, guess)
        objective = search.objective
        known = np.delete(guess[cells], objective.projected, axis=1)
        if not objective.projected + objective.geometric or np.isnan(known).any():
            return None
        start = np.nan_to_num(guess[cells])
        free = replace(
            search,
            prior=replace(
                search.prior, low=self.user.parameters.low, high=self.user.parameters.high
            ),
        )
        with np.errstate(all="ignore"):
            points = free.run(start[:, None], cells, 1000)[0][:, 0]
        return np.where(np.isfinite(points), points, start)

    def from_guess(self, guess: np.ndarray) -> "Fitting":
        user = self.user
        return replace(
            self,
            user=replace(
                user, parameters=replace(user.parameters, guess=guess), earlier=user.trace
            ),
        )

    def to_user(self, points: np.ndarray) -> np.ndarray:
        return points if self.basis is None else points @ self.basis.to_user.T

    def predictions(self, points: np.ndarray, regression: Regression) -> np.ndarray:
        """Flat outputs of the model, before any link, for rows of working parameters."""
        if self.basis is None:
            return regression.predictions(points)
        features, offset = self.basis.features(regression)
        return points @ features.T + offset

    def predict(self, points: np.ndarray, x: Any) -> np.ndarray:
        regression, shape = self.user.at(x)
        return regression.shaped(self.link(self.predictions(points, regression)), shape)

    def link(self, output: np.ndarray) -> np.ndarray:
        if self.user.curve.logit:
            return np.exp(-np.logaddexp(0, -output))
        if self.user.loss.likelihood:
            return np.where((output < 0) & (output > -_GIVE), 0, output)
        return output
