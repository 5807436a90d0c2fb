"""How far one channel lies out of register with another, from their cross-correlation at the puncta.

Synapses face every way, so the mean image of the partner channel around the puncta peaks at its middle.
Chromatic aberration, a second camera or a second round of staining moves that peak. The mean is kept apart
for several groups of puncta, whose scatter tells whether the peak has moved by more than chance.

Where it has no peak, the channels may match further off, or one may be turned or magnified against the other.
"""

from functools import cache
from typing import NamedTuple

import numba
import numpy as np
from scipy import fft, ndimage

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
# A peak beside the middle, where it is expected, need pass its background by only this many standard errors.
_LEAST_NEAR_ERRORS = 3
# One that was sought in a whole block must pass this many, as chance does once in 400 million places.
_LEAST_FAR_ERRORS = 8
# A match shows a shift along an axis if it passes some share of a voxel by this many standard errors.
_SHIFT_ERRORS = 3
# A turn or a magnification is tried at these displacements of the puncta, as roots of their mean squares.
_WARP_STEP_NM = 200
_WARPS_NM = _WARP_STEP_NM * np.arange(-12.0, 13)


class Match(NamedTuple):
    """Where a partner channel matches the puncta best: the (z, y, x) way there, and its standard errors."""

    way_nm: np.ndarray
    errors_nm: np.ndarray
    lead: float
    """The standard errors by which the peak passes its background."""

    @property
    def is_clear(self) -> bool:
        return self.lead > _LEAST_ERRORS[0]


NO_MATCH = Match(np.full(3, np.nan), np.full(3, np.nan), 0.0)


def clear_voxels(
    ways_nm: np.ndarray, errors_nm: np.ndarray, voxel_nm: np.ndarray, least: float
) -> np.ndarray:
    """Return the ways of matches in voxels, along the axes where they clearly pass the `least`; else 0."""
    is_clear = np.abs(ways_nm) - _SHIFT_ERRORS * errors_nm > least * voxel_nm
    return np.where(is_clear, ways_nm / np.where(voxel_nm, voxel_nm, np.inf), 0)


