"""What was fitted, as plain data, from which a saved formula's fit is posed again."""

from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np

from gdjax.errors import Error
from gdjax.fitting.conditions import from_texts
from gdjax.fitting.dataset import Dataset
from gdjax.fitting.model import Model, read_model
from gdjax.fitting.models import MODELS, is_built_in, parse_with_models
from gdjax.fitting.parameters import Parameters
from gdjax.fitting.problem import FitProblem
from gdjax.problem.formula import parse_relation
from gdjax.problem.layout import Layout
from gdjax.search.options import Options
from gdjax.storage import Arrays, Record

_ARRAYS = ("x", "y", "sigma", "rows", "sigma_x", "group")  # of a dataset


def _as_text(rule: object) -> str | None:
    plain = isinstance(rule, str) and is_built_in(parse_with_models(rule, "derived"))
    return str(rule) if plain else None


def _as_constraint(given: object) -> str | None:
    if not isinstance(given, str):
        return None
    sides = parse_relation(given, "constraints", tuple(MODELS.items())).sides
    return given if all(map(is_built_in, sides)) else None


@dataclass(frozen=True)
class Description:
    single: Parameters  # of one group or data set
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
    tied: dict[str, str] = field(default_factory=dict)
    derived: dict[str, str | None] = field(default_factory=dict)  # None for the user's own code
    shared: list[str] | None = None  # in a joint fit
    constraints: list[str | None] = field(default_factory=list)  # None for the user's own code
    statement: Record | None = None

    @classmethod
    def of(cls, problem: FitProblem, threshold: float) -> "Description":
        regression, dtype = (problem.pooled or problem).regression, problem.options.dtype
        model, parameters = regression.model, regression.parameters
        variables = dict(zip(model.columns, model.variables, strict=True))
        what = parameters, regression.data, model.title, model.spec, variables
        how = regression.likelihood.name, problem.standardize, problem.basis is not None
        name = None if dtype is None else dtype.name
        tied = {name: formula.text for name, formula in model.ties}
        derived = {name: _as_text(rule) for name, rule in problem.derived.items()}
        own, free = problem.regression.parameters.own, parameters.layout.leaves_by_name
        shared: list[str] | None = [n for n in free if n not in own] if problem.pooled else None
        noise = regression.known_noise, threshold, regression.count
        given = regression.conditions.given if regression.conditions else ()
        statement = problem.stating.statement
        limits = list(map(_as_constraint, given)), statement.to_plain() if statement else None
        return cls(*what, *how, *noise, name, tied, derived, shared, *limits)

    @cached_property
    def parameters(self) -> Parameters:
        groups = self.data.groups
        return (
            self.single
            if self.shared is None
            else self.single.by_group(len(groups), self.shared, groups)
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
        method = "auto" if self.in_basis or self.constraints else "lm"
        options = Options.checked(dtype=self.dtype, method=method)
        single, limits = self.single, np.array([self.single.low, self.single.high])
        pairs, guess = map(single.layout.unflatten, (limits, np.clip(0, *limits)))
        more: Record = dict(fixed=single.fixed, loss=self.loss, standardize=self.standardize)
        more["bounds"] = {name: np.moveaxis(pair, 0, -1) for name, pair in pairs.items()}
        more["derived"] = {name: text for name, text in self.derived.items() if text}
        more["constraints"] = from_texts(self.constraints)
        model = Model.of(read_model(self.spec), self.data, guess)
        problem = FitProblem.on(options, model, self.data, more | dict(guess=guess, tied=self.tied))
        return problem if self.shared is None else problem.joint(self.shared)

    def to_record(self) -> Record:
        data, parameters = self.data, self.single
        about = {f.name: getattr(data, f.name) for f in fields(data) if f.name not in _ARRAYS}
        return {
            **{own.name: getattr(self, own.name) for own in fields(self)[2:]},
            "parameters": parameters.names,
            "layout": parameters.layout.to_plain(),
            "fixed": parameters.fixed,
            "seen": {**about, "columns": list(data.x)},
        }

    def to_arrays(self) -> dict[str, np.ndarray | None]:
        data = self.data
        x = {f"x{at}": column for at, column in enumerate(data.x.values())}
        sigma_x = {f"sigma_x{at}": data.sigma_x.get(name) for at, name in enumerate(data.x)}
        own = {name: getattr(data, name) for name in ("y", "sigma", "rows", "group")}
        return {**x, **sigma_x, **own, "limits": np.array([self.single.low, self.single.high])}

    @classmethod
    def from_stored(cls, record: Record, arrays: Arrays) -> "Description":
        about, (low, high) = dict(record["seen"]), arrays["limits"]
        x = {name: arrays[f"x{at}"] for at, name in enumerate(about.pop("columns"))}
        blurred = ((name, arrays.get(f"sigma_x{at}")) for at, name in enumerate(x))
        about |= {"sigma_x": {name: errors for name, errors in blurred if errors is not None}}
        about |= {name: arrays.get(name) for name in ("y", "sigma", "rows", "group")}
        about["groups"] = tuple(about.get("groups", ()))
        fixed = {name: np.array(value, float) for name, value in record["fixed"].items()}
        names, layout = tuple(record["parameters"]), Layout.from_plain(record["layout"])
        return cls(
            Parameters(names, layout, fixed, low, high, np.full((1, len(low)), np.nan)),
            Dataset(x, **about),
            **{own.name: record[own.name] for own in fields(cls)[2:] if own.name in record},
        )
