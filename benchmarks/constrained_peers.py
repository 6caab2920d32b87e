"""Other solvers for constraints, with jitted derivatives. Each maps a start to (end, success)."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize


def _on_host(function):
    compiled = jax.jit(function)
    return lambda *given: np.array(compiled(*given))


def _stacked(task):
    """All rows as one function, and the highest value of each."""
    parts = [(fun, high) for fun, high in ((task.equal, 0), (task.above, np.inf)) if fun]
    point = task.bounds[:, 0]
    highs = [np.full(jax.eval_shape(fun, point).shape, high, float) for fun, high in parts]
    return lambda x: jnp.concatenate([fun(x) for fun, _ in parts]), np.concatenate(highs)


def _scipy(cost, start, **settings):
    try:
        found = scipy.optimize.minimize(cost, start, **settings)
    except ValueError:  # it met a NaN
        return start, False
    return found.x, found.success


def slsqp(task, ftol=1e-10):
    """One jitted call a point gives every value and derivative."""
    (rows, high), size = _stacked(task), len(task.bounds)

    def table(x):
        values, slopes = (
            jnp.append(task.cost(x), rows(x)),
            [jax.grad(task.cost)(x)[None], jax.jacfwd(rows)(x)],
        )
        return jnp.column_stack([jnp.concatenate(slopes), values])

    compiled = jax.jit(table)
    at = functools.lru_cache(1)(lambda key: np.array(compiled(np.frombuffer(key))))

    def part(some, columns):
        return lambda x: at(x.tobytes())[some, columns].copy()

    first = 1 + np.sum(high == 0)
    kinds = {"eq": slice(1, first), "ineq": slice(first, None)}
    kinds = {one["type"]: kinds[one["type"]] for one in task.constraints}
    constraints = [
        dict(type=k, fun=part(v, size), jac=part(v, slice(size))) for k, v in kinds.items()
    ]
    settings = dict(method="SLSQP", jac=part(0, slice(size)), constraints=constraints)
    settings["options"] = {"ftol": ftol, "maxiter": 1000}
    return lambda start, box=task.bounds: _scipy(part(0, size), start, bounds=box, **settings)


def trust_constr(task):
    rows, high = _stacked(task)
    bend = _on_host(jax.hessian(lambda x, weights: weights @ rows(x)))
    slopes = _on_host(jax.jacfwd(rows))
    constraint = scipy.optimize.NonlinearConstraint(_on_host(rows), 0, high, slopes, bend)
    settings = dict(jac=_on_host(jax.grad(task.cost)), hess=_on_host(jax.hessian(task.cost)))
    settings["options"] = {"gtol": 0, "xtol": 1e-12, "barrier_tol": 1e-10, "maxiter": 1000}
    settings |= dict(method="trust-constr", bounds=task.bounds, constraints=[constraint])
    return functools.partial(_scipy, _on_host(task.cost), **settings)


def augmented_lagrangian(task):
    """Over L-BFGS-B, with each row scaled by its slope at the start (Birgin and Martínez, 2014)."""
    rows, high = _stacked(task)

    @jax.jit
    @functools.partial(jax.value_and_grad, has_aux=True)
    def merit(x, weights, stiffness, scale):
        forces = jnp.maximum(
            weights - stiffness * rows(x) / scale, jnp.where(high > 0, 0, -jnp.inf)
        )
        return task.cost(x) + (forces @ forces - weights @ weights) / (2 * stiffness), forces

    def both(*given):
        (value, _), slope = merit(*given)
        return float(value), np.array(slope)

    def solve(x):
        scale = np.maximum(np.abs(jax.jit(jax.jacfwd(rows))(x)).max(axis=1), 1)
        weights, stiffness, last = (
            np.zeros(len(high)),
            10.0 * max(1, abs(float(task.cost(x)))),
            np.inf,
        )
        for _ in range(40):
            given, options = (
                (weights, stiffness, scale),
                {"ftol": 0, "gtol": 1e-10, "maxiter": 2000},
            )
            x = _scipy(both, x, args=given, jac=True, bounds=task.bounds, options=options)[0]
            forces = np.array(merit(x, *given)[0][1])
            if (off := np.abs((forces - weights) * scale).max() / stiffness) < 1e-9:
                return x, True
            weights, stiffness, last = forces, stiffness * (10 if off > last / 2 else 1), off
        return x, False

    return solve


def ipopt(task):
    import ipyopt

    def into(function):
        compiled = jax.jit(function)
        return lambda *given: np.copyto(given[-1], np.ravel(compiled(*given[:-1])))

    def lagrangian(x, weights, factor):
        return factor * task.cost(x) + weights @ rows(x)

    (rows, high), size, cost = _stacked(task), len(task.bounds), jax.jit(task.cost)
    lower, dense = np.tril_indices(size), tuple(np.indices((len(high), size)).reshape(2, -1))
    problem = ipyopt.Problem(
        *(size, *np.array(task.bounds.T), len(high), np.zeros(len(high)), high, dense, lower),
        lambda x: float(cost(x)),
        *map(into, (jax.grad(task.cost), rows, jax.jacfwd(rows))),
        into(lambda *given: jax.hessian(lagrangian)(*given)[lower]),
        ipopt_options={"print_level": 0, "sb": "yes", "tol": 1e-10, "bound_relax_factor": 0.0},
    )

    def solve(start):
        x, _, status = problem.solve(start.copy())
        return x, status in (0, 1)

    return solve


def slsqp_jax_run(task):
    """With its inner loops cut to what a small problem needs, since a batch waits for them."""
    import optimistix
    import slsqp_jax

    solver = slsqp_jax.SLSQP(
        eq_constraint_fn=lambda x, _: task.equal(x),
        n_eq_constraints=len(task.equal(task.bounds[:, 0])),
        ineq_constraint_fn=lambda x, _: task.above(x),
        n_ineq_constraints=len(task.above(task.bounds[:, 0])),
        bounds=jnp.asarray(task.bounds),
        config=slsqp_jax.SLSQPConfig(
            lbfgs=slsqp_jax.LBFGSConfig(memory=4),
            line_search=slsqp_jax.LineSearchConfig(max_steps=8),
            qp=slsqp_jax.QPConfig(max_iter=10, max_cg_iter=4),
        ),
    )
    settings = dict(has_aux=True, max_steps=30, throw=False)
    return lambda start: (
        optimistix.minimise(lambda x, _: (task.cost(x), None), solver, start, **settings).value
    )
