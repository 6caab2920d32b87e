"""Fits that go into a paper: honest intervals, spectra with no guess, and many groups."""

import functools
import os

import lmfit
import numpy as np
import scipy.optimize
import scipy.sparse
from scipy.special import expit

import gdjax
from benchmarks.problems import spectra
from benchmarks.timing import duration, header, in_new_process, once, row, warm

FIRST_SEED = int(os.environ.get("GDJAX_FIRST_SEED", "1000"))
DECAY, TRUE, GUESS = "a*exp(-k*x) + c", dict(a=3, k=0.7, c=1), dict(a=2, k=1, c=0.5)


def _simulations(generator):
    """For each kind of fit: one of new data, and the true values to look for."""
    t, normal = np.linspace(0, 6, 30), generator.normal
    decay, doses = 3 * np.exp(-0.7 * t) + 1, np.tile([0, *np.geomspace(1, 1000, 7)], 6)
    compound = np.repeat(["A", "B"], 24)
    response = 5 + 95 / (1 + (doses / np.where(compound == "A", 20, 60)) ** 1.2)
    bell = 4 * np.exp(-((t - 2) ** 2) / 0.5) + 2 * np.exp(-((t - 4) ** 2) / 2)
    subject, rates = np.repeat(np.arange(40), 8), np.linspace(0.4, 1.2, 40)
    times = np.tile(np.linspace(0, 6, 8), 40)
    decays = 3 * np.exp(-rates[subject] * times) + 1

    def derived():
        more = dict(guess=GUESS, derived={"half": "log(2)/k"})
        return gdjax.fit(DECAY, t, decay + normal(0, 0.08, 30), **more), {"half": np.log(2) / 0.7}

    def tied():
        model = "gaussian(x, a1, m1, w1) + gaussian(x, a2, m2, w2)"
        more = dict(guess=dict(a1=4, m1=2, w1=0.5, a2=2, m2=4), tied={"w2": "2*w1"})
        return gdjax.fit(model, t, bell + normal(0, 0.1, 30), **more), {"w2": 1}

    def shared():
        more = dict(guess=dict(bottom=0, top=100, ec50=30, hill=-1), by=compound)
        more |= dict(shared=["top", "bottom"], derived={"ratio": "ec50['B']/ec50['A']"})
        found = gdjax.fit("dose_response", doses, response + normal(0, 3, 48), **more)
        return found, {"top": 100, "ratio": 3}

    def shared_by_40():
        more = dict(guess=GUESS, by=subject, shared=["c"], derived={"ratio": "k['39']/k['0']"})
        return gdjax.fit(DECAY, times, decays + normal(0, 0.05, 320), **more), {"c": 1, "ratio": 3}

    def weights():
        return gdjax.fit(DECAY, t, decay * normal(1, 0.03, 30), guess=GUESS, weights="1/y^2"), TRUE

    def sigma_x():
        more = dict(guess=GUESS, sigma=0.04, sigma_x=0.05)
        return gdjax.fit(DECAY, t + normal(0, 0.05, 30), decay + normal(0, 0.04, 30), **more), TRUE

    def trials():
        more = dict(guess=dict(a=0, b=0.5), loss="binomial", trials=25)
        counts = generator.binomial(25, expit(-3 + t))
        return gdjax.fit("expit(a + b*x)", t, counts, **more), {"a": -3, "b": 1}

    return derived, tied, shared, shared_by_40, weights, sigma_x, trials


def coverage():
    """How often a 95% interval holds the truth, in 5,000 simulations; chance gives ±0.6%."""
    header("fit", "covered")
    for simulate in _simulations(np.random.default_rng(FIRST_SEED)):
        hits = []
        for _ in range(5000):
            found, truth = simulate()
            edges = found.interval()
            hits.append([edges[name][0] <= true <= edges[name][1] for name, true in truth.items()])
        row(simulate.__name__, ", ".join(map("{} {:.1%}".format, truth, np.mean(hits, axis=0))))


def peaks():
    """100 spectra each, with no guess: the true peaks' cost, and their count where resolved."""
    header("neighbours, in FWHMs", "count", "right", "median time", "longest", "missed")
    for apart, automatic in ((0.5, 2), False), ((1, 3), True):
        times, missed = [], []
        for seed in range(FIRST_SEED, FIRST_SEED + 100):
            one = spectra.generate(seed, apart)
            model = gdjax.models.peaks(one.shape, "auto" if automatic else len(one.peaks))
            took, found = once(lambda model=model, one=one: gdjax.fit(model, one.x, one.y))
            right = len(found.params["center"]) == len(one.peaks) and found.success
            missed += [seed] * (
                not (right and (automatic or found.rss <= one.true_cost() * 1.0001))
            )
            times.append(took)
        count, lengths = "auto" if automatic else "given", (np.median(times), max(times))
        row(f"{apart[0]} to {apart[1]}", count, 100 - len(missed), *map(duration, lengths), missed)


def ragged(count, seed=0, from_zero=False):
    """Decays of 10 to 40 rows at their own times, on one offset.

    A few in 10,000 begin so late that they have no best fit, unless all begin `from_zero`.
    """
    generator = np.random.default_rng(FIRST_SEED + seed)
    group = np.repeat(np.arange(count), generator.integers(10, 41, count))
    t = generator.uniform(0, 6, len(group))
    if from_zero:
        t[np.unique(group, return_index=True)[1]] = 0
    a, k = generator.uniform(1, 5, count)[group], generator.uniform(0.3, 1.5, count)[group]
    return group, t, a * np.exp(-k * t) + 1 + generator.normal(0, 0.03, len(t))


