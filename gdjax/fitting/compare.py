"""`gdjax.compare`: several models or degrees, by cross-validated error and AIC."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np

from gdjax import storage
from gdjax.errors import Error
from gdjax.fitting import intervals
from gdjax.fitting.dataset import read_dataset
from gdjax.fitting.fit import Fit, fit
from gdjax.fitting.likelihoods import read_likelihood
from gdjax.fitting.model import Model, formula_names, read_model
from gdjax.interrupts import interruptible
from gdjax.problem.precision import DOUBLE, precision
from gdjax.search.options import whole_number
from gdjax.shown import Shown
from gdjax.storage import Arrays

if TYPE_CHECKING:
    import pandas as pd

_BY_NAME = ("guess", "bounds", "fixed", "region", "scale")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Shown):
    """`table` has a row a model, `fits` each model's fit to all the data, and `best` names the
    simplest one whose cross-validated error is within one standard error of the lowest."""

    fits: dict[str, Fit]
    errors: np.ndarray  # (model, fold)
    training: np.ndarray
    degrees: list[int] | None

    @property
    def table(self) -> "pd.DataFrame":
        import pandas as pd

        fits = self.fits.values()
        with np.errstate(all="ignore"):
            mean = self.errors.mean(axis=1)
            spread = mean * (self.errors / np.where(mean > 0, mean, 1)[:, None]).std(axis=1, ddof=1)
        degrees = {} if self.degrees is None else {"degree": self.degrees}
        each = [(len(found.names), found.rmse, found.aic, found.status) for found in fits]
        parameters, rmse, aic, status = zip(*each, strict=True)
        stderr = spread / np.sqrt(self.errors.shape[1])
        errors = dict(cv_error=mean, cv_stderr=stderr, aic=aic, status=status)
        fitted = dict(parameters=parameters, rmse=rmse, train_error=self.training)
        return pd.DataFrame(dict(model=list(self.fits), **degrees, **fitted, **errors))

    @property
    def best(self) -> str:
        table = self.table.fillna({"cv_error": np.inf, "cv_stderr": 0})
        lowest = table.loc[table["cv_error"].idxmin()]
        good = table[table["cv_error"] <= lowest["cv_error"] + lowest["cv_stderr"]]
        return str(good.sort_values(["parameters", "cv_error"])["model"].iloc[0])

    @property
    def success(self) -> bool:
        return bool(self.fits[self.best].success)

    def to_frame(self) -> "pd.DataFrame":
        return self.table

    def to_record(self) -> storage.Record:
        fits = {name: found.to_record() for name, found in self.fits.items()}
        table = self.table.to_dict("records")
        return dict(type="compare", best=self.best, table=table, degrees=self.degrees, fits=fits)

    def to_arrays(self) -> Arrays:
        arrays = {"errors": self.errors, "training": self.training}
        for at, found in enumerate(self.fits.values()):
            arrays.update(storage.prefixed(f"fit{at}", found.to_arrays()))
        return arrays

    @classmethod
    def from_stored(cls, record: storage.Record, arrays: Arrays) -> "Comparison":
        stored = enumerate(record["fits"].items())
        fits = {n: Fit.from_stored(r, storage.under(f"fit{at}", arrays)) for at, (n, r) in stored}
        training = arrays.get("training", np.array([found.cost for found in fits.values()]))
        return cls(fits, arrays["errors"], training, record["degrees"])


def _mean_losses(found: Fit, points: np.ndarray, rows: np.ndarray, threshold: float) -> np.ndarray:
    """The mean loss of each of the `points` on its own `rows`."""
    regression = found.problem.regression
    (given, [level]), likelihood = regression.rows(DOUBLE), regression.likelihood
    fitted, y = found.problem.predictions(points, regression.data), given.y
    if not likelihood.deviance:
        fitted, y = (fitted - y) * given.precision, 0 * y
    with precision(DOUBLE):
        losses = likelihood.terms(*map(jnp.asarray, (fitted, y[None], threshold / level)))[0]
    counted = np.repeat(rows, regression.count // rows.shape[1], axis=1) & (given.weight > 0)
    return np.where(counted, losses, 0).sum(axis=1) / counted.sum(axis=1) * level * level


def _require_one_loss(models: Mapping[str, Any], loss: Any) -> None:
    logit = {title: getattr(read_model(m)[0], "logit", False) for title, m in models.items()}
    losses = {title: read_likelihood(loss or "squared", own).name for title, own in logit.items()}
    if len(set(losses.values())) > 1:
        named = {name: title for title, name in losses.items()}
        takes = " and ".join(f"{title} takes the {name} loss" for name, title in named.items())
        mend = "Give loss='binary_cross_entropy' for all."
        raise Error(f"{takes}, so their errors cannot be compared. {mend}", "loss")


def _named_models(models: Any, degrees: list[int] | None) -> dict[str, Any]:
    if degrees is not None:
        if models not in (None, "polynomial") or not degrees:
            raise Error("degrees is a list for the model 'polynomial'. Leave one out.", "degrees")
        return {f"degree {d}": {"name": "polynomial", "degree": d} for d in degrees}
    if isinstance(models, Mapping) and models:
        return {str(name): model for name, model in models.items()}
    if not isinstance(models, list | tuple) or not models:
        raise Error("Give the models as a list, or as a dict by name.", "models")
    titles = [read_model(model)[1] for model in models]
    titles = [f"{t} ({at + 1})" if titles.count(t) > 1 else t for at, t in enumerate(titles)]
    return dict(zip(titles, models, strict=True))


def _parameters(model: Any, x: Any, y: Any, arguments: Mapping[str, Any]) -> tuple[str, ...]:
    known = read_model(model)
    sigma, data = arguments.get("sigma"), arguments.get("data")
    seen = read_dataset(x, y, sigma, data, formula_names(known[0]))
    return Model.of(known, seen, arguments.get("guess")).parameters


def _fit_each(models: Mapping[str, Any], x: Any, y: Any, arguments: Any) -> dict[str, Fit]:
    """What goes by name applies to the models that have that name."""
    named = {key: arguments[key] for key in _BY_NAME if isinstance(arguments.get(key), Mapping)}
    own = {title: _parameters(model, x, y, arguments) for title, model in models.items() if named}
    anywhere = {name for names in own.values() for name in names}
    fits = {}
    for title, model in models.items():
        foreign = anywhere.difference(own.get(title, ()))
        chosen = {
            key: {name: value for name, value in values.items() if name not in foreign} or None
            for key, values in named.items()
        }
        try:
            fits[title] = fit(model, x, y, **{**arguments, **chosen})
        except Error as failure:
            raise Error(f"With the model {title}: {failure}", failure.key) from failure
    return fits


@interruptible()
def compare(
    models: Any = None,
    x: Any = None,
    y: Any = None,
    *,
    degrees: Iterable[int] | None = None,
    folds: int = 10,
    **arguments: Any,
) -> Comparison:
    """Fit each of `models` (a list, or a dict by name), or polynomials of these `degrees`.

    Each is scored on the same shuffled `folds`. The other arguments are those of `fit`.

    >>> t = np.linspace(-3, 3, 40)
    >>> noise = np.random.default_rng(0).normal(0, 0.1, 40)
    >>> compare("polynomial", t, t**2 + noise, degrees=range(1, 6)).best
    'degree 2'
    """
    if degrees is not None and not isinstance(degrees, Iterable):
        raise Error(f"degrees must be a list, such as range(1, 9), not {degrees!r}.", "degrees")
    listed = None if degrees is None else [whole_number(d, "degrees", 0, 100) for d in degrees]
    folds = whole_number(folds, "folds", 2, 10**6)
    named = _named_models(models, listed)
    _require_one_loss(named, arguments.get("loss"))
    if arguments.get("data") is not None:
        from gdjax.tables.reading import Source  # pandas is slow to import

        arguments["data"] = Source.of(arguments["data"])
    fits = _fit_each(named, x, y, arguments)
    first, *others = (found.description.data for found in fits.values())
    if not all(np.array_equal(first.rows, seen.rows) for seen in others):  # type: ignore[arg-type]
        cause = "The models use columns with different empty cells."
        raise Error(f"{cause} Drop those rows first.", "data")
    count = len(first.y)
    fold = np.random.default_rng(arguments.get("seed") or 0).permutation(count) % min(folds, count)
    held_out = fold == np.arange(min(folds, count))[:, None]
    threshold = min(found.description.threshold for found in fits.values())  # one yardstick for all
    with np.errstate(all="ignore"):
        refits = ((found, intervals.refit(found, 1.0 - held_out)) for found in fits.values())
        errors = [_mean_losses(*refit, held_out, threshold) for refit in refits]
        every = np.ones((1, count), bool)
        training = [_mean_losses(f, f.estimates.point, every, threshold)[0] for f in fits.values()]
    return Comparison(fits, np.array(errors), np.array(training), listed)
