"""The detector itself: find, pair and measure the puncta of one block that is in memory.

`measure_levels`, `measure_optics` and `measure_reaches` run on a sample of blocks, from which the thresholds,
the unmixing and the reach are set. `search` then runs on all. Each channel is smoothed, and its local maxima
that stand high enough above the local background are its puncta. For each candidate, the partner channels'
signal is measured within reach of its peak, and of decoy points around it. `counting/pairing.py` makes pairs
of these measurements.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from brainscale.errors import BrainscaleError
from brainscale.synapses.detection.geometry import (
    DetectorGeometry,
    DetectorLengths,
    gaussian_width,
    geometry_of,
)
from brainscale.synapses.detection.kernels import puncta
from brainscale.synapses.detection.kernels.fine_detail import shared_detail
from brainscale.synapses.detection.kernels.levels import noise_reach, white_noise_reach
from brainscale.synapses.detection.kernels.neighbourhoods import DECOYS
from brainscale.synapses.detection.kernels.puncta import NO_DECOY, Puncta
from brainscale.synapses.detection.kernels.registration import (
    NO_MATCH,
    clear_voxels,
    moved_back,
    resampled,
    shift_grid,
)
from brainscale.synapses.detection.kernels.smoothing import Smoother, for_kernels
from brainscale.synapses.detection.kernels.tissue import (
    imaged_voxels,
    inner_voxels,
    scattered_voxels,
)
from brainscale.synapses.detection.kernels.unmixing import patch_products
from brainscale.synapses.detection.masks import MOST_LABELS, NOT_LABELS, labels_in
from brainscale.synapses.images import LENGTH_PARTS, Optics, in_voxels

SIGNAL_STEPS = 32
"""A partner's signal is kept as one byte, in this many steps to a threshold."""
OFFSET_BINS = 4
"""The distance from a punctum to its partner's brightest voxel is kept in this many bins of the reach."""
REGISTER_NM = 100
"""The step in which the shift between partner channels is measured."""
CHECK_NM = 200
"""The step in which every image is checked for a shift that is left."""
# Candidates under the threshold serve only the check of exposure, and get this many decoys.
_FEW_DECOYS = 4
# Channels that lie closer than this many voxels share nearly all the fine detail that they would in register.
_DETAIL_VOXELS = 0.25


@dataclass(frozen=True)
class ChannelRoles:
    """Channels by index: the `searched` ones, whose puncta are candidates, and those of each side."""

    searched: tuple[int, ...]
    pre: tuple[int, ...] = ()
    post: tuple[int, ...] = ()
    groups: tuple[tuple[int, ...], ...] = ()
    """Searched channels whose puncta are merged, so that one seen in two counts once. By default, all."""
    pairs: tuple[tuple[int, int], ...] = ()
    """Each searched channel with each channel in which its partner may lie."""
    tallied: tuple[tuple[int, ...], ...] = ()
    """Sets of channels whose puncta are merged and counted, such as one type's presynaptic side."""
    only_pairs: bool = False
    """Whether only paired candidates can be synapses. The others then need not be outlined."""

    @cached_property
    def partners(self) -> list[int]:
        return sorted({partner for _, partner in self.pairs})

    @cached_property
    def used(self) -> list[int]:
        return sorted({*self.searched, *self.pre, *self.post})

    def opposite(self, channel: int) -> list[int]:
        """Return the channels that are this one's partners, or whose partner it is."""
        return sorted({other for pair in self.pairs if channel in pair for other in pair} - {channel})


class LeastStrength(NamedTuple):
    """How faint a candidate may be, as a multiple of its threshold."""

    in_any_image: float = 1.0
    needed: Callable[[Mapping[int, np.ndarray]], float] | None = None
    """From the heights of a whole image's puncta in some channels, the higher limit that would do."""


