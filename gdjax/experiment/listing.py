"""What `gdjax list` shows."""

import textwrap

import jax

from gdjax.fitting import models
from gdjax.fitting.likelihoods import LIKELIHOODS
from gdjax.methods.choice import METHODS
from gdjax.methods.optimizers import optimizers
from gdjax.problem.costs import COSTS
from gdjax.problem.formula import FUNCTIONS


def listing() -> str:
    def described(entries: dict[str, str]) -> str:
        return "\n".join(f"  {name:<21}{text}" for name, text in entries.items())

    def named(names: object) -> str:
        return textwrap.fill(", ".join(names), 100, initial_indent="  ", subsequent_indent="  ")  # type: ignore[arg-type]

    methods = {name: (method.__doc__ or "").partition("\n")[0] for name, method in METHODS.items()}
    sections = {
        "Methods": described(
            {"auto": "bfgs, or lbfgs for many parameters, or lm for a fit, or sqp.", **methods}
        ),
        "First-order methods, which take a learning rate": named(optimizers()),
        "Models": described({name: model.summary for name, model in models.MODELS.items()}),
        "Losses": named(LIKELIHOODS),
        "Built-in costs": described({name: cost.summary for name, cost in COSTS.items()}),
        "Functions in formulas": named(sorted(FUNCTIONS)),
        "Devices": described({f"{d.platform}:{d.id}": d.device_kind for d in jax.local_devices()}),
    }
    return "\n\n".join(f"{title}\n{body}" for title, body in sections.items())
