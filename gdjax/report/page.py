"""`report.html`: one file that works offline. Jinja2 escapes every piece of the user's text."""

import base64
import functools
import importlib.metadata
import inspect
import io
import platform
import warnings
from pathlib import Path
from typing import Any

import jinja2

from gdjax import storage
from gdjax.report.shown import summary_of
from gdjax.report.summary import Summary

_PACKAGES = ("gdjax", "jax", "optax", "numpy")


@functools.cache
def _template(name: str) -> jinja2.Template:
    loader = jinja2.PackageLoader("gdjax.report")
    return jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    ).get_template(name)


def fragment(summary: Summary) -> str:
    """A summary as a notebook shows it."""
    return _template("fragment.html").render(summary=summary)


def _pictures(result: Any) -> list[tuple[str, str, bytes]]:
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
        caption = (inspect.getdoc(drawing) or "").partition("\n")[0]
        pictures.append((caption, "png", image.getvalue()))
    if figures.stages in figures.suitable(result) and "grid_x" in result.search.samples:
        pictures.append(("The descent, step by step.", "gif", figures.animate(result).gif))
    return pictures


def _settings(result: Any) -> dict[str, Any]:
    result = result.fits[result.best] if hasattr(result, "fits") else result
    return getattr(getattr(result, "search", result), "settings", {})


def _page(result: Any, pictures: list[tuple[str, str, bytes]], config: str | None) -> str:
    versions = [f"{name} {importlib.metadata.version(name)}" for name in _PACKAGES]
    return _template("report.html").render(
        summary=summary_of(result),
        pictures=[
            (caption, kind, base64.b64encode(image).decode()) for caption, kind, image in pictures
        ],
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
