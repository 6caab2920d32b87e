"""A sweep's work: each group of cells made ready to run, and run in blocks, here or on a worker."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gdjax import storage
from gdjax.errors import Error
from gdjax.experiment.grid import Group, with_value
from gdjax.fitting.basis import is_linear
from gdjax.fitting.derivation import Derivation
from gdjax.fitting.outset import Outset, find_starts
from gdjax.fitting.posing import joined, pose
from gdjax.fitting.problem import FitProblem
from gdjax.fitting.solve import descend_from, solve
from gdjax.interrupts import Deadline
from gdjax.methods.choice import is_first_order, read_method
from gdjax.problem.cells import PerCell
from gdjax.problem.jaxprs import equations
from gdjax.problem.problem import build_problem
from gdjax.search.errors import spreads
from gdjax.search.findings import Findings
from gdjax.search.options import OPTION_NAMES, Options
from gdjax.search.plan import Plan
from gdjax.search.proposers import FIRST_ROUND

Piece = dict[str, np.ndarray]
Block = tuple[int, range]  # a group, and some of its cells
Output = tuple[list[Piece], float]  # a block's pieces, and the seconds that they took

_WRAPPING, _WHOLE = ("mul", "integer_pow", "pow"), {np.dtype("int32"), np.dtype("int64")}


@dataclass(frozen=True)
class Ready:
    """A group of cells, as the one call that `minimize` or `fit` would make, with lanes in it."""

    work: Plan | FitProblem
    size: int
    _starts: list[Outset] = field(default_factory=list)  # found by a first block

    @classmethod
    def of(cls, arguments: Mapping[str, Any], group: Group) -> "Ready":
        """Whole numbers travel as floats where they can: in JAX, 10**-2 and 10**21 wrap around."""
        try:
            return cls._of(arguments, group, whole=False)
        except Error:
            axes = zip(group.axes, group.positions, strict=True)
            if not any(type(axis.values[at[0]]) is int for axis, at in axes if len(at) > 1):
                raise  # floats are all that it has, so a second trace would fail the same way
        ready = cls._of(arguments, group, whole=True)
        objective = ready.plan.problem.objective
        programs = (part.program for part in (objective, objective.constraints) if part)
        for equation in (one for program in programs for one in equations(program.jaxpr)):
            kinds = {getattr(atom.aval, "dtype", None) for atom in equation.invars[:1]}
            if equation.primitive.name in _WRAPPING and kinds & _WHOLE:
                raise Error("Arithmetic on a swept whole number may wrap around.")
        return ready

    @classmethod
    def _of(cls, arguments: Mapping[str, Any], group: Group, whole: bool) -> "Ready":
        given = dict(arguments)
        lanes: dict[str, Any] = {}
        axes = zip(group.axes, group.positions, group.coordinates(), strict=True)
        for axis, positions, coordinate in sorted(axes, key=lambda e: e[0].part is not None):
            value = axis.values[positions[0]]
            if len(positions) > 1:
                table = np.array([axis.values[at] for at in positions], None if whole else float)
                swept = PerCell(table[np.searchsorted(positions, coordinate)])
                if axis.part is None:
                    lanes[axis.key] = swept
                else:
                    value = swept
            given = with_value(given, axis, value)
        options = Options.checked(**{key: given.pop(key) for key in OPTION_NAMES if key in given})
        options = replace(options, **lanes)
        _require_lanes_fit(options)
        if "model" in given:
            fitting = pose(options, **given)
            if fitting.regression.data.groups and fitting.pooled is None:  # a cell is one fit
                fitting = joined(fitting, [])
            if (fitting.direct or fitting.regression.arrow) and group.size > 1:
                raise Error("A direct solve has no lanes, and nor has a large joint fit.")
            return cls(fitting, group.size)
        problem = build_problem(**given, starts=options.starts, dtype=options.dtype)
        return cls(Plan.of(problem, options), group.size)

    @cached_property
    def plan(self) -> Plan:
        """A fit's own plan waits for its search for starts, so this is only its outline."""
        if isinstance(self.work, Plan):
            return self.work
        regression = self.work.working if self.work.standardize else self.work.regression
        start = regression.parameters.guess_or(1)
        return replace(self.work, batch_size=None).plan(regression, regression.setup, start)

    @cached_property
    def derivation(self) -> Derivation | None:
        return None if isinstance(self.work, Plan) else Derivation.of(self.work)

    @property
    def is_seeded(self) -> bool:
        """Whether anything in it is random."""
        if isinstance(self.work, Plan):
            return bool(self.work.settings()["drawn"])
        fitting = self.work
        drawn = np.isnan(fitting.regression.parameters.guess).any()
        drawn = drawn and not is_linear(fitting.regression)
        asked = isinstance(fitting.options.starts, int | str)
        return not fitting.direct and bool(drawn or asked or fitting.batch_size)

    @property
    def starts(self) -> int:
        """Runs in a cell; for an automatic search, its first round."""
        asked = self.plan.options.starts
        return asked if isinstance(asked, int) else self.plan.starts or FIRST_ROUND

    def run(self, cells: range) -> tuple[Findings, dict[str, np.ndarray]]:
        """The search of some cells, and the columns of the table that only a fit has."""
        if isinstance(self.work, Plan):
            deadline = Deadline(self.work.options.time_limit)
            searched = self.work.search(self.work.runner(self.size, deadline=deadline), cells)
            spread = spreads(self.work, searched, cells, self.size)
            return searched, {} if spread is None else {"spread": spread}
        with np.errstate(all="ignore"):
            if self.size == 1:
                found, _, findings, _ = solve(self.work)
            else:
                if not self._starts:
                    self._starts.append(find_starts(self.work))
                found, _, findings, _ = descend_from(self.work, self._starts[0], cells, self.size)
        assert findings is not None
        rmse = np.sqrt(found.rss / found.count)
        columns = {"x": found.values, "rss": found.rss, "rmse": rmse, "aic": found.aic}
        return findings, columns | (
            {"derived": self.derivation(found.values)} if self.derivation else {}
        )


