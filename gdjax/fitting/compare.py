"""`gdjax.compare`: several models or degrees, by cross-validated error, AIC and tests."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gdjax import storage
from gdjax.errors import Error
from gdjax.fitting.fit import fit
from gdjax.fitting.fit_result import Fit
from gdjax.fitting.likelihoods import read_likelihood
from gdjax.fitting.many import Fits
from gdjax.fitting.model import Model, read_model
from gdjax.fitting.models import MODELS, parse_with_models
from gdjax.fitting.posing import read, shared_names
from gdjax.fitting.scores import Totals, cross_validated, p_values, require_same_data
from gdjax.interrupts import interruptible
from gdjax.problem.constraints import listed, names_in, read_constraints
from gdjax.search.options import whole_number
from gdjax.shown import Shown
from gdjax.storage import Arrays

if TYPE_CHECKING:
    import pandas as pd

_BY_NAME = ("guess", "bounds", "fixed", "region", "scale", "tied")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Shown):
    """`table` has a row a model, `fits` each model's fit to all the data, and `best` names the
    simplest one whose cross-validated error is within one standard error of the lowest."""

    fits: dict[str, Fit | Fits]
    errors: np.ndarray  # (model, fold)
    training: np.ndarray
    degrees: list[int] | None

    @property
    def table(self) -> "pd.DataFrame":
        import pandas as pd

        totals = list(map(Totals.of, self.fits.values()))
        with np.errstate(all="ignore"):
            mean = self.errors.mean(axis=1)
            spread = mean * (self.errors / np.where(mean > 0, mean, 1)[:, None]).std(axis=1, ddof=1)
        degrees = {} if self.degrees is None else {"degree": self.degrees}
        parameters, rmse, aic, status, *_ = zip(*totals, strict=True)
        stderr = spread / np.sqrt(self.errors.shape[1])
        errors = dict(cv_error=mean, cv_stderr=stderr, aic=aic, p_value=p_values(totals))
        fitted = dict(parameters=parameters, rmse=rmse, train_error=self.training)
        return pd.DataFrame(
            dict(model=list(self.fits), **degrees, **fitted, **errors, status=status)
        )

    @property
    def best(self) -> str:
        if np.isnan(self.errors).all():
            return str(self.table.sort_values("aic")["model"].iloc[0])
        table = self.table.fillna({"cv_error": np.inf, "cv_stderr": 0})
        lowest = table.loc[table["cv_error"].idxmin()]
        good = table[table["cv_error"] <= lowest["cv_error"] + lowest["cv_stderr"]]
        return str(good.sort_values(["parameters", "cv_error"])["model"].iloc[0])

    @property
    def success(self) -> bool:
        return bool(np.all(self.fits[self.best].success))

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

    def to_table(self) -> Arrays:
        tables = {
            name: {"group": np.array([""], object)} | found.to_table()
            for name, found in self.fits.items()
        }
        counts = [len(table["value"]) for table in tables.values()]
        columns = {"model": np.repeat(np.array(list(tables), object), counts)}
        for key in "parameter", "group", "value", "stderr", "low95", "high95", "note":
            parts = zip(tables.values(), counts, strict=True)
            columns[key] = np.concatenate([np.resize(table[key], count) for table, count in parts])
        return columns

    @classmethod
    def from_stored(cls, record: storage.Record, arrays: Arrays) -> "Comparison":
        stored = enumerate(record["fits"].items())
        kinds: dict[str, type[Fit | Fits]] = {"fit": Fit, "fit_many": Fits}
        fits = {
            n: kinds[r["type"]].from_stored(r, storage.under(f"fit{at}", arrays))
            for at, (n, r) in stored
        }
        training = arrays.get("training", np.array([found.cost for found in fits.values()]))
        return cls(fits, arrays["errors"], training, record["degrees"])


def _own(model: Any) -> dict[str, Any]:
    """A model may come with arguments of its own, as in {"model": ..., "shared": ...}."""
    return dict(model) if isinstance(model, Mapping) and "model" in model else {"model": model}


def _title(model: Any) -> str:
    if not isinstance(model, Fit | Fits):
        return read_model(_own(model)["model"]).title
    return model.description.title


def _sharing(model: Any) -> str:
    if not isinstance(model, Fit | Fits):
        shared = shared_names(_own(model).get("shared"))
        return f"sharing {', '.join(shared)}" * bool(shared)
    if not model.groups:
        return ""
    return f"sharing {', '.join(shared)}" if (shared := model.description.shared or []) else "apart"


def _require_one_loss(models: Mapping[str, Any], loss: Any) -> None:
    unfitted = {
        title: _own(m)["model"] for title, m in models.items() if not isinstance(m, Fit | Fits)
    }
    logit = {title: getattr(read_model(m)[0], "logit", False) for title, m in unfitted.items()}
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
    titles = list(map(_title, models))
    if len(set(titles)) == 1 and any(sharing := list(map(_sharing, models))):
        titles = [own or titles[0] for own in sharing]
    titles = [f"{t} ({at + 1})" if titles.count(t) > 1 else t for at, t in enumerate(titles)]
    return dict(zip(titles, models, strict=True))


def _parameters(model: Any, x: Any, y: Any, arguments: Mapping[str, Any]) -> tuple[str, ...]:
    return Model.of(*read(model, x, y, arguments), arguments.get("guess")).parameters


def _fit_each(models: Mapping[str, Any], x: Any, y: Any, arguments: Any) -> dict[str, Fit | Fits]:
    """What goes by name applies to the models that have that name."""
    named = {key: arguments[key] for key in _BY_NAME if isinstance(arguments.get(key), Mapping)}
    shared, constraints = (
        shared_names(arguments.get("shared")),
        listed(arguments.get("constraints")),
    )
    stated = read_constraints(constraints, tuple(MODELS.items()))
    unfitted = {title: _own(m) for title, m in models.items() if not isinstance(m, Fit | Fits)}
    by_name = bool(named or shared or arguments.get("derived") or constraints)
    own = {t: _parameters(m["model"], x, y, arguments) for t, m in unfitted.items() if by_name}
    anywhere, fits = {name for names in own.values() for name in names}, dict(models)
    for title, given in unfitted.items():
        foreign = anywhere.difference(own.get(title, ()))
        chosen: dict[str, Any] = {
            key: {name: value for name, value in values.items() if name not in foreign} or None
            for key, values in named.items()
        }
        chosen["shared"] = [name for name in shared if name not in foreign]
        if isinstance(derived := arguments.get("derived"), Mapping):
            usable = (
                n
                for n, rule in derived.items()
                if not isinstance(rule, str)
                or foreign.isdisjoint(parse_with_models(rule, "derived").names)
            )
            chosen["derived"] = {name: derived[name] for name in usable}
            foreign |= derived.keys() - chosen["derived"].keys()
        pairs = zip(constraints, stated, strict=True)
        chosen["constraints"] = [c for c, one in pairs if foreign.isdisjoint(names_in([one]))]
        try:
            fits[title] = fit(x=x, y=y, **{**arguments, **chosen, **given})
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

    A model may be a finished fit of the same data, with groups fitted apart or jointly. Each is
    scored on the same shuffled `folds`. The other arguments are those of `fit`.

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
    require_same_data(fits)
    errors, training = cross_validated(list(fits.values()), folds, arguments.get("seed") or 0)
    return Comparison(fits, errors, training, listed)
