"""What was fitted, as plain data: a result shows it, saves it, and rebuilds its model from it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np

from gdjax.errors import Error
from gdjax.fitting.dataset import Dataset
from gdjax.fitting.model import Model, read_model
from gdjax.fitting.parameters import Parameters
from gdjax.fitting.problem import FitProblem
from gdjax.problem.layout import Layout
from gdjax.search.options import Options
from gdjax.storage import Record

_ARRAYS = ("x", "y", "sigma", "rows")  # of a dataset


@dataclass(frozen=True)
class Description:
    parameters: Parameters
    data: Dataset
    title: str
    spec: object  # see Model
    variables: dict[str, str]  # the model's name for each column of x
    loss: str
    standardize: bool
    in_basis: bool
    known_noise: bool
    threshold: float
    count: int
    dtype: str | None

    @classmethod
    def of(cls, problem: FitProblem, threshold: float) -> "Description":
        regression, model, dtype = (
            problem.regression,
            problem.regression.model,
            problem.options.dtype,
        )
        return cls(
            regression.parameters,
            regression.data,
            model.title,
            model.spec,
            dict(zip(model.columns, model.variables, strict=True)),
            regression.likelihood.name,
            problem.standardize,
            problem.basis is not None,
            regression.known_noise,
            threshold,
            regression.count,
            None if dtype is None else dtype.name,
        )

    @property
    def layout(self) -> Layout:
        return self.parameters.layout

    @property
    def limits(self) -> np.ndarray:
        return np.array([self.parameters.low, self.parameters.high])

    def rebuilt(self) -> FitProblem:
        """The fit's model again, which only a formula or a built-in name allows."""
        if self.spec is None:
            message = f"The model {self.title} is Python code, and loading runs none."
            raise Error(f"{message} Call your own function with the loaded params.")
        options = Options.checked(dtype=self.dtype, method="auto" if self.in_basis else "lm")
        pairs = self.layout.unflatten(self.limits)
        guess = self.layout.unflatten(np.clip(0, *self.limits))
        more = dict(guess=guess, fixed=self.parameters.fixed, loss=self.loss)
        more["bounds"] = {name: np.moveaxis(pair, 0, -1) for name, pair in pairs.items()}
        model = Model.of(read_model(self.spec), self.data, guess)
        return FitProblem.on(options, model, self.data, more | {"standardize": self.standardize})

    def to_record(self) -> Record:
        data, parameters = self.data, self.parameters
        about = {f.name: getattr(data, f.name) for f in fields(data) if f.name not in _ARRAYS}
        return {
            **{own.name: getattr(self, own.name) for own in fields(self)[2:]},
            "parameters": parameters.names,
            "layout": self.layout.to_plain(),
            "fixed": parameters.fixed,
            "seen": {**about, "columns": list(data.x)},
        }

    def to_arrays(self) -> dict[str, np.ndarray | None]:
        data = self.data
        x = {f"x{at}": column for at, column in enumerate(data.x.values())}
        return {**x, "y": data.y, "sigma": data.sigma, "rows": data.rows, "limits": self.limits}

    @classmethod
    def from_stored(cls, record: Record, arrays: Mapping[str, np.ndarray]) -> "Description":
        about, (low, high) = dict(record["seen"]), arrays["limits"]
        x = {name: arrays[f"x{at}"] for at, name in enumerate(about.pop("columns"))}
        fixed = {name: np.array(value, float) for name, value in record["fixed"].items()}
        names, layout = tuple(record["parameters"]), Layout.from_plain(record["layout"])
        return cls(
            Parameters(names, layout, fixed, low, high, np.full((1, len(low)), np.nan)),
            Dataset(x, y=arrays["y"], sigma=arrays.get("sigma"), rows=arrays.get("rows"), **about),
            *(record[own.name] for own in fields(cls)[2:]),
        )
