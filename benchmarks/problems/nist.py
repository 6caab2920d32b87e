"""The NIST/ITL Statistical Reference Datasets for regression, and their score."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Nonlinear(NamedTuple):
    name: str
    formula: str
    x: dict[str, np.ndarray]
    y: np.ndarray
    starts: list[dict[str, float]]
    certified: dict[str, float]
    stderr: dict[str, float]
    rss: float


class Linear(NamedTuple):
    name: str
    x: np.ndarray
    y: np.ndarray
    degree: int
    intercept: bool
    certified: np.ndarray  # B0, B1, ..., or from B1 where there is no intercept
    stderr: np.ndarray

    def arguments(self):
        """For `gdjax.fit`."""
        model = "linear" if self.x.ndim == 2 else {"name": "polynomial", "degree": self.degree}
        fixed = None if self.intercept else {"c0": 0}
        return {"model": model, "x": self.x, "y": self.y, "fixed": fixed}

    def by_qr(self):
        x = self.x
        powers = np.arange(0 if self.intercept else 1, self.degree + 1)
        design = np.column_stack([np.ones(len(x)), x]) if x.ndim == 2 else x[:, None] ** powers
        q, r = np.linalg.qr(design)
        return np.linalg.solve(r, q.T @ self.y)


def _folder():
    root = os.environ.get("GDJAX_REFERENCE_DATA")
    if not root or not Path(root, "nist").is_dir():
        raise FileNotFoundError(
            "GDJAX_REFERENCE_DATA must name a folder that holds nist/. "
            "The files are published at https://www.itl.nist.gov/div898/strd/"
        )
    return Path(root, "nist")


def _columns(path):
    return np.loadtxt(path, skiprows=60, unpack=True)


def nonlinear():
    """The 27 nonlinear problems. Nelson's y is the logarithm of the file's."""
    folder, problems = _folder(), []
    for name, entry in json.loads((folder / "nonlinear.json").read_text()).items():
        x = dict(zip(entry["columns"], _columns(folder / entry["file"]), strict=True))
        y = x.pop("y")
        y = {"y": np.asarray, "log(y)": np.log}[entry["response"]](y)
        answers = (entry[key] for key in ("starts", "certified", "stderr", "rss"))
        problems.append(Nonlinear(name, entry["formula"], x, y, *answers))
    return problems


def linear():
    """The 11 linear problems: polynomials in one predictor, and Longley's plane in six."""
    problems = []
    for path in sorted(_folder().glob("linear/*.dat")):
        rows = re.findall(r"^ *B(\d+) +(\S+) +(\S+) *$", path.read_text(), re.MULTILINE)
        index, certified, stderr = np.array(rows, float).T
        y, *predictors = _columns(path)
        several = len(predictors) > 1
        x, degree = (np.column_stack(predictors), 1) if several else (predictors[0], int(index[-1]))
        problems.append(Linear(path.stem, x, y, degree, bool(index[0] == 0), certified, stderr))
    return problems


def digits(found, certified):
    """The log relative error of the worst entry, from 0 to 11; absolute where the answer is 0.

    The arguments are numbers, arrays, or mappings by parameter name.
    """
    if isinstance(certified, dict):
        found = [found[name] for name in certified]
        certified = list(certified.values())
    found = np.asarray(found, float)
    certified = np.asarray(certified, float)
    with np.errstate(over="ignore", invalid="ignore"):
        worst = np.max(np.abs(found - certified) / np.where(certified == 0, 1, np.abs(certified)))
    return float(-np.log10(max(worst, 1e-11))) if worst < 1 else 0.0
