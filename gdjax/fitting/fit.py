"""`gdjax.fit`."""

from typing import Any

from gdjax.fitting.fit_result import Fit
from gdjax.fitting.many import Fits, refuse_runs
from gdjax.fitting.posing import pose
from gdjax.interrupts import interruptible
from gdjax.search.options import Options


@interruptible()
def fit(
    model: Any,
    x: Any = None,
    y: Any = None,
    *,
    data: Any = None,
    guess: Any = None,
    bounds: Any = None,
    constraints: Any = None,
    fixed: Any = None,
    sigma: Any = None,
    loss: str = "squared",
    by: Any = None,
    shared: Any = None,
    tied: Any = None,
    derived: Any = None,
    weights: Any = None,
    sigma_x: Any = None,
    trials: Any = None,
    standardize: bool = False,
    batch_size: int | None = None,
    region: Any = None,
    scale: Any = None,
    **options: Any,
) -> Any:
    """Fit `model` to the data. It needs no starting values, whatever the units.

    Args:
        model: A formula (or a list, one for each column of y), a registered model's name, or a
            function `model(x, *parameters)` written with `jax.numpy`.
        x: An array with rows first, a dict of arrays, or with `data` the names of columns. Left
            out, the table's columns supply a formula's variables.
        y: The values to fit, or with `data` the name of a column. Several columns, or the two
            parts of complex values, make one joint fit.
        data: A DataFrame, or the path or URL of a table.
        guess: Starting values by name. With all of them there is one descent, unless `starts`
            asks for more; whatever has no guess is searched for.
        bounds: `(low, high)` by name, or one pair for all.
        constraints: As in `minimize`, over the names of parameters and derived quantities:
            `["ka > ke"]`. A function is given the parameters' dict.
        fixed: Values by name for parameters that are not fitted.
        sigma: Each point's absolute standard deviation. Without it, the residuals set the errors.
        loss: "squared", "huber", "cauchy", "poisson", "binomial" or "binary_cross_entropy".
        by: A column, or a label a row. With nothing shared, each group is fitted by itself.
        shared: With `by`, the parameters that all groups have in common, in one joint fit.
        tied: Formulas by name, for parameters that follow others: `{"w2": "2*w1"}`.
        derived: Quantities to report with their errors: formulas by name, or functions of the
            parameters' dict. A formula takes a group's own parameter as `ec50['A']`.
        weights: Relative weights on the squared residuals, in place of `sigma`: values, a column
            or a formula of columns, such as "1/y^2". The residuals set the errors.
        sigma_x: Standard deviations of x, beside `sigma`: orthogonal distance regression.
        trials: With `loss="binomial"`, out of how many each y counts the successes.
        standardize: Descend on standardized features; the parameters still come in your units.
        batch_size: Rows in each step of a first-order method. The default is all.
        region, scale: Where and how starts are drawn, as in `minimize`.
        options: The run options of `minimize`: `starts`, `method`, `learning_rate`, `max_steps`,
            `tol`, `step_tol`, `seed`, `record`, `dtype`, `device` and `progress`.

    Returns:
        A `Fit`; or `Fits`, with a row a group, for `by` with nothing shared.

    >>> import numpy as np
    >>> t = np.linspace(0, 5, 20)
    >>> found = fit("a*exp(-k*x) + c", t, 3e-9 * np.exp(-0.7 * t) + 1e-9)
    >>> {name: f"{value:.6g}" for name, value in found.params.items()}
    {'a': '3e-09', 'k': '0.7', 'c': '1e-09'}
    """
    given = dict(locals())
    problem = pose(Options.checked(**given.pop("options")), **given)
    if problem.pooled is not None or not problem.regression.data.groups:
        return Fit.of(problem)
    refuse_runs(problem.options, "by with nothing shared")
    return Fits.of_groups(problem)
