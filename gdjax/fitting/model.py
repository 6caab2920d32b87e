"""A model joined to its variables: which names are parameters, and how it is called."""

import graphlib
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.errors import Error, suggest
from gdjax.fitting import models
from gdjax.fitting.dataset import Dataset, read_variable, split_x
from gdjax.fitting.models import Registered, Weighted, parse_with_models
from gdjax.fitting.peaks.shapes import Peaks
from gdjax.methods.base import Numbers
from gdjax.problem.formula import Formula

Definition = tuple[Formula, ...] | Callable[..., Any]


class Known(NamedTuple):
    """A model before it has met its data."""

    definition: Definition
    title: str
    spec: object  # plain data that makes it again; None for the user's own code
    sense: Registered | None = None


def _formulas(texts: Sequence[str], spec: object) -> Known:
    formulas = tuple(parse_with_models(text, "model") for text in texts)
    return Known(
        formulas, "; ".join(texts), spec if all(map(models.is_built_in, formulas)) else None
    )


def read_model(model: Any) -> Known:
    name, entries = None, models.MODELS.items()
    if model is models.polynomial or model is models.peaks:
        model = model.__name__
    if isinstance(model, list | tuple) and model and all(isinstance(part, str) for part in model):
        return _formulas(model, list(model))
    if isinstance(model, str | Mapping):
        settings = {"name": model} if isinstance(model, str) else dict(model)
        name = str(settings.pop("name", ""))
        if (sense := models.configured(name, settings)) is None:
            if name.isidentifier() or not isinstance(model, str):
                raise Error(f"There is no model {name!r}. {suggest(name, models.MODELS)}", "model")
            return _formulas([name], name)
        name, model = name if isinstance(model, str) else None, sense.function
    else:
        sense = next((own for _, own in entries if own.function is model), None)
    if isinstance(model, Weighted):
        if model.degree is None:
            return Known(model, model.name, model.name)
        spec = {"name": "polynomial", "degree": model.degree}
        return Known(model, f"polynomial of degree {model.degree}", spec)
    if isinstance(model, Peaks):
        return Known(
            model, model.title, model.spec, Registered(model, {}, model.derived, model.in_order)
        )
    if not callable(model):
        raise Error(f"model must be a formula, a function or a name, not {model!r:.60}.", "model")
    built_in = next((key for key, own in models.BUILT_IN.items() if own is sense), None)
    return Known(model, name or getattr(model, "__name__", type(model).__name__), built_in, sense)


def formula_names(model: Definition) -> list[str] | None:
    if not isinstance(model, tuple):
        return None
    return list(dict.fromkeys(name for formula in model for name in formula.names))


def in_order(needs: Mapping[str, Sequence[str]], key: str) -> list[str]:
    """Each name after those that it needs, and otherwise as they were given."""
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as cycle:
        chain = " follows ".join(reversed(cycle.args[1]))
        raise Error(f"{key} has a cycle: {chain}. Take one of them out.", key) from None
    given = list(needs)
    sound = all(
        given.index(n) < at for at, own in enumerate(needs.values()) for n in own if n in needs
    )
    return given if sound else [name for name in order if name in needs]


def _signature(function: Callable[..., Any], guess: Any) -> tuple[list[str], int]:
    """A function's parameters, and how many of them go by position."""
    found = list(inspect.signature(function).parameters.values())[1:]
    # A wrapper that takes both, such as jnp.vectorize, may treat keywords in its own way.
    outer = inspect.signature(function, follow_wrapped=False).parameters.values()
    by_place = any(p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) for p in outer)
    names: list[str] = []
    positional = 0
    for parameter in found:
        required = parameter.default is parameter.empty
        if parameter.kind == parameter.VAR_POSITIONAL:
            if guess is None or isinstance(guess, Mapping):
                message = f"The model takes *{parameter.name}. Give guess as a list, to count them."
                raise Error(message, "guess")
            names += [f"{parameter.name}{at}" for at in range(len(guess) - len(names))]
            positional = len(names)
        elif parameter.kind == parameter.VAR_KEYWORD:
            named = guess if isinstance(guess, Mapping) else ()
            names += [name for name in named if name not in names]
        elif required or (
            parameter.kind != parameter.KEYWORD_ONLY and type(parameter.default) in (int, float)
        ):
            names.append(parameter.name)
            in_line = by_place and parameter in found[positional : positional + 1]
            positional += in_line and parameter.kind != parameter.KEYWORD_ONLY
    return names, positional


