"""Figures, notebooks' tables, and the page in a real browser."""

import io
import shutil

import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image

import gdjax
from gdjax import figures

T = np.linspace(0.1, 5, 40)
Y = 3 * np.exp(-0.7 * T) + 1 + np.random.default_rng(0).normal(0, 0.05, 40)
HOSTILE = '_$\\frac{$ <script>alert("x")</script>'
EXAMPLE = {"cost": "2*x**2*cos(x) - 5*x", "bounds": (-5, 5), "starts": 64}

RESULTS = {
    "curve": lambda: gdjax.minimize(**EXAMPLE),
    "contours": lambda: gdjax.minimize("rastrigin", starts=300_000),
    "final_costs": lambda: gdjax.minimize("shekel", starts=100),
    "cost_by_step": lambda: gdjax.minimize("hartmann3", [0.5] * 3),
    "curve, diverged": lambda: gdjax.minimize(
        "p**4", starts=[0.1, 3, 40], method="gd", learning_rate=0.3, max_steps=50
    ),
    "contours, not finite": lambda: gdjax.minimize("log(-1 - u**2) + v", [0, 0]),
    "fit_curve": lambda: gdjax.fit(
        "a*x + b", HOSTILE, "y", data={HOSTILE: T, "y": Y}, method="gd", max_steps=40
    ),
    "nyquist": lambda: gdjax.fit("a + 1j*b*x", T, Y + 1j * T),
    "plane": lambda: gdjax.fit("linear", {"u": T, HOSTILE: T**2}, Y),
    "predicted": lambda: gdjax.fit("linear", np.column_stack([T, T**2, T**3]), Y),
    "histograms": lambda: gdjax.fit_many("linear", T, [Y, 2 * Y, Y * np.nan]),
    "errors_by_model": lambda: gdjax.compare("polynomial", T, Y, degrees=[1, 3, 9]),
    "outcomes": lambda: gdjax.sweep(
        over={"learning_rate": [0.01, 0.06, 0.2]}, method="gd", max_steps=300, **EXAMPLE
    ),
    "heat_map": lambda: gdjax.sweep(
        over={"learning_rate": [0.01, 0.06], "max_steps": [10, 300]}, method="gd", **EXAMPLE
    ),
    "side_by_side": lambda: gdjax.sweep(over={"method": ["gd", "bfgs", "nope"]}, **EXAMPLE),
    "minima_along": lambda: gdjax.sweep(
        "x**4 - a*x**2", over={"a": [-1, 1, 2]}, bounds=(-2, 2), starts=16
    ),
}


@pytest.mark.parametrize("name", RESULTS)
def test_every_result_draws_itself_with_labels_also_once_loaded(name, tmp_path):
    result = gdjax.load(RESULTS[name]().save(tmp_path / "saved"))
    drawings = figures.suitable(result)
    assert drawings[0].__name__ == name.partition(",")[0]
    assert result.plot().axes and "<table>" in result._repr_html_()
    for drawing in drawings:
        figure, (own, other) = plt.subplots(1, 2)
        assert drawing(result, own) is figure and not other.has_data()
        assert (
            any(ax.get_xlabel() and ax.get_ylabel() for ax in figure.axes)
            or drawing is figures.fit_curve
        )
        figure.savefig(io.BytesIO(), dpi=30)


def test_the_curve_marks_each_minimum_where_it_is():
    ax = RESULTS["curve"]().plot().axes[0]
    marks = {line.get_label(): line.get_xydata()[0].tolist() for line in ax.lines}
    assert marks["global minimum"] == pytest.approx([3.78298, -41.84865])
    assert marks["local minimum"] == pytest.approx([-3.483157, -5.447249])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "cost")


def drawn(ax, label):
    [line] = [line for line in ax.lines if line.get_label() == label]
    return line.get_xydata()


def test_a_fits_figure_shows_its_data_curve_band_and_residuals():
    found = gdjax.fit("linear", T, Y)
    main, below = figures.fit_curve(found).axes
    x, y = drawn(main, "fit").T
    assert drawn(main, "data") == pytest.approx(np.column_stack([T, Y]))
    assert y == pytest.approx(np.polyval(np.polyfit(T, Y, 1), x)) and (x[0], x[-1]) == (T[0], T[-1])
    assert below.lines[0].get_ydata() == pytest.approx(Y - np.polyval(np.polyfit(T, Y, 1), T))
    edge = main.collections[0].get_paths()[0].vertices
    assert np.abs(np.array(found.band(edge[:, 0])) - edge[:, 1]).min(axis=0).max() < 1e-12
    slope, rise = drawn(figures.profiles(found).axes[1], "profile").T
    assert rise == pytest.approx(((slope - found.params["slope"]) / found.stderr["slope"]) ** 2)


