"""How high a punctum must be: one threshold for each channel, shared by all the images of a study.

A threshold is a share of the height of the channel's bright puncta. It is raised to the noise floor, and to
clear any negative controls, unless the user gives it outright.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from brainscale.conventions import name_key
from brainscale.errors import BrainscaleError, listing
from brainscale.schema import declare
from brainscale.store import Checkpoints
from brainscale.synapses.detection.channel_levels import ChannelLevels, estimate_levels
from brainscale.synapses.detection.detector import ChannelRoles
from brainscale.synapses.images import StudyImage, channels_of
from brainscale.synapses.options.detection import (
    COARSE_PIXEL_NM,
    SMOOTHING_NM,
    THRESHOLD_TENTHS,
    SearchOptions,
)
from brainscale.synapses.variables import THRESHOLDS

# The presynaptic signal beside a punctum may be the flank of a bouton, so it needs only this share of the
# usual threshold.
PARTNER_SHARE = 0.8
# The most puncta that negative controls may keep, as a share of the images' density.
CONTROL_SHARE = 0.01

# A model never lowers the threshold below this many tenths of a bright punctum.
_LEAST_TENTHS = 1.0
# Unless a channel's bright puncta are more than this many times its noise floor, most are under the floor.
_LEAST_CONTRAST = 1.85
# Nor can it be counted if the floor hides over this many puncta for each that it leaves. Real images with
# noise added had by then lost a third of their synapses, which need both of their sides.
_MOST_LOST = 0.2
# That is judged from the puncta between the floor and this many times it.
_NEAR_FLOOR = 1.25
# Until bright puncta are this many times the floor, noise hides faint ones, and a wider smoothing is tried.
_CLEAR_CONTRAST = 3
# Those smoothings, up to the width of a large punctum.
_WIDER_SMOOTHINGS_NM = (110, 150, 200)
# Added to each number of puncta, so that a handful cannot decide the smoothing.
_FEW_PUNCTA = 20

_Options = TypeVar("_Options", bound=SearchOptions)


@dataclass
class Thresholds:
    """Each channel's threshold in `values`, and in `origins` what set it. A channel not in use has NaN."""

    channels: tuple[str, ...]
    levels: ChannelLevels
    tenths: float
    """The threshold that was asked for, in tenths of a bright punctum."""
    values: np.ndarray
    origins: np.ndarray
    is_coarse: bool
    """Whether pixels are so wide that puncta are as sharp as noise, and raise its floor where they crowd."""

    @classmethod
    def of(
        cls, volume: xr.DataArray, levels: ChannelLevels, roles: ChannelRoles, tenths: float
    ) -> "Thresholds":
        """Set each channel in use to `tenths` of its bright puncta, or to its noise floor if that is
        higher.
        """
        values, origins = np.full(len(volume), np.nan), np.full(len(volume), "", object)
        is_coarse = max(volume.attrs["voxel_nm"][1:]) >= COARSE_PIXEL_NM
        chosen = cls(channels_of(volume), levels, tenths, values, origins, is_coarse)
        for channel in roles.used:
            is_partner = channel in roles.pre and channel not in roles.searched
            share = tenths / 10 * (PARTNER_SHARE if is_partner else 1)
            chosen.set_rounded(channel, share * levels.bright[channel], f"{share:.3g} of a bright punctum")
            chosen.raise_to(channel, levels.floor[channel], "the noise floor")
        return chosen

    def set_rounded(self, channel: int, value: float, origin: str) -> None:
        # Four digits, so that the value printed in a table or a paper gives the same counts again.
        self.values[channel], self.origins[channel] = float(f"{value:.4g}"), origin

    def set_given(self, channel: int, value: float) -> None:
        self.values[channel], self.origins[channel] = value, "given"

    def raise_to(self, channel: int, value: float, origin: str) -> None:
        if value > self.values[channel]:
            self.set_rounded(channel, value, origin)

    def raise_over_controls(self, controls: ChannelLevels) -> None:
        """Raise each threshold until the negative controls have a hundredth of the images' puncta."""
        for channel in np.flatnonzero(np.isfinite(self.values)).tolist():
            passing = (self.levels.heights[channel] > self.values[channel]).sum()
            density = passing / max(self.levels.tissue, 1e-30)
            allowed = int(CONTROL_SHARE * density * controls.tissue)
            heights = np.sort(controls.heights[channel])[::-1]
            if len(heights) > allowed:  # The extra thousandth outlasts the rounding.
                self.raise_to(channel, 1.001 * heights[allowed], "the negative controls")

    def use_given(self, given: Mapping[str, float]) -> None:
        """Replace every threshold in use with the one given for its channel's name."""
        keys = {name_key(name): value for name, value in given.items()}
        used = np.flatnonzero(np.isfinite(self.values)).tolist()
        if missing := [self.channels[c] for c in used if name_key(self.channels[c]) not in keys]:
            raise BrainscaleError(
                f"--thresholds has none for {listing(missing)}: it names {listing(given)}. Add a row for "
                f"each."
            )
        for channel in used:
            self.set_given(channel, keys[name_key(self.channels[channel])])

    def notes(self) -> list[str]:
        """Return a note for each channel whose threshold is within its noise, or that is mostly noise."""
        notes = []
        for channel in np.flatnonzero(np.isfinite(self.values)).tolist():
            name, value, floor = self.channels[channel], self.values[channel], self.levels.floor[channel]
            if value < 0.999 * floor:  # A threshold at the floor may have been rounded down.
                notes.append(
                    f"The threshold of {name}, {value:g}, is under what its noise reaches, {floor:.3g}: "
                    "noise is counted."
                )
            if self.is_hidden[channel]:
                notes.append(self._hidden_note(channel))
        return notes

    def _hidden_note(self, channel: int) -> str:
        name, finer = (
            self.channels[channel],
            f"Use pixels under {COARSE_PIXEL_NM} nm. " if self.is_coarse else "",
        )
        remedy = f"so these images cannot be counted. {finer}Stain more strongly, or collect more light."
        if self.is_faint[channel]:
            return f"Little or nothing in {name} stands out from its noise, {remedy}"
        tenths = int(10 * self.levels.floor[channel] / self.levels.bright[channel]) + 1
        return (
            f"Noise hides too many puncta of {name}, {remedy} To count the brighter ones alone, give "
            f"--threshold {tenths}."
        )

    @property
    def is_faint(self) -> np.ndarray:
        """By channel: whether it is in use, and even its bright puncta are near the noise."""
        is_low = self.levels.bright <= _LEAST_CONTRAST * self.levels.floor
        # An empty mask leaves no puncta either, but noise is not to blame.
        return np.isfinite(self.values) & is_low & (self.levels.tissue > 0)

    @property
    def is_hidden(self) -> np.ndarray:
        """By channel: whether it is in use, and noise hides too many of the puncta that were asked for."""
        levels = self.levels
        wanted = max(self.tenths, THRESHOLD_TENTHS) / 10 * levels.bright
        lost = np.array(list(map(_lost_under, levels.heights, levels.floor, wanted)))
        # A threshold above the floor asks for nothing under it. One at the floor may have been rounded up.
        return (self.values <= 1.001 * levels.floor) & (self.is_faint | (lost > _MOST_LOST))

    def variables(self) -> dict[str, Any]:
        return declare(
            THRESHOLDS,
            threshold=self.values,
            threshold_origin=self.origins,
            noise_floor=self.levels.floor,
            bright_punctum=self.levels.bright,
            is_hidden=self.is_hidden,
        )