@dataclass(frozen=True)
class BlockVoxels:
    """A block of (channel, z, y, x) `images` in memory. It reports the puncta in its `core`.

    The rest is a margin. `labels` is (z, y, x), above zero where to count, and `dendrites` is (y, x), as in a
    `StudyImage`. `corner` is the place of the first voxel in the whole image.
    """

    images: np.ndarray
    labels: np.ndarray | None
    dendrites: np.ndarray | None
    corner: np.ndarray
    core: tuple[slice, ...]
    spacing: int
    """The pixels between the voxels at which the background is sampled."""
    lengths: DetectorLengths
    optics: Optics

    def corrected(self, channel: int) -> np.ndarray:
        """Return a channel's image, less what leaks into it, and in register with its partners."""
        image = self.images[channel]
        for (source, target), share in self.optics.leaks.items():
            if target == channel:
                image = image - np.float32(share) * self.images[source]
        return self.aligned(channel, image)

    def aligned(self, channel: int, image: np.ndarray) -> np.ndarray:
        if channel not in self.optics.shifts_nm:
            return image
        shift = in_voxels(self.optics.shifts_nm[channel], self.lengths.voxel_nm)
        return moved_back(image, np.rint(shift).astype(int))


class _BlockTissue:
    """What all the channels of a block share: which voxels are tissue, and how they are smoothed.

    `imaged` leaves out padding and NaN, and `voxels` also what the mask excludes. None stands for all.
    """

    def __init__(self, block: BlockVoxels) -> None:
        self.block, self.geometry = block, geometry_of(block.lengths)
        self.imaged = imaged_voxels(block.images)
        self.voxels = self.imaged
        if block.labels is not None:
            self.voxels = block.labels > 0 if self.imaged is None else self.imaged & (block.labels > 0)
        self.smooth = Smoother(self.geometry.weights, block.images.shape[1:], self.imaged)
        self.darkest = 0.0 if block.images.dtype.kind in "ub" and not block.optics.leaks else -np.inf
        self.low, self.high = np.array([(part.start, part.stop) for part in block.core]).T
        self.is_all_core = (self.high - self.low == block.images.shape[1:]).all()

    def holds(self, at: np.ndarray) -> np.ndarray:
        """Return whether each of (n, 3) voxels is tissue in the core."""
        held = np.ones(len(at), bool) if self.voxels is None else self.voxels[*at.T]
        return held if self.is_all_core else held & ((at >= self.low) & (at < self.high)).all(axis=1)

    def held(self, found: Puncta) -> Puncta:
        """Return the puncta that are in the core's tissue."""
        return found if self.voxels is None and self.is_all_core else _only(found, self.holds(found.at))

    def count_by_section(self, voxels: np.ndarray | None) -> np.ndarray:
        """Return how many of `voxels` are true in each section of the core."""
        depth, height, width = self.high - self.low
        if voxels is None:
            return np.full(depth, height * width)
        return np.array([np.count_nonzero(section) for section in voxels[self.block.core]])

    def labels_at(self, at: np.ndarray) -> np.ndarray:
        """Return the mask's label at each of (n, 3) voxels. Without a mask, all have the label 1."""
        return np.ones(len(at), np.int64) if self.block.labels is None else self.block.labels[*at.T]

    def by_label(self, inner: np.ndarray) -> dict[str, np.ndarray]:
        """Return the core's `labels`, and their `voxels` and `inner_voxels` as (label, section).

        `dendrite_pixels` is the length of dendrite under each label, in widths of a pixel.
        """
        block = self.block
        if block.labels is None:
            return {
                "labels": np.ones(1, np.int64),
                "voxels": self.count_by_section(self.voxels)[None],
                "inner_voxels": self.count_by_section(inner)[None],
                "dendrite_pixels": np.zeros(1),
            }
        labels = labels_in(block.labels[block.core])
        if len(labels) > 2 * MOST_LABELS:  # Overlapping regions have more labels than there are regions.
            raise BrainscaleError(f"A mask holds over {MOST_LABELS} different values. {NOT_LABELS}")
        counts, lengths = np.zeros((2, len(labels), self.high[0] - self.low[0]), int), np.zeros(len(labels))
        for index, label in enumerate(labels):
            covered = (block.labels == label) & self.voxels
            counts[:, index] = self.count_by_section(covered), self.count_by_section(covered & inner)
            if block.dendrites is not None:  # Each section that a region covers has its share of the length.
                parts = block.dendrites[block.core[1:]].clip(1) - 1
                lengths[index] = (covered[block.core].sum(axis=0) * parts).sum() / LENGTH_PARTS
        return {"labels": labels, "voxels": counts[0], "inner_voxels": counts[1], "dendrite_pixels": lengths}

    def puncta(self, channel: int, smoothed: tuple[np.ndarray, np.ndarray], threshold: float) -> Puncta:
        """Return a channel's puncta. `smoothed` is what `smooth` gives for it."""
        raw, geometry = for_kernels(self.block.corrected(channel)), self.geometry
        flat, image = smoothed
        at, heights = puncta.find_puncta(image, threshold, self.darkest, geometry.ring, geometry.outline)
        shapes = geometry.ring, geometry.centre_weight, geometry.climb, geometry.separation
        return puncta.reject_artefacts(raw, flat, at, heights, threshold, self.smooth.coverage, *shapes)

    def strengths(self, found: Puncta, thresholds: np.ndarray) -> np.ndarray:
        """Return the puncta's heights as multiples of their `thresholds`, lessened on the tissue's rim."""
        shares = puncta.imaged_shares(self.smooth.coverage, found.at).clip(max=1)
        return found.heights * shares / np.maximum(thresholds, 1e-30)

    def decoy_covers(self, at: np.ndarray, wanted: np.ndarray, others: Sequence[Puncta]) -> np.ndarray:
        """Place at most `wanted` decoys around (n, 3) voxels, and return their covers as (point, decoy).

        A decoy's cover is the height of the highest of the `others` that a punctum there would merge with.
        Their heights are in `SIGNAL_STEPS` to a threshold.
        """
        shape = self.block.images.shape[1:]
        covers = np.zeros(shape, np.uint8)
        for each in others:
            puncta.paint_covers(covers, each.at, _as_cover(each.heights), *self.geometry.merging)
        imaged = np.broadcast_to(True if self.imaged is None else self.imaged, shape)
        labels = np.broadcast_to(np.int64(1) if self.block.labels is None else self.block.labels, shape)
        return puncta.place_decoys(at, wanted, self.geometry.decoys, labels, imaged, covers)

    def merged(
        self, by_channel: Mapping[int, Puncta], channels: Sequence[int], thresholds: np.ndarray
    ) -> tuple[Puncta, np.ndarray]:
        """Return the channels' puncta in the core, and the channel of each.

        A punctum that shows in two channels is kept once, in the channel whose threshold it passes by more.
        """
        parts = [by_channel[channel] for channel in channels]
        found = Puncta(*map(np.concatenate, zip(*parts, strict=True))) if len(parts) > 1 else parts[0]
        found_in = np.repeat(np.array(channels, np.int16), [len(part.at) for part in parts])
        keep = self.holds(found.at)
        if len(parts) > 1:
            scores = found.heights / np.maximum(thresholds[found_in], 1e-30)
            keep &= ~puncta.suppressed(found.at, scores, self.geometry.separation)
        if keep.all():
            return found, found_in
        return _only(found, keep), found_in[keep]


