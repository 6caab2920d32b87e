"""Regression problems from several sciences, in natural units, with simulated data.

Each is identifiable up to its formula's symmetries (the order of peaks, the sign of a width, whole
turns of a phase), so judge a fit by its residuals against those of the truth.
"""

from typing import NamedTuple

import numpy as np
from numpy import geomspace, linspace
from scipy import special

_FUNCTIONS = "exp log log10 sqrt sin cos tan arctan tanh sinh cosh abs sinc expm1"
_NAMESPACE = {name: getattr(np, name) for name in _FUNCTIONS.split()} | {
    "where": np.where,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "erf": special.erf,
    "erfc": special.erfc,
    "pi": np.pi,
    "__builtins__": {},
}


class Case(NamedTuple):
    name: str
    formula: str
    x: np.ndarray
    truth: dict[str, float]
    noise: float

    def predict(self, params):
        """The formula at x, given a mapping from parameter names to values."""
        return eval(self.formula, _NAMESPACE, {**params, "x": self.x})

    def data(self, seed):
        """The true curve plus Gaussian noise."""
        noise = np.random.default_rng(seed).normal(0, self.noise, len(self.x))
        return self.predict(self.truth) + noise


def _case(name, formula, x, noise, /, **truth):
    return Case(name, formula, x, {key: float(value) for key, value in truth.items()}, noise)


def _uneven(low, high, n):
    return np.sort(np.random.default_rng(n).uniform(low, high, n))


def _three(term):
    return " + ".join(term.replace("#", k) for k in "123")


