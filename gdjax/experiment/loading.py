"""`gdjax.load`."""

from pathlib import Path
from typing import Any

from gdjax import storage
from gdjax.errors import Error
from gdjax.experiment.sweep_folder import OUTLINE, SweepFolder
from gdjax.experiment.sweep_result import Sweep
from gdjax.fitting.compare import Comparison
from gdjax.fitting.fit_result import Fit
from gdjax.fitting.many import Fits
from gdjax.search.result import Result

_KINDS: dict[str, Any] = {"minimize": Result, "fit": Fit, "fit_many": Fits, "compare": Comparison}


def load(folder: storage.Folder) -> Any:
    """Open what `save`, `sweep` or `gdjax run` wrote; a sweep may be partial. It runs no code."""
    path = Path(folder).expanduser()
    path = path.parent if path.name == storage.RECORD else path
    try:
        if (path / OUTLINE).exists():
            stored = SweepFolder(path)
            return Sweep(stored, stored.outline(), stored.summaries())
        record = storage.read_record(path / storage.RECORD)
        kind = _KINDS[record["type"]]
        return kind.from_stored(record, storage.read_arrays(path / storage.ARRAYS))
    except (KeyError, TypeError) as failure:
        raise Error(f"{path} is damaged: it lacks or misstates {failure}.") from failure
