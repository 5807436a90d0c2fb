"""Find and measure the puncta of images that are in memory. `detect` and `count` share this."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from brainscale.synapses.kernels import puncta
from brainscale.synapses.kernels.levels import noise_reach
from brainscale.synapses.kernels.smoothing import Smoother, for_kernels, gaussian_weights
from brainscale.synapses.kernels.tissue import PADDING_WIDTH, imaged_voxels, inner_voxels, scattered_voxels
from brainscale.synapses.options import BACKGROUND_NM

_OUTLINE_NM = 500


@dataclass(frozen=True)
class Lengths:
    """The detector's lengths in nanometres, and the voxel, whose depth is 0 in a flat image."""

    voxel_nm: tuple[float, ...]
    smoothing_nm: float
    separation_nm: float
    reach_nm: float


class Geometry:
    """Those lengths in voxels."""

    def __init__(self, lengths: Lengths) -> None:
        voxel = np.array(lengths.voxel_nm)
        per_nm = np.divide(1, voxel, out=np.zeros(3), where=voxel > 0)
        adjacent = (voxel > 0).astype(int)
        self.weights = [gaussian_weights(sigma) for sigma in lengths.smoothing_nm * per_nm]
        self.centre_weight = float(self.weights[1].max() * self.weights[2].max())
        self.separation = np.maximum(lengths.separation_nm * per_nm, 1)
        self.ring = puncta.half_ring(BACKGROUND_NM * per_nm)
        self.beside = puncta.steps_within(np.maximum(lengths.reach_nm * per_nm, adjacent))
        self.outline = np.maximum(_OUTLINE_NM * per_nm, adjacent).astype(np.int64)
        self.climb = int(np.ceil(2 * lengths.smoothing_nm * per_nm[0]))
        # A punctum centred beyond a face peaks on it, and smoothing draws those near a side to that side.
        self.guard = np.append(adjacent[0], np.ceil(2.5 * lengths.smoothing_nm * per_nm[1:])).astype(int)
        near = np.max([self.beside.max(axis=0), 2 * self.separation.astype(int), self.guard], axis=0)
        around = np.max([self.ring.max(axis=0), self.outline, [self.climb, 0, 0]], axis=0)
        smoothing = [len(weights) // 2 for weights in self.weights]
        self.margin = near + around + smoothing + [0, PADDING_WIDTH, PADDING_WIDTH]
        """How far from a punctum the images can matter to it."""


geometry_of = cache(Geometry)


@dataclass(frozen=True)
class Roles:
    """Channels by index: those whose puncta are candidates, and those of each side of a synapse."""

    searched: tuple[int, ...]
    pre: tuple[int, ...] = ()
    post: tuple[int, ...] = ()
    only_pairs: bool = False
    """Whether a candidate is no synapse, and so needs no outline, unless it has both sides."""

    @property
    def used(self) -> list[int]:
        return sorted({*self.searched, *self.pre, *self.post})


@dataclass(frozen=True)
class Field:
    """Part of an image, as (channel, z, y, x), with a margin around the `core` that it stands for."""

    images: np.ndarray
    mask: np.ndarray | None
    corner: np.ndarray
    core: tuple[slice, ...]
    spacing: int
    """Of the voxels that are sampled, in pixels."""
    lengths: Lengths


class _Puncta(NamedTuple):
    at: np.ndarray
    heights: np.ndarray
    sections: np.ndarray
    channels: np.ndarray

    def where(self, rows: np.ndarray) -> "_Puncta":
        return self if rows.all() else _Puncta(*(column.compress(rows, axis=0) for column in self))


class _Tissue:
    """A field, with what all of its channels have in common."""

    def __init__(self, field: Field) -> None:
        self.field, self.geometry = field, geometry_of(field.lengths)
        self.imaged, mask = imaged_voxels(field.images), field.mask
        self.voxels = mask if self.imaged is None else self.imaged if mask is None else self.imaged & mask
        self.smooth = Smoother(self.geometry.weights, field.images.shape[1:], self.imaged)
        self.low, self.high = np.array([(part.start, part.stop) for part in field.core]).T
        self.is_whole = (self.high - self.low == field.images.shape[1:]).all()

    def holds(self, at: np.ndarray) -> np.ndarray:
        in_core = (
            np.ones(len(at), bool) if self.is_whole else ((at >= self.low) & (at < self.high)).all(axis=1)
        )
        return in_core if self.voxels is None else in_core & self.voxels[*at.T]

    def by_section(self, voxels: np.ndarray | None) -> np.ndarray:
        depth, height, width = self.high - self.low
        if voxels is None:
            return np.full(depth, height * width)
        return np.array([np.count_nonzero(section) for section in voxels[self.field.core]])

    def puncta(self, channel: int, threshold: float) -> tuple[np.ndarray, _Puncta]:
        """A channel's smoothed image, and its puncta."""
        raw, geometry = for_kernels(self.field.images[channel]), self.geometry
        flat, image = self.smooth(raw)
        darkest = 0.0 if self.field.images.dtype.kind in "ub" else -np.inf
        at, heights = puncta.find_puncta(image, threshold, darkest, geometry.ring, geometry.outline)
        # What lies beyond the imaged tissue counts as background, so a faint punctum on its rim is none.
        keep = heights * self.smooth.imaged_share(at) > threshold
        keep &= ~puncta.is_one_pixel(raw, flat, at, geometry.ring, geometry.centre_weight)
        sections = puncta.brightest_section(flat, at, geometry.climb)
        found = _Puncta(at, heights, sections, np.full(len(at), channel)).where(keep)
        return image, self.separated(found, found.heights)

    def passes(self, at: np.ndarray, heights: np.ndarray, threshold: float) -> np.ndarray:
        """Whether there is signal. On the tissue's rim fewer voxels are averaged, so noise reaches higher."""
        return (heights > threshold) & (heights * np.sqrt(self.smooth.imaged_share(at)) > threshold)

    def separated(self, found: _Puncta, scores: np.ndarray) -> _Puncta:
        return found.where(~puncta.outdone(found.at, scores, self.geometry.separation))


def survey(field: Field) -> dict[str, np.ndarray]:
    """What thresholds are set from: each channel's noise, and its puncta's heights and backgrounds."""
    tissue, weights = _Tissue(field), geometry_of(field.lengths).weights
    levels = {"voxels": tissue.by_section(tissue.voxels).sum()}
    for channel in range(len(field.images)):
        noise = noise_reach(field.images[channel], tissue.voxels, weights)
        if not len(noise):  # A mask can be narrower than the patches in which noise is measured.
            noise = noise_reach(field.images[channel], tissue.imaged, weights)
        image, found = tissue.puncta(channel, float(np.median(noise)) if len(noise) else 0.0)
        found = found.where(tissue.holds(found.at))
        levels |= {
            f"noise{channel}": noise,
            f"heights{channel}": found.heights,
            f"backgrounds{channel}": image[*found.at.T] - found.heights,
        }
    return levels


def search(field: Field, roles: Roles, thresholds: np.ndarray) -> dict[str, np.ndarray]:
    """The candidates that peak in a field's core, how much tissue that holds, and how it was exposed."""
    tissue, images = _Tissue(field), field.images
    geometry = tissue.geometry
    smoothed, own = {}, {}
    for channel in roles.used:
        smoothed[channel], own[channel] = tissue.puncta(channel, float(thresholds[channel]))

    def puncta_of(channels: Sequence[int]) -> _Puncta:
        """A synapse that shows in two of the channels is one."""
        found = own[channels[0]]
        if len(channels) > 1:
            found = _Puncta(*map(np.concatenate, zip(*(own[channel] for channel in channels), strict=True)))
            found = tissue.separated(found, found.heights / np.maximum(thresholds[found.channels], 1e-30))
        return found.where(tissue.holds(found.at))

    found = puncta_of(roles.searched)
    heights, sizes = np.zeros((2, len(found.at), len(images)), np.float32)
    places, centres = {}, found.at.copy()

    def measure(channel: int, image: np.ndarray) -> None:
        is_own, at = found.channels == channel, found.at
        if not is_own.all():
            at = np.where(is_own[:, None], at, puncta.brightest_near(image, at, geometry.beside))
        places[channel] = at
        heights[:, channel] = puncta.heights_at(image, places[channel], geometry.ring)

    for channel, image in smoothed.items():
        measure(channel, image)
    passes = {c: tissue.passes(places[c], heights[:, c], thresholds[c]) for c in smoothed}
    none = np.zeros(len(found.at), bool)
    paired = np.all(
        [np.any([none, *(passes[c] for c in side)], axis=0) for side in (roles.pre, roles.post)], axis=0
    )
    for channel in range(len(images)):
        if channel in smoothed:
            image = smoothed[channel]
        else:  # One at a time, since there can be many.
            measure(channel, image := tissue.smooth(images[channel])[1])
        outlined = heights[:, channel] * (paired | (not roles.only_pairs))
        sizes[:, channel], steps = puncta.outline(image, places[channel], outlined, geometry.outline)
        centres += np.rint(steps).astype(int) * (found.channels == channel)[:, None]

    # How often a punctum would have a partner if it lay anywhere else in the tissue.
    box = (tuple((field.corner + end).tolist()) for end in (tissue.low, tissue.high))
    sample = scattered_voxels(*box, field.spacing) - field.corner
    sample = sample if tissue.voxels is None else sample[tissue.voxels[*sample.T]]
    has_partner = np.zeros(len(sample), bool)
    for channel in {*roles.pre, *roles.post} - set(roles.searched):
        near = puncta.brightest_near(smoothed[channel], sample, geometry.beside)
        has_partner |= tissue.passes(
            near, puncta.heights_at(smoothed[channel], near, geometry.ring), thresholds[channel]
        )

    clear = inner_voxels(tissue.imaged, images.shape[1:], geometry.guard)
    cores = images[:, *field.core]
    brightest = np.fmax.reduce(cores, axis=(2, 3))
    tops = np.fmax.reduce(brightest, axis=1)
    return {
        "at": (centres + field.corner).astype(np.int32),
        "found_in": found.channels.astype(np.int16),
        "paired": paired,
        "heights": heights,
        "sizes": sizes,
        "section": (found.sections + field.corner[0]).astype(np.int32),
        "is_inner": clear[found.sections, found.at[:, 1], found.at[:, 2]],
        "puncta": np.array([len(puncta_of(side).at) if side else 0 for side in (roles.pre, roles.post)]),
        "voxels": tissue.by_section(tissue.voxels),
        "inner_voxels": tissue.by_section(clear if field.mask is None else clear & field.mask),
        "brightest": brightest,
        "at_brightest": np.array(
            [np.count_nonzero(core == top) for core, top in zip(cores, tops, strict=True)]
        ),
        "sample": images[:, *sample.T],
        "partnered": np.array(has_partner.sum()),
    }
