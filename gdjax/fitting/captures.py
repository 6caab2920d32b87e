"""A model's trace, and how a later one is kept to the values that the model captured then."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from gdjax.problem.jaxprs import digest
from gdjax.problem.program import Data, Program


class Captured(NamedTuple):
    """What a function computed with, as plain data."""

    program: tuple[str, list[Hashable]]
    data: Data


class Trace(NamedTuple):
    program: Program
    data: Data  # the captured arrays, and then all captured numbers as one
    dtype: np.dtype
    x_is_input: bool  # if not, the function needs x as NumPy, and the trace holds for this x alone

    @property
    def captured(self) -> Captured:
        return Captured((self.program.text, self.program.constants), self.data)


def restored(then: Captured, now: Trace, new: Trace) -> Trace | None:
    """The trace at `new` values of x, as it would have been at the time of the fit.

    `now` is today's trace at the fitted x. It gives None if the change cannot be undone.
    """
    if now.captured.program != then.program:
        return None
    changed = [at for at, value in enumerate(now.data) if digest(value) != digest(then.data[at])]
    if not changed:
        return new
    if len(new.data) != len(now.data) or new.data[-1].shape != now.data[-1].shape:
        return None
    data = list(new.data)
    for at in changed:
        if at == len(data) - 1:
            moved = now.data[at] != then.data[at]
            undone, same = np.where(moved, then.data[at], data[at]), now.data[at] == data[at]
            data[at], depends_on_x = undone, not same[moved].all()
        else:
            data[at], depends_on_x = then.data[at], digest(now.data[at]) != digest(data[at])
        if depends_on_x:
            return None
    return new._replace(data=tuple(data))
