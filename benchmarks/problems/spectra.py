"""Generated spectra of overlapping peaks on a sloping baseline."""

from typing import NamedTuple

import numpy as np
import scipy.optimize
from scipy.special import voigt_profile

SHAPES = "gaussian", "lorentzian", "voigt", "pseudo_voigt"
_HALF = np.sqrt(2 * np.log(2))


def profile(shape, x, width, other):
    if shape == "voigt":
        return voigt_profile(x, width, other)
    if shape == "gaussian":
        return voigt_profile(x, width, 0)
    lorentzian = width / np.pi / (x**2 + width**2)
    mix = other if shape == "pseudo_voigt" else 1
    return mix * lorentzian + (1 - mix) * voigt_profile(x, width / _HALF, 0)


def curve(shape, x, peaks, baseline):
    """`peaks` has rows of area, centre, width and gamma or mix."""
    each = (area * profile(shape, x - center, *rest) for area, center, *rest in peaks)
    return sum(each) + np.polynomial.polynomial.polyval(x - x[0], baseline)


class Generated(NamedTuple):
    shape: str
    x: np.ndarray
    y: np.ndarray
    peaks: np.ndarray
    baseline: np.ndarray

    def true_cost(self):
        """The RSS at which SciPy ends from the true peaks."""
        count, span = len(self.peaks), np.ptp(self.x)

        def misfit(p):
            return curve(self.shape, self.x, p[2:].reshape(count, 4), p[:2]) - self.y

        def jacobian(p):
            """By differences, a peak at a time."""
            columns = [np.ones(len(self.x)), self.x - self.x[0]]
            for peak in p[2:].reshape(count, 4):
                width = peak[2] + peak[3] * (self.shape == "voigt")
                steps = 1e-7 * np.array(
                    [peak[0], width, width, width if self.shape == "voigt" else 1]
                )
                here, *moved = (
                    curve(self.shape, self.x, [one], [0]) for one in (peak, *peak + np.diag(steps))
                )
                columns += list((moved - here) / steps[:, None])
            return np.transpose(columns)

        sign, top = np.sign(self.peaks[0, 0]), span if self.shape == "voigt" else 1
        low = [0 if sign > 0 else -np.inf, self.x[0], 1e-6 * span, 0]
        high = [np.inf if sign > 0 else 0, self.x[-1], span, top]
        box = [-np.inf] * 2 + low * count, [np.inf] * 2 + high * count
        start = np.append(self.baseline, self.peaks)
        return (
            2
            * scipy.optimize.least_squares(misfit, start, jacobian, bounds=box, x_scale="jac").cost
        )


def generate(seed, apart):
    """2 to 12 peaks, whose neighbours lie so many mean FWHMs `apart`; a fifth are dips.

    Heights differ by up to 5 times and widths by 2.5. The noise is 0.3% to 2% of the highest peak.
    """
    generator = np.random.default_rng(seed)
    uniform, shape, count = generator.uniform, SHAPES[seed % 4], generator.integers(2, 13)
    fwhm = 2.5 ** uniform(0, 1, count)
    center = np.cumsum(np.append(0, (fwhm[1:] + fwhm[:-1]) / 2 * uniform(*apart, count - 1)))
    x = np.linspace(-uniform(4, 10), center[-1] + uniform(4, 10), 600)
    other, width = uniform(0.1, 0.9, count), fwhm / 2 / (_HALF if shape == "gaussian" else 1)
    if shape == "voigt":
        other = other * fwhm / 2
        width = np.sqrt((fwhm / 2 - 0.5346 * other) ** 2 - 0.2166 * other**2) / _HALF
    area = uniform(0.2, 1, count) / profile(shape, 0, width, other) * (-1 if seed % 5 == 0 else 1)
    across, up, origin = 10 ** uniform(-3, 3), 10 ** uniform(-3, 5), uniform(0, 200)
    other = other * (across if shape == "voigt" else 1)
    peaks = np.column_stack([area * across * up, (center + origin) * across, width * across, other])
    x = (x + origin) * across
    baseline = up * np.array([uniform(0, 1), uniform(-0.3, 0.3) / np.ptp(x)])
    noise = up * 0.003 * (0.02 / 0.003) ** uniform() * generator.normal(size=len(x))
    return Generated(shape, x, curve(shape, x, peaks, baseline) + noise, peaks, baseline)
