"""Causes of a difference that thresholds cannot undo, such as focus, bleed-through and crowding.

Each is measured in every image. Each then gives a `Rival` to a true change in synapses, which is the most
that its own change could do to every measure.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from brainscale.synapses.counting.measures import (
    INTENSITIES,
    SIZES,
    TYPE_RATIO,
    MeasureKey,
    StudyMeasures,
    compared_measures,
    split_variables,
    stand_in_measures,
)
from brainscale.synapses.counting.synapse_types import ALL, SynapseType
from brainscale.synapses.counting.verdicts import Rival
from brainscale.synapses.detection.candidates import ImageCandidates
from brainscale.synapses.detection.densities import per_tissue
from brainscale.synapses.detection.detector import ChannelRoles
from brainscale.synapses.detection.geometry import gaussian_width
from brainscale.synapses.images import voxel_measure
from brainscale.synapses.options.detection import MAX_SHIFT_NM

# Puncta over this share of their image's own bright one are measured, if there are at least this many.
_BRIGHT_SHARE, _LEAST_PUNCTA = 0.5, 5
# In blurred copies of real images, densities fell as up to the 4.2nd power of the width, even with own
# thresholds.
_FOCUS_POWER = 5
# A size grows as the square of the width, or in a stack as its cube, and blur is greatest along z.
_SIZE_POWER = 4
# Bleed-through of a share a of a bright punctum made pairs of up to 1.3 a of the lone puncta, in real tissue
# and in simulation.
_PAIRED_BY_LEAK = 1.5
# True partners give up to this estimate. Beyond it there is a leak, and the estimate may be far too low: in
# real images, interpolating one channel hid nearly two thirds of the detail that had leaked into it.
_SHARED_BY_PARTNERS, _HIDDEN_BY_BLUR = 0.05, 2
# True partners share a little detail too, so a true loss lowers the estimate of bleed-through. In real images
# that could account for up to half of the loss, and a real leak for all of its gain or more.
_LEAST_PART_OF_LEAK = 0.75
# With channels d apart, a count falls as exp(−(d / w)²). In real images, w was 2.5 to 2.9 times the reach.
_ALIGNMENT_REACHES = 2.5
# Noise that reaches r times the threshold lifts faint puncta over it. In real images with noise added, that
# multiplied the count by up to exp(0.24 r²).
_LIFTED_BY_NOISE = 0.3
# In real images sampled more coarsely, densities changed as up to the 0.17th power of the pixel's area, and
# sizes as its root, apart from what the blur of binning did.
_PIXEL_POWER, _PIXEL_SIZE_POWER = 0.25, 1


def image_optics(
    found: ImageCandidates, roles: ChannelRoles, study_bright: np.ndarray, brightness: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the width of an image's puncta and its bleed-through, by channel; NaN without enough puncta.

    The width is the σ of a Gaussian that loses as much of its height by its flank as the median punctum does.
    Bleed-through is the share of the other side's fine detail that a channel has at the median punctum, in
    units of its own bright punctum. It shows at every punctum, and a true partner adds a little at some.
    """
    widths, leaks = np.full((2, len(study_bright)), np.nan)
    for source in roles.used:
        heights, contrasts = found.puncta_heights[source], found.puncta_contrasts[source]
        is_bright = (heights > _BRIGHT_SHARE * brightness[source] * study_bright[source]) & (contrasts > 0)
        if len(heights := heights[is_bright]) >= _LEAST_PUNCTA:
            widths[source] = gaussian_width(_median(contrasts[is_bright] / heights), found.flank_nm)
        for target, (shared, own) in zip(roles.opposite(source), found.puncta_detail[source], strict=True):
            has_detail = (own > 0) & np.isfinite(shared)
            if study_bright[target] and np.count_nonzero(has_detail) >= _LEAST_PUNCTA:
                share = _weighted_median(shared[has_detail] / own[has_detail], own[has_detail])
                leak = share * study_bright[source] / study_bright[target]
                leaks[target] = leak if np.isnan(leaks[target]) else leaks[target] + leak
    return widths, leaks


