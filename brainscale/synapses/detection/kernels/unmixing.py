"""Estimate from two channels alone what share of one's light, the source's, leaks into the other, the target.

Around a source punctum that has no partner, the target is that share of the source, plus what it holds
anywhere else. A true partner adds a spot with a place, a shape and a brightness of its own. So each punctum
gives a slope of the target on the source, and the lone ones agree on theirs and fit it closely. The leak is
the mode of the slopes, in which a punctum weighs by how closely it fits.

Where all puncta have partners, the slopes have a mode too. `Leak.is_copy` tells the two cases apart.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# The channels are compared in a square of this many samples. Second differences leave two fewer.
_SIDE = 7
# No punctum's fit counts as closer than this share of a usual punctum's detail, so that none decides alone.
_CLOSEST_FIT = 0.01
# The mode is first sought among these shares. Both channels are in units of their own bright punctum.
_SHARES = np.linspace(0, 1.5, 76)
_STEPS = 40
# In simulations where all puncta had partners, the mode lay at about the first share or above, and kept over
# the second part of its height at half of that share.
_PARTNERS_SHARE, _PARTNERS_BREADTH = 0.2, 0.6
# A copy needs this share of the puncta to look lone. With fewer, it could make few false pairs anyway. A mode
# like that of partners needs the second, since up to 0.29 of them looked lone in dense or noisy tissue.
_FEW_LONE, _MANY_LONE = 0.025, 1 / 3
# A punctum looks lone if it is as quiet as this share of the decoys.
_QUIET_SHARE = 0.25
# A copy keeps this share of its slope where the target may also have a constant height at every punctum.
# In real images, that slope was also off by up to the second number.
_LEAST_PROPORTION, _SLOPE_ERROR = 0.85, 0.015
# This share of the puncta must lie in tiles that fit the leak better than none. To remove a leak that only
# some images have would take true signal from the others.
_LEAST_SHARED = 0.75


class Leak(NamedTuple):
    """The target's `share` of the source, with its standard `error`."""

    share: float
    error: float
    is_copy: bool
    """Whether it is in proportion to the source, leaves enough puncta as empty as the decoys, and shows in
    most of the tiles."""


def patch_products(
    raw: Sequence[np.ndarray],
    smoothed: Sequence[np.ndarray],
    points: np.ndarray,
    step: np.ndarray,
    weights: Sequence[np.ndarray],
) -> np.ndarray:
    """Return (2, 3, point): sums of source², source × target and target² around (n, 3) voxels.

    `raw` and `smoothed` are the source's and the target's (z, y, x) images, which are sampled every `step`
    voxels. The first three sums are of the smoothed images' Laplacian, to which neither a background nor its
    slope adds. The second three are what noise adds to those, given the smoothing's `weights`. They are NaN
    where a voxel was not imaged or may be saturated.
    """
    around = np.arange(_SIDE) - _SIDE // 2
    z, y, x = points.T
    y, x = y + step[1] * around[:, None, None], x + step[2] * around[:, None]
    _, height, width = raw[0].shape
    is_usable = (y[0, 0] >= 0) & (y[-1, 0] < height) & (x[0] >= 0) & (x[-1] < width)
    flat = (z * height + y) * width + x
    smooth, rough = (
        np.array([each.take(flat, mode="clip") for each in pair], np.float32) for pair in (smoothed, raw)
    )
    tops = np.array([np.fmax.reduce(each, axis=None) for each in raw], np.float32)
    is_usable &= ((rough < tops[:, None, None, None]) & np.isfinite(smooth)).all(axis=(0, 1, 2))
    smooth[..., ~is_usable] = rough[..., ~is_usable] = np.nan

    # Second differences along both y and x hold little but noise, whose variance they multiply by 36.
    noise = np.diff(np.diff(rough, 2, axis=1), 2, axis=2) * np.float32(_noise_gain(weights, step) / 6)
    return np.array(
        [
            [np.einsum("yxn,yxn->n", both[a], both[b]) for a, b in ((0, 0), (0, 1), (1, 1))]
            for both in (_laplacian(smooth), noise)
        ]
    )


