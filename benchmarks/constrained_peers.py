"""Other solvers for constraints, with jitted derivatives. Each maps a start to (end, success)."""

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


def _scipy(task, method, constraints, **more):
    both = jax.jit(jax.value_and_grad(task.cost))

    def cost(x):
        value, slope = both(x)
        return float(value), np.array(slope)

    def solve(start):
        settings = dict(jac=True, method=method, bounds=task.bounds, constraints=constraints)
        try:
            found = scipy.optimize.minimize(cost, start, **settings, **more)
        except ValueError:  # it met a NaN
            return start, False
        return found.x, found.success

    return solve


def slsqp(task, ftol=1e-12):
    constraints = [
        {**one, "fun": _on_host(one["fun"]), "jac": _on_host(jax.jacfwd(one["fun"]))}
        for one in task.constraints
    ]
    return _scipy(task, "SLSQP", constraints, options={"ftol": ftol, "maxiter": 1000})


def trust_constr(task):
    rows, high = _stacked(task)
    bend = _on_host(jax.hessian(lambda x, weights: weights @ rows(x)))
    slopes = _on_host(jax.jacfwd(rows))
    constraint = scipy.optimize.NonlinearConstraint(_on_host(rows), 0, high, slopes, bend)
    options = {"gtol": 0, "xtol": 1e-12, "barrier_tol": 1e-10, "maxiter": 1000}
    hess = _on_host(jax.hessian(task.cost))
    return _scipy(task, "trust-constr", [constraint], hess=hess, options=options)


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


def slsqp_jax_run(task, rtol=1e-6):
    import optimistix
    import slsqp_jax

    solver = slsqp_jax.SLSQP(
        eq_constraint_fn=lambda x, _: task.equal(x),
        n_eq_constraints=len(task.equal(task.bounds[:, 0])),
        ineq_constraint_fn=lambda x, _: task.above(x),
        n_ineq_constraints=len(task.above(task.bounds[:, 0])),
        bounds=jnp.asarray(task.bounds),
        config=slsqp_jax.SLSQPConfig(tolerance=slsqp_jax.ToleranceConfig(rtol=rtol)),
    )
    settings = dict(has_aux=True, max_steps=100, throw=False)
    return lambda start: (
        optimistix.minimise(lambda x, _: (task.cost(x), None), solver, start, **settings).value
    )