def test_a_searchs_figures_show_its_cost_and_its_runs():
    result = RESULTS["curve"]()
    x, cost = figures.curve(result).axes[0].lines[0].get_xydata().T
    assert cost == pytest.approx(2 * x**2 * np.cos(x) - 5 * x)
    runs, ax = result.runs, figures.basins(result).axes[0]
    for at, dots in enumerate(ax.collections):
        own = np.column_stack([runs.start["x"], runs.x["x"]])[runs.minimum == at]
        assert np.asarray(dots.get_offsets()) == pytest.approx(own)
    ranked = drawn(figures.final_costs(result).axes[0], "local minimum")
    assert len(ranked) == result.minima[1].count and ranked[-1, 0] == 64


def test_a_comparisons_and_a_sweeps_figures_show_their_tables():
    comparison = RESULTS["errors_by_model"]()
    training = drawn(comparison.plot().axes[0], "training")
    assert training == pytest.approx(comparison.table[["degree", "train_error"]].to_numpy())
    swept = RESULTS["heat_map"]()
    [mesh] = figures.heat_map(swept, value="median_steps").axes[0].collections
    assert mesh.get_array().T.ravel().tolist() == swept.table["median_steps"].tolist()
    lines = RESULTS["minima_along"]().plot().axes[0].lines
    a, x = np.concatenate([line.get_xydata() for line in lines]).T
    assert x**2 == pytest.approx(np.maximum(a, 0) / 2, abs=1e-9) and len(a) == 5


def test_the_report_of_a_direct_solve_speaks_of_no_basins_and_no_paths(tmp_path):
    direct = gdjax.write_report(gdjax.fit("linear", T, Y), tmp_path / "direct.html").read_text()
    assert "The cost over intercept and slope." in direct and "basin" not in direct
    searched = gdjax.write_report(RESULTS["curve"](), tmp_path / "searched.html").read_text()
    assert "narrow basin" in searched and "with the paths of some runs" in searched


def test_a_figure_that_does_not_suit_says_what_it_needs():
    with pytest.raises(gdjax.Error, match="2 to 12 parameters"):
        figures.contours(RESULTS["curve"]())


@pytest.mark.parametrize("name", ["curve", "fit_curve"])
def test_an_animation_moves(name, tmp_path):
    animation = figures.animate(RESULTS[name]())
    with Image.open(animation.save(tmp_path / "descent.gif")) as gif:
        assert gif.n_frames > 5
    assert "data:image/gif" in animation._repr_html_()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_page_works_offline_narrow_and_wide_and_text_stays_text(tmp_path):
    from playwright.sync_api import sync_playwright

    path = gdjax.write_report(RESULTS["plane"](), tmp_path / "report.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for width in 360, 1400:
            page = browser.new_page(viewport={"width": width, "height": 800})
            requests = []
            page.on("request", lambda request, seen=requests: seen.append(request.url))
            page.goto(path.as_uri())
            assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
            assert HOSTILE in page.inner_text("table") and not page.query_selector("script")
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert (
                page.evaluate("[...document.images].filter(image => image.naturalWidth).length")
                == 4
            )
            assert "jax " in page.inner_text("footer")
        browser.close()


def test_a_figure_of_another_kind_of_result_is_refused():
    with pytest.raises(gdjax.Error, match="heat_map draws a Sweep, not a Result"):
        gdjax.figures.heat_map(gdjax.minimize("x**2", 1))


def test_a_figure_shows_a_narrow_peak_and_no_alias():
    x = np.linspace(0, 1000, 200_000)
    y = 50 * np.exp(-(((x - 333.3) / 0.02) ** 2)) + 0.1 * np.cos(2.4 * np.arange(len(x)))
    main = gdjax.fit("a*exp(-((x - 333.3)/0.02)**2)", x, y).plot().axes[0]
    for label in "fit", "data":
        assert drawn(main, label)[:, 1].max() == pytest.approx(y.max(), rel=0.01)
    x = np.sort(np.random.default_rng(0).uniform(0, 1000, 100))
    main = gdjax.fit("a*sin(4.8*x)", x, np.sin(4.8 * x)).plot().axes[0]
    turns = np.count_nonzero(np.diff(np.sign(drawn(main, "fit")[:, 1])) > 0)
    assert turns > 300  # 400 evenly spaced points would show an alias, with under 200