def _laplacian(patches: np.ndarray, down: int = 1, across: int = 1) -> np.ndarray:
    """Of (channel, y, x, ...) patches, less their rims."""
    rows, columns = patches[:, down:-down], patches[:, :, across:-across]
    along_y = columns[:, 2 * down :] + columns[:, : -2 * down]
    return along_y + rows[:, :, 2 * across :] + rows[:, :, : -2 * across] - 4 * columns[:, down:-down]


def _noise_gain(weights: Sequence[np.ndarray], step: np.ndarray) -> float:
    """Return the standard deviation that white noise of 1 keeps through the smoothing and the Laplacian."""
    spot = np.pad(np.outer(weights[1], weights[2]), 2 * step.max())
    return float(np.linalg.norm(_laplacian(spot[None], step[1], step[2])) * np.linalg.norm(weights[0]))


def estimate_leak(
    at_puncta: np.ndarray, at_decoys: np.ndarray, heights: np.ndarray, tiles: np.ndarray
) -> Leak:
    """Estimate the leak from `patch_products` at the source's puncta, of these `heights`, and at decoys.

    It maximizes the puncta's sum of 1 / misfit, where the misfit is the energy of target − share × source.
    That sum is a kernel density of the puncta's slopes, with a Cauchy kernel as wide as each one's error.
    `tiles` numbers the part of the study that each punctum comes from.
    """
    products = at_puncta[0].copy()
    products[2] += _CLOSEST_FIT**2 * np.median(products[0])

    def density(share: float) -> float:
        return float(np.sum(1 / _misfit(products, share)))

    share, error = _climb(products, np.ones((len(heights), 1)), max(_SHARES, key=density))

    # A partner of a height that has nothing to do with the source's gives a slope that falls as 1 / height.
    terms = np.column_stack([np.ones(len(heights)), np.median(heights) / heights])
    proportional, its_error = _climb(products, terms, share)
    doubt = min(2 * its_error, share / 4) + _SLOPE_ERROR  # A fit that tells nothing must not pass.
    is_proportional = proportional + doubt >= _LEAST_PROPORTION * share

    # Leaked light brings shot noise of its own, so the noise is taken off before the two are compared.
    left, elsewhere = (_misfit(each[0] - each[1], share) for each in (at_puncta, at_decoys))
    lone = np.mean(left <= np.quantile(elsewhere, _QUIET_SHARE)) / _QUIET_SHARE
    is_like_partners = share > _PARTNERS_SHARE and density(share / 2) > _PARTNERS_BREADTH * density(share)
    least_lone = _MANY_LONE if is_like_partners else _FEW_LONE

    gains = np.bincount(tiles, 1 / _misfit(products, share) - 1 / _misfit(products, 0))
    is_shared = np.mean(gains[tiles] > 0) >= _LEAST_SHARED
    return Leak(share, error, bool(is_proportional and lone >= least_lone and is_shared))


def _misfit(products: np.ndarray, share: float | np.ndarray) -> np.ndarray:
    source, both, target = products
    return target - 2 * share * both + share**2 * source


def _climb(products: np.ndarray, terms: np.ndarray, start: float) -> tuple[float, float]:
    """Climb to the nearest mode by reweighted least squares, with each punctum's share linear in its `terms`.

    Returns the first coefficient, and its standard error by the sandwich formula.
    """
    source, both, _ = products
    coefficients = start * np.eye(terms.shape[1])[0]
    for _ in range(_STEPS):
        weights = _misfit(products, terms @ coefficients) ** -2
        coefficients = np.linalg.pinv((terms.T * (weights * source)) @ terms) @ terms.T @ (weights * both)
    shares = terms @ coefficients
    misfit, pull = _misfit(products, shares), both - shares * source
    curvature = (terms.T * ((source - 4 * pull**2 / misfit) / misfit**2)) @ terms
    influence = np.linalg.pinv(curvature)[0] @ terms.T * pull / misfit**2
    return float(coefficients[0]), float(np.linalg.norm(influence))
