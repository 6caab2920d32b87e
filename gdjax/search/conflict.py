"""Where no run met the constraints: which end came nearest, and what stood in its way."""

import numpy as np

from gdjax.methods.base import Stop
from gdjax.methods.feasibility import violation
from gdjax.problem.region import Region
from gdjax.search.active import linearized
from gdjax.search.curvature import blur_at
from gdjax.search.findings import Conflicts, Findings
from gdjax.search.runner import Runner

_MOST_COMPARED = 1024  # ends of a cell
_NOTABLE = 1e-2  # of the greatest miss or pull; less is what the descent left undone


def conflicts(findings: Findings, runner: Runner, region: Region) -> Conflicts:
    """A run ends where its squared misses are least. There the rows that it misses and the bounds
    that hold it pull against each other, and any that it could meet are met."""
    runs, edges, rows = findings.runs, findings.run_edges, runner.objective.constraints
    assert rows is not None
    cells, size = len(edges) - 1, runner.objective.size
    flags = np.zeros((cells, rows.count), bool), np.zeros((cells, size), bool)
    found = Conflicts(np.zeros(cells, int), *flags)
    hopeless = ~np.logical_or.reduceat(runs.cost < np.inf, edges[:-1])
    for cell in np.flatnonzero(hopeless & (findings.endings[:, Stop.INFEASIBLE] > 0)):
        own = np.flatnonzero(runs.status[edges[cell] : edges[cell + 1]] == Stop.INFEASIBLE)
        x = runs.x[edges[cell] + own[:_MOST_COMPARED]]
        unit, each = region.unit_at(x), np.full(len(x), cell)
        slack = runner.slack(x, unit, each)
        usual = np.median(slack.slopes, axis=0)
        misses = violation(slack.values, rows.equal) / np.where(usual > 0, usual, 1)
        best = int(np.nan_to_num(np.sum(misses**2, axis=1), nan=np.inf).argmin())
        x, unit = x[[best]], region.unit_at(x[[best]])
        [values], [jacobian] = runner.evaluate(linearized, x, unit, each[:1])
        missed, slopes = slack.missed(rows.equal)[best], slack.slopes[best]
        # A row with next to no slope is in conflict with itself.
        far = np.where(missed, np.abs(values) / slopes, 0)
        missed &= ~(far < _NOTABLE * min(far.max(), 1))
        pulls = np.where(missed[:, None], np.abs(jacobian) / slopes[:, None], 0).max(axis=0)
        low, high = runner.bounds(each[:1])
        walled = np.minimum(x - low, high - x) <= blur_at(x, unit)
        found.run[cell], found.rows[cell] = own[best], missed
        found.bounds[cell] = walled[0] & (pulls > _NOTABLE)
    return found
