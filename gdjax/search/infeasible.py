"""Runs that end off the constraints: a second chance for some, and else an infinite cost."""

from dataclasses import replace
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.engine.lane import Ends
from gdjax.methods.base import Stop
from gdjax.methods.feasibility import EXACT, allowance, violation
from gdjax.methods.sqp.state import RESTORING
from gdjax.problem.cells import put_rows
from gdjax.problem.objective import Objective, Setup

if TYPE_CHECKING:
    from gdjax.search.runner import Runner

_FAINT = 1e-2  # of a row's slope; a parameter with less may have too small a unit to meet the row
_MOST_GROWTH = 1e12  # of a unit


def slack_at(objective: Objective, x: Array, setup: Setup) -> tuple[Array, ...]:
    """The fields of `Slack`."""
    assert (rows := objective.constraints) is not None
    values, jacobian = rows.linearized(x, setup)
    jacobian = jnp.abs(jnp.where((setup.low < setup.high) & jnp.isfinite(jacobian), jacobian, 0))
    allowed, exact = (allowance(jacobian, x, setup.unit, share) for share in (1, EXACT))
    slopes, missed = jnp.max(jacobian, axis=1), violation(values, rows.equal) > allowed
    shares = jacobian * jnp.where(missed & (slopes > 0), 1 / slopes, 0)[:, None]
    return values, allowed, exact, slopes, jnp.max(shares, axis=0)


def settle_infeasible(
    runner: "Runner",
    ends: Ends,
    starts: np.ndarray,
    unit: np.ndarray,
    cell: np.ndarray,
    record: int,
) -> None:
    """With an infinite cost, an infeasible end ranks below all others wherever it goes."""
    rows = np.flatnonzero(~np.isin(ends.status, (Stop.CONVERGED, Stop.NON_FINITE)))
    if not rows.size or (constraints := runner.objective.constraints) is None:
        return
    slack, status = runner.slack(ends.x[rows], unit[rows], cell[rows]), ends.status[rows]
    missed = slack.missed(constraints.equal).any(axis=1)
    ends.cost[rows[missed]] = np.inf
    # Long steps leave curved constraints behind, so such a run may have followed them well. And
    # one that is feasible only just would undercut the minimum that it is near.
    hasty = np.isin(status, (Stop.DIVERGED, Stop.MAX_STEPS))
    landing = np.where(missed, hasty, slack.inexact(constraints.equal).any(axis=1))
    if (some := rows[landing]).size and runner.setup.method is not RESTORING:
        far = np.abs(ends.x[some]) * (status[landing, None] == Stop.DIVERGED)
        ends.x[some], ends.cost[some] = runner.landed(
            ends.x[some], np.maximum(unit[some], far), cell[some]
        )
    lost = missed & (hasty | (status == Stop.STALLED)) & ~(ends.cost[rows] < np.inf)
    ends.status[rows[lost]] = Stop.INFEASIBLE

    faint = (slack.shares > 0) & (slack.shares < _FAINT) & lost[:, None]
    if runner.rebalances and (some := rows[again := faint.any(axis=1)]).size:
        growth = np.where(faint, 1 / np.maximum(slack.shares, 1 / _MOST_GROWTH), 1)[again]
        second = replace(runner, rebalances=False).descend(
            starts[some], unit[some] * growth, cell[some], record
        )
        met = second.cost < np.inf
        put_rows(ends, some[met], jax.tree.map(lambda column: column[met], second))
