"""Parameters in their model's usual form: peaks in order, or a top above its bottom."""

import numpy as np

from gdjax.fitting.problem import FitProblem
from gdjax.fitting.regression import Regression


def _of_one_model(regression: Regression, points: np.ndarray) -> np.ndarray:
    sense, parameters = regression.model.sense, regression.parameters
    if sense is None or sense.usual is None or parameters.mixing is not None:
        return points
    rows = points.reshape(-1, points.shape[-1])
    try:
        new = sense.usual(old := parameters.named(rows))
    except KeyError:  # it needs one that is tied
        return points
    moved = parameters.layout.flatten({n: new[n] for n in parameters.layout.leaves_by_name}, "x", 1)
    allowed = ((moved >= parameters.low) & (moved <= parameters.high)).all(axis=1)
    for name in parameters.fixed:
        allowed &= (new[name] == old[name]).reshape(len(rows), -1).all(axis=1)
    return np.where(np.expand_dims(allowed, 1), moved, rows).reshape(points.shape)


def in_usual_form(problem: FitProblem, points: np.ndarray) -> np.ndarray:
    """Each of the `points`, where its constraints and what is fixed or shared allow that."""
    new = _rewritten(problem, points)
    if new is points or problem.regression.conditions is None:
        return new
    return np.where(
        problem.regression.feasible(new, problem.hardware(False))[..., None], new, points
    )


def _rewritten(problem: FitProblem, points: np.ndarray) -> np.ndarray:
    if problem.pooled is None or (arrow := problem.regression.parameters.arrow) is None:
        return _of_one_model(problem.regression, points)
    new = _of_one_model(problem.pooled.regression, old := points[..., arrow.slots])

    def agrees(shared: np.ndarray) -> np.ndarray:
        return (new[..., arrow.shared] == shared).all(axis=-1, keepdims=True)

    together = agrees(new[..., :1, arrow.shared]).all(axis=-2, keepdims=True)
    return arrow.flat(np.where(together | agrees(old[..., arrow.shared]), new, old))
