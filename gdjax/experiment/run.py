"""One config, one call, one run folder."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gdjax
from gdjax import storage
from gdjax.errors import Error
from gdjax.experiment.code import Code

if TYPE_CHECKING:
    from gdjax.experiment.config import Config


def call(arguments: dict[str, Any]) -> Any:
    """The call that these keys describe."""
    if "cost" in arguments:
        return gdjax.minimize(**arguments)
    if "models" in arguments or "degrees" in arguments:
        return gdjax.compare(
            arguments.pop("models", None) or arguments.pop("model", None), **arguments
        )
    return gdjax.fit(**arguments)


def write_folder(result: Any, folder: Path, config: str | None) -> None:
    from gdjax.report import page

    result.save(folder)
    if config is not None:
        storage.write_text(folder / "config.yaml", config)
    page.write_run_files(result, folder, config)


def _unused(stem: Path) -> Path:
    names = itertools.chain(
        [stem], (stem.with_name(f"{stem.name}-{n}") for n in itertools.count(2))
    )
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
        raise Error(
            "--scheduler needs Dask. Install gdjax with the extra 'cluster'.", "out"
        ) from None
    except (OSError, ValueError) as failure:
        raise Error(f"Cannot reach a Dask scheduler at {scheduler}: {failure}", "out") from None
    with client:
        yield client


def _sweep(
    arguments: dict[str, Any], code: Code, folder: Path, config: str, scheduler: str | None
) -> Any:
    from gdjax.experiment.sweep import run_sweep
    from gdjax.report import page

    over = arguments.pop("sweep")
    with _cluster(scheduler) as client:
        return run_sweep(
            arguments,
            over,
            folder,
            client,
            code.digests,
            begun=lambda: storage.write_text(folder / "config.yaml", config),
            ended=lambda result: page.write_run_files(result, folder, config),
        )


def run_config(config: "Config", out: Path | None, scheduler: str | None) -> tuple[Any, Path]:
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
