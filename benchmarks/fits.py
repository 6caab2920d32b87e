"""Regression under default settings: certified answers, no guess, honest errors, and speed."""

import jax.numpy as jnp
import numpy as np
import optimistix
import scipy.optimize

import gdjax
from benchmarks import peers
from benchmarks.problems import nist, science
from benchmarks.timing import duration, header, once, row, warm
from gdjax.problem.formula import parse


def _curve_fit(problem, guess):
    formula = parse(problem.formula, "model")
    names = list(problem.certified)

    def model(_, *values):
        return np.asarray(formula({**problem.x, **dict(zip(names, values, strict=True))}))

    try:
        start = [guess[name] if guess else 1.0 for name in names]
        found = scipy.optimize.curve_fit(model, None, problem.y, start)[0]
    except RuntimeError:
        return dict.fromkeys(names, np.nan), np.inf
    return dict(zip(names, found, strict=True)), np.sum((model(None, *found) - problem.y) ** 2)


def certified_cost(problem, rss):
    return rss <= problem.rss * (1 + 1e-6) + 1e-22


def nist_with_guess():
    """NIST's 27 nonlinear problems, from both published starts; solved means 4 digits."""
    ours, theirs, errors = [], [], {}
    for problem in nist.nonlinear():
        for guess in problem.starts:
            found = gdjax.fit(problem.formula, problem.x, problem.y, guess=guess)
            ours.append(nist.digits(found.params, problem.certified) * found.success)
            theirs.append(nist.digits(_curve_fit(problem, guess)[0], problem.certified))
            errors[problem.name] = min(
                errors.get(problem.name, 11), nist.digits(found.stderr, problem.stderr)
            )
    header("solver", "solved", "mean digits")
    for name, digits in ("gdjax", ours), ("curve_fit", theirs):
        row(name, f"{np.sum(np.array(digits) >= 4)}/54", f"{np.mean(digits):.1f}")
    exception = errors.pop("Lanczos1")
    print(
        f"\nStandard errors: at least {min(errors.values()):.1f} digits; Lanczos1 {exception:.1f}."
    )


def nist_without_guess():
    """The same with no guess: how many reach the certified cost. Seed 0 includes compilation."""
    problems = nist.nonlinear()
    header("solver", "reached", "median time", "missed")
    for seed in range(5):
        timed = [
            once(lambda p=p, seed=seed: gdjax.fit(p.formula, p.x, p.y, seed=seed)) for p in problems
        ]
        missed = [
            p.name
            for p, (_, found) in zip(problems, timed, strict=True)
            if not (found.success and certified_cost(p, found.rss))
        ]
        row(
            f"gdjax, seed {seed}",
            f"{27 - len(missed)}/27",
            duration(np.median([t for t, _ in timed])),
            ", ".join(missed),
        )
    reached = sum(certified_cost(p, _curve_fit(p, None)[1]) for p in problems)
    row("curve_fit", f"{reached}/27", "", "")


def nist_linear():
    """NIST's 11 linear problems: correct digits of the worst parameter."""
    header("problem", "gdjax", "NumPy QR")
    for problem in nist.linear():
        ours = gdjax.fit(**problem.arguments()).to_frame()["value"].to_numpy()
        row(
            problem.name,
            *(f"{nist.digits(v, problem.certified):.1f}" for v in (ours, problem.by_qr())),
        )


def sciences():
    """Models from several sciences in natural units, with noise and no guess."""
    header("noise seed", "fit at least as well as the truth", "median time", "missed")
    for seed in range(3):
        missed, times = [], []
        for case in science.CASES:
            y = case.data(seed)
            took, found = once(lambda case=case, y=y: gdjax.fit(case.formula, case.x, y))
            times.append(took)
            if not (found.success and found.rss <= np.sum((y - case.predict(case.truth)) ** 2)):
                missed.append(case.name)
        row(
            seed,
            f"{len(times) - len(missed)}/{len(times)}",
            duration(np.median(times)),
            ", ".join(missed),
        )


