"""Find every minimum of a cost, or fit a model with no guess: many descents as one JAX program."""

import importlib
from typing import TYPE_CHECKING, Any

from gdjax.errors import Error
from gdjax.interrupts import interruptible

if TYPE_CHECKING:
    from gdjax.experiment.loading import load
    from gdjax.experiment.sweep import sweep
    from gdjax.experiment.sweep_result import Sweep
    from gdjax.fitting import models
    from gdjax.fitting.compare import Comparison, compare
    from gdjax.fitting.fit import fit
    from gdjax.fitting.fit_result import Fit
    from gdjax.fitting.many import Fits, fit_many
    from gdjax.fitting.models import register_model
    from gdjax.problem.costs import register_cost
    from gdjax.report import figures
    from gdjax.report.page import write_report
    from gdjax.search.minimize import minimize
    from gdjax.search.result import Minimum, Result

# Names load on first use, so that `gdjax --help` does not wait for JAX.
_HOMES = {
    **dict.fromkeys(["Comparison", "compare"], "fitting.compare"),
    **dict(fit="fitting.fit", Fit="fitting.fit_result"),
    **dict.fromkeys(["Fits", "fit_many"], "fitting.many"),
    **dict.fromkeys(["Minimum", "Result"], "search.result"),
    **dict.fromkeys(["models", "register_model"], "fitting.models"),
    **dict(Sweep="experiment.sweep_result", sweep="experiment.sweep", load="experiment.loading"),
    **dict(minimize="search.minimize", register_cost="problem.costs"),
    **dict(figures="report.figures", write_report="report.page"),
}

__all__ = [
    "Comparison", "Error", "Fit", "Fits", "Minimum", "Result", "Sweep", "compare", "figures", "fit",
    "fit_many", "load", "minimize", "models", "register_cost", "register_model", "sweep",
    "write_report",
]  # fmt: skip


@interruptible()
def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gdjax' has no attribute {name!r}")
    home = importlib.import_module(f"gdjax.{_HOMES[name]}")
    globals()[name] = home if name in ("figures", "models") else getattr(home, name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
