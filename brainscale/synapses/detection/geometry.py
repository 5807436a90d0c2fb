"""The detector's lengths: as the options give them in nanometres, and as the kernels need them in voxels."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from brainscale.synapses.detection.kernels.neighbourhoods import decoy_steps, half_ring, steps_within
from brainscale.synapses.detection.kernels.smoothing import gaussian_weights
from brainscale.synapses.detection.kernels.tissue import PADDING_WIDTH
from brainscale.synapses.options.detection import (
    BACKGROUND_NM,
    DECOY_NM,
    PARTNER_BACKGROUND_NM,
    REACH_NM,
    SMOOTHING_NM,
)

# How far from its peak a punctum's outline may reach.
_OUTLINE_NM = 500
# The radius of the ring against which a punctum's contrast is taken. It lies on the flank of a usual one.
_CONTRAST_NM = 300
# A punctum that keeps less than this share of its height there is too small to measure.
_LEAST_FLANK = 0.01
# Fine detail is sampled at about this distance, which is that between the two sides of a synapse.
_DETAIL_NM = 110
# Two equal puncta are seen as one within this many times the measured σ of a smoothed one.
_MERGING_SIGMAS = 2.4
# A bright one hides a faint one further out, on its Gaussian flank. The square of the radius grows by this
# share of itself for each factor of e between their heights. Both numbers were fitted in simulation.
_MERGING_TAIL = 1.1
# The flank is followed down to this share of the height, near which the threshold usually lies.
_LEAST_HIDDEN = 0.2
# The most that the radius may come to along each axis. It keeps a punctum's own decoys off its flank.
_MOST_MERGING_NM = (1300, 680, 680)


@dataclass(frozen=True)
class DetectorLengths:
    """The detector's lengths in nanometres, and the voxel, whose depth is 0 in a flat image."""

    voxel_nm: tuple[float, ...]
    smoothing_nm: float
    separation_nm: float
    reach_nm: float
    has_decoys: bool = False
    punctum_nm: tuple[float, float] | None = None
    """The σ of a smoothed punctum along z and within a section, if it was measured."""
    shift_nm: tuple[float, ...] = (0, 0, 0)
    """The furthest that any channel is moved along each axis, to bring it into register."""


class DetectorGeometry:
    """The detector's lengths in voxels, and the neighbourhoods that follow from them.

    - `weights`: the smoothing along each axis. `centre_weight` is what it gives a pixel itself in a section.
    - `separation`: of two maxima within this radius, only the higher is kept.
    - `ring` and `beside`: the steps to where the background is measured, and where a partner is looked for.
    - `reach`: the radius of `beside`. `decoys`: the steps to where chance pairing is measured.
    - `merging`: the steps from a punctum to where a fainter one would have been taken for a part of it,
      and the share of its height that would have been needed there.
    - `flank`: the steps to the ring against which a punctum's width is measured, `flank_nm` out.
    - `above`: the step along z against which its depth is measured, of `above_nm`.
    - `detail`: the step between the voxels whose fine detail tells of bleed-through.
    - `outline`: how far an outline may reach along each axis.
    - `climb`: the most sections by which smoothing along z can move a peak.
    - `guard`: the width of the rim that densities leave out.
    """

    def __init__(self, lengths: DetectorLengths) -> None:
        voxel = np.array(lengths.voxel_nm)
        per_nm = np.divide(1, voxel, out=np.zeros(3), where=voxel > 0)
        adjacent = (voxel > 0).astype(int)
        self.weights = [gaussian_weights(sigma) for sigma in lengths.smoothing_nm * per_nm]
        self.centre_weight = float(self.weights[1].max() * self.weights[2].max())
        self.separation = np.maximum(lengths.separation_nm * per_nm, 1)
        self.ring = half_ring(BACKGROUND_NM * per_nm)
        self.partner_ring = half_ring(PARTNER_BACKGROUND_NM * per_nm)
        self.reach = np.maximum(lengths.reach_nm * per_nm, adjacent)
        self.beside = steps_within(self.reach)
        # A longer reach moves the decoys out, so that they stay clear of the punctum's own partner.
        clearance_nm = 2 * max(lengths.reach_nm - REACH_NM, 0)
        self.decoys = decoy_steps(*((nm + clearance_nm) * per_nm for nm in DECOY_NM))
        axial, lateral = lengths.punctum_nm or [np.hypot(SMOOTHING_NM, lengths.smoothing_nm)] * 2
        merging_nm = np.minimum(_MERGING_SIGMAS * np.array([axial, lateral, lateral]), _MOST_MERGING_NM)
        self.merging = _merging(np.maximum(merging_nm.clip(lengths.separation_nm) * per_nm, adjacent))
        self.flank = np.ascontiguousarray(half_ring(_CONTRAST_NM * per_nm)[::4])
        self.flank_nm = float(np.linalg.norm(self.flank * voxel, axis=1).mean())
        self.above = np.array([[max(round(_CONTRAST_NM * per_nm[0]), 1), 0, 0]])
        self.above_nm = float(self.above[0, 0] * voxel[0])
        self.detail = np.maximum(np.rint(_DETAIL_NM * per_nm), 1).astype(np.int64)
        self.outline = np.maximum(_OUTLINE_NM * per_nm, adjacent).astype(np.int64)
        self.climb = int(np.ceil(2 * lengths.smoothing_nm * per_nm[0]))
        # A punctum centred beyond a face peaks on it, and smoothing draws those near a side to that side.
        self.guard = np.append(adjacent[0], np.ceil(2.5 * lengths.smoothing_nm * per_nm[1:])).astype(int)
        shift = np.rint(lengths.shift_nm * per_nm).astype(int)
        self.guard = np.maximum(self.guard, shift)  # A moved channel was not imaged that near a side.
        near = np.max([self.beside.max(axis=0), 2 * self.separation.astype(int), self.guard], axis=0)
        if lengths.has_decoys:
            around_decoy = np.maximum(self.partner_ring.max(axis=0), self.merging[0].max(axis=0))
            near = near + np.abs(self.decoys).max(axis=0) + around_decoy
        around = np.max([self.ring.max(axis=0), self.outline, [self.climb, 0, 0]], axis=0)
        smoothing = [len(weights) // 2 for weights in self.weights]
        self.margin = near + around + smoothing + shift + [0, PADDING_WIDTH, PADDING_WIDTH]
        """How far from a punctum the images can matter to it, and so the margin that a block needs."""


def _merging(radius: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the steps around a punctum, and the share of its height under which it hides another there."""
    steps = steps_within(radius * np.sqrt(1 - _MERGING_TAIL * np.log(_LEAST_HIDDEN)))
    squares = np.square(steps / np.maximum(radius, 1e-9)).sum(axis=1)
    return steps, np.exp(-(squares - 1).clip(0) / _MERGING_TAIL)


def gaussian_width(lost: np.ndarray | float, distance_nm: float) -> np.ndarray:
    """Return the σ of Gaussians that have `lost` these shares of their height by some distance."""
    return distance_nm / np.sqrt(-2 * np.log(np.clip(1 - lost, _LEAST_FLANK, 1 - _LEAST_FLANK)))


geometry_of = cache(DetectorGeometry)
