"""A sweep before it runs: its groups checked and measured, and cut into blocks of cells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gdjax.errors import Error
from gdjax.experiment import grid
from gdjax.experiment.identity import Identity
from gdjax.experiment.job import Block, Job, Piece, Ready
from gdjax.fitting import notes
from gdjax.fitting.problem import FitProblem
from gdjax.search.budget import OPERATIONS_A_SECOND

_BLOCK_SECONDS = 1.0  # about what a kill loses
_BLOCK_BYTES = 1 << 24


@dataclass
class _Pace:
    """How many of a group's cells go in the next block."""

    cells: int
    most: int
    max_steps: int
    blocks: int = 0

    def learn(self, pieces: list[Piece], seconds: float) -> None:
        self.blocks += 1
        steps = [piece["runs.steps"].mean() for piece in pieces if "runs.steps" in piece]
        if self.blocks > 1 and steps:  # the first block also compiled
            # Later cells may run to their budget where these converged early.
            caution = np.sqrt(max(1, self.max_steps / (1 + np.mean(steps)))) / 2 + 0.5
            done = sum(piece["place"][2] - piece["place"][1] for piece in pieces)
            self.cells = int(np.clip(_BLOCK_SECONDS * done / (seconds * caution), 1, self.most))


@dataclass
class Outline:
    """The sweep's groups, each checked and measured before any of them runs."""

    job: Job
    identity: Identity
    entries: list[dict[str, Any]] = field(default_factory=list)
    layouts: list[Any] = field(default_factory=list)
    paces: dict[int, _Pace] = field(default_factory=dict)
    digests: dict[int, dict[str, str]] = field(default_factory=dict)  # of what each group computes
    failures: list[Error] = field(default_factory=list)
    size: float = 0

    def add(self, group: grid.Group, number: int) -> None:
        entry = {
            "grid": number,
            "positions": [along.tolist() for along in group.positions],
            "error": None,
        }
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
        self.entries.append(entry)

    def _measure(self, ready: Ready, entry: dict[str, Any]) -> None:
        plan = ready.plan
        self.digests[len(self.entries)] = self.identity.add(ready)
        layout, record = plan.problem.layout, plan.options.record
        if (plain := layout.to_plain()) not in self.layouts:
            self.layouts.append(plain)
        entry.update(
            layout=self.layouts.index(plain), settings=plan.settings(), seeded=ready.is_seeded
        )
        entry["convex"] = getattr(ready.work, "direct", False)
        if isinstance(ready.work, FitProblem):
            data = ready.work.regression.data
            entry.update(reading=data.reading, notes=notes.left_out(data))
        max_steps = int(
            np.max(getattr(plan.problem.setup.max_steps, "cells", plan.problem.setup.max_steps))
        )
        numbers = (
            2 * layout.size + 1 + (layout.size + 1) * (max_steps // record + 1 if record else 0)
        )
        cell_bytes = ready.starts * (numbers * plan.problem.objective.dtype.itemsize + 9) + 200
        self.size += ready.size * cell_bytes
        most = max(1, _BLOCK_BYTES // cell_bytes)
        seconds = ready.starts * max(1, max_steps) * plan.runner().step_work / OPERATIONS_A_SECOND
        self.paces[len(self.entries)] = _Pace(
            int(np.clip(_BLOCK_SECONDS / seconds, 1, most)), most, max_steps
        )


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
                block = range(at, min(first, at + min(pace.cells, share)))
                yield group, block
                at = block.stop
            at = last
