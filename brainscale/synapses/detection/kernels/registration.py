"""How far one channel lies out of register with another, from their cross-correlation at the puncta.

Synapses face every way, so the mean image of the partner channel around the puncta peaks at its middle.
Chromatic aberration, a second camera or a second round of staining moves that peak. The mean is kept apart
for several groups of puncta, whose scatter tells whether the peak has moved by more than chance.
"""

from functools import cache

import numba
import numpy as np

# The peak is sought this far along (z, y, x).
_FURTHEST_NM = (800, 1600, 1600)
_GROUPS = 32
# Puncta in one square of this side see the same tissue, and so share a group.
_SQUARE_NM = 1000
# The mean image is smoothed by the first σ, which fills the ring that a wide cleft leaves in it. Its
# smoothing by the second is its background.
_PEAK_NM, _BACKGROUND_NM = 150, 500
# The standard errors by which a peak must pass its background, the place opposite, and the middle. By
# Student's t over the groups, chance passes the first once in five million places.
_LEAST_ERRORS = np.array([6.5, 5.5, 3])
# With puncta in fewer groups, their scatter is too uncertain for those limits.
_LEAST_GROUPS = 24


class ShiftGrid:
    """The shifts that are tried: whole voxels about `step_nm` apart, and along z only if it `has_depth`."""

    def __init__(self, voxel_nm: tuple[float, ...], step_nm: float, has_depth: bool) -> None:
        voxel = np.where(voxel_nm, voxel_nm, _FURTHEST_NM[0] + 1)
        steps = np.rint(step_nm / voxel).clip(1).astype(np.int64)
        self._step_nm, self._square = steps * voxel, int(_SQUARE_NM / voxel[2]) + 1
        self._middle = (_FURTHEST_NM // self._step_nm).astype(int) * [has_depth, 1, 1]
        self._steps = [step * np.arange(-n, n + 1) for step, n in zip(steps, self._middle, strict=True)]
        self._fine, self._wide = (
            [_smoother(len(line), nm / step) for line, step in zip(self._steps, self._step_nm, strict=True)]
            for nm in (_PEAK_NM, _BACKGROUND_NM)
        )

    def around(self, image: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sum a smoothed (z, y, x) image around (n, 3) voxels.

        Returns the (group, z, y, x) sums, and the (group, z) numbers of points. Both add up over images.
        """
        deeper, down, along = self._steps
        return _sum_around(image, points, deeper, down, along, self._square)

    def peak_nm(self, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """From what `around` gave, return the (z, y, x) way to the peak; 0 unless that is clear."""
        middle, none = self._middle, np.zeros(3)
        sizes, by_plane = counts[:, middle[0]], counts.sum(axis=0)
        if np.count_nonzero(sizes) < _LEAST_GROUPS:
            return none
        # A plane that lies outside a thin stack for most puncta is too noisy to use.
        through = self._fine[0] * (2 * by_plane >= sizes.sum()) / np.maximum(by_plane, 1)

        def detail(planes: np.ndarray) -> np.ndarray:
            fine, wide = (down @ planes @ along.T for _, down, along in (self._fine, self._wide))
            return np.einsum("kz,...zyx->...kyx", through, fine - wide)

        mean = detail(sums.sum(axis=0, dtype=float))
        peak = np.array(np.unravel_index(mean.argmax(), mean.shape))
        # On the rim of the grid, the greatest value is a slope and no peak.
        if (peak == middle).all() or (np.abs(peak - middle) == middle)[1:].any():
            return none
        at_peak, opposite, at_middle = detail(sums)[:, *np.transpose([peak, 2 * middle - peak, middle])].T
        leads = np.array([at_peak, at_peak - opposite, at_peak - at_middle])
        totals = leads.sum(axis=1)
        errors = np.linalg.norm(leads - np.outer(totals, sizes / sizes.sum()), axis=1)
        return (peak - middle) * self._step_nm if (totals > _LEAST_ERRORS * errors).all() else none


shift_grid = cache(ShiftGrid)


@numba.njit(cache=True, nogil=True)
def _sum_around(
    image: np.ndarray,
    points: np.ndarray,
    deeper: np.ndarray,
    down: np.ndarray,
    along: np.ndarray,
    square: int,
) -> tuple[np.ndarray, np.ndarray]:
    depth, height, width = image.shape
    sums = np.zeros((_GROUPS, len(deeper), len(down), len(along)), np.float32)
    counts, values = np.zeros((_GROUPS, len(deeper)), np.int64), image.ravel()
    columns, line = np.empty(len(along), np.uint64), np.empty(len(down) * len(along), np.float32)
    flat_sums = sums.reshape(_GROUPS, len(deeper), -1)
    for row in range(len(points)):
        z, y, x = points[row, 0], points[row, 1], points[row, 2]
        group = (7 * (y // square) + x // square) % _GROUPS
        for j in range(len(along)):  # Beyond a side, the last pixel repeats, which adds no peak.
            columns[j] = min(max(x + along[j], 0), width - 1)
        for k in range(len(deeper)):
            if not 0 <= z + deeper[k] < depth:
                continue
            counts[group, k] += 1
            for i in range(len(down)):
                first = np.uint64(((z + deeper[k]) * height + min(max(y + down[i], 0), height - 1)) * width)
                for j in range(len(along)):
                    line[np.uint64(i * len(along) + j)] = values[first + columns[j]]
            plane = flat_sums[group, k]
            for place in range(len(line)):  # The root keeps a few bright specks from deciding.
                plane[place] += np.sqrt(line[place] if line[place] > 0 else np.float32(0))
    return sums, counts


def _smoother(size: int, sigma: float) -> np.ndarray:
    """Return the matrix that smooths a line by a Gaussian, over the part of it that is there."""
    weights = np.exp(-0.5 * (np.subtract.outer(np.arange(size), np.arange(size)) / sigma) ** 2)
    return weights / weights.sum(axis=1, keepdims=True)


def moved_back(image: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Return a (z, y, x) image in which each voxel is the one `shift` further on, if that was imaged."""
    moved, shift = image.copy(), np.clip(shift, np.negative(image.shape), image.shape)
    target, source = (
        tuple(map(slice, each.clip(0), image.shape + each.clip(max=0))) for each in (-shift, shift)
    )
    np.copyto(moved[target], image[source], where=image.dtype.kind != "f" or np.isfinite(image[source]))
    return moved
