"""Partial correlation as a product of unit vectors, over the places where both sides were measured.

A column is centred, freed of the covariates by least squares and scaled to unit length. The product of two
such columns is their partial correlation. For a gene with gaps, `gap_factors` rescales the map.
"""

from typing import NamedTuple

import numpy as np
import scipy  # Loads scipy.stats on first use.
from scipy import sparse

# A column is constant if under this share of its length is left. Rounding in float32 leaves about 1e-7.
_NOTHING_LEFT = 1e-5


class UnitColumns(NamedTuple):
    """Columns whose products are partial correlations."""

    values: np.ndarray
    """`(place, column)`: of unit length and free of the covariates; 0 in gaps and in flat columns."""
    is_flat: np.ndarray
    """For each column: it is constant, or the covariates explain all of it."""
    gaps: dict[int, np.ndarray]
    """For each column that has any, a mask of the places where it was not measured."""


def ranked(values: np.ndarray) -> np.ndarray:
    """Each column's ranks, with ties averaged. NaN stays."""
    is_gap = np.isnan(values)
    ranks = scipy.stats.rankdata(np.ascontiguousarray(np.where(is_gap, np.inf, values).T), axis=1)
    return np.ascontiguousarray(np.where(is_gap, np.nan, ranks.T), np.float32)


def covariate_basis(covariates: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span a constant, which comes first, and the `(place, covariate)` matrix."""
    centred = (covariates - covariates.mean(axis=0, dtype=float))[:, np.ptp(covariates, axis=0) > 0]
    vectors, lengths, _ = np.linalg.svd(centred / np.linalg.norm(centred, axis=0), full_matrices=False)
    constant = np.full(len(covariates), len(covariates) ** -0.5)
    return np.column_stack([constant, vectors[:, lengths > _NOTHING_LEFT]]).astype(np.float32)


def standardize(values: np.ndarray, basis: np.ndarray) -> UnitColumns:
    """Turn float32 `(place, column)` into unit columns, in place. NaN is not measured.

    `basis` comes from `covariate_basis`.
    """
    is_gap = np.isnan(values)
    holed = np.flatnonzero(is_gap.any(axis=0))
    gaps = dict(zip(holed.tolist(), np.ascontiguousarray(is_gap[:, holed].T), strict=True))
    measured = np.full(values.shape[1], len(values))
    measured[holed] -= np.array([np.count_nonzero(mask) for mask in gaps.values()], int)

    def clear_gaps() -> None:
        if gaps:
            np.putmask(values, is_gap, 0)

    clear_gaps()
    mean = values.sum(axis=0, dtype=float) / np.maximum(measured, 1)
    values -= mean.astype(np.float32)
    clear_gaps()
    length = _lengths(values)
    least = _NOTHING_LEFT * np.maximum(length, 0.1 * np.abs(mean) * np.sqrt(measured))
    if basis.shape[1] > 1:
        slopes = basis.T @ values
        for column, mask in gaps.items():
            slopes[:, column] = _inverse_gram(basis, mask) @ slopes[:, column]
        values -= basis @ slopes
        clear_gaps()
        length, least = _lengths(values), 10 * least
    is_flat = length <= least
    values *= np.divide(1, length, out=np.zeros_like(length), where=~is_flat).astype(np.float32)
    return UnitColumns(values, is_flat, gaps)


def rows_by_label(labels: np.ndarray) -> list[np.ndarray]:
    """For each label from 0 up, the rows that have it, in rising order."""
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])


def block_products(columns: np.ndarray, maps: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """`(2, column, map)`: `columns.T @ maps`, and the root of the sum of squares of its parts by block.

    `blocks` has each place's block.
    """
    total, squares = np.zeros((2, columns.shape[1], maps.shape[1]))
    for rows in rows_by_label(blocks):
        part = columns[rows].T @ maps[rows]
        total += part
        squares += part**2
    return np.array([total, np.sqrt(squares)])


def gap_factors(columns: UnitColumns, maps: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """`(column, map)`: what turns a product with a standardized map into r; NaN where either is flat."""
    spread = np.tile(maps.any(axis=0).astype(float), (len(columns.is_flat), 1))
    for column, mask in columns.gaps.items():
        # The basis is orthogonal to the maps, so the smaller of the two parts tells about the other.
        are_few = 2 * np.count_nonzero(mask) < len(mask)
        rows = np.flatnonzero(mask if are_few else ~mask)
        part = maps[rows]
        energy, along = _lengths(part) ** 2, basis[rows].T @ part
        explained = np.sum(along * (_inverse_gram(basis, mask) @ along), axis=0)
        spread[column] = (spread[column] - energy if are_few else energy) - explained
    is_defined = (spread > _NOTHING_LEFT) & ~columns.is_flat[:, None]
    return 1 / np.sqrt(np.where(is_defined, spread, np.nan))


def summing(labels: np.ndarray, weights: np.ndarray | None = None) -> sparse.csr_array:
    """Times `(place, column)`, this gives the sums over the places of each label."""
    weights = np.ones(len(labels), np.float32) if weights is None else weights
    return sparse.csr_array((weights, (labels, np.arange(len(labels)))))


def _lengths(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->j", values, values, dtype=float))


def _inverse_gram(basis: np.ndarray, is_gap: np.ndarray) -> np.ndarray:
    """The inverse of the basis's Gram matrix over the places that were measured."""
    if basis.shape[1] == 1:
        return np.array([[len(basis) / max(len(basis) - int(np.count_nonzero(is_gap)), 1)]])
    rows = basis[~is_gap].astype(float)
    return np.linalg.pinv(rows.T @ rows, rcond=1e-9, hermitian=True)
