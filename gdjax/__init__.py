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
    from gdjax.fitting.fit import Fit, fit
    from gdjax.fitting.many import Fits, fit_many
    from gdjax.fitting.models import register_model
    from gdjax.problem.costs import register_cost
    from gdjax.report import figures
    from gdjax.report.page import write_report
    from gdjax.search.minimize import minimize
    from gdjax.search.result import Minimum, Result

# Names load on first use, so that `gdjax --help` does not wait for JAX.
_HOMES = {
    "Comparison": "fitting.compare",
    "Fit": "fitting.fit",
    "Fits": "fitting.many",
    "Minimum": "search.result",
    "Result": "search.result",
    "Sweep": "experiment.sweep_result",
    "compare": "fitting.compare",
    "figures": "report.figures",
    "fit": "fitting.fit",
    "fit_many": "fitting.many",
    "load": "experiment.loading",
    "minimize": "search.minimize",
    "models": "fitting.models",
    "register_cost": "problem.costs",
    "register_model": "fitting.models",
    "sweep": "experiment.sweep",
    "write_report": "report.page",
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