def apart():
    """10,000 ragged groups from a guess, with errors. lmfit is timed on 500 of them."""
    header("data", "gdjax", "converged", "lmfit loop", "ratio", "worst RSS over lmfit's")
    model = lmfit.Model(lambda x, a, k, c: a * np.exp(-k * x) + c)
    start = model.make_params(**GUESS)
    for seed in range(5):
        group, t, y = ragged(10_000, seed)
        took, fits = warm(functools.partial(gdjax.fit, DECAY, t, y, by=group, guess=GUESS), 2)
        sets = [(y[group == at], t[group == at]) for at in range(500)]
        loop, found = warm(
            lambda sets=sets: [model.fit(y, start, x=x).chisqr for y, x in sets], 2, False
        )
        ratio, worst = f"{20 * loop / took:.0f}", f"{np.max(fits.rss[:500] / found):.6f}"
        row(seed, duration(took), fits.success.sum(), duration(20 * loop), ratio, worst)


def _scipy_joint(group, t, y, exact):
    """With the Jacobian's pattern, or with the `exact` sparse Jacobian itself."""
    count, rows = group.max() + 1, np.tile(np.arange(len(t)), 3)
    columns = np.concatenate([group, count + group, np.full(len(t), 2 * count)])

    def misfit(p):
        return p[group] * np.exp(-p[count + group] * t) + p[-1] - y

    def jacobian(p):
        decay = np.exp(-p[count + group] * t)
        entries = np.concatenate([decay, -p[group] * t * decay, np.ones(len(t))])
        return scipy.sparse.csr_array((entries, (rows, columns)))

    start = np.repeat(list(map(float, GUESS.values())), [count, count, 1])
    given = {"jac": jacobian} if exact else {"jac_sparsity": jacobian(start) != 0}
    return 2 * scipy.optimize.least_squares(misfit, start, x_scale="jac", **given).cost


def joint():
    """1,000 ragged groups that share an offset, from a guess. Only gdjax gives errors too."""
    header("data", "gdjax", "SciPy, given the sparsity", "given the Jacobian", "RSS over SciPy's")
    for seed in range(5):
        group, t, y = ragged(1000, seed)
        took, found = warm(
            functools.partial(gdjax.fit, DECAY, t, y, by=group, shared="c", guess=GUESS)
        )
        peers = [
            warm(functools.partial(_scipy_joint, group, t, y, exact)) for exact in (False, True)
        ]
        times = (f"{duration(own)} ({own / took:.1f}x)" for own, _ in peers)
        row(seed, duration(took), *times, f"{found.rss / peers[0][1]:.8f}")


def growth():
    """Time and peak memory of that joint fit, each in a new process."""
    header("groups", "time", "memory", "status")
    for count in 100, 1000, 10_000, 100_000:
        report = in_new_process(
            f"from benchmarks.paper import *\ngroup, t, y = ragged({count}, 1, True)\n"
            "call = lambda: gdjax.fit(DECAY, t, y, by=group, shared='c', guess=GUESS)\n"
            "took, found = warm(call)\n"
            "report = dict(took=took, status=found.status)"
        )
        row(
            f"{count:,}",
            duration(report["took"]),
            f"{report['peak'] / 1e6:.0f} MB",
            report["status"],
        )


def first_calls():
    """In a new process: programs that XLA compiles, and the time of the first call."""
    header("fit", "compiled", "time")
    cases = {}
    for count in 5, 50, 500:
        data = f"group, t, y = ragged({count})"
        cases[f"{count} groups apart"] = data, "DECAY, t, y, by=group, guess=GUESS"
        cases[f"{count} groups, joint"] = data, "DECAY, t, y, by=group, guess=GUESS, shared='c'"
        cases[f"{count} groups, no guess"] = data, "DECAY, t, y, by=group"
    for count in 2, 12:
        data = "every = (spectra.generate(seed, (1, 3)) for seed in range(0, 400, 4))\n"
        data += f"one = next(one for one in every if len(one.peaks) == {count})"
        cases[f"{count} peaks"] = data, f"gdjax.models.peaks('gaussian', {count}), one.x, one.y"
    for name, (data, arguments) in cases.items():
        report = in_new_process(
            f"import gdjax, jax\nfrom benchmarks.paper import *\n{data}\nevents = []\n"
            "listen = jax.monitoring.register_event_duration_secs_listener\n"
            "listen(lambda event, *_, **more: events.append(event))\n"
            f"took = once(lambda: gdjax.fit({arguments}))[0]\n"
            "report = dict(took=took, count=sum('backend_compile' in e for e in events))"
        )
        row(name, report["count"], duration(report["took"]))


def drawing():
    """An ODE model from a guess: the first fit, and then its figure."""
    report = in_new_process(
        "import gdjax, matplotlib.pyplot\nfrom benchmarks.timing import once\n"
        "from experiments.kinetics import amounts, measurements\n"
        "fit, found = once(lambda: gdjax.fit(amounts, *measurements(), guess=[1, 0.1, 0.1]))\n"
        "report = dict(fit=fit, plot=once(found.plot)[0], points=len(found.curves()['x']))"
    )
    header("fit", "plot()", "points of the curve")
    row(duration(report["fit"]), duration(report["plot"]), report["points"])


SECTIONS = coverage, peaks, apart, joint, growth, first_calls, drawing