def _require_lanes_fit(options: Options) -> None:
    """Refuse lanes for a number that turns out to shape the program."""
    name, settings = read_method(options.method)
    if isinstance(options.max_steps, PerCell):
        rate = settings.get("learning_rate", options.learning_rate)
        if options.record or isinstance(rate, Mapping):
            raise Error("max_steps sets the length of the path or of the schedule.")
    if name is not None and is_first_order(options.method):
        from gdjax.methods.optimizers import is_numeric, settings_of

        for setting, value in settings.items():
            swept = isinstance(value, PerCell) and setting in settings_of(name)
            if swept and not is_numeric(name, setting):
                raise Error(f"{setting} shapes the program.")


def _rows(findings: Findings) -> dict[str, np.ndarray]:
    """A row a cell."""
    x, cost, status = findings.best
    starts = findings.effort.starts
    minima, edges = findings.minima, findings.minimum_edges
    if (starts == starts[0]).all():
        ordered = np.sort(findings.runs.steps.reshape(len(starts), -1), axis=1)
        steps = (ordered[:, (starts[0] - 1) // 2] + ordered[:, starts[0] // 2]) / 2
    else:
        parts = np.split(findings.runs.steps, findings.run_edges[1:-1])
        steps = np.array(list(map(np.median, parts)))
    at_best = np.bincount(minima.cell, findings.counts * findings.ties_for_best, len(starts))
    margin = np.append(minima.margin, 0)[edges[:-1]]
    best = dict(x=x, cost=cost, status=status, minima=np.diff(edges), endings=findings.endings)
    return best | dict(median_steps=steps, margin=margin, at_best=at_best)


def _place(block: Block) -> Piece:
    return {"place": np.array([block[0], block[1].start, block[1].stop])}


def failed_piece(block: Block, reason: str) -> Piece:
    return {**_place(block), "error": np.array(reason)}


@dataclass(frozen=True)
class Job:
    """All that a worker needs to run any block. It travels as one pickle, and is never stored."""

    arguments: dict[str, Any]
    groups: list[Group]
    _last: dict[int, Ready] = field(default_factory=dict, repr=False)

    def ready(self, group: int) -> Ready:
        if (ready := self._last.get(group)) is None:
            self._last.clear()
            ready = self._last[group] = Ready.of(self.arguments, self.groups[group])
        return ready

    def _pieces(self, group: int, cells: range) -> list[Piece]:
        try:
            findings, more = self.ready(group).run(cells)
        except Error as failure:
            if len(cells) == 1:
                return [failed_piece((group, cells), str(failure))]
            halves = cells[: len(cells) // 2], cells[len(cells) // 2 :]  # find the cells at fault
            return [piece for half in halves for piece in self._pieces(group, half)]
        setup = self.ready(group).plan.problem.setup
        rows = {**_rows(findings), **more}
        arrays = {**findings.to_arrays(), "bounds": np.array([setup.low, setup.high])}
        return [{**_place((group, cells)), **storage.prefixed("rows", rows), **arrays}]

    def run(self, block: Block) -> Output:
        began = time.perf_counter()
        return self._pieces(*block), time.perf_counter() - began