class ShiftGrid:
    """The shifts that are tried: whole voxels about `step_nm` apart, and along z only if it `has_depth`."""

    def __init__(self, voxel_nm: tuple[float, ...], step_nm: float, has_depth: bool) -> None:
        voxel = np.where(voxel_nm, voxel_nm, _FURTHEST_NM[0] + 1)
        steps = np.rint(step_nm / voxel).clip(1).astype(np.int64)
        self._step_nm, self._square = steps * voxel, int(_SQUARE_NM / voxel[2]) + 1
        self._strides = steps
        fine, wide = (_smoother(len(_WARPS_NM), nm / _WARP_STEP_NM) for nm in (_PEAK_NM, _BACKGROUND_NM))
        self._warp_detail = fine - wide
        self._middle = (_FURTHEST_NM // self._step_nm).astype(int) * [has_depth, 1, 1]
        self._steps = [step * np.arange(-n, n + 1) for step, n in zip(steps, self._middle, strict=True)]
        self._fine, self._wide = (
            [_smoother(len(line), nm / step) for line, step in zip(self._steps, self._step_nm, strict=True)]
            for nm in (_PEAK_NM, _BACKGROUND_NM)
        )

    def around(
        self, image: np.ndarray, points: np.ndarray, corner: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sum a smoothed (z, y, x) image around (n, 3) voxels. `corner` is its place in the whole image.

        Returns the (group, z, y, x) sums, and the (group, z) numbers of points. Both add up over images.
        """
        deeper, down, along = self._steps
        return _sum_around(image, points, self._groups(points + corner), deeper, down, along)

    def peak_nm(self, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """From what `around` gave, return the (z, y, x) way to the peak; 0 unless that is clear."""
        middle, peak = self._middle, self._peak(sums, counts)
        if peak is None or (peak == middle).all():
            return np.zeros(3)
        places = np.transpose([peak, 2 * middle - peak, middle])
        at_peak, opposite, at_middle = self._detail(sums, counts)[:, *places].T
        leads = np.array([at_peak, at_peak - opposite, at_peak - at_middle])
        has_moved = (leads.sum(axis=1) > _LEAST_ERRORS * _error_of_sum(leads, counts[:, middle[0]])).all()
        return (peak - middle) * self._step_nm if has_moved else np.zeros(3)

    def match(self, sums: np.ndarray, counts: np.ndarray) -> Match:
        """From what `around` gave, locate the peak between the steps, by a parabola along each axis."""
        if (peak := self._peak(sums, counts)) is None:
            return NO_MATCH
        detail, sizes = self._detail(sums, counts), counts[:, self._middle[0]]
        steps = np.diag((peak > 0) & (peak < 2 * self._middle)).astype(int)
        at_peak, before, after = (
            detail[:, *peak],
            detail[:, *(peak - steps).T].T,
            detail[:, *(peak + steps).T].T,
        )
        lead = float(at_peak.sum() / _error_of_sum(at_peak, sizes))
        is_near = (np.abs(peak - self._middle) <= 1).all()
        if not lead > (_LEAST_NEAR_ERRORS if is_near else _LEAST_ERRORS[0]):
            return NO_MATCH
        beyond, errors = _vertex(before, at_peak, after, sizes)
        errors *= steps.diagonal()
        return Match((peak - self._middle + beyond) * self._step_nm, errors * self._step_nm, lead)

    def far_match(self, image: np.ndarray, points: np.ndarray) -> Match:
        """Seek the peak up to half of a smoothed image away, by the Fourier transform."""
        if len(np.unique(self._groups(points))) < _LEAST_GROUPS:
            return NO_MATCH
        coarse = np.sqrt(np.fmax(image[*(slice(None, None, stride) for stride in self._strides)], 0))
        shape = np.array([fft.next_fast_len(size, real=True) for size in coarse.shape])
        puncta = np.zeros(shape, np.float32)
        puncta[*(points // self._strides).T] = 1
        cycles = [*map(fft.fftfreq, shape[:2], self._step_nm[:2]), fft.rfftfreq(shape[2], self._step_nm[2])]
        z, y, x = (-2 * (np.pi * each.astype(np.float32)) ** 2 for each in np.ix_(*cycles))
        band = np.exp(z * _PEAK_NM**2) * (np.exp((y + x) * _PEAK_NM**2) - np.exp((y + x) * _BACKGROUND_NM**2))
        product = fft.rfftn(coarse - coarse.mean(), shape) * fft.rfftn(puncta).conj() * band
        peak = np.unravel_index(fft.irfftn(product, shape).argmax(), shape)
        steps = (peak + shape // 2) % shape - shape // 2
        moved = points + steps * self._strides
        moved = moved[((moved >= 0) & (moved < image.shape)).all(axis=1)]
        found = self.match(*self.around(image, moved, np.zeros(3, int)))
        if found.lead > _LEAST_FAR_ERRORS:
            return found._replace(way_nm=found.way_nm + steps * self._step_nm)
        return NO_MATCH

    def warps_nm(self, image: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return how far a turn, and a magnification, of a smoothed image displace the points.

        Both are about the image's middle, and are 0 unless they are clear.
        """
        groups, warps = self._groups(points), np.zeros(2)
        sizes = np.bincount(groups, minlength=_GROUPS)
        if np.count_nonzero(sizes) < _LEAST_GROUPS:
            return warps
        pixel_nm = (self._step_nm / self._strides)[1:]
        outward = (points[:, 1:] - (np.array(image.shape[1:]) - 1) / 2) * pixel_nm
        outward /= np.sqrt(np.square(outward).sum() / len(points))
        for index, ways in enumerate((outward[:, ::-1] * [1, -1], outward)):
            sums = _sum_along(image, points, groups, np.ascontiguousarray(ways / pixel_nm), _WARPS_NM)
            detail = self._warp_detail @ sums.T
            best = detail[1:-1].sum(axis=1).argmax() + 1
            before, at_peak, after = detail[best - 1 : best + 2]
            beyond, error = _vertex(before, at_peak, after, sizes)
            nm = abs(_WARPS_NM[best] + beyond * _WARP_STEP_NM)
            is_peak = abs(beyond) <= 0.5 and at_peak.sum() > _LEAST_ERRORS[0] * _error_of_sum(at_peak, sizes)
            if is_peak and nm > _LEAST_ERRORS[1] * error * _WARP_STEP_NM:
                warps[index] = nm
        return warps

    def _groups(self, points: np.ndarray) -> np.ndarray:
        return (7 * (points[:, 1] // self._square) + points[:, 2] // self._square) % _GROUPS

    def _detail(self, planes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Smooth (..., z, y, x) sums, and take off their background."""
        by_plane = counts.sum(axis=0)
        # A plane that lies outside a thin stack for most puncta is too noisy to use.
        through = self._fine[0] * (2 * by_plane >= by_plane[self._middle[0]]) / np.maximum(by_plane, 1)
        fine, wide = (down @ planes @ along.T for _, down, along in (self._fine, self._wide))
        return np.einsum("kz,...zyx->...kyx", through, fine - wide)

    def _peak(self, sums: np.ndarray, counts: np.ndarray) -> np.ndarray | None:
        """Return the index of the mean image's peak; None without one, or with too few puncta to judge it."""
        middle = self._middle
        if np.count_nonzero(counts[:, middle[0]]) < _LEAST_GROUPS:
            return None
        mean = self._detail(sums.sum(axis=0, dtype=float), counts)
        peak = np.array(np.unravel_index(mean.argmax(), mean.shape))
        # On the rim of the grid, the greatest value is a slope and no peak.
        return None if (np.abs(peak - middle) == middle)[1:].any() else peak


def _error_of_sum(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the standard error of the sum of (..., group) values, from groups of these `sizes`."""
    expected = values.sum(axis=-1, keepdims=True) * sizes / sizes.sum()
    return np.maximum(np.linalg.norm(values - expected, axis=-1), 1e-30)


def _vertex(
    before: np.ndarray, at_peak: np.ndarray, after: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a parabola to three (..., group) values. Returns the steps to its top, and their standard error."""
    slopes, bends = (after - before) / 2, 2 * at_peak - after - before
    bend = np.maximum(bends.sum(axis=-1, dtype=float), 1e-12)
    beyond = slopes.sum(axis=-1) / bend
    return beyond, _error_of_sum(slopes - beyond[..., None] * bends, sizes) / bend


shift_grid = cache(ShiftGrid)


@numba.njit(cache=True, nogil=True)
def _sum_around(
    image: np.ndarray,
    points: np.ndarray,
    groups: np.ndarray,
    deeper: np.ndarray,
    down: np.ndarray,
    along: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    depth, height, width = image.shape
    sums = np.zeros((_GROUPS, len(deeper), len(down), len(along)), np.float32)
    counts, values = np.zeros((_GROUPS, len(deeper)), np.int64), image.ravel()
    columns, line = np.empty(len(along), np.uint64), np.empty(len(down) * len(along), np.float32)
    flat_sums = sums.reshape(_GROUPS, len(deeper), -1)
    for row in range(len(points)):
        z, y, x = points[row, 0], points[row, 1], points[row, 2]
        group = groups[row]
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


@numba.njit(cache=True, nogil=True)
def _sum_along(
    image: np.ndarray, points: np.ndarray, groups: np.ndarray, ways: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """Return (group, length): sums of the image's root, at each point moved so far along its (y, x) way."""
    _, height, width = image.shape
    sums, line = np.zeros((_GROUPS, len(lengths)), np.float32), np.empty(len(lengths), np.float32)
    for row in range(len(points)):
        section, y, x = image[points[row, 0]], points[row, 1] + 0.5, points[row, 2] + 0.5
        down, along, total = ways[row, 0], ways[row, 1], sums[groups[row]]
        for n in range(len(lengths)):
            i = np.uint64(min(max(int(y + lengths[n] * down), 0), height - 1))
            line[n] = section[i, np.uint64(min(max(int(x + lengths[n] * along), 0), width - 1))]
        for n in range(len(lengths)):
            total[n] += np.sqrt(line[n] if line[n] > 0 else np.float32(0))
    return sums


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


def resampled(image: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """As `moved_back`, but also by parts of a pixel along y and x. Lanczos's kernel keeps the fine detail."""
    whole = np.rint(shift).astype(int)
    moved = moved_back(image, whole).astype(np.float32, copy=False)
    for axis in (1, 2):
        if part := shift[axis] - whole[axis]:
            away = np.arange(-3, 4) - part
            weights = np.sinc(away) * np.sinc(away / 3) * (np.abs(away) < 3)
            moved = ndimage.correlate1d(moved, weights / weights.sum(), axis)
    return moved
