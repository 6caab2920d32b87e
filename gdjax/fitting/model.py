"""A model joined to its variables: which names are parameters, and how it is called."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.errors import Error, suggest
from gdjax.fitting import models
from gdjax.fitting.dataset import Dataset, read_variable, split_x
from gdjax.fitting.models import Weighted
from gdjax.methods.base import Numbers
from gdjax.problem.formula import Formula, parse

Definition = tuple[Formula, ...] | Callable[..., Any]


def read_model(model: Any) -> tuple[Definition, str, object]:
    """The model, its title, and plain data that makes it again (None for the user's own code)."""
    spec = model
    if model is models.polynomial:
        model = spec = "polynomial"
    if isinstance(model, list | tuple) and model and all(isinstance(part, str) for part in model):
        return tuple(parse(part, "model") for part in model), "; ".join(model), list(model)
    if isinstance(model, str | Mapping):
        settings = {"name": model} if isinstance(model, str) else dict(model)
        name = str(settings.pop("name", ""))
        if (model := models.configured(name, settings)) is None:
            if name.isidentifier() or not isinstance(spec, str):
                raise Error(f"There is no model {name!r}. {suggest(name, models.MODELS)}", "model")
            return (parse(name, "model"),), name, name
    if isinstance(model, Weighted):
        if model.degree is None:
            return model, model.name, model.name
        spec = {"name": "polynomial", "degree": model.degree}
        return model, f"polynomial of degree {model.degree}", spec
    if not callable(model):
        raise Error(f"model must be a formula, a function or a name, not {model!r:.60}.", "model")
    built_in = next((name for name, known in models.BUILT_IN.items() if known is model), None)
    name = spec if isinstance(spec, str) else getattr(model, "__name__", type(model).__name__)
    return model, name, built_in


def formula_names(model: Definition) -> list[str] | None:
    if not isinstance(model, tuple):
        return None
    return list(dict.fromkeys(name for formula in model for name in formula.names))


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
    parameters: tuple[str, ...]
    variables: tuple[str, ...]  # as the model knows them
    columns: tuple[str, ...]  # the same, as the data names them
    form: str  # see Dataset
    wide: bool = False  # y has several columns
    positional: int = 0

    @classmethod
    def of(cls, known: tuple[Definition, str, object], data: Dataset, guess: Any) -> "Model":
        """`known` is from `read_model`."""
        model = known[0]
        columns, wide = tuple(data.x), data.y.ndim == 2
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

    @property
    def logit(self) -> bool:
        return isinstance(self.definition, Weighted) and self.definition.logit

    @property
    def is_own_code(self) -> bool:
        return self.spec is None and not isinstance(self.definition, Weighted)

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
        model = self.definition
        if isinstance(model, Weighted):
            return model.total(self.matrix(x), [values[name] for name in self.parameters])
        if isinstance(model, tuple):
            named = {**values, **dict(zip(self.variables, map(self._for_formula, x), strict=True))}
            if len(model) == 1:
                with jax.numpy_rank_promotion("allow"):  # the formula's rules are ours
                    return model[0](named)
            return jnp.stack([part(named) + jnp.zeros(len(x[0])) for part in model], axis=1)
        given = dict(zip(self.variables, x, strict=True)) if self.form == "dict" else self.matrix(x)
        first = self.parameters[: self.positional]
        rest = self.parameters[self.positional :]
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
