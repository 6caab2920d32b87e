"""All groups as one regression. A group is an index into arrays, never a term of its own."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from gdjax.fitting.dataset import Dataset
from gdjax.fitting.groups.cells import Alike, alike_in, batches
from gdjax.fitting.groups.residuals import TILE
from gdjax.fitting.model import Model, conformed
from gdjax.fitting.regression import Regression

GROUP = " group"  # the variable that holds each row's; no column's name begins with a space


def _for_each(function: Callable[..., Array], *batched: Any) -> Array:
    try:
        return jax.vmap(function)(*batched)
    except NotImplementedError:  # a callback that says nothing of batches
        return jax.lax.map(lambda one: function(*one), batched)


@dataclass(frozen=True)
class Joint:
    """The `model` of one group, for rows of any groups."""

    model: Model
    own: tuple[str, ...]  # the parameters whose first axis is the group
    alike: Alike
    columns: tuple[int, ...]  # the shape of a row of y

    @property
    def logit(self) -> bool:
        return self.model.logit

    def _one(self, values: Mapping[str, Array], x: Sequence[Array], group: ArrayLike) -> Array:
        own = {name: values[name][group] for name in self.own}
        return jnp.asarray(conformed(self.model(x, {**values, **own}), (len(x[0]), *self.columns)))

    def __call__(self, given: Mapping[str, Any], /, **values: Array) -> Array:
        x, one = [given[name] for name in self.model.columns], functools.partial(self._one, values)
        if self.alike is Alike.ROWS:
            return jax.vmap(one)([column[:, None] for column in x], given[GROUP].astype(int))[:, 0]
        group, outputs, taken = np.asarray(given[GROUP]).astype(int), [], []
        for groups, rows in batches(group, x, self.alike):
            if self.alike is Alike.X:
                found = _for_each(functools.partial(one, [column[rows[0]] for column in x]), groups)
            else:
                found = _for_each(one, [column[rows] for column in x], groups)
            outputs.append(found.reshape(-1, *self.columns))
            taken.append(rows.ravel())
        return jnp.concatenate(outputs)[np.argsort(np.concatenate(taken))]


def with_group_column(data: Dataset) -> Dataset:
    assert data.group is not None
    return replace(data, x={**data.x, GROUP: data.group.astype(float)})


def joined(pooled: Regression, longest: Regression, shared: Sequence[str]) -> Regression:
    model, data = pooled.model, pooled.data
    parameters = pooled.parameters.by_group(len(data.groups), shared, data.groups)
    joint = Joint(model, parameters.own, alike_in(longest), data.y.shape[1:])
    names, columns = (*parameters.layout.leaves_by_name, *parameters.fixed), (*model.columns, GROUP)
    whole = Model(joint, model.title, model.spec, None, names, columns, columns, "dict", model.wide)
    data = with_group_column(data)
    tile = (
        pooled.on_rows(np.arange(TILE))
        if joint.alike is Alike.ROWS and len(data.y) > TILE and len(data.groups) > 1
        else None
    )
    return replace(pooled, data=data, model=whole, parameters=parameters, earlier=None, tile=tile)
