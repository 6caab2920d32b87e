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
    "fit_curve, complex": lambda: gdjax.fit("a + 1j*b*x", T, Y + 1j * T),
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
