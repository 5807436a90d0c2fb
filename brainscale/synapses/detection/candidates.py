"""Run the detector over images of any size, a block at a time, and join the blocks of each image.

A *candidate* is a punctum that may be a synapse. A stack's *faces* are its top and bottom sections, and its
*sides* are its edges in x and y. Puncta there may be cut off, so densities count only the inner tissue.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed

from brainscale.cluster import batch_task, compute
from brainscale.errors import listing
from brainscale.store import Checkpoints
from brainscale.synapses.batches import in_batches
from brainscale.synapses.detection.blocks import (
    CANDIDATE_ARRAYS,
    BlockJob,
    block_reader,
    block_size,
    block_starts,
    run_jobs,
    search_block,
    sorted_candidates,
)
from brainscale.synapses.detection.detector import CHECK_NM, ChannelRoles, LeastStrength
from brainscale.synapses.detection.kernels.registration import Match, shift_grid
from brainscale.synapses.detection.pictures import PictureBox
from brainscale.synapses.images import StudyImage, voxel_measure
from brainscale.synapses.options.detection import SearchOptions

# The first and last sections are faces, so a stack needs three to have any inner tissue.
_LEAST_SECTIONS = 3
# The greatest values of the usual bit depths. A channel that peaks at one of them is saturated there.
_CEILINGS = [2**bits - 1 for bits in (8, 10, 12, 14, 15, 16)]


@dataclass(frozen=True)
class PartnerSignals:
    """What pairing needs to know of some candidates. Signals have `SIGNAL_STEPS` steps to a threshold."""

    found_in: np.ndarray
    """The channel whose punctum each is."""
    group: np.ndarray
    """The index of its group of searched channels. A punctum is a candidate in each group that has it."""
    strength: np.ndarray
    """Its height as a multiple of its threshold."""
    signals: np.ndarray
    """(candidate, partner channel): the signal within reach."""
    offsets: np.ndarray
    """(candidate, partner channel): the bin of the distance to that signal."""
    decoys: np.ndarray
    """How many decoys each has."""
    has_room: np.ndarray
    """(candidate, decoy): whether it would have been seen there, and not hidden by a higher punctum."""
    decoy_signals: np.ndarray
    """(candidate, partner channel, decoy): the signal within reach of each."""
    decoy_offsets: np.ndarray
    """(partner channel, bin): how many decoys have a partner at each distance."""


@dataclass(frozen=True)
class ImageCandidates(PartnerSignals):
    """One image's candidates and tissue. Sizes and amounts of tissue are in µm³, or µm² in a flat image."""

    at: np.ndarray
    """(candidate, 3): the voxel at each one's centre."""
    label: np.ndarray
    """The mask's label at its peak; 1 without a mask."""
    heights: np.ndarray
    """(candidate, channel): the smoothed brightness above the background, at or beside its peak."""
    sizes: np.ndarray
    """(candidate, channel): the extent above half of that height."""
    is_inner: np.ndarray
    """Whether each is centred clear of the tissue's faces and sides."""
    is_stack: bool
    labels: np.ndarray
    """The mask's labels, in order. The next four fields have a row for each."""
    tissue: np.ndarray
    inner_tissue: np.ndarray
    """The tissue that is clear of the faces and sides, over which densities are taken."""
    dendrite_um: np.ndarray
    """The length of dendrite; 0 unless a channel shows them."""
    tallies: np.ndarray
    """(label, side): the puncta of each of the roles' `tallied` sets of channels."""
    puncta_heights: Mapping[int, np.ndarray]
    """For each channel in use, the heights of all its puncta."""
    puncta_saturated: Mapping[int, np.ndarray]
    """Whether each of those peaks at the camera's greatest value."""
    puncta_contrasts: Mapping[int, np.ndarray]
    """How far each peaks above a ring on its flank."""
    flank_nm: float
    """The radius of that ring."""
    puncta_detail: Mapping[int, np.ndarray]
    """(opposite channel, 2, punctum): what `shared_detail` gives for the puncta that pass the threshold."""
    matches: np.ndarray
    """(channel, 2, 3): the way to where a partner channel matches the puncta, and its errors, in nm."""
    unmatched: Mapping[int, tuple[np.ndarray, np.ndarray]]
    """For each partner channel without a match, what `ShiftGrid.around` gave, to pool with other images'."""
    misfits_nm: np.ndarray
    """(pair of the roles' `pairs`, 3): how far its channels are clearly out of register, at worst.

    The three are by a shift of any section or quarter of a block, by a turn, and by a magnification.
    """
    noise: np.ndarray
    """By channel: the height that its noise stays under, if pixels do not share it."""
    brightest: np.ndarray
    """By channel: its greatest value."""
    background: np.ndarray
    """By channel: the mean brightness of the darker half of the tissue."""
    saturated: np.ndarray
    """By channel: the share of the tissue at the camera's greatest value."""
    is_blank: np.ndarray
    """By channel: whether it has one value throughout the tissue."""
    blank_sections: Mapping[int, np.ndarray]
    """The sections without signal, for each channel in use that has any."""
    pictures: Sequence[np.ndarray]
    """(layer, row, column) shades of each of the image's picture boxes."""

    def only(self, kept: np.ndarray) -> "ImageCandidates":
        """Return the same image with only the candidates of the mask `kept`."""
        names = [name for name in CANDIDATE_ARRAYS if name != "section"]
        rows = np.flatnonzero(kept)
        return replace(self, **{name: getattr(self, name).take(rows, axis=0) for name in names})


