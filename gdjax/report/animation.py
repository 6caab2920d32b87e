"""A descent in motion, as a GIF."""

import base64
import io
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from gdjax import storage
from gdjax.errors import Error
from gdjax.fitting.fit_result import Fit
from gdjax.report import canvas, cost_figures, fit_figures, run_figures
from gdjax.report.canvas import BEST
from gdjax.search.result import Result

_FRAMES, _MILLISECONDS = 60, 140


class Animation:
    """Shows itself in a notebook; `save` writes the GIF."""

    def __init__(self, gif: bytes) -> None:
        self.gif = gif

    def save(self, path: storage.Folder) -> Path:
        with storage.atomic(Path(path)) as file:
            file.write(self.gif)
        return Path(path)

    def _repr_html_(self) -> str:
        source = f"data:image/gif;base64,{base64.b64encode(self.gif).decode()}"
        return f'<img alt="A descent" src="{source}">'


def _backdrop(ax: Axes, search: Result) -> list[int]:
    """Draw the cost; give the columns of a path that place a point on it."""
    name, samples = search.layout.name, search.samples()
    if "grid_x" in samples:
        cost_figures.draw_contours(ax, search)
        canvas.finished(ax, name(0), name(1))
        return [0, 1]
    if search.layout.size > 1:
        raise Error("An animation needs a cost of at most 12 parameters.")
    cost_figures.draw_curve(ax, search)
    canvas.finished(ax, name(0), "cost")
    return [0, -1]


@canvas.figure_of(Result, Fit)
def animate(result: Result | Fit) -> Animation:
    """Some runs moving over the cost. For a fit of one variable, its curve moves beside them."""
    search = run_figures.search_of(result)
    if not (paths := run_figures.trails(search)):
        raise Error("An animation needs paths, which this result does not have.")
    frames = result.samples().get("frames") if result is not search else None
    figure = Figure((5.2 if frames is None else 9, 4), dpi=90, layout="constrained")
    views = figure.subplots(1, 1 + (frames is not None), squeeze=False)[0]
    columns = _backdrop(views[0], search)
    longest = max(paths, key=lambda path: len(path[0]))[0]
    moments = np.unique(np.geomspace(1, len(longest), _FRAMES).round().astype(int) - 1)
    if frames is not None and isinstance(result, Fit):
        moments, paths, longest = result.samples()["frame_steps"], paths[:1], paths[0][0]
        fit_figures.draw_points(views[1], result)
        x = fit_figures.frame_x(result)
        curves = canvas.finite([fit_figures.series(f)[0] for f in frames])
        views[1].update_datalim([(x[0], np.nan_to_num(curves[0, 0]))])
        views[1].autoscale_view()
        views[1].set(xlim=views[1].get_xlim(), ylim=views[1].get_ylim())
        [fitted] = views[1].plot([], [], color=BEST, lw=2, animated=True)
        fit_figures.finished(views[1], result)
    trails = [
        views[0].plot([], [], "o-", color=colour, lw=1.2, ms=7, markevery=[-1], animated=True)[0]
        for _, _, colour, _ in paths
    ]
    caption = views[0].set_title(" ", loc="left", fontsize="medium")

    screen = FigureCanvasAgg(figure)
    screen.draw()
    still, images = screen.copy_from_bbox(figure.bbox), []
    for at, moment in enumerate(moments):
        screen.restore_region(still)
        for trail, (_, path, _, _) in zip(trails, paths, strict=True):
            trail.set_data(*path[: moment + 1, columns].T)
            views[0].draw_artist(trail)
        lowest = min(path[min(moment, len(path) - 1), -1] for _, path, _, _ in paths)
        caption.set_text(f"step {longest[min(moment, len(longest) - 1)]}, cost {lowest:.5g}")
        figure.draw_artist(caption)
        if frames is not None:
            fitted.set_data(x, curves[at])
            views[1].draw_artist(fitted)
        images.append(Image.fromarray(np.asarray(screen.buffer_rgba())).convert("RGB"))
    return Animation(_as_gif(images))


def _as_gif(images: list[Image.Image]) -> bytes:
    palette = images[-1].quantize(128)
    first, *rest = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images)
    written = io.BytesIO()
    pauses = [*[_MILLISECONDS] * len(rest), 1500]
    first.save(written, "GIF", save_all=True, append_images=rest, loop=0, duration=pauses)
    return written.getvalue()
