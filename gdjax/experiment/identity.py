"""What makes two sweeps the same sweep, in words that can name a difference."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from gdjax import storage
from gdjax.experiment.job import Ready
from gdjax.fitting.fitting import Fitting
from gdjax.problem.cells import PerCell
from gdjax.problem.jaxprs import digest

_LONGEST_LIST = 16
_NOT_PART = ("progress", "device", "data")  # the data counts by its contents, not by its path


def _hash(parts: Iterable[Any]) -> str:
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()[:16]


def shown(value: Any) -> Any:
    """A value as short plain data. Code goes by its name; what it computes is compared apart."""
    if isinstance(value, Mapping):
        return {str(key): shown(item) for key, item in value.items()}
    if hasattr(value, "init") and hasattr(value, "update"):
        return "optax transformation"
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
    if hasattr(value, "lb"):
        return shown([value.lb, value.ub])
    name = getattr(value, "__name__", None) or getattr(value, "name", None)
    return str(name or type(value).__name__)


class Identity:
    """Gathers digests over a sweep's groups."""

    def __init__(
        self, arguments: Mapping[str, Any], grids: list[Any], sources: Mapping[str, str]
    ) -> None:
        self.config = {
            k: shown(v) for k, v in arguments.items() if k not in _NOT_PART and v is not None
        }
        self.config["sweep"] = [{axis.name: shown(axis.values) for axis in axes} for axes in grids]
        self.sources = dict(sources)
        self._parts: dict[str, list[str]] = {
            "the data": [],
            "the cost or model": [],
            "the method or the starts": [],
        }
        self._texts: dict[Any, str] = {}

    def _program(self, program: Any) -> str:
        if program not in self._texts:
            self._texts[program] = _hash(
                [re.sub(r"0x[0-9a-f]+| at \S+:\d+", "", str(program.jaxpr))]
            )
        return self._texts[program]

    def add(self, ready: Ready) -> None:
        def arrays(tree: Any) -> list[Any]:
            return [
                digest(leaf.cells if isinstance(leaf, PerCell) else leaf)
                for leaf in jax.tree.leaves(tree)
            ]

        problem, method = ready.plan.problem, ready.plan.choice.method
        data, cost, rest = self._parts.values()
        if isinstance(ready.work, Fitting):
            seen = ready.work.user.seen
            data.append(_hash(arrays([list(seen.x.values()), seen.y, seen.sigma])))
        cost.append(_hash([self._program(problem.objective.program), *arrays(problem.setup.data)]))
        update = [
            self._program(program) for program in vars(method).values() if hasattr(program, "jaxpr")
        ]
        places = [problem.x0, problem.starts, problem.region.low, problem.region.high]
        rest.append(_hash([*update, *arrays([problem.setup._replace(data=()), places])]))

    def to_record(self) -> dict[str, Any]:
        digests = {**self.sources, **{name: _hash(parts) for name, parts in self._parts.items()}}
        return {"config": self.config, "digests": digests}


def difference(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    """The first way in which two identities differ."""
    for key in {**old["config"], **new["config"]}:
        before, now = old["config"].get(key), new["config"].get(key)
        if before != now:
            return f"{key} was {before!r:.200} and is now {now!r:.200}"
    for name in new["digests"]:
        if old["digests"].get(name, new["digests"][name]) != new["digests"][name]:
            return f"{name} has changed"
    return None
