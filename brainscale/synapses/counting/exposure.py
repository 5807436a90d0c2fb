"""Each image's own brightness, and the thresholds that would undo it.

With shared thresholds, a brighter image has more synapses. With thresholds in proportion to each image's own
bright puncta it has not, but a true change that also brightens the puncta is then understated. So the shared
thresholds give the counts, and the images' own are a check on every difference.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from brainscale.errors import BrainscaleError, listing
from brainscale.synapses.detection.candidates import ImageCandidates
from brainscale.synapses.detection.channel_levels import ChannelLevels
from brainscale.synapses.detection.detector import SIGNAL_STEPS, LeastStrength
from brainscale.synapses.detection.kernels.levels import LEAST_SHARE, relative_brightness
from brainscale.synapses.images import StudyImage

LEAST_LEVEL = 0.5
"""Candidates are kept down to this share of the shared thresholds, so that a dim image's own can be lower."""

# All but this share of the images get thresholds in full proportion, however dim they are.
_DIMMEST_SHARE = 0.1
# In an image with less than this share of the study's brightness, few puncta are even candidates.
_LEAST_BRIGHTNESS = 0.2
# The bright punctum is the 80th percentile, so it still follows the gain while this share is saturated.
_HARMLESS_SATURATION = 0.1
# The greatest values of the usual bit depths below 16.
_CEILINGS = [2**bits - 1 for bits in (8, 10, 12, 14)]
# Two bits make a factor of 4. Images that are dimmer than the rest by nearly that have another bit depth.
_DEPTH_FACTOR = 3.5
# Noise that reaches this many times the threshold passes it at 4.8 standard deviations, as a few peaks do in
# every image. Beyond that, their number soon swamps the puncta.
_MOST_NOISE = 1.25


def image_brightness(found: Sequence[ImageCandidates], levels: ChannelLevels) -> np.ndarray:
    """Return (image, channel): its bright puncta over the study's. NaN without puncta, or if not in use."""
    brightness = np.full((len(found), len(levels.bright)), np.nan)
    for row, each in zip(brightness, found, strict=True):
        for channel, heights in each.puncta_heights.items():
            row[channel] = relative_brightness(heights, levels.bright[channel], levels.floor[channel])
    return brightness


def least_strength(levels: ChannelLevels) -> LeastStrength:
    """Return how faint the candidates may be that `own_levels` could count."""
    return LeastStrength(LEAST_LEVEL, partial(_least_own_level, levels))


def _least_own_level(levels: ChannelLevels, heights: Mapping[int, np.ndarray]) -> float:
    own = [relative_brightness(each, levels.bright[c], levels.floor[c]) for c, each in heights.items()]
    # A level is rounded to the steps in which signals are kept.
    return max(float(np.nanmin([*own, 1.0])) - 1 / SIGNAL_STEPS, LEAST_LEVEL)


def saturated_puncta(
    found: Sequence[ImageCandidates], levels: ChannelLevels, brightness: np.ndarray
) -> np.ndarray:
    """Return (image, channel): the share of saturated puncta among those that gave its `brightness`.

    A saturated punctum does not grow with the gain, so an image's own thresholds then undo only a part of
    it. Shares too small to do that harm are all raised to one value.
    """
    shares = np.zeros_like(brightness)
    least_heights = brightness * np.maximum(LEAST_SHARE * levels.bright, levels.floor)
    for row, each, least in zip(shares, found, least_heights, strict=True):
        for channel, heights in each.puncta_heights.items():
            passes = heights >= least[channel]
            saturated = np.count_nonzero(each.puncta_saturated[channel] & passes)
            row[channel] = saturated / np.maximum(np.count_nonzero(passes), 1)
    return np.maximum(shares, _HARMLESS_SATURATION)


def own_levels(brightness: np.ndarray) -> np.ndarray:
    """Return (image, channel): each image's own thresholds, as multiples of the shared ones.

    They are its brightness. Where dim images would need less than `LEAST_LEVEL`, all are raised alike.
    """
    levels = np.ones_like(brightness)
    for channel in np.flatnonzero(np.isfinite(brightness).any(axis=0)):
        is_known = np.isfinite(brightness[:, channel])
        known = brightness[is_known, channel]
        dim = np.quantile(known, _DIMMEST_SHARE, method="lower")
        levels[is_known, channel] = np.maximum(known / min(1, dim / LEAST_LEVEL), LEAST_LEVEL)
    return levels


def are_too_dim(brightness: np.ndarray) -> np.ndarray:
    """Return, by channel, whether many images are too dim for their own thresholds to undo it.

    Such an image may have lost its puncta, or only its light.
    """
    return np.mean(~(brightness >= _LEAST_BRIGHTNESS), axis=0) > _DIMMEST_SHARE


def are_too_noisy(noise: np.ndarray, thresholds: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """Return (image, channel): whether its own `noise` passes a threshold that clears the study's `floor`.

    The floor is that of most of the images, so a few that are far noisier would have their noise counted.
    """
    # A threshold at the floor may have been rounded down.
    return (noise > _MOST_NOISE * thresholds) & (thresholds >= 0.999 * floor)


def refuse_mixed_depths(images: Sequence[StudyImage], tops: np.ndarray, backgrounds: np.ndarray) -> None:
    """Refuse images that hold fewer bits than the others in the same type, as 12 bits beside 16.

    Their greatest value fits a smaller depth, and in every channel both it and the background are far below
    those of the other images. A loss of synapses leaves the background as it was. `tops` and `backgrounds`
    are (image, channel in use).
    """
    if images[0].volume.dtype.kind not in "ui":
        return
    depths = np.searchsorted(_CEILINGS, tops.max(axis=1))
    is_deep = depths == depths.max()
    is_dim = ~is_deep & (tops > 0).all(axis=1)
    for values in (tops, backgrounds):
        usual = np.median(values[is_deep], axis=0)
        # A background of under one grey level was subtracted, and tells nothing.
        is_dim &= ((values * _DEPTH_FACTOR <= usual) & (usual >= 1)).all(axis=1)
    if is_dim.any():
        names = [image.name for image, dim in zip(images, is_dim, strict=True) if dim]
        raise BrainscaleError(
            f"These images are far dimmer than the rest, background and all: {listing(names, 20)}. They "
            f"reach {tops[is_dim].max():,.0f} and the others {tops.max():,.0f}, as if saved with fewer bits, "
            "so no threshold suits both. Export all with one bit depth, or count them apart. Give negative "
            "controls as --controls."
        )
