"""Two levels of a channel: what noise can reach, and how high its bright puncta are."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# Noise is measured in square patches of this many pixels, so that it can vary across an image.
_PATCH = 16
# The most patches that are sampled from one image.
_MOST_PATCHES = 512
# Up to this many of them tell how far pixels share their noise.
_FEW_PATCHES = 200
# From this width of pixel, puncta are sharp enough to show in second differences, so fourth ones are taken.
_WIDE_PIXEL_NM = 150
# Gaussian noise passes this many standard deviations in about one voxel of a billion.
_NOISE_SIGMAS = 6
# In dark images, this many photons can fall on one voxel by chance.
_STRAY_PHOTONS = 3
# In the quietest quarter of the patches, the median spread is a share of the true one: the first for white
# noise, and the second for what shared noise adds, which varies more between patches.
_QUIET_WHITE, _QUIET_SHARED = 0.85, 0.75
# The median size of the skewness in quiet patches: noise stays under the first, and puncta pass the second.
_SKEW_OF_NOISE, _SKEW_OF_PUNCTA = 0.4, 0.6
# A bright punctum is this quantile of the heights.
_BRIGHT_QUANTILE = 0.8
# Puncta under this share of a bright one are left out of that quantile, however many they are.
LEAST_SHARE = 0.3


def noise_reach(
    image: np.ndarray,
    smoothed: np.ndarray,
    imaged: np.ndarray | None,
    weights: list[np.ndarray],
    pixel_nm: float,
) -> np.ndarray:
    """Return, for patches across a (z, y, x) image, the height that its noise stays under once `smoothed`.

    The noise is estimated from second differences along both y and x (Immerkær 1996), in which smooth puncta
    leave little, or from fourth ones where pixels are wide. It is raised where neighbouring pixels share it.
    Patches with a voxel that is not `imaged` are skipped. `weights` are the smoothing's along each axis.
    """
    sides = np.minimum(image.shape[1:], max(_PATCH, len(weights[2])))
    order = 4 if pixel_nm >= _WIDE_PIXEL_NM and sides.min() > 4 else 2
    if sides.min() < 3:
        return np.empty(0)
    grid = (len(image), *(image.shape[1:] // sides))
    # Steps of the golden ratio spread over the grid without falling into line with it.
    total = int(np.prod(grid))
    picks = np.unique((np.arange(_MOST_PATCHES) * 0.6180339887 % 1 * total).astype(int))
    z, row, column = np.unravel_index(picks, grid)

    def patches_of(values: np.ndarray) -> np.ndarray:
        return sliding_window_view(values, tuple(sides), (1, 2))[z, row * sides[0], column * sides[1]]

    is_whole = slice(None) if imaged is None else patches_of(imaged).all(axis=(1, 2))
    patches = patches_of(image)[is_whole]
    # With the patches along the last axis, NumPy's inner loops are long.
    patches = np.ascontiguousarray(patches.transpose(1, 2, 0), np.float32)
    rough = np.diff(np.diff(patches, order, axis=0), order, axis=1) / math.comb(2 * order, order)
    sigma = np.sqrt(np.square(rough, dtype=float).mean(axis=(0, 1)))
    # Where a voxel holds few photons, noise has a long tail, and a photon is the smallest step in brightness.
    gaps = np.diff(np.unique(patches))
    photon = float(gaps.min()) if len(gaps) > 1 else 0
    damping = np.prod([np.linalg.norm(axis) for axis in weights], dtype=float)
    centre = np.prod([axis.max() for axis in weights], dtype=float)
    rounding = 1e-5 * np.abs(patches).max(axis=(0, 1))
    spread = damping * sigma
    step = 1 + len(spread) // _FEW_PATCHES
    spread *= _correlation_factor(patches_of(smoothed)[is_whole][::step], spread[::step])
    return _NOISE_SIGMAS * spread + _STRAY_PHOTONS * centre * photon + rounding


def white_noise_reach(
    images: np.ndarray, points: np.ndarray, weights: list[np.ndarray], pixel_nm: float
) -> np.ndarray:
    """Return (channel, point): values whose mean is the height that white noise stays under once smoothed.

    This is the estimate of `noise_reach` at (n, 3) voxels alone, and so is quick enough for every image.
    Points too near a side of the (channel, z, y, x) `images` are left out.
    """
    order, (height, width) = 4 if pixel_nm >= _WIDE_PIXEL_NM else 2, images.shape[2:]
    z, y, x = points.T
    firsts = ((z * height + y) * width + x)[(y < height - order) & (x < width - order)]
    line = np.array([(-1) ** n * math.comb(order, n) for n in range(order + 1)])
    steps = np.add.outer(width * np.arange(order + 1), np.arange(order + 1)).reshape(-1, 1)
    damping = math.prod(math.sqrt(axis @ axis) for axis in weights)
    scale = _NOISE_SIGMAS * damping * math.sqrt(math.pi / 2) / math.comb(2 * order, order)
    patches = images.reshape(len(images), -1).take(firsts + steps, axis=1).astype(np.float32)
    return np.abs((scale * np.outer(line, line)).astype(np.float32).ravel() @ patches)


def _correlation_factor(smoothed: np.ndarray, white: np.ndarray) -> float:
    """Return how many times more noise outlasts the smoothing than would if pixels were independent.

    Resampling, denoising and deconvolution spread noise over neighbouring pixels, which hides it from second
    differences. So the spread of the `smoothed` (patch, y, x) is measured directly, in the quarter of the
    patches where it is least above `white`. In dense tissue even those hold puncta. That shows as skewness,
    since puncta are only ever bright while noise goes both ways, and the factor then falls back to 1.
    """
    detail = smoothed[white > 0].astype(float)
    if len(detail) < 4:
        return 1.0
    detail -= detail.mean(axis=(1, 2), keepdims=True)
    for ramp in np.indices(detail.shape[1:], float):  # A slope of the background is no noise.
        ramp -= ramp.mean()
        detail -= ramp * np.tensordot(detail, ramp / np.square(ramp).sum())[:, None, None]
    spread = np.sqrt(np.square(detail).mean(axis=(1, 2)))
    factors = spread / white[white > 0]
    quiet = np.argsort(factors)[: len(factors) // 4]
    skewness = (np.square(detail[quiet]) * detail[quiet]).mean(axis=(1, 2)) / np.maximum(
        spread[quiet] ** 3, 1e-300
    )
    trust = np.interp(np.median(np.abs(skewness)), (_SKEW_OF_NOISE, _SKEW_OF_PUNCTA), (1, 0))
    return float((1 + max(np.median(factors[quiet]) - _QUIET_WHITE, 0) / _QUIET_SHARED) ** trust)


def bright_height(heights: np.ndarray, floor: float) -> float:
    """Return the height of a bright punctum, which neither their number nor a few outliers change.

    It is the 80th percentile of the puncta that pass both the floor and three tenths of the answer itself,
    and so is found by iterating to a fixed point. It is 0 if no punctum passes the floor.
    """
    heights, bright = np.sort(heights[heights > floor]), 0.0
    while len(heights):
        passing = heights[np.searchsorted(heights, LEAST_SHARE * bright) :]
        percentile = float(passing[int(_BRIGHT_QUANTILE * (len(passing) - 1))])
        if percentile <= bright:
            break
        bright = percentile
    return bright


def relative_brightness(heights: np.ndarray, bright: float, floor: float) -> float:
    """Return how many times as bright one image's puncta are as a study's; NaN if it has none.

    `bright` and `floor` are the study's. The image's `heights` are cut off at the same share of its own
    bright punctum as the study's were of theirs, so a change of gain changes the answer in proportion.
    """
    if not (len(heights) and bright):
        return np.nan
    heights, least_share = np.sort(heights), max(LEAST_SHARE, floor / bright)
    level, seen = min(bright, float(heights[-1])), set()
    while level not in seen:
        seen.add(level)
        passing = heights[np.searchsorted(heights, least_share * level) :]
        level = float(passing[int(_BRIGHT_QUANTILE * (len(passing) - 1))])
    return level / bright
