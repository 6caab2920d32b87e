"""`report.html`: one file that works offline. Jinja2 escapes every piece of the user's text."""

import base64
import functools
import importlib.metadata
import io
import platform
import warnings
from pathlib import Path
from typing import Any

import jinja2
import markupsafe
import numpy as np

from gdjax import storage
from gdjax.report.privacy import without_folders
from gdjax.report.shown import summary_of
from gdjax.report.summary import Summary
from gdjax.report.sweep_summary import of_sweep

_PACKAGES = ("gdjax", "jax", "optax", "numpy")
_MOST_ROWS_CARRIED = 100_000


def _shareable(value: Any) -> Any:
    return without_folders(value) if type(value) is str else value


def _encoded(content: bytes) -> markupsafe.Markup:
    return markupsafe.Markup(base64.b64encode(content).decode())


def _table_file(sweep: Any) -> markupsafe.Markup | None:
    """A sweep's whole table, for the page to carry."""
    if len(sweep) > _MOST_ROWS_CARRIED:
        return None
    columns = {
        name: np.array(list(map(_shareable, values)), object) if values.dtype == object else values
        for name, values in sweep.columns.items()
    }
    return _encoded(storage.to_csv(columns).encode())


@functools.cache
def _template(name: str) -> jinja2.Template:
    loader = jinja2.PackageLoader("gdjax.report")
    return jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, finalize=_shareable
    ).get_template(name)


def fragment(summary: Summary) -> str:
    """A summary as a notebook shows it."""
    return _template("fragment.html").render(summary=summary)


def _pictures(result: Any) -> list[tuple[str, str, bytes]]:
    """A caption, an image format and the image, for each figure that suits the result."""
    from matplotlib.figure import Figure

    from gdjax.report import canvas, figures
    from gdjax.report.captions import caption

    pictures = []
    for drawing in figures.suitable(result):
        figure = Figure(canvas.SIZE, layout="constrained")
        image = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's own text has it
            drawing(result, figure.subplots())
            figure.savefig(image, format="png", dpi=130)
        pictures.append((caption(drawing.__name__, result), "png", image.getvalue()))
    if figures.stages in figures.suitable(result) and "grid_x" in result.search.samples:
        pictures.append(("The descent, step by step.", "gif", figures.animate(result).gif))
    return pictures


def _settings(result: Any) -> dict[str, Any]:
    result = result.fits[result.best] if hasattr(result, "fits") else result
    return getattr(getattr(result, "search", result), "settings", {})


def _is_convex(result: Any) -> bool:
    """Whether it is a linear model under a loss that has one minimum."""
    if hasattr(result, "outline"):
        return all(group.get("convex") or group["error"] for group in result.outline["groups"])
    fits = result.fits.values() if hasattr(result, "fits") else [result]
    settings = [getattr(fit, "setting", None) for fit in fits]
    return all(own and own.in_basis and own.loss != "cauchy" for own in settings)


def _page(result: Any, pictures: list[tuple[str, str, bytes]], config: str | None) -> str:
    versions = [f"{name} {importlib.metadata.version(name)}" for name in _PACKAGES]
    is_sweep = hasattr(result, "outline")
    return _template("report.html").render(
        summary=of_sweep(result, "table.csv") if is_sweep else summary_of(result),
        table_file=_table_file(result) if is_sweep else None,
        searched=not _is_convex(result),
        pictures=[(caption, kind, _encoded(image)) for caption, kind, image in pictures],
        config=config,
        settings={
            key: value for key, value in _settings(result).items() if value not in (None, {})
        },
        versions=[*versions, f"Python {platform.python_version()}"],
    )


def write_report(result: Any, path: storage.Folder = "report.html") -> Path:
    """Write any result's report: the verdict, the table, the figures, and what to doubt."""
    storage.write_text(Path(path), _page(result, _pictures(result), None))
    return Path(path)


def write_run_files(result: Any, folder: Path, config: str | None) -> None:
    pictures = _pictures(result)
    with storage.atomic(folder / "figure.png") as file:
        file.write(pictures[0][2])
    storage.write_text(folder / "report.html", _page(result, pictures, config))