# Each entry: the units of x and y; name and formula; x and noise; the true parameters.
# fmt: off
CASES: list[Case] = [
    # keV, counts
    _case("three_gaussians", "base + " + _three("a#*exp(-0.5*((x - c#)/w#)**2)"),
          linspace(560, 760, 300), 12,
          base=140, a1=900, c1=604.7, w1=5.5, a2=1500, c2=661.7, w2=7, a3=420, c3=684, w3=6),
    # 1/cm, counts
    _case("three_lorentzians", "base + " + _three("a#/(1 + ((x - c#)/w#)**2)"),
          linspace(1100, 3000, 400), 25,
          base=300, a1=1200, c1=1350, w1=30, a2=3100, c2=1582, w2=14, a3=2000, c3=2690, w3=38),
    # s, V
    _case("two_tones", "a1*sin(2*pi*f1*x + p1) + a2*sin(2*pi*f2*x + p2)",
          linspace(0, 0.02, 400), 0.03, a1=0.5, f1=697, p1=0.7, a2=0.3, f2=1209, p2=-1.9),
    # s, m
    _case("damped_oscillator", "a*exp(-x/tau)*cos(omega*x + phase) + rest",
          linspace(0, 2e-4, 300), 4e-10, a=1.2e-8, tau=7e-5, omega=4.4e5, phase=0.9, rest=3e-9),
    # s, counts
    _case("biexponential", "a1*exp(-x/tau1) + a2*exp(-x/tau2) + dark",
          linspace(0, 3e-8, 256), 20, a1=7000, tau1=8e-10, a2=2500, tau2=4.5e-9, dark=60),
    # s, Pa
    _case("stretched_exponential", "g0*exp(-(x/tau)**beta)",
          geomspace(0.01, 1e5, 70), 1e7, g0=1.1e9, tau=340, beta=0.55),
    # K, 1/s
    _case("arrhenius", "a*exp(-ea/(8.314462618*x))",
          linspace(600, 700, 25), 2e-4, a=1e14, ea=2.05e5),
    # m, W/(sr m^3)
    _case("planck", "emissivity*1.191043e-16/x**5/expm1(1.438777e-2/(x*temperature))",
          linspace(3e-7, 3e-6, 120), 4e9, emissivity=0.42, temperature=2900),
    # mol/L, percent
    _case("hill", "bottom + (top - bottom)/(1 + (ec50/x)**slope)",
          geomspace(1e-11, 1e-5, 36), 2, bottom=4, top=98, ec50=1.3e-8, slope=1.4),
    # days, mm^3
    _case("gompertz", "plateau*exp(-b*exp(-rate*x))",
          _uneven(0, 70, 40), 30, plateau=2600, b=6.5, rate=0.075),
    # days, cases
    _case("richards", "total/(1 + nu*exp(-rate*(x - peak)))**(1/nu)",
          linspace(0, 120, 121), 400, total=82000, nu=0.45, rate=0.13, peak=44),
    # calendar years, people
    _case("logistic_years", "capacity/(1 + exp(-rate*(x - midpoint)))",
          linspace(1790, 2020, 24), 3e6, capacity=4.8e8, rate=0.021, midpoint=1984),
    # mol/L, mol/(L s)
    _case("substrate_inhibition", "vmax*x/(km + x + x**2/ki)",
          geomspace(1e-6, 2e-2, 32), 4e-9, vmax=3.2e-7, km=4.5e-5, ki=1.8e-3),
    # V, A
    _case("diode", "saturation*expm1(x/(ideality*0.025852))",
          linspace(0.45, 0.7, 50), 3e-5, saturation=2.5e-9, ideality=1.75),
    # eV, Mb
    _case("fano", "a*(q + 2*(x - e0)/width)**2/(1 + (2*(x - e0)/width)**2) + base",
          linspace(59.8, 60.5, 180), 0.1, a=1.1, q=-2.75, e0=60.147, width=0.037, base=0.3),
    # degrees, counts
    _case("pseudo_voigt",
          "a*(eta/(1 + ((x - c)/w)**2) + (1 - eta)*exp(-log(2)*((x - c)/w)**2)) + base",
          linspace(27.8, 29.1, 160), 60, a=12000, eta=0.4, c=28.443, w=0.06, base=450),
    # Hz, m
    _case("resonance", "a/sqrt((1 - (x/f0)**2)**2 + (x/(f0*q))**2)",
          linspace(2.9e5, 3.2e5, 200), 4e-10, a=2e-10, f0=3.037e5, q=180),
    # h, mg/L
    _case("oral_dose", "320*ka/(volume*(ka - ke))*(exp(-ke*x) - exp(-ka*x))",
          geomspace(0.15, 36, 22), 0.2, volume=32, ka=1.5, ke=0.085),
    # years, cm
    _case("von_bertalanffy", "length*(1 - exp(-k*(x - t0)))",
          _uneven(0.5, 18, 150), 4, length=125, k=0.17, t0=-0.6),
    # cm of suction, volume fraction
    _case("van_genuchten", "dry + (wet - dry)/(1 + (alpha*x)**n)**(1 - 1/n)",
          geomspace(1, 15000, 30), 0.004, dry=0.078, wet=0.43, alpha=0.036, n=1.56),
    # K, Pa
    _case("antoine", "10**(a - b/(x + c))",
          linspace(275, 440, 60), 150, a=10.196, b=1730.63, c=-39.724),
    # m, refractive index
    _case("sellmeier", "sqrt(1 + b*x**2/(x**2 - c) - d*x**2)",
          geomspace(3.5e-7, 1.6e-6, 28), 2e-5, b=1.2715, c=8.6e-15, d=1.03e10),
    # eV, counts
    _case("fermi_edge", "a/(1 + exp((x - fermi)/(8.617333e-5*temperature))) + base",
          linspace(16.7, 17.0, 150), 40, a=2400, fermi=16.872, temperature=120, base=90),
    # W, mmol/L
    _case("broken_stick", "base + slope*x + extra*maximum(x - knee, 0)",
          _uneven(50, 380, 45), 0.15, base=0.8, slope=0.003, extra=0.05, knee=255),
    # m, W/m^2
    _case("single_slit", "peak*sinc(slit*(x - centre)/(6.328e-7*1.5))**2 + base",
          linspace(-0.04, 0.04, 240), 0.01, peak=2.4, slit=8e-5, centre=0.0023, base=0.06),
    # 1/s, Pa
    _case("herschel_bulkley", "yield_stress + k*x**n",
          geomspace(0.01, 1000, 40), 1, yield_stress=28, k=9.5, n=0.41),
    # s, correlation
    _case("fcs", "(1 + triplet*exp(-x/tau_t))/(n*(1 + x/tau_d)*sqrt(1 + x/(25*tau_d))) + 1",
          geomspace(1e-7, 1, 180), 0.002, triplet=0.25, tau_t=2.5e-6, n=4.2, tau_d=1.8e-4),
    # calendar years, ppm
    _case("co2_season",
          "c + b*(x - 2000) + q*(x - 2000)**2 + a*sin(2*pi*(x - 2000)/period + phase)",
          1990 + np.arange(360) / 12, 0.5, c=369.6, b=1.8, q=0.02, a=2.9, period=1, phase=-0.4),
    # m, J
    _case("morse", "depth*((1 - exp(-a*(x - r0)))**2 - 1)",
          geomspace(4.5e-11, 4e-10, 60), 5e-21, depth=7.6e-19, a=1.94e10, r0=7.41e-11),
    # cycles, fraction failed
    _case("weibull", "1 - exp(-(x/life)**shape)",
          _uneven(1e5, 6e6, 50), 0.015, life=2.4e6, shape=2.3),
    # s, mAU
    _case("exponentially_modified_gaussian",
          "area/(2*tau)*exp(0.5*(w/tau)**2 - (x - c)/tau)*erfc((w/tau - (x - c)/w)/sqrt(2))",
          linspace(380, 480, 200), 0.6, area=1500, tau=8, w=3, c=412),
    # m, atoms/m^3
    _case("diffusion_profile", "surface*erfc(x/(2*sqrt(3600*diffusivity)))",
          linspace(0, 1.2e-6, 60), 2e24, surface=2e26, diffusivity=1.5e-17),
    # days, relative flux
    _case("transit", "flux - depth/2*(tanh((x - mid + half)/edge) - tanh((x - mid - half)/edge))",
          _uneven(2459000.3, 2459000.7, 350), 6e-4,
          flux=1, depth=0.014, mid=2459000.52, half=0.055, edge=0.008),
    # GeV, nb
    _case("breit_wigner", "peak*(x*width)**2/((x**2 - mass**2)**2 + (mass*width)**2)",
          _uneven(86, 97, 35), 0.4, peak=41.5, mass=91.188, width=2.495),
    # kpc, km/s
    _case("rotation_curve", "speed*sqrt(1 - core/x*arctan(x/core))",
          _uneven(0.4, 30, 42), 3, speed=165, core=2.3),
    # Hz, relative permittivity
    _case("debye_relaxation", "optical + strength/(1 + (2*pi*x*tau)**2)",
          geomspace(1e8, 1e12, 64), 0.4, optical=5.2, strength=73.2, tau=8.3e-12),
]
# fmt: on
