"""A sweep before it runs: its groups checked and measured, and cut into blocks of cells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from gdjax.errors import Error
from gdjax.experiment import grid
from gdjax.experiment.identity import Identity
from gdjax.experiment.job import Block, Job, Piece, Ready
from gdjax.fitting import notes
from gdjax.fitting.problem import FitProblem
from gdjax.problem.cells import every_cell
from gdjax.search.budget import OPERATIONS_A_SECOND
from gdjax.storage import Record

_BLOCK_SECONDS = 1.0  # about what a kill loses
_BLOCK_BYTES = 1 << 24


@dataclass(frozen=True)
class _Pace:
    """How many of a group's cells go in the next block."""

    cells: list[int]  # as each block so far has suggested
    most: int
    max_steps: int

    def learn(self, pieces: list[Piece], seconds: float) -> None:
        steps = [piece["runs.steps"].mean() for piece in pieces if "runs.steps" in piece]
        cells = self.cells[-1]
        if len(self.cells) > 1 and steps:  # the first block also compiled
            # Later cells may run to their budget where these converged early.
            caution = np.sqrt(max(1, self.max_steps / (1 + np.mean(steps)))) / 2 + 0.5
            done = sum(piece["place"][2] - piece["place"][1] for piece in pieces)
            cells = int(np.clip(_BLOCK_SECONDS * done / (seconds * caution), 1, self.most))
        self.cells.append(cells)


@dataclass
class Outline:
    """The sweep's groups, each checked and measured before any of them runs."""

    job: Job
    identity: Identity
    entries: list[Record] = field(default_factory=list)
    layouts: list[Record] = field(default_factory=list)
    paces: dict[int, _Pace] = field(default_factory=dict)
    digests: dict[int, dict[str, str]] = field(default_factory=dict)  # of what each group computes
    failures: list[Error] = field(default_factory=list)
    size: float = 0

    def add(self, group: grid.Group, number: int) -> None:
        entry: Record = {"grid": number, "positions": [a.tolist() for a in group.positions]}
        try:
            ready = Ready.of(self.job.arguments, group)
            self._measure(ready, entry)
        except Error as failure:
            # Some number may shape the program after all, or be wrong: give each its own.
            if lanes := [at for at, along in enumerate(group.positions) if len(along) > 1]:
                for part in group.split(min(lanes, key=lambda at: len(group.positions[at]))):
                    self.add(part, number)
                return
            self.failures.append(failure)
            entry["error"] = str(failure)
        self.job.groups.append(group)
        self.entries.append({"error": None} | entry)

    def _measure(self, ready: Ready, entry: Record) -> None:
        plan = ready.plan
        self.digests[len(self.entries)] = self.identity.add(ready)
        layout, record = plan.problem.layout, plan.options.record
        if (plain := layout.to_plain()) not in self.layouts:
            self.layouts.append(plain)
        entry.update(layout=self.layouts.index(plain), settings=plan.settings(ready.size))
        entry.update(seeded=ready.is_seeded, convex=getattr(ready.work, "direct", False))
        if isinstance(ready.work, FitProblem):
            data = ready.work.regression.data
            entry.update(reading=data.reading, notes=notes.left_out(data))
            entry.update({"derived": ready.derivation.layout.names} if ready.derivation else {})
        max_steps = int(every_cell(plan.problem.setup.max_steps).max())
        kept_steps = max_steps // record + 1 if record else 0
        numbers = 2 * layout.size + 1 + (layout.size + 1) * kept_steps
        cell_bytes = ready.starts * (numbers * plan.problem.objective.dtype.itemsize + 9) + 200
        self.size += ready.size * cell_bytes
        most = 1 if plan.options.time_limit else max(1, _BLOCK_BYTES // cell_bytes)
        seconds = ready.starts * max(1, max_steps) * plan.runner().step_work / OPERATIONS_A_SECOND
        first = int(np.clip(_BLOCK_SECONDS / seconds, 1, most))
        self.paces[len(self.entries)] = _Pace([first], most, max_steps)


def blocks(outline: Outline, done: list[Piece], workers: Callable[[], int]) -> Iterator[Block]:
    """The groups and cells that are still to run, in blocks sized by the pace so far."""
    finished: dict[int, list[tuple[int, int]]] = {}
    for group, first, last in sorted(piece["place"].tolist() for piece in done):
        finished.setdefault(group, []).append((first, last))
    for group, pace in outline.paces.items():
        size, at = outline.job.groups[group].size, 0
        for first, last in [*finished.get(group, []), (size, size)]:
            while at < first:
                share = size if (count := workers()) == 1 else -(-size // (2 * count))
                block = range(at, min(first, at + min(pace.cells[-1], share)))
                yield group, block
                at = block.stop
            at = last
