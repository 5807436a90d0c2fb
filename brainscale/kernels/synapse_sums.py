"""Weighted sums over cubes (synapse, channel, z, y, x): moments and brightness.

A negative voxel holds no protein and a NaN voxel was not measured.
"""

from collections.abc import Iterator, Sequence

import numpy as np

# Axes of the six second moments, which follow the mass and the three means.
SECOND_MOMENTS = ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))
_CACHE_VALUES = 100_000


def offsets_nm(shape: Sequence[int], centre: Sequence[int], voxel_nm: Sequence[float]) -> np.ndarray:
    """Return each voxel's (z, y, x) offset from the centre, as (voxel, 3)."""
    return (np.indices(shape).reshape(3, -1).T - np.asarray(centre)) * np.asarray(voxel_nm, float)


def window_moments(
    cubes: np.ndarray,
    centre: Sequence[int],
    voxel_nm: Sequence[float],
    window: int | None,
    dims: int,
) -> np.ndarray:
    """Return (synapse, channel, 10): mass, then mean and raw second moments of position in nm.

    The window is `window` voxels wide (None: the whole cube), cut off at the cube's faces. With
    `dims=2` it is the central plane only. An empty channel has the moments of an even spread.
    """
    steps = offsets_nm(cubes.shape[2:], centre, (1, 1, 1))
    inside = np.abs(steps).max(axis=1) <= (np.inf if window is None else window // 2)
    if dims == 2:
        inside &= steps[:, 0] == 0
    at = steps * np.asarray(voxel_nm)
    products = [at[:, a] * at[:, b] for a, b in SECOND_MOMENTS]
    basis = np.column_stack([np.ones(len(at)), at, *products]) * inside[:, None]

    first, last = np.flatnonzero(inside)[[0, -1]]
    weights = basis[first : last + 1].astype(np.float32)
    sums = np.empty((cubes.shape[0] * cubes.shape[1], 10), np.float32)
    for rows, _, density in _batches(cubes, slice(first, last + 1)):
        np.matmul(density, weights, out=sums[rows])

    moments = sums.astype(np.float64)
    mass = moments[:, 0].copy()
    empty = mass == 0
    moments[empty] = basis.sum(axis=0)
    moments /= moments[:, :1].copy()
    moments[:, 0] = mass
    return moments.reshape(*cubes.shape[:2], 10)


def weighted_brightness(cubes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return (synapse, channel, k + 1): the mean under each of k weightings, then the peak.

    `weights` is (voxel, k). Means run over the measured voxels, and are 0 if there are none.
    """
    weights = (weights / weights.sum(axis=0)).astype(np.float32)
    out = np.empty((cubes.shape[0] * cubes.shape[1], weights.shape[1] + 1), np.float32)
    for rows, raw, density in _batches(cubes, slice(None)):
        means = density @ weights
        if raw.dtype.kind == "f" and (gaps := np.isnan(raw)).any():
            partial = gaps.any(axis=1)
            means[partial] /= np.maximum(~gaps[partial] @ weights, np.float32(1e-30))
        out[rows, :-1] = means
        out[rows, -1] = density.max(axis=1)
    return out.reshape(*cubes.shape[:2], weights.shape[1] + 1)


def _batches(cubes: np.ndarray, voxels: slice) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Yield rows of (synapse x channel, voxel), raw and as float32 density, a cacheful at a time."""
    flat = cubes.reshape(-1, int(np.prod(cubes.shape[2:])))[:, voxels]
    step = max(1, _CACHE_VALUES // flat.shape[1])
    buffer = np.empty((step, flat.shape[1]), np.float32)
    zeros = np.zeros(flat.shape[1], np.float32)  # fmax is vectorized for arrays, not scalars
    for start in range(0, len(flat), step):
        raw = flat[start : start + step]
        density = buffer[: len(raw)]
        if raw.dtype.kind in "ub":
            density[...] = raw
        else:
            np.fmax(raw, zeros, out=density, casting="unsafe")
        yield slice(start, start + step), raw, density