@dataclass(frozen=True)
class Model:
    definition: Definition
    title: str = field(compare=False)
    spec: object = field(compare=False)  # plain data that makes it again, if there is any
    sense: Registered | None = field(compare=False)
    arguments: tuple[str, ...]  # the parameters that the definition takes
    variables: tuple[str, ...]  # as the model knows them
    columns: tuple[str, ...]  # the same, as the data names them
    form: str  # see Dataset
    wide: bool = False  # y has several columns
    positional: int = 0
    ties: tuple[tuple[str, Formula], ...] = ()  # each after those that it follows
    whole: tuple[str, ...] = ()  # columns that it indexes with

    @classmethod
    def of(cls, known: Known, data: Dataset, guess: Any) -> "Model":
        model = known.definition
        columns, wide = tuple(data.x), data.y.ndim == 2
        if isinstance(model, Peaks):
            if len(columns) > 1 or data.y.ndim > 1 or data.y.dtype.kind == "c":
                cause = f"Peaks take one x and one real y, and x is {', '.join(columns)}."
                raise Error(f"{cause} Name one column for each.", "x")
            bounds = model.bounds(data.x[columns[0]])
            known = known._replace(sense=known.sense and replace(known.sense, bounds=bounds))
            return cls(*known, tuple(model.parameters), columns, columns, "column")
        if isinstance(model, Weighted):
            shape = data.x[columns[0]].shape if len(columns) == 1 else (len(data.y), len(columns))
            names = model.parameters(None if data.form == "array" else columns, shape)
            return cls(*known, tuple(names), columns, columns, data.form, wide)
        if (found := formula_names(model)) is None:
            names, positional = _signature(model, guess)  # type: ignore[arg-type]
            return cls(*known, tuple(names), columns, columns, data.form, wide, positional)
        variables = columns = tuple(name for name in columns if name in found)
        if not variables and len(data.x) == 1 and data.form != "dict" and "x" in found:
            variables, columns = ("x",), tuple(data.x)
        if not variables:
            raise Error(
                f"The formula uses none of the variables ({', '.join(data.x)}). Write it in terms "
                f"of those, or name your own: x={{'{found[-1] if found else 't'}': values}}.",
                "model",
            )
        names = [name for name in found if name not in variables]
        return cls(*known, tuple(names), variables, columns, data.form, wide)

    def with_ties(self, tied: Any, declared: Collection[str]) -> "Model":
        """A tie may bring in a new parameter, if that is among the `declared` names."""
        if not isinstance(tied, Mapping):
            raise Error(f"tied goes by name, as in {{'w2': '2*w1'}}, not {tied!r:.60}.", "tied")
        ties = {}
        for name, text in tied.items():
            if name not in self.arguments:
                entry = str(name).partition("[")[0] in self.arguments
                mend = "An array is tied as a whole." if entry else suggest(name, self.arguments)
                raise Error(f"tied names {name!r}, which is no parameter. {mend}", "tied")
            if not isinstance(text, str):
                cause = f"tied needs a formula for {name}, not {text!r:.60}."
                raise Error(f"{cause} To hold it at a number, use fixed.", "tied")
            ties[name] = parse_with_models(text, "tied")
            for other in [n for n in ties[name].names if n not in (*self.arguments, *declared)]:
                cause = f"The tie of {name} names {other!r}, which is no parameter."
                mend = "To add one, name it in guess or bounds. A column belongs in the model."
                raise Error(f"{cause} {suggest(other, self.arguments)} {mend}", "tied")
        order = in_order({name: formula.names for name, formula in ties.items()}, "tied")
        ordered = tuple((name, ties[name]) for name in order)
        spec = self.spec if all(map(models.is_built_in, ties.values())) else None
        return replace(self, ties=ordered, spec=spec)

    @property
    def parameters(self) -> tuple[str, ...]:
        added = (name for _, formula in self.ties for name in formula.names)
        return tuple(dict.fromkeys([*self.arguments, *added]))

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the parameters that it knows to be arrays."""
        model = self.definition
        return dict.fromkeys(model.arrays, (model.count or 1,)) if isinstance(model, Peaks) else {}

    @property
    def logit(self) -> bool:
        return getattr(self.definition, "logit", False) is True

    @property
    def is_weighted_sum(self) -> bool:
        return isinstance(self.definition, Weighted) and not self.ties

    @property
    def is_own_code(self) -> bool:
        return self.spec is None

    def inputs(self, x: Any, data: Dataset) -> tuple[list[np.ndarray], bool]:
        """New values of the variables, shaped like those of `data`; and whether x was one row."""
        (given, form), like = split_x(x), [data.x[name] for name in self.columns]

        def read(values: Any, name: str) -> np.ndarray:
            numbers, origin = read_variable(values, data.origins.get(name))
            if origin and name not in data.origins:
                raise Error(f"{name} was fitted as numbers, and is now dates. Give numbers.", "x")
            return numbers

        if form == "array":
            given = {"x": read(x, self.columns[0])}
        if form == "array" and len(self.columns) > 1:
            if given["x"].shape[-1:] != (len(self.columns),):
                raise Error(f"x needs a column for each of {', '.join(self.columns)}.", "x")
            arrays = list(np.moveaxis(given["x"], -1, 0))
        elif form == "array":
            arrays = [given["x"]]
        else:
            folded = {name.casefold(): column for name, column in given.items()}
            arrays = []
            for variable, name in zip(self.variables, self.columns, strict=True):
                column = given.get(name, given.get(variable, folded.get(name.casefold())))
                if column is None:
                    raise Error(f"x has no {name!r}. Give {', '.join(self.columns)}.", "x")
                arrays.append(read(column, name))
        if len(arrays) > 1 and len({fitted.shape for fitted in like}) == 1:
            arrays = list(np.broadcast_arrays(*arrays))
        if like[0].shape[1:] == (1,) and arrays[0].ndim == 1:
            return [array[:, None] for array in arrays], False
        lone = arrays[0].ndim < like[0].ndim
        return [array[None] if lone else array for array in arrays], lone

    def matrix(self, x: Sequence[Numbers]) -> Numbers:
        xp = np if isinstance(x[0], np.ndarray) else jnp
        return x[0] if len(x) == 1 else xp.stack(list(x), axis=1)

    def __call__(self, x: Sequence[Numbers], values: Mapping[str, Array]) -> Any:
        """The model's output; for logistic regression, its log-odds."""
        model, values = self.definition, dict(values)
        x = [v.astype(int) if n in self.whole else v for n, v in zip(self.columns, x, strict=True)]
        with jax.numpy_rank_promotion("allow"):
            for name, formula in self.ties:
                values[name] = jnp.asarray(formula(values))
        if isinstance(model, Weighted):
            return model.total(self.matrix(x), [values[name] for name in self.arguments])
        if isinstance(model, tuple):
            named = {**values, **dict(zip(self.variables, map(self._for_formula, x), strict=True))}
            if len(model) == 1:
                with jax.numpy_rank_promotion("allow"):  # the formula's rules are ours
                    return model[0](named)
            return jnp.stack([part(named) + jnp.zeros(len(x[0])) for part in model], axis=1)
        given = dict(zip(self.variables, x, strict=True)) if self.form == "dict" else self.matrix(x)
        first, rest = self.arguments[: self.positional], self.arguments[self.positional :]
        output = model(given, *(values[n] for n in first), **{n: values[n] for n in rest})
        listed = isinstance(output, tuple | list)
        return jnp.stack(jnp.broadcast_arrays(*output), axis=-1) if listed else output

    def _for_formula(self, column: Numbers) -> Numbers:
        if column.ndim == 2 and not self.wide:
            return column[:, 0] if column.shape[1] == 1 else column.T  # so x[0] is a column
        # Against several columns of y, an array parameter then has an entry for each.
        joint = column.ndim == 1 and self.wide and len(self.definition) == 1  # type: ignore[arg-type]
        return column[:, None] if joint else column


def conformed(output: Any, shape: tuple[int, ...]) -> Array:
    """The model's output in the `shape` of y. Only a curve that all columns share is broadcast."""
    found = jnp.shape(output)
    if found == shape:
        return output
    if found in ((), (1,)) or (len(shape) == 2 and found == (shape[0], 1)):
        return jnp.broadcast_to(output, shape)
    if found == (*shape, 1):
        return output[..., 0]
    if len(shape) == 2 and found == shape[:1]:
        return jnp.broadcast_to(output[:, None], shape)
    cause = f"The model returns shape {found}, but y has shape {shape},"
    raise Error(f"{cause} with rows first.", "model")