def _median(values: np.ndarray) -> float:
    """A tenth of the time of `np.median`, which counts with thousands of images."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def _weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(values)
    sums = np.cumsum(weights[order], dtype=float)
    return float(values[order[sums.searchsorted(sums[-1] / 2)]])


def focus_rival(keys: Sequence[MeasureKey], types: Sequence[SynapseType], result: xr.Dataset) -> Rival:
    """Blur lowers a number of synapses, widens both sides' puncta, and may tip the ratio of types either way.

    Blur adds the same to the squared widths of both sides. So a side's size stands in as it would be if its
    own had changed as the other side's has, which a true change need not do.
    """
    sides = _sides(types)
    squares, tissue, measures = result["punctum_width"].values ** 2, result["inner_tissue"].values, {}
    for key in keys:
        pre, post = (squares[:, list(channels)].mean(axis=1) for channels in sides[key.type])
        if key.measure in SIZES:
            own, other = (post, pre) if key.measure == "size" else (pre, post)
            blurred = _shifted(_mean(own, tissue), other, tissue)
            measures[key] = (blurred / 1e4) ** (_SIZE_POWER / 2), tissue
        elif key.measure not in INTENSITIES:
            measures[key] = (pre * post / 1e8) ** (-_FOCUS_POWER / 4), tissue
    return Rival(measures, either_way=(TYPE_RATIO,), must_differ=True)


def alignment_rival(
    keys: Sequence[MeasureKey],
    types: Sequence[SynapseType],
    result: xr.Dataset,
    offsets: np.ndarray,
    reach_nm: float,
) -> Rival:
    """A shift that is too small to undo puts some partners out of reach, and the rest are the larger ones.

    `offsets` are the result's, and for an image without one, what its condition's images show together.
    """
    sides, tissue = _sides(types), result["inner_tissue"].values
    # A match that is further off leaves no pairs at all, as a total loss does. The findings name both.
    kept = np.exp(
        -np.square(np.where(offsets < MAX_SHIFT_NM, offsets, np.nan) / (_ALIGNMENT_REACHES * reach_nm))
    )
    measures = {key: (np.fmin.reduce(kept[:, list(sides[key.type][0])], axis=1), tissue) for key in keys}
    return Rival(measures, (TYPE_RATIO, *SIZES), must_differ=True)


def noise_rival(keys: Sequence[MeasureKey], types: Sequence[SynapseType], result: xr.Dataset) -> Rival:
    """Noise lifts faint puncta over the threshold, which raises a number and may change any size."""
    shares = result["noise"].values / np.maximum(result["threshold"].values, 1e-30)
    sides, tissue, measures = _sides(types), result["inner_tissue"].values, {}
    for key in keys:
        squares = np.square(shares[:, [*sides[key.type][0], *sides[key.type][1]]]).mean(axis=1)
        measures[key] = np.exp(np.minimum(_LIFTED_BY_NOISE * squares, 50)), tissue
    return Rival(measures, (TYPE_RATIO, *SIZES), must_differ=True)


def pixel_rival(keys: Sequence[MeasureKey], result: xr.Dataset) -> Rival:
    """Wider voxels merge some puncta and sharpen others, so they may change any measure either way."""
    voxels = np.array(list(map(voxel_measure, result["image_voxel_nm"].values)))
    tissue = result["inner_tissue"].values
    measures = {
        key: (voxels ** (_PIXEL_SIZE_POWER if key.measure in SIZES else _PIXEL_POWER), tissue) for key in keys
    }
    return Rival(measures, tuple({key.measure for key in keys}))


def _sides(types: Sequence[SynapseType]) -> dict[str, tuple[tuple[int, ...], tuple[int, ...]]]:
    """Return the presynaptic and postsynaptic channels of each type, and of all together."""
    sides = {kind.name: (kind.pre, kind.post) for kind in types}
    sides.setdefault(ALL, (sum((kind.pre for kind in types), ()), sum((kind.post for kind in types), ())))
    return sides


def bleed_through_rival(
    own: Mapping[str, np.ndarray],
    types: Sequence[SynapseType],
    result: xr.Dataset,
    animals: np.ndarray | None,
) -> Rival:
    """Bleed-through makes pairs of lone puncta, which raises a density and may change a size either way.

    The stand-in is the study's mean density, plus the most that an image's bleed-through adds beyond the mean
    image's. Shared detail does not tell which channel leaks, so the direction that could do more is taken.
    `own` is the split by type and region, with each image's own thresholds.
    """
    tissue, leaks = own["inner_tissue"][:, None], result["bleed_through"].values
    leaks = leaks + _HIDDEN_BY_BLUR * np.maximum(leaks - _SHARED_BY_PARTNERS, 0)
    directions = []
    for source, target in (("pre", "post"), ("post", "pre")):
        puncta = np.nan_to_num(per_tissue(own[source], own["tissue"][:, None]))
        # Bleed-through itself uses lone puncta up, so their density is that of the images with the most.
        lone = np.quantile(puncta - np.nan_to_num(own["density"]), 0.9, axis=0)
        leak = np.column_stack([leaks[:, list(getattr(kind, target))].sum(axis=1) for kind in types])
        excess = leak[..., None] - _mean(leak[..., None], tissue)
        directions.append(_PAIRED_BY_LEAK * np.clip(lone, 0, puncta) * excess)
    first, second = (np.nan_to_num(_mean(np.square(each), tissue)) for each in directions)
    made = np.where(first >= second, *directions)
    stand_in = _shifted(_mean(own["density"], tissue).clip(0), made, tissue)
    measures = stand_in_measures(stand_in, own, result, animals)
    measures |= _as_sizes(measures)
    return Rival(measures, SIZES, must_differ=True, least_part=_LEAST_PART_OF_LEAK)


def crowding_rival(
    uncovered: np.ndarray, own: Mapping[str, np.ndarray], result: xr.Dataset, animals: np.ndarray | None
) -> Rival:
    """Other presynaptic signal raises the background around a true partner, and can hide it.

    At worst it hides all in the tissue that it covers, so a number changes as the share `uncovered` does.
    Sizes are means over all pairs, so they may change either way as the share of false pairs does.
    """
    false_shares = np.nan_to_num(own["false_share"], nan=1)
    sizes = _as_sizes(stand_in_measures(np.exp(false_shares), own, result, animals))
    filled = (*_with_blanks_filled(split_variables(result)), *_with_blanks_filled(own))
    cases = [compared_measures(split, result, animals) for split in filled]
    return Rival(stand_in_measures(uncovered, own, result, animals) | sizes, SIZES, cases=cases)


def _with_blanks_filled(split: Mapping[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
    """Return a split by type and region with its blank counts as low, and as high, as any in the study.

    Images are blank for being crowded, and those may be the ones with the most synapses. Leaving them out
    could then make a difference where there is none. The list is empty if no count is blank.
    """
    is_blank = np.isnan(split["true_synapses"]) & np.isfinite(split["pair_density"])
    if not is_blank.any():
        return []
    filled = []
    for extreme in (np.fmin, np.fmax):
        density = np.minimum(extreme.reduce(split["density"], axis=0), split["pair_density"])
        values = {"density": density, "true_synapses": density * split["tissue"][:, None]}
        filled.append({**split, **{name: np.where(is_blank, values[name], split[name]) for name in values}})
    return filled


def _as_sizes(measures: StudyMeasures) -> StudyMeasures:
    """Return each density's stand-in as that of the sizes of its type and region."""
    densities = {key: values for key, values in measures.items() if key.measure == "density"}
    return {key._replace(measure=size): values for key, values in densities.items() for size in SIZES}


def _shifted(mean: np.ndarray, changes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return values that have this `mean`, and differ between images as `changes` do, but stay above zero."""
    return np.maximum(mean + changes - _mean(changes, weights), 0.01 * mean)


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean over the images that have a value."""
    return per_tissue(np.nansum(values * weights, axis=0), (weights * np.isfinite(values)).sum(axis=0))
