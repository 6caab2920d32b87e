"""`gdjax.minimize`."""

import contextlib
from typing import Any

from gdjax.interrupts import Deadline, interruptible
from gdjax.problem.problem import build_problem
from gdjax.progress import Progress
from gdjax.search.options import OPTION_NAMES, Options
from gdjax.search.plan import Plan
from gdjax.search.result import Result


@interruptible()
def minimize(
    cost: Any,
    x0: Any = None,
    *,
    args: Any = (),
    bounds: Any = None,
    constraints: Any = None,
    starts: Any = None,
    region: Any = None,
    scale: Any = None,
    periodic: Any = None,
    errors: str | None = None,
    method: Any = "auto",
    learning_rate: Any = None,
    max_steps: int | None = None,
    tol: float | None = None,
    step_tol: float | None = None,
    time_limit: float | None = None,
    seed: int = 0,
    record: bool | int = False,
    dtype: Any = None,
    device: Any = None,
    progress: bool | str = "auto",
) -> Result:
    """Find the minima of `cost`, and tell the global one from the local ones.

    Args:
        cost: `cost(x, *args)`, which returns a scalar and is written with `jax.numpy`; or a
            formula, in which case `x` is a dict by name; or a registered cost's name.
        x0: A start: a number, an array or any pytree. It gives `x` its structure.
        args: More arguments for the cost: a tuple, or a dict that is passed by keyword.
        bounds: Hard limits: one `(low, high)` for all, a pair a parameter, or pairs by name.
        constraints: Formulas such as `"x^2 + y^2 <= 1"` and `"sum(x) == 1"`, or SciPy's forms:
            `{"type": "eq" or "ineq", "fun": g}`, `NonlinearConstraint` and `LinearConstraint`.
        starts: A count, `"auto"`, or starts along a leading axis. The default is one run from
            `x0` if that is given, and else `"auto"`: list every minimum or, where they
            are too many, learn from the best ends. Ctrl-C then gives the best so far.
        region: Where starts are drawn, written like `bounds`. Runs may leave it.
        scale: `"linear"` or `"log"`, for all or by name: how starts are drawn.
        periodic: True, for all or by name: the bounds wrap around, as an angle's do.
        errors: What the cost is: `"nll"`, a negative log-likelihood, or `"chi2"`. The result then
            has `stderr`, `covariance` and `interval()`.
        method: `"auto"`, `"bfgs"`, `"lbfgs"`, `"newton"`, `"gd"`, `"momentum"`, an optax
            optimizer's name, `{"name": "adam", "b1": 0.8}`, or an optax transformation.
        learning_rate: A number, an optax schedule, or `{"schedule": "cosine_decay", ...}`.
        max_steps: The budget of accepted steps for each run.
        tol: Tightens or loosens the stopping test (1e-8 in float64); 0 takes every step.
        step_tol: The classroom rule: stop when a step's L1 norm is below this.
        time_limit: Seconds for an automatic search, in place of its budget of work.
        seed: Chooses the drawn starts.
        record: Keep every step of every run (True), or every so many.
        dtype: `"float64"` (the default, whatever JAX's own is) or `"float32"`.
        device: `"cpu"`, `"gpu"`, `"gpu:1"` or JAX devices. The default is all of JAX's own.
        progress: Whether long work shows a bar; `"auto"` means on a terminal.

    Raises:
        gdjax.Error: For wrong input. A run that fails only gets a status.

    >>> result = minimize("2*x**2*cos(x) - 5*x", bounds=(-5, 5))
    >>> [(m.kind, round(float(m.x["x"]), 4)) for m in result.minima]
    [('global', 3.783), ('local', -3.4832)]
    """
    given = locals()
    options = Options.checked(**{name: given[name] for name in OPTION_NAMES})
    deadline = Deadline(options.time_limit)
    problem = build_problem(
        cost, x0, args, bounds, starts, region, scale, periodic, options.dtype, errors, constraints
    )
    plan = Plan.of(problem, options)
    catching = contextlib.nullcontext() if plan.starts else deadline.catching()
    with Progress(options.progress) as bar, catching:
        return Result.of(plan, plan.search(plan.runner(progress=bar, deadline=deadline)))
