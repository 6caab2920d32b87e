"""The parameters in which a model is jointly linear, read from its traced program.

A numerical probe would be fooled by a saturated `tanh`; the program's structure cannot be.
"""

import functools

from jax.extend.core import JaxprEqn

from gdjax.problem.jaxprs import interpret
from gdjax.problem.layout import Layout
from gdjax.problem.primitives import INDEXING, PRODUCTS, REARRANGING
from gdjax.problem.program import Program

_CONSTANT, _LINEAR, _OTHER = range(3)
_KEEPS_LINEAR = REARRANGING | {"add", "add_any", "sub", "neg", "copy"}
_KEEPS_LINEAR |= {"real", "imag", "complex", "conj"}


def _degree(equation: JaxprEqn, given: list[int]) -> int:
    name, highest = equation.primitive.name, max(given, default=_CONSTANT)
    if highest == _CONSTANT or name in _KEEPS_LINEAR:
        return highest
    if name in PRODUCTS:
        return min(sum(given), _OTHER)
    if name in {"div", *INDEXING} and not any(given[1:]):
        return given[0]
    if name == "select_n" and not given[0]:
        return highest
    if name == "convert_element_type" and equation.params["new_dtype"].kind in "fc":
        return highest
    return highest if name == "integer_pow" and equation.params["y"] == 1 else _OTHER


@functools.lru_cache(maxsize=64)
def linear_parameters(program: Program, layout: Layout) -> tuple[int, ...]:
    """Flat positions of as many jointly linear parameters as a greedy choice finds."""

    def jointly_linear(leaves: list[int]) -> bool:
        degrees = [_LINEAR * (at in leaves) for at in range(len(program.jaxpr.invars))]
        return interpret(program.jaxpr, degrees, _degree, lambda _: _CONSTANT, _OTHER)[0] < _OTHER

    chosen = list(range(len(layout.shapes)))
    if not jointly_linear(chosen):
        alone = [leaf for leaf in chosen if jointly_linear([leaf])]
        # In a*(b + c*x), taking a first would shut out both b and c.
        clashes = {i: sum(not jointly_linear([i, j]) for j in alone) for i in alone[:30]}
        chosen = []
        for leaf in sorted(alone, key=lambda leaf: clashes.get(leaf, 0)):
            chosen += [leaf] * jointly_linear([*chosen, leaf])
    parts = [layout.slices[leaf] for leaf in sorted(chosen)]
    return tuple(at for part in parts for at in range(part.start, part.stop))