def _lost_under(heights: np.ndarray, floor: float, wanted: float) -> float:
    """Estimate the puncta between the `wanted` height and the noise `floor`, for each that is above it.

    The histogram of the logarithms of the `heights` is taken to go on under the floor as it ends above it.
    So puncta of even brightness can be counted nearer to the noise than those that fade into it.
    """
    seen = heights[heights > floor]
    if not (len(seen) and 0 < wanted < floor):
        return 0.0
    return float(np.mean(seen < _NEAR_FLOOR * floor) * np.log(floor / wanted) / np.log(_NEAR_FLOOR))


def match_smoothing(
    images: Sequence[StudyImage],
    roles: ChannelRoles,
    options: _Options,
    checkpoints: Checkpoints,
    name: str = "levels",
) -> tuple[_Options, ChannelLevels]:
    """Return the options with their smoothing settled, and the channels' levels at that smoothing.

    Clean images are smoothed little, which keeps close puncta apart. Where noise hides puncta, the
    smoothing is widened for as long as that raises their number times their squared contrast. It then ends
    near their own width, as a matched filter does. `name` is that of the checkpoints.
    """
    if options.smoothing_nm:
        return options, estimate_levels(images, options, checkpoints, name)
    best, most = None, 0.0
    for smoothing_nm in (SMOOTHING_NM, *_WIDER_SMOOTHINGS_NM):
        tried = options.model_copy(update={"smoothing_nm": float(smoothing_nm)})
        levels = estimate_levels(images, tried, checkpoints, f"{name}-{smoothing_nm}")
        used = Thresholds.of(images[0].volume, levels, roles, options.threshold or THRESHOLD_TENTHS)
        counts = [np.count_nonzero(levels.heights[c] > used.values[c]) + _FEW_PUNCTA for c in roles.used]
        contrasts = (levels.bright / np.maximum(levels.floor, 1e-30))[roles.used].clip(1, _CLEAR_CONTRAST)
        score = float(np.prod(counts * contrasts**2))
        if score > most:
            best, most = (tried, levels), score
        elif not used.is_faint.any():
            break
        if (contrasts == _CLEAR_CONTRAST).all():
            break
    assert best is not None
    return best


def tenths_for_model(levels: ChannelLevels, searched: Sequence[int], dim_peaks: Sequence[float]) -> float:
    """Return a threshold, in tenths of a bright punctum, low enough for a model's dim synapses.

    That is safe because a model that knows non-synapses can reject the false candidates that it lets in.
    """
    channels = list(searched)
    dim = 10 * (dim_peaks - levels.background[channels]) / np.maximum(levels.bright[channels], 1e-30)
    return round(float(np.clip(dim.min(), _LEAST_TENTHS, THRESHOLD_TENTHS)), 2)
