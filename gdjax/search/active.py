"""The constraints that hold end points in place, and the cost as it curves along them.

The multipliers solve the Karush-Kuhn-Tucker conditions by least squares. Along the constraints that
press, the Lagrangian is then a cost like any other: with a stiff spring across them, its Newton
step is that of the whole system, and it is positive definite just where the point is a minimum.
"""

from typing import NamedTuple

import numpy as np
from jax import Array

from gdjax.methods.base import resolution
from gdjax.methods.feasibility import EXACT, allowance, violation
from gdjax.problem.objective import Objective, Setup
from gdjax.search.curvature import CLEAR, SecondOrder, blur_at, lagrangian, noise_at
from gdjax.search.runner import Runner

_FLOOR = 1e-2  # units; a parameter nearer to zero weighs no less
_SOFTEST = 1e-6  # of the stiffest parameter, in the metric
_DEPENDENT = 0.6  # of the digits: normals that agree in so many are one


class _Look(NamedTuple):
    """With the first three in the metric, and the Jacobian's rows of length one."""

    gradient: np.ndarray
    hessian: np.ndarray
    normals: np.ndarray
    distances: np.ndarray
    lengths: np.ndarray


def linearized(objective: Objective, x: Array, setup: Setup) -> tuple[Array, Array]:
    assert objective.constraints is not None
    return objective.constraints.linearized(x, setup)


