"""One config, one call, one run folder."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gdjax
from gdjax import storage
from gdjax.errors import Error
from gdjax.experiment.code import Code
from gdjax.shown import Shown

if TYPE_CHECKING:
    from gdjax.experiment.config import Config


def call(arguments: dict[str, Any]) -> Shown:
    """The call that these keys describe."""
    if "cost" in arguments:
        return gdjax.minimize(**arguments)
    if "models" in arguments or "degrees" in arguments:
        models = arguments.pop("models", None) or arguments.pop("model", None)
        return gdjax.compare(models, **arguments)
    return gdjax.fit(**arguments)


def write_folder(result: Shown, folder: Path, config: str | None) -> None:
    from gdjax.report import page

    result.save(folder)
    if config is not None:
        storage.write_text(folder / "config.yaml", config)
    page.write_run_files(result, folder, config)


def _unused(stem: Path) -> Path:
    names = (stem.with_name(stem.name + f"-{n}" * (n > 1)) for n in itertools.count(1))
    return next(name for name in names if not name.exists())


@contextlib.contextmanager
def _cluster(scheduler: str | None) -> Iterator[Any]:
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client

        client = Client(scheduler, timeout=15, set_as_default=False)
    except ImportError:
        message = "--scheduler needs Dask. Install gdjax with the extra 'cluster'."
        raise Error(message, "out") from None
    except (OSError, ValueError) as failure:
        raise Error(f"Cannot reach a Dask scheduler at {scheduler}: {failure}", "out") from None
    with client:
        yield client


def _sweep(
    arguments: dict[str, Any], code: Code, folder: Path, config: str, scheduler: str | None
) -> Shown:
    from gdjax.experiment.sweep import run_sweep
    from gdjax.report import page

    over = arguments.pop("sweep")
    with _cluster(scheduler) as client:
        begun = functools.partial(storage.write_text, folder / "config.yaml", config)
        ended = functools.partial(page.write_run_files, folder=folder, config=config)
        return run_sweep(arguments, over, folder, client, code.digests, begun, ended)


def run_config(config: "Config", out: Path | None, scheduler: str | None) -> tuple[Shown, Path]:
    """Without `out`, a sweep resumes in runs/NAME, and other runs take the next free name."""
    default, code = Path("runs") / config.path.stem, Code()
    try:
        arguments = {key: code.resolved(key, value) for key, value in config.values.items()}
        if "sweep" in arguments:
            return _sweep(arguments, code, out or default, config.text(), scheduler), out or default
        if scheduler is not None:
            raise Error("--scheduler spreads the cells of a sweep, and this config has no sweep.")
        if out is not None:
            storage.require_unused(out)  # before the work, not after it
        result = call(arguments)
        write_folder(result, folder := out or _unused(default), config.text())
        return result, folder
    except Error as failure:
        raise config.located(failure) from failure