def coverage():
    """How often the 95% interval holds the truth, over 10,000 simulated decays of 20 points."""
    truth, x = {"a": 3.0, "k": 0.7, "c": 1.0}, np.linspace(0, 6, 20)
    ys = 3 * np.exp(-0.7 * x) + 1 + np.random.default_rng(0).normal(0, 0.1, (10_000, 20))
    header("noise level", *truth)
    for label, sigma in ("estimated", None), ("given", 0.1):
        sides = gdjax.fit_many("a*exp(-k*x) + c", x, ys, sigma=sigma).interval(0.95)
        row(
            label,
            *(f"{np.mean((sides[n][0] <= v) & (v <= sides[n][1])):.1%}" for n, v in truth.items()),
        )


def spot(x, amplitude, u, v, width, offset, xp=jnp):
    return amplitude * xp.exp(-((x[:, 0] - u) ** 2 + (x[:, 1] - v) ** 2) / (2 * width**2)) + offset


def many():
    """100,000 fits of a 2-D Gaussian on 5 by 5 points (Gpufit's problem), warm, in float64."""
    generator, count = np.random.default_rng(0), 100_000
    x = np.indices((5, 5)).reshape(2, -1).T.astype(float)
    truth = np.array([500, 2, 2, 1, 10]) * generator.uniform(0.9, 1.1, (count, 5))
    guess = truth * generator.uniform(0.9, 1.1, (count, 5))
    ys = spot(x, *truth.T[..., None], xp=np) + generator.normal(0, 17.05, (count, 25))

    def with_optimistix(start, y):
        solver = optimistix.LevenbergMarquardt(rtol=1e-6, atol=1e-6)
        return optimistix.least_squares(
            lambda p, _: spot(x, *p) - y, solver, start, throw=False
        ).value

    def with_scipy(starts, ys):
        return np.array(
            [
                scipy.optimize.curve_fit(lambda x, *p: spot(x, *p, xp=np), x, y, p)[0]
                for p, y in zip(starts, ys, strict=True)
            ]
        )

    took, fits = warm(lambda: gdjax.fit_many(spot, x, ys, guess=guess))
    header("solver", "fits a second", "at the lowest cost found", "gdjax is faster by", "target")
    row(
        "gdjax, with errors", f"{count / took:,.0f}", f"{fits.success.mean():.2%} converged", "", ""
    )
    rivals = (
        ("vmapped optimistix", peers.batched(with_optimistix), 20_000, "20x"),
        ("curve_fit loop", with_scipy, 1000, "150x"),
    )
    for name, solve, some, target in rivals:
        theirs, ends = warm(lambda solve=solve, some=some: solve(guess[:some], ys[:some]), 0)
        rss = np.sum((spot(x, *ends.T[..., None], xp=np) - ys[:some]) ** 2, axis=1)
        lowest = np.minimum(rss, fits.rss[:some]) * (1 + 1e-8)
        shares = f"{np.mean(rss <= lowest):.2%} (gdjax {np.mean(fits.rss[:some] <= lowest):.2%})"
        row(name, f"{some / theirs:,.0f}", shares, f"{theirs / some / (took / count):.0f}x", target)
    settings = {"dtype": "float32", "tol": 1e-4, "max_steps": 10}
    took, fits = warm(lambda: gdjax.fit_many(spot, x, ys, guess=guess, **settings))
    row(
        "gdjax, Gpufit's settings",
        f"{count / took:,.0f}",
        f"{fits.success.mean():.2%} converged",
        "",
        "",
    )


def long():
    """One fit of a million rows from a guess, warm."""
    x = np.linspace(0, 10, 1_000_000)

    def peak(x, a, m, s, c, xp=jnp):
        return a * xp.exp(-(((x - m) / s) ** 2) / 2) + c

    y = peak(x, 3, 4, 0.8, 1, xp=np) + np.random.default_rng(0).normal(0, 0.2, len(x))
    guess = [2, 4.5, 1.2, 0.5]
    took, found = warm(lambda: gdjax.fit(peak, x, y, guess=guess))
    theirs, (values, _) = warm(
        lambda: scipy.optimize.curve_fit(lambda x, *p: peak(x, *p, xp=np), x, y, guess)
    )
    header("solver", "time", "RSS", "gdjax is faster by", "target")
    row("gdjax", duration(took), f"{found.rss:.6f}", "", "")
    row(
        "curve_fit",
        duration(theirs),
        f"{np.sum((peak(x, *values, xp=np) - y) ** 2):.6f}",
        f"{theirs / took:.1f}x",
        "4x",
    )


SECTIONS = [nist_with_guess, nist_without_guess, nist_linear, sciences, coverage, many, long]
