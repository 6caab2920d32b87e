"""What makes two sweeps the same sweep, in words that can name a difference."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from gdjax import storage
from gdjax.errors import Error
from gdjax.experiment.grid import Axis
from gdjax.experiment.job import Ready
from gdjax.fitting.peaks.shapes import Peaks
from gdjax.fitting.problem import FitProblem
from gdjax.problem.cells import every_cell
from gdjax.problem.jaxprs import digest
from gdjax.problem.primitives import CALLBACKS
from gdjax.problem.program import Program
from gdjax.search.runner import Runner
from gdjax.storage import Record

_LONGEST_LIST = 16
_FEWEST_PROBES, _MOST_PROBES = 16, 1024
# These are stored, so rewording one would let an old folder's change go unnoticed.
_DATA, _COST, _METHOD = "the data", "the cost or model", "the method or the starts"
_INNER, _CALLBACK = "an array inside the cost or model", "a callback of the cost or model"
_CONSTRAINTS = "a constraint"
_PARTS = _DATA, _COST, _METHOD, _INNER, _CALLBACK, _CONSTRAINTS
_NOT_PART = ("progress", "device", "data")  # the data counts by its contents, not by its path


def _hash(parts: Iterable[object]) -> str:
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()[:16]


def shown(value: Any) -> Any:
    """A value as short plain data. Code goes by its name; what it computes is compared apart."""
    if isinstance(value, Mapping):
        return {str(key): shown(item) for key, item in value.items()}
    if hasattr(value, "init") and hasattr(value, "update"):
        return "optax transformation"
    if (
        hasattr(value, "__array__")
        and np.asarray(value).dtype.kind in "OUS"
        and np.ndim(value) == 1
    ):
        return shown(list(map(str, value)))  # labels
    if hasattr(value, "__array__") and np.asarray(value).dtype.kind in "biufc":
        array = np.asarray(value)
        if array.size > _LONGEST_LIST or array.dtype.kind == "c":
            return f"array of shape {array.shape}, {_hash([digest(array)])}"
        return storage.plain(array)
    if isinstance(value, list | tuple):
        if len(value) > _LONGEST_LIST and all(type(item) is float for item in value):
            return f"{len(value)} values, {_hash([digest(value)])}"
        items = [shown(item) for item in value]
        return items if len(items) <= _LONGEST_LIST else f"{len(items)} values, {_hash(items)}"
    if value is None or isinstance(value, int | float | str):
        return storage.plain(value)
    if isinstance(value, Peaks):
        return value.spec
    if hasattr(value, "lb"):  # SciPy's bounds, or a constraint, whose function counts apart
        return shown([value.lb, value.ub])
    name = getattr(value, "__name__", None) or getattr(value, "name", None)
    return str(name or type(value).__name__)


def _arrays(tree: object) -> list[object]:
    return [digest(every_cell(leaf)) for leaf in jax.tree.leaves(tree)]


@functools.lru_cache(maxsize=64)
def _text(program: Program) -> str:
    return _hash([program.text])


def _slack(runner: Runner, points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    return runner.slack(points, np.ones(points.shape), cells).values.ravel()


def _answers(ready: Ready, ask: Callable[..., np.ndarray] = Runner.costs) -> list[str]:
    """A callback cannot be read, so it is known by the values that it gives."""
    problem, count = ready.plan.problem, int(np.clip(ready.size, _FEWEST_PROBES, _MOST_PROBES))
    points = np.clip(problem.region.draw(0, 0, count), problem.setup.low, problem.setup.high)
    cells = np.linspace(0, ready.size - 1, count).round().astype(int)

    def asked(rows: slice) -> list[str]:
        try:
            return [f"{cost:.9e}" for cost in ask(ready.plan.runner(), points[rows], cells[rows])]
        except Error:  # some cells fail, as they will in the sweep
            return []

    some = range(0, count, count // _FEWEST_PROBES)
    return asked(slice(None)) or [cost for at in some for cost in asked(slice(at, at + 1))]


def digests(ready: Ready, probed: bool) -> dict[str, str]:
    """Of all that a group computes with, by the words for a difference in it."""
    problem, method, found = ready.plan.problem, ready.plan.choice.method, {}
    program = problem.objective.program
    if isinstance(ready.work, FitProblem):
        data = ready.work.regression.data
        found[_DATA] = _hash(_arrays([list(data.x.values()), data.y, data.sigma]))
    found[_COST] = _hash([_text(program), *_arrays(problem.setup.data)])
    update = [_text(part) for part in vars(method).values() if isinstance(part, Program)]
    places = [problem.x0, problem.starts, problem.region.low, problem.region.high]
    found[_METHOD] = _hash(
        [*update, *_arrays([problem.setup._replace(data=(), constraints=()), places])]
    )
    found[_INNER] = _hash(program.constants)
    if probed and program.primitives & CALLBACKS:
        found[_CALLBACK] = _hash(_answers(ready))
    if rows := problem.objective.constraints:
        parts = [_text(rows.program), rows.program.constants, *_arrays(problem.setup.constraints)]
        if probed and rows.program.primitives & CALLBACKS:
            parts.append(_answers(ready, _slack))
        found[_CONSTRAINTS] = _hash([rows.equalities, *parts])
    return found


class Identity:
    """Gathers digests over a sweep's groups. Only one that is `stored` asks callbacks."""

    def __init__(
        self, arguments: Record, grids: list[tuple[Axis, ...]], sources: Record, stored: bool
    ) -> None:
        given = ((key, value) for key, value in arguments.items() if key not in _NOT_PART)
        self.config = {key: shown(value) for key, value in given if value is not None}
        self.config["sweep"] = [{axis.name: shown(axis.values) for axis in axes} for axes in grids]
        self.sources, self.stored = dict(sources), stored
        self._parts: dict[str, list[str]] = {name: [] for name in _PARTS}

    def add(self, ready: Ready) -> dict[str, str]:
        for name, part in (found := digests(ready, self.stored)).items():
            self._parts[name].append(part)
        return found

    def to_record(self) -> Record:
        parts = {name: _hash(parts) for name, parts in self._parts.items()}
        return {"config": self.config, "digests": {**self.sources, **parts}}


def difference(old: Record, new: Record) -> str | None:
    """The first way in which two identities differ."""
    for key in {**old["config"], **new["config"]}:
        before, now = old["config"].get(key), new["config"].get(key)
        if before != now:
            return f"{key} was {before!r:.200} and is now {now!r:.200}"
    for name in new["digests"]:
        if old["digests"].get(name, new["digests"][name]) != new["digests"][name]:
            return f"{name} has changed"
    return None