def active_normals(
    runner: Runner,
    x: np.ndarray,
    unit: np.ndarray,
    cell: np.ndarray,
    nought: np.ndarray | float = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """(point, row): whether the point lies on it; and the slopes of those rows, per unit.

    A move by `nought` units is none, also for a parameter near zero.
    """
    assert (rows := runner.objective.constraints) is not None
    x, unit = (v.astype(runner.objective.dtype) for v in np.broadcast_arrays(x, unit))
    values, jacobian = map(np.asarray, runner.evaluate(linearized, x, unit, cell))
    jacobian = np.where(np.isfinite(jacobian), jacobian, 0).astype(float)
    near = allowance(jacobian, x, unit) + _times(np.abs(jacobian), nought + 0 * x)
    active = rows.equal | (values <= near)
    return active, jacobian * active[..., None]


def tangents(normals: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """For (point, row, parameter), the projection onto the directions that keep to those rows."""
    longest = np.abs(normals).max(axis=2, keepdims=True)
    normals = normals / np.where(longest > 0, longest, 1)
    along = np.eye(normals.shape[2]) - pseudo_inverse(normals, dtype) @ normals
    pinned = np.abs(along).max(axis=2) < np.finfo(dtype).eps ** _DEPENDENT
    return np.where(pinned[:, None] | pinned[..., None], 0, along)


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


def pseudo_inverse(normals: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Of (point, row, parameter), in which most rows may be zero."""
    inverse, used = np.zeros(normals.swapaxes(1, 2).shape), normals.any(axis=(0, 2))
    if used.any():
        inverse[..., used] = np.linalg.pinv(normals[:, used], np.finfo(dtype).eps ** _DEPENDENT)
    return inverse


def _signed(
    normals: np.ndarray, either: np.ndarray, walls: np.ndarray, to: np.ndarray
) -> np.ndarray:
    """Forces along the normals, then the walls, of which only `either` may be negative."""
    from scipy.optimize import nnls

    every = np.vstack([normals, np.diag(walls), -normals * either[:, None]])
    forces, used = np.zeros(len(every)), every.any(axis=1)
    forces[used] = nnls(every[used].T, to, maxiter=30 * len(every))[0]
    forces[: len(normals)] -= forces[-len(normals) :]
    return forces[: -len(normals)]


class ActiveSet:
    """Of some points. It follows their multipliers as they are looked at again nearby."""

    def __init__(
        self, runner: Runner, x: np.ndarray, scale: np.ndarray, cell: np.ndarray, heeding: bool
    ) -> None:
        """Unless it is `heeding` every force, it lets go of those that the blur could explain."""
        assert (rows := runner.objective.constraints) is not None
        self.runner, self.scale, self.cell, self.equal = runner, scale, cell, rows.equal
        self.multipliers = np.zeros((len(x), rows.count))
        found, values, jacobian = self._evaluated(x, slice(None))
        self.feasible = self._feasible(x, values, jacobian)
        self.noise = noise_at(x / scale, 0 * found.cost, found.gradient)
        self.grain = np.finfo(x.dtype).eps * np.abs(found.gradient)  # left by what cancels
        self.sound = np.ones(len(x), bool)  # what held it still presses clearly

        # Lengths that cost about the same in each parameter, so that none is lost to rounding.
        size = resolution(x / scale, 1, _FLOOR).astype(float)
        own = np.abs(np.diagonal(found.hessian, axis1=1, axis2=2)) * size + np.abs(found.gradient)
        own = np.nan_to_num(own * size / np.max(own * size, axis=1, keepdims=True), nan=1)
        self.metric = size / np.sqrt(np.maximum(own, _SOFTEST))
        blur, (low, high) = blur_at(x, scale), runner.bounds(cell)
        self.blur, look = (
            blur / scale / self.metric * (not heeding),
            self._measured(found, values, jacobian),
        )
        self.active = self._on(x, values, jacobian)
        self.walls = 1.0 * (x - low <= blur) - (high - x <= blur)
        self.held = self.active.copy()
        forces, pulls, _ = self._forces(look, slice(None))
        wrong = ((forces < 0) & ~self.equal).any(axis=1) | (pulls * self.walls < 0).any(axis=1)
        for at in np.flatnonzero(wrong):  # with redundant rows, other multipliers may be right
            given = look.normals[at] * self.held[at, :, None], self.equal, self.walls[at]
            forces[at], pulls[at] = np.split(_signed(*given, look.gradient[at]), [rows.count])
            pulls[at] *= self.walls[at]
        self.multipliers, self._first = forces / look.lengths, forces / look.lengths
        off = np.fmax(np.abs(values), allowance(jacobian, x, scale, EXACT))
        self.noise += np.nansum(np.abs(self.multipliers) * np.where(self.active, off, 0), axis=1)
        self.held &= self.equal | (forces > 0)
        self.walls *= pulls * self.walls > 0

    def _evaluated(
        self, x: np.ndarray, some: np.ndarray | slice
    ) -> tuple[SecondOrder, np.ndarray, np.ndarray]:
        given = np.hstack([x, self.multipliers[some]]), self.scale[some], self.cell[some]
        found, values, jacobian = self.runner.evaluate(lagrangian, *given, 4 * x.shape[1], True)
        return found, np.asarray(values), np.asarray(jacobian)

    def _feasible(
        self, x: np.ndarray, values: np.ndarray, jacobian: np.ndarray, share: float = 1.0
    ) -> np.ndarray:
        allowed = np.nan_to_num(allowance(jacobian, x, self.scale, share))
        return (violation(values, self.equal) <= allowed).all(axis=1)

    def _on(self, x: np.ndarray, values: np.ndarray, jacobian: np.ndarray) -> np.ndarray:
        return self.equal | (values <= np.nan_to_num(allowance(jacobian, x, self.scale)))

    def _measured(
        self,
        found: SecondOrder,
        values: np.ndarray,
        jacobian: np.ndarray,
        some: np.ndarray | slice = slice(None),
    ) -> _Look:
        metric = self.metric[some]
        parts = found.gradient, found.hessian, jacobian, values
        self.sound[some] &= np.isfinite(sum(p.reshape(len(p), -1).sum(axis=1) for p in parts))
        gradient, hessian, jacobian, values = (np.where(np.isfinite(p), p, 0) for p in parts)
        normals = jacobian * metric[:, None]
        lengths = np.abs(normals).max(axis=2)
        lengths = np.where(lengths > 0, lengths, 1)
        hessian = hessian * metric[:, None] * metric[..., None]
        return _Look(
            gradient * metric, hessian, normals / lengths[..., None], values / lengths, lengths
        )

    def _forces(
        self, look: _Look, some: np.ndarray | slice
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Along the held rows; what is left of the gradient; and the inverse that gave them."""
        normals, free = look.normals * self.held[some, :, None], self.walls[some] == 0
        inverse = pseudo_inverse(normals * free[:, None], self.scale.dtype)
        # Where they are not unique, those nearest to the last.
        forces = self.multipliers[some] * look.lengths * self.held[some]
        rest = look.gradient - _times(normals.swapaxes(1, 2), forces)
        forces = forces + _times(inverse.swapaxes(1, 2), rest)
        return forces, look.gradient - _times(normals.swapaxes(1, 2), forces), inverse

    def _weak(self, look: _Look, some: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """The held rows and walls that press by no more than the blur could explain."""
        forces, pulls, inverse = self._forces(look, some)
        rounding = CLEAR * np.finfo(self.scale.dtype).eps
        slack = _times(np.abs(look.hessian), self.blur[some]) + rounding * np.abs(look.gradient)
        of_rows = _times(np.abs(inverse).swapaxes(1, 2), slack)
        of_walls = slack + _times(np.abs(look.normals).swapaxes(1, 2), of_rows)
        walls = self.walls[some]
        return self.held[some] & ~self.equal & (forces <= of_rows), (walls != 0) & (
            pulls * walls <= of_walls
        )

    def second_order(self, x: np.ndarray, some: np.ndarray | slice, first: bool) -> SecondOrder:
        """Of the equivalent cost with no constraints, near some of the points."""
        found, values, jacobian = self._evaluated(x, some)
        look = self._measured(found, values, jacobian, some)
        rows, walls = self._weak(look, some)
        if first:  # a point must be a minimum without those
            self.held[rows], self.walls[walls] = False, 0
        else:
            self.sound[some] &= ~rows.any(axis=1) & ~walls.any(axis=1)
        forces, pulls, inverse = self._forces(look, some)
        self.multipliers[some] = forces / look.lengths

        free, identity = self.walls[some] == 0, np.eye(x.shape[1])
        across = inverse @ (look.normals * self.held[some, :, None] * free[:, None])
        along = identity * free[:, None] - across
        onto = -_times(inverse, look.distances * self.held[some])
        spring = np.maximum(
            np.abs(look.hessian).max(axis=(1, 2)), np.abs(look.gradient).max(axis=1)
        )
        spring = np.where(spring > 0, spring, 1)[:, None]
        hessian = along @ look.hessian @ along + spring[..., None] * across
        # What the projection leaves of a level cost is rounding.
        hessian[np.abs(hessian) < 8 * np.finfo(float).eps * spring[..., None]] = 0
        gradient = _times(along, pulls + _times(look.hessian, onto)) - spring * onto
        gradient, metric = np.where(free, gradient, pulls), self.metric[some]
        hessian /= metric[:, None] * metric[..., None]
        return found._replace(
            gradient=(gradient / metric).astype(x.dtype), hessian=hessian.astype(x.dtype)
        )

    def costs(self, x: np.ndarray, steady: np.ndarray) -> np.ndarray:
        """Infinite where a point is not feasible; or not exactly so, unless it is `steady`."""
        found, values, jacobian = self._evaluated(x, slice(None))
        look = self._measured(found, values, jacobian)
        self.multipliers[:] = self._forces(look, slice(None))[0] / look.lengths
        self.active[steady] = (self.held | self._on(x, values, jacobian))[steady]
        loose, exact = (self._feasible(x, values, jacobian, share) for share in (1, EXACT))
        return np.where(exact | (loose & steady), found.cost, np.inf).astype(x.dtype)

    def reported(self, regular: np.ndarray) -> np.ndarray:
        """The multipliers, with NaN for a row that is not active."""
        found = np.where(regular[:, None], self.multipliers, self._first)
        return np.where(
            self.active, np.where(self.equal, found, np.maximum(found, 0)) + 0.0, np.nan
        )