def measure_levels(block: BlockVoxels) -> dict[str, np.ndarray]:
    """Return what thresholds are set from, as arrays that a checkpoint can hold.

    `voxels` is the amount of tissue. For each channel c, `noise{c}` is the height that noise reaches in each
    patch, and `heights{c}` and `backgrounds{c}` are those of the puncta above the median of that.
    """
    tissue, weights = _BlockTissue(block), geometry_of(block.lengths).weights
    pixel_nm = min(block.lengths.voxel_nm[1:])
    levels = {"voxels": tissue.count_by_section(tissue.voxels).sum()}
    for channel in range(len(block.images)):
        smoothed = tissue.smooth(block.corrected(channel))
        image = smoothed[1]
        noise = noise_reach(block.images[channel], image, tissue.voxels, weights, pixel_nm)
        if not len(noise):  # A mask can be narrower than the patches in which noise is measured.
            noise = noise_reach(block.images[channel], image, tissue.imaged, weights, pixel_nm)
        found = tissue.puncta(channel, smoothed, float(np.median(noise)) if len(noise) else 0.0)
        held = tissue.holds(found.at)
        levels |= {
            f"noise{channel}": noise,
            f"heights{channel}": found.heights[held],
            f"backgrounds{channel}": (image[*found.at.T] - found.heights)[held],
        }
    return levels


