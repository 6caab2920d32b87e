"""Whether a model treats each row alone, so that rows can be fitted or predicted apart."""

import functools
from collections.abc import Sequence

from jax.extend import core
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

from gdjax.problem.jaxprs import equations
from gdjax.problem.primitives import CALLS, CUSTOM_RULES, ELEMENTWISE, names
from gdjax.problem.program import Program

_SPREADING = ELEMENTWISE | CALLS | {"broadcast_in_dim", "is_finite"}
# These leave an axis alone if it keeps its length.
_ALONG_OTHER_AXES = names("squeeze slice transpose concatenate stack split unstack dot_general")
_ALONG_OTHER_AXES |= names("reduce_sum reduce_max reduce_min reduce_prod")
_SHAPES_AND_BODIES = names("shape new_sizes limit_indices jaxpr call_jaxpr branches")


def _shape(atom: Var | Literal) -> tuple[int, ...]:
    return tuple(getattr(atom.aval, "shape", ()))


def _keeps_rows(equation: JaxprEqn, rows: int) -> bool:
    """An axis as long as the rows is taken for theirs. A coincidence can only lead to a no."""
    name = equation.primitive.name
    sides = equation.invars, equation.outvars
    given, made = ([_shape(atom).count(rows) for atom in atoms] for atoms in sides)
    if name in _SPREADING or not any(given + made):
        return True
    if name == "reshape":
        before, after = ([n for n in _shape(atoms[0]) if n > 1] for atoms in sides)
        return before == after
    return name in _ALONG_OTHER_AXES and max(given, default=0) == 1 and set(made) == {1}


def outline(jaxpr: Jaxpr, rows: int, inner: bool = False) -> list[object]:
    """Equal for traces that differ only in their number of rows, and in their flat output's."""
    made = [*jaxpr.constvars, *jaxpr.invars, *(v for e in jaxpr.eqns for v in e.outvars)]
    place = {variable: at for at, variable in enumerate(made)}

    def wires(atoms: Sequence[Var | Literal]) -> list[object]:
        return [str(atom.val) if isinstance(atom, Literal) else place[atom] for atom in atoms]

    def step(e: JaxprEqn) -> object:
        settings = {} if e.primitive.name in CUSTOM_RULES else e.params
        plain = {key: value for key, value in settings.items() if key not in _SHAPES_AND_BODIES}
        bodies = [outline(body, rows, True) for body in core.jaxprs_in_params(e.params)]
        return e.primitive, wires(e.invars), plain, bodies

    shaped = made if inner else [v for v in made if v not in jaxpr.outvars]
    shapes = [[None if n == rows else n for n in _shape(v)] for v in shaped]
    return [shapes, wires(jaxpr.outvars), *map(step, jaxpr.eqns)]


@functools.lru_cache(maxsize=64)
def is_row_wise(program: Program, variables: range, rows: int) -> bool:
    """`variables` are the program's inputs that have rows. No other may."""
    jaxpr = program.jaxpr
    if any(rows in _shape(v) for at, v in enumerate(jaxpr.invars) if at not in variables):
        return False
    last = jaxpr.eqns[-1] if jaxpr.eqns else None
    flattens = last and last.primitive.name == "reshape" and _shape(last.invars[0])[:1] == (rows,)
    inner = (e for e in equations(jaxpr) if not (flattens and e is last))
    return not program.constants and all(_keeps_rows(equation, rows) for equation in inner)
