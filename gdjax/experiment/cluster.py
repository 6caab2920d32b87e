"""A sweep's blocks on other processes: Dask's workers, or those of any executor."""

import concurrent.futures
import functools
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import cloudpickle

from gdjax.engine.hardware import spread
from gdjax.errors import Error
from gdjax.experiment.job import Block, Job, Output, failed_piece
from gdjax.fitting.models import BUILT_IN, MODELS, find_model
from gdjax.problem.costs import COSTS, find_cost
from gdjax.problem.mistakes import is_users_file
from gdjax.problem.precision import unpickled

_RECOUNT_SECONDS = 1.0
_KILLED = "It killed the worker that ran it, each time. It may need more memory than a worker has."


def _registered(job: Job) -> tuple[dict[str, Any], dict[str, Any]]:
    """The costs and the models that the job calls by name, which workers may never have seen."""
    axes = {id(axis): axis for group in job.groups for axis in group.axes if axis.part is None}

    def used(key: str, find: Callable[[str], Any]) -> dict[str, Any]:
        swept = (value for axis in axes.values() if axis.key == key for value in axis.values)
        values = [job.arguments.get(key), *swept]
        names = (value.get("name") if isinstance(value, Mapping) else value for value in values)
        return {name: find(name) for name in names if isinstance(name, str) and find(name)}

    own = {name: model for name, model in MODELS.items() if model is not BUILT_IN.get(name)}
    texts = repr(
        [job.arguments.get(key) for key in ("model", "tied", "derived")]
        + [a.values for a in axes.values() if a.key == "model"]
    )
    called = {
        name: model for name, model in own.items() if re.search(rf"{re.escape(name)}\s*\(", texts)
    }
    named = {name: m for name, m in used("model", find_model).items() if m in own.values()}
    return used("cost", find_cost), named | called


def _packed(job: Job) -> bytes:
    """The user's own modules go along, as workers may lack them."""
    own = [
        module
        for name, module in list(sys.modules.items())
        if name != "__main__" and is_users_file(vars(module).get("__file__") or "<frozen>")
        and name not in cloudpickle.list_registry_pickle_by_value() and module.__name__ == name
    ]  # fmt: skip
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps((Job(job.arguments, job.groups), *_registered(job)))
    except Exception as failure:
        raise Error(f"The sweep cannot be sent to workers: {failure}", "executor") from failure
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


_unpacked = functools.lru_cache(maxsize=1)(unpickled)


def _run(packed: bytes, block: Block) -> Output:
    job, costs, models = _unpacked(packed)
    COSTS.update(costs)
    MODELS.update(models)
    return job.run(block)


def _on_dask(
    client: Any, packed: bytes, blocks: Callable[..., Iterator[Block]]
) -> Iterator[Output]:
    from distributed import KilledWorker

    @functools.lru_cache(maxsize=1)
    def count(moment: int) -> int:
        return max(2, sum(client.nthreads().values()))

    def workers() -> int:  # they come and go, as under SLURM
        return count(int(time.monotonic() / _RECOUNT_SECONDS))

    # The job travels once. As a task's result it outlives any worker, unlike scattered data.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        job = client.submit(bytes, packed, pure=False)
    executor, suspects = client.get_executor(pure=False), []

    def submit(block: Block) -> Any:
        return executor.submit(_run, job, block)

    for block, future in spread(submit, blocks(workers), lambda: 2 * workers()):
        try:
            yield future.result()
        except KilledWorker:
            suspects.append((block, False))
    # One at a time, since a block is also blamed for its neighbour on a worker.
    while suspects:
        (group, cells), was_alone = suspects.pop()
        if len(cells) > 1:
            halves = cells[len(cells) // 2 :], cells[: len(cells) // 2]
        else:
            halves = () if was_alone else (cells,)  # type: ignore[assignment]
        if not halves:
            yield [failed_piece((group, cells), _KILLED)], 0.0
        for half in halves:
            try:
                yield submit((group, half)).result()
            except KilledWorker:
                suspects.append(((group, half), True))


def outputs(executor: Any, job: Job, blocks: Callable[..., Iterator[Block]]) -> Iterator[Output]:
    """`blocks` takes a function that counts the workers."""
    if hasattr(executor, "get_executor"):
        return _on_dask(executor, _packed(job), blocks)
    submit = functools.partial(executor.submit, _run, _packed(job))
    return (future.result() for _, future in spread(submit, blocks(lambda: 4), lambda: 8))


def check_executor(executor: Any) -> None:
    known = isinstance(executor, concurrent.futures.Executor | None)
    if not known and not hasattr(executor, "get_executor"):
        raise Error(f"executor must be a Dask client, not {executor!r:.60}.", "executor")
