"""From the user's `method` to a method, its numbers and its name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gdjax.errors import Error, suggest
from gdjax.methods.base import Method
from gdjax.methods.bfgs import BFGS
from gdjax.methods.forms import Arrow
from gdjax.methods.lbfgs import LBFGS
from gdjax.methods.lm import LevenbergMarquardt
from gdjax.methods.newton import Newton
from gdjax.methods.sqp.method import SQP
from gdjax.methods.sqp.state import DESCENDING
from gdjax.problem.objective import Need, Objective
from gdjax.problem.program import Data

METHODS: dict[str, type[Method]] = {"bfgs": BFGS, "lbfgs": LBFGS, "newton": Newton}
METHODS |= {"lm": LevenbergMarquardt, "sqp": SQP}
LARGEST_DENSE = 200  # parameters; beyond it, `auto` and the judge keep no matrix
LARGEST_MATRIX = 10_000


@dataclass(frozen=True)
class ChosenMethod:
    method: Method
    numbers: Data
    name: str
    automatic: bool

    @property
    def escapes(self) -> bool:
        """Whether a run that ends on a saddle is taken off it, and goes on."""
        return self.automatic or isinstance(self.method, SQP)


def quasi_newton(size: int, bounded: bool) -> Method:
    return (BFGS if size <= LARGEST_DENSE else LBFGS)(bounded)


def method_names() -> list[str]:
    from gdjax.methods.optimizers import optimizers

    return ["auto", *METHODS, *optimizers()]


def read_method(method: Any) -> tuple[str | None, dict[str, Any]]:
    """The name and the settings in `method`; no name for an optax transformation."""
    if hasattr(method, "init") and hasattr(method, "update"):
        return None, {}
    settings = dict(method) if isinstance(method, Mapping) else {"name": method}
    if not isinstance(name := settings.pop("name", None), str):
        raise Error(
            "method must be a name, a name with settings ({'name': 'adam', 'b1': 0.8}) or an "
            f"optax transformation (optax.adam(0.01)), not {method!r:.60}.",
            "method",
        )
    name = name.lower()
    if name != "auto" and name not in METHODS and name not in method_names():
        raise Error(f"There is no method {name!r}. {suggest(name, method_names())}", "method")
    return name, settings


def is_first_order(method: Any) -> bool:
    return read_method(method)[0] not in ("auto", *METHODS)


def refuse_settings(method: Any, learning_rate: Any) -> None:
    """For a method that is not first-order."""
    name, settings = read_method(method)
    for setting in [*settings, *["learning_rate"] * (learning_rate is not None)]:
        cause = f"The method {name!r} chooses its own steps, and takes no {setting}."
        mend = "Leave it out, or name a first-order method such as 'gd' or 'adam'."
        raise Error(f"{cause} {mend}", setting if setting == "learning_rate" else "method")


def require_sqp(method: Any) -> None:
    if (name := read_method(method)[0]) not in ("auto", "sqp"):
        cause = f"The method {name or 'optax'!r} keeps to bounds, but not to constraints."
        raise Error(f"{cause} Use 'auto' or 'sqp'.", "method")


def choose(
    method: Any, learning_rate: Any, max_steps: int, objective: Objective, bounded: bool
) -> ChosenMethod:
    layout, dtype = objective.layout, objective.dtype
    fitting = hasattr(objective, Need.GAUSS_NEWTON.value)
    name, settings = read_method(method)
    if (rows := objective.constraints) is not None:
        require_sqp(method)
        refuse_settings(method, learning_rate)
        return ChosenMethod(SQP.of(rows), DESCENDING, "sqp", name == "auto")
    if name == "sqp":
        raise Error("The method 'sqp' is for constraints. Give some, or use 'auto'.", "method")
    if learning_rate is not None:
        if name is None or "learning_rate" in settings:
            message = "learning_rate is given twice, since the method holds its own. Leave one out."
            raise Error(message, "learning_rate")
        settings["learning_rate"] = learning_rate
    if name != "auto" and name not in METHODS:
        from gdjax.methods import optimizers  # optax is slow to import

        if name is None:
            built = optimizers.from_object(method, layout, dtype, bounded)
            return ChosenMethod(*built, "optax", False)
        built = optimizers.named(name, settings, layout, dtype, bounded, max_steps)
        return ChosenMethod(*built, name, False)
    refuse_settings(method, learning_rate)
    if isinstance(form := getattr(objective, "form", None), Arrow) and name in ("auto", "lm"):
        return ChosenMethod(LevenbergMarquardt(bounded, form=form), (), "lm", name == "auto")
    if automatic := name == "auto":
        name = "lbfgs" if layout.size > LARGEST_DENSE else "lm" if fitting else "bfgs"
    if name == "lm" and not fitting:
        raise Error("The method 'lm' needs residuals. Use it with fit, or use 'bfgs'.", "method")
    if name != "lbfgs" and layout.size > LARGEST_MATRIX:
        raise Error(
            f"The method {name!r} keeps a matrix, and takes at most {LARGEST_MATRIX:,} parameters, "
            f"not {layout.size:,}. Use 'lbfgs'.",
            "method",
        )
    return ChosenMethod(METHODS[name](bounded), (), name, automatic)
