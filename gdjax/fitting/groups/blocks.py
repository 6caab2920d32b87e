"""The covariance of a joint fit, kept as each group's own block. Those blocks imply the rest."""

import numpy as np

from gdjax.methods.forms import Arrow

UNSEEN = 1e-5  # a smaller part in a direction is rounding


def _part(blocks: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return blocks[..., rows, :][..., columns]


def _inverse(matrix: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Over the directions above `least`; the others as columns; and the eigenvalues."""
    values, vectors = np.linalg.eigh(matrix)
    seen = (values > least)[..., None, :]
    inverse = (vectors * seen / np.where(seen, values[..., None, :], 1)) @ vectors.swapaxes(-1, -2)
    return inverse, vectors * ~seen, values


def inverted(arrow: Arrow, blocks: np.ndarray, least: float) -> tuple[np.ndarray, ...]:
    """From information whose diagonal is one or zero: the blocks of its pseudo-inverse, the
    (group, slot) that it leaves undetermined, and its eigenvalues after elimination."""
    own, shared, turned = arrow.own, arrow.shared, (0, 2, 1)
    inner, blind, values = _inverse(_part(blocks, own, own), least)
    follow = inner @ (border := _part(blocks, own, shared))
    rest = (_part(blocks, shared, shared) - border.transpose(turned) @ follow).sum(axis=0)
    common, all_blind, last = _inverse(rest, least)
    spread = np.zeros((*arrow.slots.shape, len(shared)))  # how each slot moves with the shared ones
    spread[:, own], spread[:, shared] = -follow, np.eye(len(shared))
    covariance = spread @ common @ spread.transpose(turned)
    covariance[:, own[:, None], own] += inner
    unseen = np.linalg.norm(spread @ all_blind, axis=2) > UNSEEN / arrow.groups**0.5
    unseen[:, own] |= np.linalg.norm(blind, axis=2) > UNSEEN
    return covariance, unseen, np.append(values, last)


def factored(arrow: Arrow, blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The covariance as blocks of the own parameters, plus U S U' with (parameter, shared) U."""
    own, shared = arrow.own, arrow.shared
    common = _part(blocks[0], shared, shared)
    size = np.sqrt(np.where(np.diagonal(common) > 0, np.diagonal(common), 1))
    inverse = np.linalg.pinv(common / size / size[:, None], hermitian=True) / size / size[:, None]
    follow = blocks[..., shared] @ inverse
    rest = _part(blocks, own, own) - follow[:, own] @ _part(blocks, shared, own)
    return rest, arrow.flat(np.moveaxis(follow, 2, 0)).T, common


def variances(arrow: Arrow, blocks: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """For rows of `slopes` over all parameters: each group's own part, and last the shared one."""
    rest, follow, common = factored(arrow, blocks)
    own, moved = slopes[:, arrow.slots[:, arrow.own]], slopes @ follow
    parts = np.sum((own[:, :, None] @ rest)[:, :, 0] * own, axis=2)
    return np.column_stack([parts, np.sum(moved @ common * moved, axis=1)])


def whole(arrow: Arrow, blocks: np.ndarray) -> np.ndarray:
    rest, follow, common = factored(arrow, np.nan_to_num(blocks, posinf=0))
    matrix, own = follow @ common @ follow.T, arrow.slots[:, arrow.own]
    matrix[own[:, :, None], own[:, None]] += rest
    diagonal = arrow.flat(np.diagonal(blocks, axis1=1, axis2=2))
    matrix[~np.isfinite(diagonal)] = matrix[:, ~np.isfinite(diagonal)] = np.nan
    np.fill_diagonal(matrix, diagonal)
    return matrix
