"""The other ways to do the same work, each compiled where it can be. All map starts to ends."""

import jax
import jax.numpy as jnp
import jaxopt
import numpy as np
import optax
import optimistix
import scipy.optimize


def batched(solve):
    compiled = jax.jit(jax.vmap(solve))
    return lambda *rows: np.asarray(compiled(*rows))


def optimistix_run(cost, solver, max_steps=2000):
    def solve(start):
        found = optimistix.minimise(
            lambda x, _: cost(x), solver, start, max_steps=max_steps, throw=False
        )
        return found.value

    return solve


def optax_run(cost, optimizer, tol, max_steps, bounds=(None, None)):
    """The loop that a JAX user writes by hand: it stops when the step is small."""

    def solve(start):
        def step(state):
            x, memory, _, count = state
            update, memory = optimizer.update(jax.grad(cost)(x), memory, x)
            new = jnp.clip(x + update, *bounds)
            return new, memory, jnp.max(jnp.abs(new - x)), count + 1

        state = start, optimizer.init(start), jnp.inf, 0
        return jax.lax.while_loop(lambda s: (s[2] > tol) & (s[3] < max_steps), step, state)[0]

    return solve


def optax_lbfgs_run(cost, tol):
    optimizer = optax.lbfgs()
    value_and_grad = optax.value_and_grad_from_state(cost)

    def solve(start):
        def step(state):
            x, memory, _, count = state
            value, slope = value_and_grad(x, state=memory)
            update, memory = optimizer.update(
                slope, memory, x, value=value, grad=slope, value_fn=cost
            )
            return x + update, memory, jnp.max(jnp.abs(update)), count + 1

        state = start, optimizer.init(start), jnp.inf, 0
        return jax.lax.while_loop(lambda s: (s[2] > tol) & (s[3] < 2000), step, state)[0]

    return solve


def jaxopt_lbfgsb_run(cost, low, high, tol):
    solver = jaxopt.LBFGSB(cost, tol=tol, maxiter=200)
    return lambda start: solver.run(start, bounds=(low, high)).params


def scipy_run(cost, method, **settings):
    """SciPy with a jitted value and gradient; gives its whole result."""
    compiled = jax.jit(jax.value_and_grad(cost))

    def both(x):
        value, slope = compiled(x)
        return float(value), np.asarray(slope)

    return lambda start: scipy.optimize.minimize(both, start, jac=True, method=method, **settings)


def looped(solve):
    return lambda starts: np.array([solve(start).x for start in starts])
