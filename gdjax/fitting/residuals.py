"""A fit as an objective: the mean loss of the model's predictions, and its Jacobian."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.fitting import orthogonal
from gdjax.fitting.likelihoods import SQUARED, Likelihood, Terms
from gdjax.fitting.rows import Minibatch, Rows, with_rows
from gdjax.methods.base import COST_ROUNDING
from gdjax.methods.forms import Dense, Form
from gdjax.methods.linalg import diagonal, restrict, solve, sums, times
from gdjax.problem import derivatives
from gdjax.problem.cells import PerCell
from gdjax.problem.objective import Expansion, Objective, Setup
from gdjax.problem.program import Program

Vector = list[Array] | Array  # from a list, XLA stacks nothing and sees which entries are equal
_MOST_SEPARATE_COLUMNS, _MOST_SEPARATE_PAIRS = 12, 6  # parameters; more compile too slowly
_MANY_ROWS = 1 << 15  # they repay a second core
_GOLDEN = 0x9E3779B9  # its multiples spread evenly


def gram(
    columns: Vector,
    weight: Array | float,
    slope: Array,
    extra: Sequence[Array] = (),
    second: Callable[[int, int], Array | int] = lambda i, j: 0,
) -> tuple[Array, Array, list[Array]]:
    """J'WJ (plus the sums of any `second` terms) and J's, and the sums of `extra`."""
    if not isinstance(columns, list):
        return (columns * weight) @ columns.T, columns @ slope, [jnp.sum(term) for term in extra]
    size = len(columns)
    pairs = [(i, j) for i in range(size) for j in range(i, size)]
    products = [columns[i] * weight * columns[j] + second(i, j) for i, j in pairs]
    terms = [*products, *(column * slope for column in columns)]
    if len(slope) < _MANY_ROWS:
        found = sums([*terms, *extra])
    else:  # a library sum keeps XLA from compiling the whole loop into one single-threaded kernel
        found = [*sums([*terms, *extra[1:]])]
        found[len(terms) : len(terms)] = map(jnp.sum, extra[:1])
    entry = dict(zip(pairs, found, strict=False))
    rest = found[len(pairs) :]
    matrix = jnp.stack([entry[min(i, j), max(i, j)] for i in range(size) for j in range(size)])
    return matrix.reshape(size, size), jnp.stack(rest[:size]), rest[size:]


@dataclass(frozen=True)
class Residuals(Objective):
    likelihood: Likelihood = SQUARED
    forward: bool = True  # the model has forward derivatives; if not, differences stand in
    projected: tuple[int, ...] = ()  # linear parameters, solved for exactly at each trial point
    bounded: bool = False  # some of those have bounds
    geometric: tuple[int, ...] = ()  # parameters that move by factors
    variables: range = range(0)  # their places among the inputs
    batch: Minibatch | None = None
    orthogonal: bool = False  # misfits are distances from the curve, for errors in x
    form: Form = Dense()
    # The same model for so many rows, if each stands alone.
    padding: tuple[Program, int] | None = field(default=None, compare=False)

    shares_sites: ClassVar[bool] = False

    @property
    def count(self) -> int:
        return int(self.program.outputs[0].size)

    @property
    def width(self) -> int:
        """The columns of its Jacobian."""
        return self.size

    @property
    def operations(self) -> int:
        evaluations = 1 + orthogonal.USUAL_STEPS * self.orthogonal
        return (
            evaluations * self.program.operations
            + self.count * (4 + self.width)
            + self.constraint_operations
        )

    def with_supported_modes(self, setup: Setup) -> "Residuals":
        x = np.zeros(self.size, self.dtype)
        trial = replace(self, forward=derivatives.supports(self.program, self.columns, x, setup))
        # In reverse mode, a NaN in the branch that `where` discards still spreads.
        if trial.forward and not self.program.smooth and self.size <= _MOST_SEPARATE_COLUMNS:
            trial = trial.with_first_mode(("forward",), setup)
        else:
            trial = trial.with_first_mode(("reverse", "forward"), setup)
        return replace(trial, exact_curvature=False) if self.orthogonal else trial

    def padded(self, setup: Setup) -> tuple["Residuals", Setup]:
        """With weightless copies of the last row. Outputs of a value a row are then longer."""
        rows = Rows(*setup.data)
        own = any(isinstance(part, PerCell) for part in (*rows[:3], *rows.inputs))
        if self.padding is None or self.batch is not None or own:
            return self, setup
        (program, length), real = self.padding, len(rows.inputs[self.variables.start])
        rows = rows.take(np.minimum(np.arange(length), real - 1), self.variables)
        weight = rows.weight * (np.arange(len(rows.y)) < self.count)
        rows = rows._replace(weight=weight, total=weight.sum())
        return replace(self, program=program, padding=None), setup._replace(data=rows)

    def _leaves(self, x: Vector) -> list[Array]:
        return x if isinstance(x, list) else self.layout.split(x)

    def predict(self, x: Vector, setup: Setup) -> Array:
        return self.program(*self._leaves(x), *Rows(*setup.data).inputs)[0]

    def _compared(self, fitted: Array, rows: Rows) -> Array:
        if not self.likelihood.deviance:
            fitted = (fitted - rows.y) * rows.precision
        if jnp.ndim(rows.weight):  # the model need not be finite where there is no data
            fitted = jnp.where(rows.weight > 0, fitted, 0.5 * self.likelihood.deviance)
        return fitted

    def output(self, x: Vector, setup: Setup) -> Array:
        """What the loss is taken of: misfits over sigma or, for a likelihood, predictions."""
        rows = Rows(*setup.data)
        if not self.orthogonal:
            return self._compared(self.predict(x, setup), rows)
        blurred = [
            (at, s) for at, s in zip(self.variables, rows.sigma_x, strict=True) if s is not None
        ]

        def misfits(x: Array, shifts: Array) -> Array:
            inputs = list(rows.inputs)
            for (at, sigma), shift in zip(blurred, shifts, strict=True):
                inputs[at] += sigma * shift
            return self._compared(self.predict(x, with_rows(setup, inputs=tuple(inputs))), rows)

        return orthogonal.distances(misfits, jnp.asarray(x), jnp.stack([s > 0 for _, s in blurred]))

    def vertical(self, x: Vector, setup: Setup) -> Array:
        return replace(self, orthogonal=False).output(x, setup)

    def counted(self, rows: Rows) -> Array | int:
        """How many values the mean loss is over."""
        if rows.total is not None:
            return rows.total
        return jnp.sum(rows.weight) if jnp.ndim(rows.weight) else self.count

    def terms(self, output: Array, rows: Rows) -> Terms:
        """Each value's share of the cost, with its slope and curvature in the output."""
        y = rows.y if self.likelihood.deviance else jnp.zeros((), output.dtype)
        cost, slope, weight = self.likelihood.terms(output, y, rows.threshold)
        share = rows.weight / self.counted(rows)
        share = share * rows.precision**2 if self.likelihood.deviance else share  # the trials
        return cost * share, slope * share, weight * share

    def value(self, x: Array, setup: Setup) -> Array:
        return jnp.sum(self.terms(self.output(x, setup), Rows(*setup.data))[0])

    def _separable(self, most: int) -> bool:
        return (
            self.forward and self.size <= most and not (any(self.layout.shapes) or self.orthogonal)
        )

    def _partials(self, x: Vector, setup: Setup) -> Callable[..., Array]:
        """Gives the output's derivative in some parameters, and skips terms that lack them."""
        rows, units = Rows(*setup.data), self.layout.split(setup.unit)
        leaves, inputs = self._leaves(x), self.program.spread(rows.inputs)
        factor = jnp.ones((), self.dtype) if self.likelihood.deviance else rows.precision

        def derivative(leaves: list[Array], which: tuple[int, ...]) -> Array:
            if not which:
                return self.program.function(*leaves, *inputs)[0]

            def along(value: Array) -> Array:
                return derivative([*leaves[: which[0]], value, *leaves[which[0] + 1 :]], which[1:])

            return jax.jvp(along, (leaves[which[0]],), (units[which[0]],))[1]

        counts = rows.weight > 0 if jnp.ndim(rows.weight) else True
        return lambda *which: jnp.where(counts, derivative(leaves, which) * factor, 0)

    def columns(self, x: Vector, setup: Setup, which: tuple[int, ...] = ()) -> Vector:
        """The output's derivative per unit of each parameter, or of those in `which`."""
        which, separable = which or tuple(range(self.size)), self._separable(_MOST_SEPARATE_COLUMNS)
        if separable and not self.patched:
            return list(map(self._partials(x, setup), which))
        x, unit, output = jnp.asarray(x), setup.unit, functools.partial(self.output, setup=setup)

        def along(axis: Array) -> Array:
            return jax.jvp(output, (x,), (axis * unit,))[1]

        if separable:
            exact = jnp.stack(list(map(self._partials(x, setup), range(self.size))))
        elif self.forward:
            exact = derivatives.along_axes(along, x, self.program.operations)
        else:
            exact = jnp.full((self.size, self.count), jnp.nan, self.dtype)
        if self.patched or not self.forward:
            estimate = self.differences(output, x, setup) * unit[:, None]
            exact = jnp.where(jnp.isfinite(exact), exact, jnp.where(unit[:, None] > 0, estimate, 0))
        return exact if len(which) == self.size else exact[np.array(which)]

    def gram(
        self,
        columns: Vector,
        weight: Array | float,
        slope: Array,
        extra: Sequence[Array],
        rows: Rows,
    ) -> tuple[Array, Array, list[Array]]:
        """With the matrix in this objective's `form`."""
        return gram(columns, weight, slope, extra)

    def pull(self, columns: Vector, slope: Array, rows: Rows) -> Array:
        return jnp.asarray(columns) @ slope

    def observed(self, x: Array, setup: Setup) -> Array:
        """The Hessian, in this objective's `form`."""
        return self.hessian(x, setup)[2]

    def gradient(self, x: Array, setup: Setup) -> tuple[Array, Array]:
        if not self.patched and self.mode != "differences":
            return super().gradient(x, setup)
        cost, slope, _ = self.terms(self.output(x, setup), rows := Rows(*setup.data))
        return jnp.sum(cost), self.pull(self.columns(x, setup), slope, rows) / setup.unit

    def gauss_newton(self, x: Array, setup: Setup) -> Expansion:
        """With J'WJ, at the point whose linear parameters have been solved for."""
        point = self._project(x, setup) if self.projected else x
        x, scale = jnp.asarray(point), setup.unit
        if structured := self.projected + self.geometric:  # these can cross hundreds of decades
            follows = np.isin(np.arange(self.size), structured) & (x != 0) & (scale > 0)
            scale = jnp.where(follows, jnp.abs(x), scale)
        cost, slope, weight = self.terms(self.output(point, setup), Rows(*setup.data))
        columns = self.columns(point, setup._replace(unit=scale))
        matrix, gradient, [total] = self.gram(columns, weight, slope, [cost], Rows(*setup.data))
        return Expansion(total, gradient, matrix, *(x, scale) * bool(structured))

    def local_model(self, x: Array, setup: Setup) -> Expansion:
        return self.gauss_newton(x, setup)

    def hessian(self, x: Array, setup: Setup) -> tuple[Array, Array, Array]:
        if not self._separable(_MOST_SEPARATE_PAIRS) or not self.exact_curvature:
            return super().hessian(x, setup)
        output = self.output(x, setup)
        terms = functools.partial(self.terms, rows=Rows(*setup.data))
        (cost, slope, _), (_, bend, _) = jax.jvp(terms, (output,), (jnp.ones_like(output),))
        along = self._partials(x, setup)
        columns = list(map(along, range(self.size)))
        matrix, gradient, [total] = gram(columns, bend, slope, [cost], lambda *k: slope * along(*k))
        return total, gradient, matrix

    def _project(self, x: Array, setup: Setup) -> Vector:
        """Variable projection: the best linear parameters for the others' values."""
        linear = np.array(self.projected)

        def with_linear(values: Array) -> Vector:
            if not self._separable(_MOST_SEPARATE_COLUMNS):
                return x.at[linear].set(values)
            place = dict(zip(self.projected, values, strict=True))
            return [place.get(at, leaf) for at, leaf in enumerate(self.layout.split(x))]

        base = with_linear(jnp.zeros(len(linear), x.dtype))
        _, slope, weight = self.terms(self.output(base, setup), Rows(*setup.data))
        exact = self.forward and not self.patched  # a difference needs a step of the right size
        seed = jnp.ones_like(x) if exact else jnp.where(setup.unit > 0, setup.unit, 1)
        columns = self.columns(base, setup._replace(unit=seed), self.projected)
        # Their squares could overflow, so each is first brought to a size near one.
        if isinstance(columns, list):
            unit = 1 / jnp.stack(sums([jnp.abs(column) for column in columns]))
            unit = jnp.where(unit < jnp.inf, unit, 0)
            columns = [column * unit[at] for at, column in enumerate(columns)]
        else:
            unit = 1 / jnp.sum(jnp.abs(columns), axis=1)
            unit = jnp.where(unit < jnp.inf, unit, 0)
            columns = columns * unit[:, None]
        matrix, gradient, _ = gram(columns, weight, slope)
        own, unit = diagonal(matrix), unit * seed[linear]
        matrix += jnp.eye(len(linear), dtype=x.dtype) * (
            own * COST_ROUNDING * jnp.finfo(x.dtype).eps
        )
        values = solve(restrict(matrix, own > 0), -gradient)[0] * unit
        if self.bounded:
            low, high = setup.low[linear], setup.high[linear]
            free = (own > 0) & (values >= low) & (values <= high)
            held = jnp.where(free, 0, jnp.clip(values, low, high))
            pull = times(matrix, jnp.where(own > 0, held / unit, 0))
            rest = solve(restrict(matrix, free), -gradient - pull)[0] * unit
            values = jnp.clip(jnp.where(free, rest, held), low, high)
        nearest = jnp.clip(0, setup.low, setup.high)[linear]
        return with_linear(jnp.where(jnp.isfinite(values), values, nearest))

    def spoiled(self, setup: Setup) -> Array:
        """The cost of a constant model."""
        rows = Rows(*setup.data)
        mean = jnp.sum(rows.weight * rows.y) / self.counted(rows)
        constant = jnp.full_like(rows.y, 0 if self.likelihood.logit else mean)
        return jnp.sum(self.terms(self._compared(constant, rows), rows)[0])

    def sampled_gradient(self, x: Array, setup: Setup) -> tuple[Array, Array]:
        if self.batch is None:
            return self.gradient(x, setup)
        rows, (size, total, program) = Rows(*setup.data), self.batch
        steps_a_pass = -(-total // size)
        # Each pass starts its windows elsewhere, so that batches do not repeat.
        shift = (setup.step // steps_a_pass).astype(jnp.uint32) * jnp.uint32(_GOLDEN) % total
        first = shift.astype(jnp.int32) + setup.step % steps_a_pass * size
        chosen = rows.order[(first + jnp.arange(size, dtype=jnp.int32)) % total]
        if program is not None:
            some = setup._replace(data=rows.take(chosen, self.variables))
            return replace(self, program=program).gradient(x, some)
        weight = jnp.repeat(jnp.zeros(total, x.dtype).at[chosen].set(1), self.count // total)
        return self.gradient(x, with_rows(setup, weight=rows.weight * weight))