def find_candidates(
    images: Sequence[StudyImage],
    roles: ChannelRoles,
    thresholds: np.ndarray,
    options: SearchOptions,
    checkpoints: Checkpoints,
    boxes: Sequence[PictureBox] = (),
) -> list[ImageCandidates]:
    """Return each image's candidates that pass the `thresholds`, which are by channel.

    The pictures of `boxes` are drawn on the way. The run resumes by block.
    """
    tasks = search_tasks(images, roles, thresholds, options, checkpoints, boxes, LeastStrength(), list)
    return [each for found in compute(*(task for _, task in tasks), title="Finding puncta") for each in found]


class _ImageLayout(NamedTuple):
    """What joining an image's blocks needs: its shape and voxel, their first voxels, and its pictures."""

    shape: tuple[int, ...]
    voxel_nm: Sequence[float]
    starts: Sequence[tuple[int, ...]]
    boxes: Sequence[PictureBox]


def search_tasks(
    images: Sequence[StudyImage],
    roles: ChannelRoles,
    thresholds: np.ndarray,
    options: SearchOptions,
    checkpoints: Checkpoints,
    boxes: Sequence[PictureBox],
    least_strength: LeastStrength,
    then: Callable[[list[ImageCandidates]], Any],
    name: str = "puncta",
) -> list[tuple[slice, Delayed]]:
    """Return batches of the images, each with a task that gives what `then` makes of their candidates.

    One task searches a whole batch of small images. Each block of a larger image is a task of its own.
    `name` is that of the checkpoints.
    """
    boxes_of: list[list[PictureBox]] = [[] for _ in images]
    for box in boxes:
        boxes_of[box.image].append(box)
    starts_of, tasks = cache(block_starts), []
    for batch in in_batches([image.volume.size for image in images]):
        jobs, layouts = [], []
        for number, image in enumerate(images[batch], batch.start):
            shape = image.volume.shape
            size = tuple(options.block or block_size(shape[1:]))
            starts = starts_of(shape[1:], size)
            layouts.append(_ImageLayout(shape, image.volume.attrs["voxel_nm"], starts, boxes_of[number]))
            search = partial(search_block, roles, thresholds, least_strength, boxes_of[number])
            for index, start in enumerate(starts):
                unit, read = f"{name}-{number}-{index}", block_reader(image, start, size, options)
                jobs.append(BlockJob(unit, checkpoints.is_done(unit), read, search))
        run = partial(run_jobs, checkpoints=checkpoints, near=images[batch.start].near)
        runs = [jobs] if len(jobs) == len(layouts) else [[job] for job in jobs]
        parts = (batch_task("search", partial(run, some)) for some in runs)
        tasks.append((batch, batch_task("join", partial(_join_images, layouts, roles, then), *parts)))
    return tasks