def measure_optics(
    roles: ChannelRoles, least_heights: np.ndarray, most: int, block: BlockVoxels
) -> dict[str, np.ndarray]:
    """Measure at `most` so many of each channel's puncta, among those that pass its `least_heights`.

    `widths` is (2, punctum): the σ of the searched ones along z and within the section. For each channel c,
    `heights{c}` are theirs. For each opposite channel d, `products{c}-{d}` has the `patch_products` at each
    punctum, and then at one decoy of each. If d holds c's partners, `around{c}-{d}` and `planes{c}-{d}` are
    what `ShiftGrid.around` gives.
    """
    tissue, geometry = _BlockTissue(block), geometry_of(block.lengths)
    raw = {channel: block.corrected(channel) for channel in roles.used}
    smoothed = {channel: tissue.smooth(image) for channel, image in raw.items()}
    measured, widths, grid = {}, [], shift_grid(block.lengths.voxel_nm, REGISTER_NM, True)
    for channel in roles.used:
        found = tissue.held(tissue.puncta(channel, smoothed[channel], float(least_heights[channel])))
        at, heights, _ = (column[:: 1 + len(column) // most] for column in found)
        at, image = np.ascontiguousarray(at), smoothed[channel][1]
        if channel in roles.searched:
            rings = (geometry.above, geometry.above_nm), (geometry.flank, geometry.flank_nm)
            widths.append(
                [gaussian_width(puncta.contrasts_at(image, at, ring) / heights, nm) for ring, nm in rings]
            )
        measured[f"heights{channel}"] = heights
        places = np.concatenate([at, at + np.resize(geometry.decoys, at.shape)])
        for other in roles.opposite(channel):
            images = (raw[channel], raw[other]), (image, smoothed[other][1])
            products = patch_products(*images, places, geometry.detail, geometry.weights)
            measured[f"products{channel}-{other}"] = np.array(np.split(products, 2, axis=-1))
            if (channel, other) in roles.pairs:
                around = grid.around(smoothed[other][1], at, block.corner)
                measured[f"around{channel}-{other}"], measured[f"planes{channel}-{other}"] = around
    return measured | {"widths": np.concatenate(widths, axis=-1)}


class _BlockCandidates:
    """The puncta of a block's channels, down to the `least` multiple of their `thresholds`.

    `found` are those of the searched channels that peak in the core, one group of channels after another.
    """

    def __init__(
        self, block: BlockVoxels, roles: ChannelRoles, thresholds: np.ndarray, least: LeastStrength
    ) -> None:
        self.tissue = tissue = _BlockTissue(block)
        self.roles, self.thresholds, self.least_signal = roles, thresholds, least.in_any_image
        self.smoothed: dict[int, np.ndarray] = {}
        self.by_channel: dict[int, Puncta] = {}
        # By pair of channels: the voxels from the first's puncta to where `register` found that they match.
        self._steps_left: dict[tuple[int, int], np.ndarray] = {}
        # Partners come last, so that they are still in the cache when they are looked up.
        for channel in sorted(roles.used, key=lambda c: c not in roles.searched):
            both = tissue.smooth(block.corrected(channel))
            self.smoothed[channel] = both[1]
            self.by_channel[channel] = tissue.puncta(
                channel, both, float(least.in_any_image * thresholds[channel])
            )
        strong = self.by_channel
        if least.needed and tissue.is_all_core:  # A block without a margin is the whole image.
            heights = {c: tissue.held(each).heights for c, each in strong.items()}
            faintest, self.least_signal = (
                least.needed({c: heights[c] for c in side}) for side in (roles.searched, roles.partners)
            )
            strong = {c: _higher(each, faintest * thresholds[c]) for c, each in strong.items()}
        groups = roles.groups or (roles.searched,)
        self.merged = {side: tissue.merged(strong, side, thresholds) for side in {*groups, *roles.tallied}}
        parts = [self.merged[group] for group in groups]
        self.found = Puncta(*map(np.concatenate, zip(*(found for found, _ in parts), strict=True)))
        self.found_in = np.concatenate([found_in for _, found_in in parts])
        self.group = np.repeat(np.arange(len(groups), dtype=np.uint8), [len(each) for _, each in parts])
        self.strength = tissue.strengths(self.found, thresholds[self.found_in])

        covers = np.full((len(self.group), DECOYS), NO_DECOY, np.uint8)
        per_step = (SIGNAL_STEPS / np.maximum(thresholds, 1e-25)).astype(np.float32)
        self.per_step = per_step
        for index, channels in enumerate(groups if roles.partners else ()):
            rows = slice(*self.group.searchsorted([index, index + 1]))
            others = [strong[c]._replace(heights=strong[c].heights * per_step[c]) for c in channels]
            wanted = np.where(self.strength[rows] > 1, DECOYS, _FEW_DECOYS)
            covers[rows] = tissue.decoy_covers(self.found.at[rows], wanted, others)
        self.decoys = np.einsum("nd->n", (covers != NO_DECOY).view(np.uint8))
        self.has_room = covers <= _as_cover(self.found.heights * per_step[self.found_in])[:, None]

    def with_partners(self, geometry: DetectorGeometry) -> dict[str, np.ndarray]:
        """Measure each partner channel within the reach of `geometry`, of the candidates and their decoys.

        Returns the fields of `PartnerSignals`.
        """
        count, partners, tissue = len(self.group), self.roles.partners, self.tissue
        # The first of each candidate's places is its own, and the others are its decoys.
        signals = np.zeros((count, len(partners), 1 + DECOYS), np.uint8)
        offsets = np.zeros((count, len(partners)), np.uint8)
        decoy_offsets, bins = np.zeros((len(partners), OFFSET_BINS), int), _offset_bins(geometry)
        for column, channel in enumerate(partners):
            may_pair = np.array([(c, channel) in self.roles.pairs for c in range(len(self.thresholds))])
            codes, steps = puncta.partner_signals(
                self.smoothed[channel],
                self.found.at,
                may_pair[self.found_in],
                geometry.decoys,
                self.has_room,
                tissue.darkest + 0.999 * self.least_signal * float(self.thresholds[channel]),
                self.per_step[channel],
                tissue.smooth.coverage,
                geometry.partner_ring,
                geometry.beside,
            )
            signals[:, column], offsets[:, column] = codes, bins[steps[:, 0]]
            false = puncta.paired_steps(codes, steps, self.strength > 1, SIGNAL_STEPS, len(bins))
            decoy_offsets[column] = np.bincount(bins, false, OFFSET_BINS)
        return {
            "found_in": self.found_in,
            "group": self.group,
            "strength": self.strength,
            "signals": signals[..., 0],
            "offsets": offsets,
            "decoys": self.decoys,
            "has_room": self.has_room,
            "decoy_signals": signals[..., 1:],
            "decoy_offsets": decoy_offsets,
        }

    def register(self, channel: int, partner: int) -> dict[str, np.ndarray]:
        """Measure how far a partner channel is out of register.

        `around` and `planes` are what `ShiftGrid.around` gives. If they have no clear peak, `far_nm` and
        `far_lead` are of a `Match` further off. `misfits_nm` are as in `ImageCandidates`.
        """
        block, image = self.tissue.block, self.smoothed[partner]
        at = self.found.at.compress((self.found_in == channel) & (self.strength > 1), axis=0)
        grid, flat = (shift_grid(block.lengths.voxel_nm, CHECK_NM, has_depth) for has_depth in (True, False))
        quarter = 2 * (2 * at[:, 1] >= image.shape[1]) + (2 * at[:, 2] >= image.shape[2])
        parts = [grid.around(image, at.compress(quarter == n, axis=0), block.corner) for n in range(4)]
        around, planes = (np.sum(each, axis=0) for each in zip(*parts, strict=True))
        peaks = [grid.peak_nm(*part) for part in (*parts, (around, planes))]
        for section in range(len(image)) if len(image) > 1 else ():
            peaks.append(flat.peak_nm(*flat.around(image, at[at[:, 0] == section], block.corner)))
        match = grid.match(around, planes)
        steps = clear_voxels(match.way_nm, match.errors_nm, np.array(block.lengths.voxel_nm), _DETAIL_VOXELS)
        if steps.any():
            self._steps_left |= {(channel, partner): steps, (partner, channel): -steps}
        far = NO_MATCH if match.is_clear else grid.far_match(image, at)
        # On one side of an image, a far shift looks like a turn or a magnification.
        warps = np.zeros(2) if far.lead else grid.warps_nm(image, at)
        return {
            "around": around,
            "planes": planes,
            "far_nm": far.way_nm,
            "far_lead": np.array(far.lead),
            "misfits_nm": np.array([np.hypot(*np.transpose(peaks)[1:]).max(), *warps]),
        }

    def of_channel(self, channel: int) -> dict[str, np.ndarray]:
        """Measure all the puncta of a channel in the core, as the `puncta_` fields of `ImageCandidates`.

        Call `register` first. A leak that lies one pixel off still makes pairs but shares hardly any fine
        detail, so that is compared where the channels match, even if they are not counted there.
        """
        (at, heights, _), geometry = self.tissue.held(self.by_channel[channel]), self.tissue.geometry
        block, opposite = self.tissue.block, self.roles.opposite(channel)
        passing = at.compress(heights > self.thresholds[channel], axis=0)
        detail = np.empty((len(opposite), 2, len(passing)), np.float32)
        for row, other in zip(detail, opposite, strict=True):
            source, target = for_kernels(block.corrected(channel)), for_kernels(block.corrected(other))
            if (channel, other) in self._steps_left:
                target = resampled(target, self._steps_left[channel, other])
            row[:] = shared_detail(source, target, passing, geometry.detail)
        return {
            f"heights{channel}": heights,
            f"peaks{channel}": block.aligned(channel, block.images[channel])[*at.T],
            f"contrasts{channel}": puncta.contrasts_at(self.smoothed[channel], at, geometry.flank),
            f"detail{channel}": detail,
        }


def _as_cover(steps: np.ndarray) -> np.ndarray:
    """Return heights that are in `SIGNAL_STEPS` to a threshold as bytes under `NO_DECOY`."""
    return np.ceil(steps).clip(max=NO_DECOY - 1).astype(np.uint8)


def _only(found: Puncta, is_kept: np.ndarray) -> Puncta:
    rows = np.flatnonzero(is_kept)
    return Puncta(*(column.take(rows, axis=0) for column in found))


def _higher(found: Puncta, height: float) -> Puncta:
    return _only(found, found.heights > height)


@cache
def _offset_bins(geometry: DetectorGeometry) -> np.ndarray:
    """Return the bin of the length of each step within reach, out of `OFFSET_BINS`."""
    shares = np.sqrt(np.square(geometry.beside) @ np.maximum(geometry.reach, 1) ** -2.0)
    return np.minimum(shares * OFFSET_BINS, OFFSET_BINS - 1).astype(np.uint8)


def measure_reaches(
    block: BlockVoxels, roles: ChannelRoles, thresholds: np.ndarray, reaches_nm: Sequence[float]
) -> list[dict[str, np.ndarray]]:
    """Return the fields of `PartnerSignals` for each of several reaches."""
    candidates = _BlockCandidates(block, roles, thresholds, LeastStrength())
    return [candidates.with_partners(geometry_of(replace(block.lengths, reach_nm=nm))) for nm in reaches_nm]


def search(
    block: BlockVoxels, roles: ChannelRoles, thresholds: np.ndarray, least_strength: LeastStrength
) -> dict[str, np.ndarray]:
    """Find and measure the candidates that peak in a block's core, and look for their partners.

    `thresholds` is by channel, and candidates are kept down to `least_strength` times their threshold.
    Returns arrays that a checkpoint can hold, with amounts in voxels. Most have the names and meanings of
    the fields of `ImageCandidates`. The rest are:
    - `section`, in which each candidate peaks;
    - `heights{c}`, `peaks{c}`, `contrasts{c}` and `detail{c}`, of the puncta of each channel c in use;
    - `sample`, the raw (channel, voxel) values at scattered voxels, and `noise`, their `white_noise_reach`;
    - what `register` gives for each pair of channels, with the pair's index after each name;
    - `brightest` and `at_brightest`, from which saturation and blank sections are told.
    """
    candidates, images = _BlockCandidates(block, roles, thresholds, least_strength), block.images
    tissue, smoothed, merged = candidates.tissue, candidates.smoothed, candidates.merged
    found, found_in, geometry = candidates.found, candidates.found_in, tissue.geometry

    partners = candidates.with_partners(geometry)
    rows = np.arange(len(found_in))
    if roles.only_pairs:  # The others are measured no further than their own height.
        rows = np.flatnonzero((partners["signals"] > candidates.least_signal * SIGNAL_STEPS).any(axis=1))
    peaks, peaks_in = found.at.take(rows, axis=0), found_in[rows]

    heights, sizes = np.zeros((2, len(found_in), len(images)), np.float32)
    heights[np.arange(len(found_in)), found_in] = found.heights
    moves = np.zeros((len(rows), 3))
    for channel in range(len(images)):
        # The channels that are not in use are smoothed one at a time, since there can be many.
        image = smoothed[channel] if channel in smoothed else tissue.smooth(block.corrected(channel))[1]
        is_own = peaks_in == channel
        at, near = peaks, found.heights[rows]
        if not is_own.all():
            at, near = puncta.signal_near(image, peaks, is_own, geometry.ring, geometry.beside)
        heights[rows, channel] = near
        sizes[rows, channel], steps = puncta.outline(image, at, near, geometry.outline)
        if is_own.any():  # Move this channel's candidates from their peaks to their centres.
            moves = steps if is_own.all() else np.where(is_own[:, None], steps, moves)
    centres = found.at + block.corner
    centres[rows] += np.rint(moves).astype(int)

    box = (tuple((block.corner + end).tolist()) for end in (tissue.low, tissue.high))
    sample = scattered_voxels(*box, block.spacing) - block.corner
    sample = sample if tissue.voxels is None else sample[tissue.voxels[*sample.T]]
    inner = inner_voxels(tissue.imaged, images.shape[1:], geometry.guard)
    amounts = tissue.by_label(inner)
    tallies = np.zeros((len(amounts["labels"]), len(roles.tallied)), int)
    for column, side in enumerate(roles.tallied):
        on_side, channels = merged[side]
        labels = tissue.labels_at(on_side.at)[tissue.strengths(on_side, thresholds[channels]) > 1]
        tallies[:, column] = np.bincount(np.searchsorted(amounts["labels"], labels), minlength=len(tallies))
    brightest, at_brightest = _brightest_voxels(images[:, *block.core])
    registers = [candidates.register(*channels) for channels in roles.pairs]
    return {
        "at": centres.astype(np.int32),
        "label": tissue.labels_at(found.at),
        "heights": heights,
        "sizes": sizes,
        "section": (found.sections + block.corner[0]).astype(np.int32),
        "is_inner": inner[found.sections, found.at[:, 1], found.at[:, 2]],
        "tallies": tallies,
        **{f"{name}{n}": values for n, each in enumerate(registers) for name, values in each.items()},
        "noise": white_noise_reach(images, sample, geometry.weights, min(block.lengths.voxel_nm[1:])),
        "flank_nm": np.array(geometry.flank_nm),
        "brightest": brightest,
        "at_brightest": at_brightest,
        "sample": images[:, *sample.T],
        **{name: values for c in roles.used for name, values in candidates.of_channel(c).items()},
        **partners,
        **amounts,
    }


def _brightest_voxels(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the greatest value of each (channel, section), and how many voxels have each channel's."""
    by_section = np.fmax.reduce(images, axis=(2, 3))
    channels = zip(images, np.fmax.reduce(by_section, axis=1), strict=True)
    return by_section, np.array([np.count_nonzero(image == top) for image, top in channels])
