"""Predictions and bands at new values of x, for a whole fit, for its groups or for its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gdjax.errors import Error
from gdjax.fitting import bands
from gdjax.fitting.dataset import split_x
from gdjax.fitting.delta import Part
from gdjax.fitting.description import Description
from gdjax.fitting.estimates import Estimates
from gdjax.fitting.groups.joint import GROUP
from gdjax.fitting.groups.labels import find_group, places, read_labels
from gdjax.fitting.problem import FitProblem
from gdjax.search.errors import critical_value

_EXACT = 1e-3  # in the logarithm; weights in a file are rounded


@dataclass(frozen=True)
class Forecast:
    description: Description
    estimates: Estimates
    problem: FitProblem
    many: bool  # its estimates have a row for each data set or group

    @cached_property
    def places(self) -> dict[str, int]:
        return places(self.description.data.groups)

    def _which(self, x: Any, group: Any) -> np.ndarray | None:
        """The place of one group, or of each row's; None for all that there are."""
        data, (given, form) = self.description.data, split_x(x)
        if not data.groups and group is not None:
            raise Error("This fit has no groups. Leave group out, or fit with by.", "group")
        columns, names = [group], [data.by] if data.by in given else data.by.split(", ")
        if group is None:
            if not data.groups or form == "array" or not given.keys() >= {*names}:
                return None
            columns = [given[name] for name in names]
        codes, labels = read_labels([c if np.ndim(c) else [c] for c in columns])
        if codes.min() < 0:
            raise Error(f"Row {codes.argmin()} (counting from 0) has no {data.by}.", "group")
        found = np.array([find_group(label, self.places, "group") for label in labels])[codes]
        return found if np.ndim(columns[0]) else found.reshape(())

    def part(self, group: int | None = None) -> Part:
        return Part.of(self.problem, self.estimates, group)

    def as_one(self) -> tuple[FitProblem, np.ndarray]:
        """Its problem and point. Groups fitted apart are a joint fit that shares nothing."""
        if not self.many:
            return self.problem, self.estimates.point
        arrow = (joint := self.problem.unshared).regression.parameters.arrow
        assert arrow is not None
        return joint, arrow.flat(self.estimates.values)[None]

    def _columns(self, x: Any) -> dict[str, np.ndarray]:
        model = self.part(0).problem.regression.model
        return dict(zip(model.columns, model.inputs(x, self.description.data)[0], strict=True))

    def _of_rows(self, x: dict[str, np.ndarray], group: Sequence[int] | np.ndarray) -> np.ndarray:
        if any(len(column) != len(group) for column in x.values()):
            raise Error("Give one group, or a label for each row of x.", "group")
        joint, point = self.as_one()
        return joint.predict(point, {**x, GROUP: group})[0]

    def fitted(self) -> np.ndarray:
        data = self.description.data
        x = {name: data.x[name] for name in self.description.variables}
        return self.predict(x) if data.group is None else self._of_rows(x, data.group)

    def predict(self, x: Any, group: Any = None) -> np.ndarray:
        which, arrow = self._which(x, group), self.description.parameters.arrow
        if which is not None:
            return (
                self._of_rows(self._columns(x), which)
                if which.ndim
                else self.part(int(which)).predict(x)
            )
        if not self.description.data.groups:
            return self.problem.predict(self.estimates.point, x)[slice(None) if self.many else 0]
        points = self.estimates.point if arrow is None else self.estimates.values[0, arrow.slots]
        return self.part(0).problem.predict(points, x)

    def _noise(self, x: Any, part: Part, group: int | None) -> np.ndarray:
        """The deviation of a new point. It is a power of y or of a variable, if the rows' is."""
        data, [name, *others] = self.description.data, self.description.variables
        data = data.take(data.members[group]) if data.groups and group is not None else data
        if self.many and not data.groups and data.has_sigma:
            raise Error("fit_many keeps no copy of sigma. Give that of the new points.", "sigma")
        size = 1 if data.has_sigma else np.sqrt(self.estimates.variance[part.row])
        if data.sigma is None or not data.sigma.ndim:
            return np.asarray(size if data.sigma is None else data.sigma)
        known, (new, shape) = np.isfinite(data.y), part.problem.regression.at(x)
        sigma = np.log(data.sigma[known])
        if np.ptp(sigma) < _EXACT:
            return size * np.exp(sigma[0])
        for key, old in [(None, data.y), *((n, data.x[n]) for n in (name, *others))]:
            if old.shape == data.y.shape and (old[known] != 0).all() and len(np.unique(sigma)) > 2:
                terms = np.column_stack([np.ones(len(sigma)), np.log(np.abs(old[known]))])
                if np.abs(terms @ (law := np.linalg.lstsq(terms, sigma)[0]) - sigma).max() < _EXACT:
                    values = part.predict(x) if key is None else new.x[key].reshape(shape)
                    return size * np.exp(law[0]) * np.abs(values) ** law[1]
        if data.has_sigma:
            return np.median(data.sigma[known])
        if others or data.x[name].shape != data.y.shape or data.y.ndim > 1:
            raise Error("The weights do not say how noisy a new point is. Give its sigma.", "sigma")
        places, row = np.unique(np.real(data.x[name]), return_inverse=True)
        usual = np.sqrt(np.bincount(row, data.sigma**2) / np.bincount(row))
        return size * np.interp(np.real(new.x[name]), places, usual).reshape(shape)

    def curve(
        self, group: int | None, x: Any, level: float, sigma: Any = None, new: bool = False
    ) -> np.ndarray:
        """That of one group or of the whole fit, and its two edges; for a `new` point, wider."""
        part = self.part(group)
        noise = self._noise(x, part, group) if new and sigma is None else sigma
        dof = None if self.description.known_noise else self.estimates.dof[part.row]
        return bands.band(part, x, level, float(critical_value(level, dof)), noise)

    def band(self, x: Any, group: Any, level: float, sigma: Any, new: bool) -> np.ndarray:
        count = len(self.description.data.groups) or len(self.estimates.dof) * self.many
        if (which := self._which(x, group)) is None and count:
            return np.stack([self.curve(at, x, level, sigma, new) for at in range(count)], axis=1)
        if which is None or not which.ndim:
            return self.curve(None if which is None else int(which), x, level, sigma, new)
        edges, columns = np.array([self.predict(x, group)] * 3), self._columns(x)
        for at in np.unique(which):
            own = {name: column[which == at] for name, column in columns.items()}
            some = sigma[which == at] if np.shape(sigma)[:1] == which.shape else sigma
            edges[:, which == at] = self.curve(at, own, level, some, new)
        return edges
