"""The keys of a config. They are the keywords of `minimize`, `fit`, `compare` and `sweep`."""

import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Box = list[Any] | dict[str, Any]
Named = str | dict[str, Any]
Columns = str | list[Any] | dict[str, Any]


def _key(description: str, example: Any) -> Any:
    return Field(None, description=description, examples=[example])


class Shared(BaseModel):
    """Keys for every run"""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=False)

    bounds: Box | None = _key(
        "Hard limits: one pair for all, a pair a parameter, or pairs by name. `null` leaves a"
        " side open.",
        {"x": [-5, 5]},
    )
    constraints: Named | list[Named] | None = _key(
        "Formulas with `<=`, `>=` or `==`; or `{type: eq or ineq, fun: file.py:function}`.",
        ["x^2 + y^2 <= 1"],
    )
    region: Box | None = _key("Where starts are drawn, written like `bounds`.", [-2, 2])
    scale: Named | None = _key(
        "`linear` or `log`, for all or by name: how starts are drawn.", {"k": "log"}
    )
    starts: int | Literal["auto"] | Box | None = _key("A count, `auto`, or a list of starts.", 1024)
    method: Named | None = _key(
        "A method's name, or a name with its settings. `gdjax list` shows them.",
        {"name": "adam", "b1": 0.8},
    )
    learning_rate: float | dict[str, Any] | None = _key(
        "A number, or an optax schedule by name.", 0.001
    )
    max_steps: int | None = _key("The budget of accepted steps for each run.", 500)
    tol: float | None = _key("Tightens or loosens the stopping test; 0 takes every step.", 1e-06)
    step_tol: float | None = _key("Stop when a step's L1 norm is below this.", 0.001)
    time_limit: float | None = _key(
        "Seconds for an automatic search; in a sweep, for each cell.", 60
    )
    seed: int | None = _key("Chooses the drawn starts.", 1)
    record: bool | int | None = _key("Keep every step of every run, or every so many.", True)
    dtype: Literal["float64", "float32"] | None = _key(
        "`float64` (the default) or `float32`.", "float32"
    )
    device: str | list[str] | None = _key(
        "`cpu`, `gpu` or `gpu:1`. The default is all that JAX has.", "cpu"
    )
    progress: bool | Literal["auto"] | None = _key(
        "Whether long work shows a bar; `auto` means on a terminal.", False
    )
    sweep: dict[str, Any] | list[dict[str, Any]] | None = _key(
        "Values to repeat the run over, by name: lists, `linspace` or `geomspace`.",
        {"learning_rate": {"geomspace": [0.001, 0.3, 64]}},
    )


class Minimization(BaseModel):
    """Keys for a minimization"""

    cost: str | None = _key(
        "A formula, a built-in's name, or `file.py:function`, which runs that file.",
        "2*x**2*cos(x) - 5*x",
    )
    x0: float | Box | None = _key("A start. It gives `x` its structure.", {"x": -1})
    args: Box | None = _key(
        "More arguments for the cost; in a formula, constants by name.", {"a": 2}
    )
    periodic: bool | str | Box | None = _key(
        "The bounds wrap around, as an angle's do: for all, or by name.", {"phi": True}
    )
    errors: str | None = _key(
        "What the cost is, `nll` or `chi2`, so that the minimum has errors.", "nll"
    )


class Fitting(BaseModel):
    """Keys for a fit"""

    model: Named | list[str] | None = _key(
        "A formula, a model's name (with settings), or `file.py:function`, which runs that file.",
        {"name": "polynomial", "degree": 2},
    )
    data: str | None = _key("The path or URL of a table.", "decay.csv")
    x: Columns | None = _key(
        "Columns of the table, or values. Left out, a formula's names choose them.", ["TV", "radio"]
    )
    y: Columns | None = _key("The column to fit, several columns, or values.", "sales")
    sigma: float | Columns | None = _key(
        "Each point's standard deviation: a number, a column, a formula of columns, or values.", 0.5
    )
    weights: float | Columns | None = _key(
        "Relative weights in place of `sigma`, written like it.", "1/y^2"
    )
    sigma_x: float | Columns | None = _key("Standard deviations of x, written like `sigma`.", 0.1)
    trials: float | Columns | None = _key(
        "For the binomial loss: out of how many `y` counts.", "total"
    )
    by: str | list[Any] | None = _key("The column that names each row's group.", "compound")
    shared: str | list[str] | None = _key(
        "With `by`: parameters that all groups have in common.", ["top", "bottom"]
    )
    tied: dict[str, str] | None = _key(
        "Formulas for parameters that follow others.", {"w2": "2*w1"}
    )
    derived: dict[str, str] | None = _key(
        "Formulas to report, with their errors.", {"half_life": "log(2)/k"}
    )
    guess: Box | None = _key("Starting values by name. The rest are searched for.", {"k": 0.5})
    fixed: dict[str, Any] | None = _key("Values for parameters that are not fitted.", {"c": 0})
    loss: str | None = _key(
        "`squared`, `huber`, `cauchy`, `poisson`, `binomial` or `binary_cross_entropy`.", "huber"
    )
    standardize: bool | None = _key("Descend on standardized features.", True)
    batch_size: int | None = _key("Rows in each step of a first-order method.", 32)


class Comparing(BaseModel):
    """Keys for a comparison, which also takes those for a fit"""

    models: list[Named] | dict[str, Named] | None = _key(
        "Models to compare, as a list or by name. With keys of its own: `{model: M, shared: [a]}`.",
        ["linear", "power_law"],
    )
    degrees: list[int] | None = _key("Degrees of `polynomial` to compare.", [1, 2, 3])
    folds: int | None = _key("Folds for cross-validation; 10 by default.", 5)


class Keys(Comparing, Fitting, Minimization, Shared):
    """A gdjax config."""

    model_config = ConfigDict(title="Config")


def json_schema() -> str:
    """For editors."""
    return json.dumps(Keys.model_json_schema(), indent=1) + "\n"
