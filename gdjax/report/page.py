"""`report.html`: one file that works offline. Jinja2 escapes every piece of the user's text."""

import base64
import functools
import importlib.metadata
import io
import platform
import warnings
from pathlib import Path

import jinja2
import markupsafe
import numpy as np

from gdjax import storage
from gdjax.experiment.sweep_result import Sweep
from gdjax.fitting.compare import Comparison
from gdjax.fitting.fit_result import Fit
from gdjax.fitting.many import Fits
from gdjax.report import summary_of
from gdjax.report.privacy import without_folders
from gdjax.report.summary import Summary
from gdjax.report.sweep_summary import of_sweep
from gdjax.search.result import Result
from gdjax.shown import Shown
from gdjax.storage import Record

_PACKAGES = ("gdjax", "jax", "optax", "numpy")
_MOST_ROWS_CARRIED = 100_000


def _shareable(value: object) -> object:
    return without_folders(value) if type(value) is str else value


def _encoded(content: bytes) -> markupsafe.Markup:
    return markupsafe.Markup(base64.b64encode(content).decode())


def _table_file(sweep: Sweep) -> markupsafe.Markup | None:
    """A sweep's whole table, for the page to carry."""
    if len(sweep) > _MOST_ROWS_CARRIED:
        return None
    texts = (name for name, values in sweep.columns.items() if values.dtype == object)
    shared = {name: np.fromiter(map(_shareable, sweep.columns[name]), object) for name in texts}
    return _encoded(storage.to_csv(sweep.columns | shared).encode())


@functools.cache
def _template(name: str) -> jinja2.Template:
    loader = jinja2.PackageLoader("gdjax.report")
    return jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, finalize=_shareable
    ).get_template(name)


def fragment(summary: Summary) -> str:
    """A summary as a notebook shows it."""
    return _template("fragment.html").render(summary=summary)


def _pictures(result: Shown) -> list[tuple[str, str, bytes]]:
    """A caption, an image format and the image, for each figure that suits the result."""
    from matplotlib.figure import Figure

    from gdjax.report import canvas, figures

    pictures = []
    for drawing in figures.suitable(result):
        figure = Figure(canvas.SIZE, layout="constrained")
        image = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's own text has it
            drawing(result, figure.subplots())
            figure.savefig(image, format="png", dpi=130)
        pictures.append((figures.caption(drawing, result), "png", image.getvalue()))
    on_a_grid = isinstance(result, Fit) and "grid_x" in result.search.samples()
    if isinstance(result, Fit) and on_a_grid and figures.stages in figures.suitable(result):
        pictures.append(("The descent, step by step.", "gif", figures.animate(result).gif))
    return pictures


def _settings(result: Shown) -> Record:
    result = result.fits[result.best] if isinstance(result, Comparison) else result
    result = result.search if isinstance(result, Fit) else result
    return result.settings if isinstance(result, Result | Sweep) else {}


def _is_convex(result: Shown) -> bool:
    """Whether it is a linear model under a loss that has one minimum."""
    match result:
        case Sweep():
            return all(group.get("convex") or group["error"] for group in result.outline["groups"])
        case Comparison():
            return all(map(_is_convex, result.fits.values()))
        case Fit() | Fits():
            return result.description.in_basis and result.description.loss != "cauchy"
    return False


@np.errstate(all="ignore")  # see Shown
def _page(result: Shown, pictures: list[tuple[str, str, bytes]], config: str | None) -> str:
    versions = [f"{name} {importlib.metadata.version(name)}" for name in _PACKAGES]
    return _template("report.html").render(
        summary=of_sweep(result, "table.csv") if isinstance(result, Sweep) else summary_of(result),
        table_file=_table_file(result) if isinstance(result, Sweep) else None,
        searched=not _is_convex(result),
        pictures=[(caption, kind, _encoded(image)) for caption, kind, image in pictures],
        config=config,
        settings={
            key: value for key, value in _settings(result).items() if value not in (None, {})
        },
        versions=[*versions, f"Python {platform.python_version()}"],
    )


def write_report(result: Shown, path: storage.Folder = "report.html") -> Path:
    """Write any result's report: the verdict, the table, the figures, and what to doubt."""
    storage.write_text(Path(path), _page(result, _pictures(result), None))
    return Path(path)


def write_run_files(result: Shown, folder: Path, config: str | None) -> None:
    pictures = _pictures(result)
    with storage.atomic(folder / "figure.png") as file:
        file.write(pictures[0][2])
    storage.write_text(folder / "report.html", _page(result, pictures, config))
