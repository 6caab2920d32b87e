"""`gdjax.sweep`: a grid of searches or fits, written as it goes and resumed where it stopped."""

import concurrent.futures
import functools
import math
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import numpy as np

from gdjax import storage
from gdjax.errors import Error, suggest
from gdjax.experiment import cluster, grid
from gdjax.experiment.identity import Identity, digests, shown
from gdjax.experiment.job import Job, Output, Piece, Ready
from gdjax.experiment.outline import Outline, blocks
from gdjax.experiment.sweep_folder import SUMMARY, SweepFolder
from gdjax.experiment.sweep_result import Sweep
from gdjax.fitting.solve import solve
from gdjax.interrupts import interruptible
from gdjax.progress import Progress
from gdjax.search.findings import Findings
from gdjax.search.options import OPTION_NAMES, Options
from gdjax.search.plan import Plan
from gdjax.search.result import Result


def _outputs(outline: Outline, done: list[Piece], executor: Any) -> Iterator[Output]:
    waiting = functools.partial(blocks, outline, done)
    if executor is None:
        return map(outline.job.run, waiting(lambda: 1))
    return cluster.outputs(executor, outline.job, waiting)


def _fill(outline: Outline, folder: SweepFolder, executor: Any, progress: Progress) -> list[Piece]:
    """Run what the folder lacks; give every piece's summary."""
    done = folder.summaries()
    progress.expect(sum(outline.job.groups[group].size for group in outline.paces))
    progress.advance(int(sum(piece["place"][2] - piece["place"][1] for piece in done)))
    with concurrent.futures.ThreadPoolExecutor(1) as writer:  # writes while the next block runs
        writing = None
        for pieces, seconds in _outputs(outline, list(done), executor):
            outline.paces[pieces[0]["place"][0]].learn(pieces, seconds)
            for piece in pieces:
                if writing is not None:
                    writing.result()
                writing = writer.submit(folder.write, piece)
                done.append({name: piece[name] for name in piece if name.startswith(SUMMARY)})
                progress.advance(int(piece["place"][2] - piece["place"][1]))
        if writing is not None:
            writing.result()
    return done


def _live_result(outline: Outline, group: int, findings: Findings, cell: int) -> Result | None:
    """A cell's result with a cost to draw, unless what the cost captures has changed."""
    job = outline.job
    try:
        now = digests(Ready.of(job.arguments, job.groups[group]), probed=False)
    except Error:
        return None
    if not now.items() <= outline.digests[group].items():
        return None
    alone = Ready.of(job.arguments, job.groups[group].only(cell)).work
    return Result.of(alone, findings) if isinstance(alone, Plan) else solve(alone).search()


def _owned(value: Any) -> Any:
    """A copy of plain data, which the user may go on to change."""
    if type(value) in (list, tuple):
        return type(value)(map(_owned, value))
    if type(value) is dict:
        return {key: _owned(item) for key, item in value.items()}
    return value.copy() if isinstance(value, np.ndarray) or hasattr(value, "iloc") else value


def _label(value: Any, at: int) -> Any:
    """A swept value as it stands in the table."""
    if type(value) is float and math.isfinite(value):
        return value
    plain = shown(value)
    if isinstance(plain, dict):
        head = plain.pop("name", None) or plain.pop("schedule", "")
        return f"{head}({', '.join(f'{key}={item}' for key, item in plain.items())})"
    named = isinstance(plain, str) and not isinstance(value, str | float)
    return f"{plain} {at + 1}" if named else str(plain) if isinstance(plain, list) else plain


def run_sweep(
    arguments: dict[str, Any],
    over: Any,
    out: storage.Folder | None,
    executor: Any,
    sources: dict[str, str],
    begun: Callable[[], None] = lambda: None,
    ended: Callable[[Sweep], None] = lambda _: None,
) -> Sweep:
    """`sources` are digests of code files. `begun` and `ended` may write to the held folder."""
    cluster.check_executor(executor)
    arguments = _owned(arguments)
    grids = grid.read_grids(_owned(over), arguments)
    keys = {axis.key for axes in grids for axis in axes} | set(arguments)
    if ("cost" in keys) == ("model" in keys):
        raise Error("A sweep takes either a cost or a model.", "cost")
    allowed = [*(grid.FIT_KEYS if "model" in keys else grid.COST_KEYS), *OPTION_NAMES]
    for key in keys - set(allowed):
        raise Error(f"This sweep has no argument {key!r}. {suggest(key, allowed)}", key)
    progress = Options.checked(progress=arguments.pop("progress", None)).progress
    if arguments.get("data") is not None:  # read once, and here: workers may lack the file
        from gdjax.tables.reading import Source

        arguments["data"] = Source.of(arguments["data"])

    outline = Outline(Job(arguments, []), Identity(arguments, grids, sources, out is not None))
    for group in grid.groups_of(grids):
        outline.add(group, next(at for at, axes in enumerate(grids) if axes is group.axes))
        if len(outline.failures) > 200 and not outline.paces:
            break
    if not outline.paces:
        raise outline.failures[0]
    record = {
        "identity": outline.identity.to_record(),
        "grids": [
            {a.name: storage.Plain(map(_label, a.values, count())) for a in g} for g in grids
        ],
        "cost_axes": [a.name for axes in grids for a in axes if a.key not in OPTION_NAMES],
        "groups": outline.entries,
        "layouts": outline.layouts,
    }
    folder = SweepFolder(out)
    folder.require_room(outline.size)
    with folder.opened(record), Progress(progress, "cells") as bar:
        begun()
        done = _fill(outline, folder, executor, bar)
        result = Sweep(folder, record, done, functools.partial(_live_result, outline))
        if out is not None:
            result.write_tables(folder.path)
        ended(result)
    return result


@interruptible()
def sweep(
    cost: Any = None,
    x0: Any = None,
    *,
    over: Any,
    out: storage.Folder | None = None,
    executor: Any = None,
    **arguments: Any,
) -> Sweep:
    """Repeat `minimize(cost, ...)`, or `fit(model=..., ...)`, for every cell of a grid.

    Numeric axes become lanes of one compiled program, and cells share their starts.

    Args:
        over: Lists of values by name: a run option, a setting of the method (`method.b1`), or an
            argument of the cost (`args.alpha`). The prefix may be left out where only one meaning
            fits. A list of such dicts is the union of their grids.
        out: A folder that is written as the work goes. The same call resumes from it.
        executor: A Dask client, whose workers then run the cells.
        arguments: The other arguments of `minimize` or `fit`.

    >>> found = sweep("(x - a)**2", over={"a": [1.0, 2.0, 3.0]}, bounds=(-5, 5), starts=16)
    >>> found.table["x"].round(6).tolist()
    [1.0, 2.0, 3.0]
    """
    given = {"cost": cost, "x0": x0, **arguments}
    return run_sweep({k: v for k, v in given.items() if v is not None}, over, out, executor, {})