def _join_images(
    layouts: Sequence[_ImageLayout],
    roles: ChannelRoles,
    then: Callable[[list[ImageCandidates]], Any],
    *runs: Sequence[Mapping[str, Any]],
) -> Any:
    parts = (part["record"] for run in runs for part in run)
    return then([_join_blocks(each, list(islice(parts, len(each.starts))), roles) for each in layouts])


def _join_blocks(
    layout: _ImageLayout, parts: Sequence[Mapping[str, np.ndarray]], roles: ChannelRoles
) -> ImageCandidates:
    """Join what `detector.search` returned for each block of a volume, and convert voxels to micrometres."""
    shape, voxel_nm, starts, boxes = layout
    channels, depth = shape[:2]
    labels = np.unique(np.concatenate([part["labels"] for part in parts]))
    labelled_voxels, inner_voxels = np.zeros((2, len(labels), depth))
    dendrite_pixels, tallies = np.zeros(len(labels)), np.zeros((len(labels), len(roles.tallied)), int)
    brightest = np.full((channels, depth), np.nan)
    for (first, _, _), part in zip(starts, parts, strict=True):
        sections, places = slice(first, first + part["voxels"].shape[1]), labels.searchsorted(part["labels"])
        labelled_voxels[places, sections] += part["voxels"]
        inner_voxels[places, sections] += part["inner_voxels"]
        dendrite_pixels[places] += part["dendrite_pixels"] / depth
        tallies[places] += part["tallies"]
        brightest[:, sections] = np.fmax(brightest[:, sections], part["brightest"])
    voxels = labelled_voxels.sum(axis=0)
    blank = {channel: (voxels > 0) & ~(brightest[channel] > 0) for channel in roles.used}
    is_lost = np.zeros(depth, bool)
    for is_blank in blank.values():
        if not is_blank[voxels > 0].all():  # A channel that is blank throughout has lost no one section.
            is_lost |= is_blank
    # The sections beside one whose stain failed are faces, so the density leaves them out too.
    is_lost = np.convolve(is_lost, [1, 1, 1])[1:-1] > 0
    rows = parts[0]
    if len(parts) > 1:
        rows = sorted_candidates(
            {name: np.concatenate([part[name] for part in parts]) for name in CANDIDATE_ARRAYS}
        )
    sample = np.sort(np.concatenate([part["sample"] for part in parts], axis=1).astype(np.float32))
    background = np.full(channels, np.nan)
    if sampled := sample.shape[1]:
        background = sample[:, : (sampled + 1) // 2].mean(axis=1, dtype=float)

    # Each channel's greatest value, and the number of voxels that have it.
    tops = np.fmax.reduce(brightest, axis=1)
    at_top = np.zeros(channels, int)
    for part in parts:
        at_top += np.where(np.fmax.reduce(part["brightest"], axis=1) == tops, part["at_brightest"], 0)
    ceilings = np.where((tops[:, None] == _CEILINGS).any(axis=1), tops, np.inf)
    at_ceiling = np.where(np.isfinite(ceilings), at_top, 0)
    is_constant = at_top >= np.prod(shape[1:])
    is_dark = voxels.any() & ~(tops > 0) & (at_top >= voxels.sum())

    def joined(name: str) -> np.ndarray:
        return np.concatenate([part[name] for part in parts], axis=-1) if len(parts) > 1 else parts[0][name]

    measure, noise, pairs = voxel_measure(voxel_nm), joined("noise"), range(len(roles.pairs))
    matches, unmatched = _matches(parts, roles, channels, voxel_nm)
    return ImageCandidates(
        **{name: rows[name] for name in CANDIDATE_ARRAYS if name not in ("sizes", "is_inner", "section")},
        sizes=rows["sizes"] * np.float32(measure),
        is_inner=rows["is_inner"] & ~is_lost[rows["section"]],
        decoy_offsets=np.sum([part["decoy_offsets"] for part in parts], axis=0),
        is_stack=bool(voxel_nm[0]),
        labels=labels,
        tissue=labelled_voxels.sum(axis=1) * measure,
        inner_tissue=inner_voxels[:, ~is_lost].sum(axis=1) * measure,
        dendrite_um=dendrite_pixels * voxel_nm[2] / 1000,
        tallies=tallies,
        puncta_heights={c: joined(f"heights{c}") for c in roles.used},
        puncta_saturated={c: joined(f"peaks{c}") >= ceilings[c] for c in roles.used},
        puncta_contrasts={c: joined(f"contrasts{c}") for c in roles.used},
        puncta_detail={c: joined(f"detail{c}") for c in roles.used},
        flank_nm=float(parts[0]["flank_nm"]),
        matches=matches,
        unmatched=unmatched,
        misfits_nm=np.array([np.max([part[f"misfits_nm{n}"] for part in parts], axis=0) for n in pairs]),
        noise=np.nansum(noise, axis=1, dtype=float) / np.maximum(np.isfinite(noise).sum(axis=1), 1),
        brightest=tops,
        pictures=[
            box.joined([(part[f"picture_corner{n}"], part[f"picture{n}"]) for part in parts])
            for n, box in enumerate(boxes)
        ],
        background=background,
        saturated=np.minimum(at_ceiling / max(voxels.sum(), 1), 1),
        is_blank=is_constant | is_dark,
        blank_sections={channel: np.flatnonzero(flags) for channel, flags in blank.items() if flags.any()},
    )


def _matches(
    parts: Sequence[Mapping[str, np.ndarray]], roles: ChannelRoles, channels: int, voxel_nm: Sequence[float]
) -> tuple[np.ndarray, dict[int, tuple[np.ndarray, np.ndarray]]]:
    """Return an image's `matches` and `unmatched`.

    A match is the peak of all its blocks if that is clear, else their best far one.
    """
    unmatched = {}
    matches, grid = np.full((channels, 2, 3), np.nan), shift_grid(tuple(voxel_nm), CHECK_NM, True)
    for partner in roles.partners:
        measured = [(part, n) for part in parts for n, pair in enumerate(roles.pairs) if pair[1] == partner]
        around, planes = (
            np.sum([part[f"{name}{n}"] for part, n in measured], axis=0) for name in ("around", "planes")
        )
        match = grid.match(around, planes)
        if not match.is_clear:
            far = (
                Match(part[f"far_nm{n}"], np.zeros(3), float(part[f"far_lead{n}"])) for part, n in measured
            )
            match = max(match, *far, key=lambda each: each.lead)
        matches[partner] = match.way_nm, match.errors_nm
        if not match.lead:
            unmatched[partner] = around, planes
    return matches, unmatched


def blank_notes(found: ImageCandidates, channels: Sequence[str], image_name: str = "") -> list[str]:
    """Return notes on an image's blank channels and sections. A study's only image needs no name."""
    where = f" in {image_name}" if image_name else ""
    return [
        f"{channels[channel]} is blank{where}."
        if found.is_blank[channel]
        else f"Sections {listing(sections)} (from 0) of {channels[channel]} are blank{where}. The density "
        "leaves them out."
        for channel, sections in found.blank_sections.items()
    ]


def no_density_notes(images: Sequence[StudyImage], inner_tissue: Sequence[float] | np.ndarray) -> list[str]:
    """Return a note on the images that have no inner tissue, if there are any."""
    names = [image.name for image, amount in zip(images, inner_tissue, strict=True) if not amount]
    if not names:
        return []
    which = f" for {listing(names)}" if len(images) > 1 else ""
    return [
        f"There is no density{which}, since no tissue lies clear of the faces and sides. A stack needs "
        f"{_LEAST_SECTIONS} sections in a row: project a thinner one to 2-D. A mask must be above zero on "
        "the tissue."
    ]
