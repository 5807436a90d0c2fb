"""Split an image into blocks that overlap by a margin, so that each can be read and searched alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import xarray as xr
from upath import UPath

from brainscale import store
from brainscale.cluster.memory import Estimate
from brainscale.errors import BrainscaleError
from brainscale.synapses.batches import BATCH_VOXELS, each_file
from brainscale.synapses.cubes.cutting import tile_ranks
from brainscale.synapses.detection import detector
from brainscale.synapses.detection.detector import BlockVoxels, ChannelRoles, LeastStrength
from brainscale.synapses.detection.geometry import DetectorLengths, geometry_of
from brainscale.synapses.detection.masks import mask_labels
from brainscale.synapses.detection.pictures import PictureBox
from brainscale.synapses.images import ZYX, Optics, StudyImage, read_region
from brainscale.synapses.options.detection import REACH_NM, SMOOTHING_NM, CountOptions, SearchOptions

# An image with more blocks than this would swamp the scheduler.
_MOST_BLOCKS = 200_000
# About this many voxels of an image are sampled for its background.
_SAMPLED_VOXELS = 2000
# In a large image, the sampled voxels are at most this many pixels apart.
_WIDEST_SPACING = 32
# The float32 copies of a block that the detector holds, besides each channel raw and smoothed.
_WORKING_COPIES = 4
# The detector's arrays that have a row for each candidate.
CANDIDATE_ARRAYS = (
    *("at", "found_in", "group", "label", "strength", "heights", "sizes", "is_inner", "section"),
    *("signals", "offsets", "has_room", "decoy_signals", "decoys"),
)


@dataclass(frozen=True)
class ImageBlock:
    """A lazy block of an image. `read` gives its `BlockVoxels`, whose fields have the same meanings."""

    volume: xr.DataArray
    mask: xr.DataArray | None
    is_one_region: bool
    dendrites: xr.DataArray | None
    corner: np.ndarray
    core: tuple[slice, ...]
    spacing: int
    lengths: DetectorLengths
    optics: Optics

    @classmethod
    def of(
        cls,
        image: StudyImage,
        start: Sequence[int],
        size: Sequence[int],
        options: SearchOptions,
        has_margin: bool = True,
    ) -> "ImageBlock":
        """Return the block whose core begins at the voxel `start`, and has at most `size` voxels."""
        lengths, shape = lengths_of(image.volume, options, image.optics), image.volume.shape[1:]
        margin = geometry_of(lengths).margin if has_margin else np.zeros(3, int)
        low, stop = np.maximum(start - margin, 0), np.minimum(np.add(start, size), shape)
        volume, mask, dendrites = image.volume, image.mask, image.dendrites
        if low.any() or (stop + margin < shape).any():
            region = dict(zip(ZYX, map(slice, low.tolist(), (stop + margin).tolist()), strict=True))
            volume = volume.isel(region)
            if mask is not None:  # A mask of one section serves them all, so it is not sliced along z.
                mask = mask.isel({a: region[a] for a in ZYX if mask.sizes[a] > 1})
            if dendrites is not None:
                dendrites = dendrites.isel(y=region["y"], x=region["x"])
        spacing = int(np.clip(np.sqrt(np.prod(shape) / _SAMPLED_VOXELS), 1, _WIDEST_SPACING))
        core = tuple(map(slice, start - low, stop - low))
        return cls(volume, mask, options.one_region, dendrites, low, core, spacing, lengths, image.optics)

    def read(self) -> BlockVoxels:
        images = read_region(self.volume)
        labels = dendrites = None
        if self.mask is not None:
            labels = mask_labels(read_region(self.mask), self.is_one_region)
        if self.dendrites is not None:
            dendrites = read_region(self.dendrites)[0, 0]
            labels = (dendrites > 0) * (np.int64(1) if labels is None else labels)
        if labels is not None:
            labels = np.broadcast_to(labels, images.shape[1:])
        return BlockVoxels(
            images, labels, dendrites, self.corner, self.core, self.spacing, self.lengths, self.optics
        )


class BlockJob(NamedTuple):
    """A unit of work that can resume: to `read` a block, and give it to `work`."""

    name: str
    is_done: bool
    read: Callable[[], BlockVoxels]
    work: Callable[[BlockVoxels], Mapping[str, np.ndarray]]


def block_reader(
    image: StudyImage,
    start: Sequence[int],
    size: Sequence[int],
    options: SearchOptions,
    has_margin: bool = True,
) -> Callable[[], BlockVoxels]:
    """Return a function that reads a block. Where that is the whole image, all is left to the worker."""
    if all(whole <= part for whole, part in zip(image.volume.shape[1:], size, strict=True)):
        return partial(_read_whole, image, options)
    return ImageBlock.of(image, start, size, options, has_margin).read


def _read_whole(image: StudyImage, options: SearchOptions) -> BlockVoxels:
    return ImageBlock.of(image, (0, 0, 0), image.volume.shape[1:], options).read()


def run_jobs(
    jobs: Sequence[BlockJob], checkpoints: store.Checkpoints, near: UPath | None
) -> list[Mapping[str, np.ndarray]]:
    """Do the jobs in turn, or load those that are done. Remote files are read and written side by side."""

    def fetch(job: BlockJob) -> BlockVoxels | Mapping[str, np.ndarray]:
        return checkpoints.loader(job.name)() if job.is_done else job.read()

    with store.uploading_together():
        return [
            checkpoints.saving(job.name, job.work)(fetched) if isinstance(fetched, BlockVoxels) else fetched
            for job, fetched in zip(jobs, each_file(fetch, jobs, near), strict=True)
        ]


def search_block(
    roles: ChannelRoles,
    thresholds: np.ndarray,
    least_strength: LeastStrength,
    boxes: Sequence[PictureBox],
    block: BlockVoxels,
) -> Mapping[str, np.ndarray]:
    """Run the detector. The block also draws its part of each picture, which saves reading it again."""
    found = detector.search(block, roles, thresholds, least_strength)
    for index, box in enumerate(boxes):
        found[f"picture_corner{index}"], found[f"picture{index}"] = box.part_in(block)
    return _packed(found | sorted_candidates(found))


def sorted_candidates(rows: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Sort the arrays of candidates by position, so that their order does not depend on the blocks."""
    ranks = tile_ranks(rows["at"])
    order = np.argsort(ranks, kind="stable")
    ties = np.flatnonzero(np.diff(ranks[order]) == 0)
    if len(ties):  # Candidates that share a voxel are ordered by height, then by channel.
        places = np.union1d(ties, ties + 1)
        tied = order[places]
        found_in = rows["found_in"][tied]
        order[places] = tied[
            np.lexsort([rows["group"][tied], found_in, rows["heights"][tied, found_in], ranks[tied]])
        ]
    return {name: rows[name].take(order, axis=0) for name in CANDIDATE_ARRAYS}


def _packed(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Pack arrays as the fields of one record, which a checkpoint saves several times faster."""
    record = np.empty((), [(name, values.dtype, values.shape) for name, values in arrays.items()])
    for name, values in arrays.items():
        record[name] = values
    return {"record": record}


def lengths_of(
    volume: xr.DataArray, options: SearchOptions, optics: Optics = StudyImage.optics
) -> DetectorLengths:
    """Return the detector's lengths for a volume. Only counting has decoys, and an option for the reach."""
    return DetectorLengths(
        tuple(volume.attrs["voxel_nm"]),
        options.smoothing_nm or SMOOTHING_NM,
        options.separation_nm,
        (options.reach_nm if isinstance(options, CountOptions) else None) or REACH_NM,
        has_decoys=isinstance(options, CountOptions),
        punctum_nm=optics.punctum_nm,
        shift_nm=tuple(np.abs([(0, 0, 0), *optics.shifts_nm.values()]).max(axis=0).tolist()),
    )


def block_size(shape: Sequence[int]) -> tuple[int, int, int]:
    """Wider where there are few sections, so that most 2-D images are one block."""
    if shape[0] <= 4:
        return 64, 2048, 2048
    if shape[0] <= 16:
        return 64, 1024, 1024
    return 64, 512, 512


def block_starts(shape: Sequence[int], size: Sequence[int]) -> list[tuple[int, ...]]:
    """Return the first voxel of each block of `size` that tiles a (z, y, x) shape."""
    if (count := np.prod(np.ceil(np.divide(shape, size)))) > _MOST_BLOCKS:
        raise BrainscaleError(
            f"The volume would make {count:,.0f} blocks, over {_MOST_BLOCKS:,}. Raise --block."
        )
    return list(product(*map(range, (0, 0, 0), shape, size)))


def detection_estimate(
    volumes: Sequence[xr.DataArray], options: SearchOptions, near: UPath | None = None
) -> Estimate:
    """Estimate the memory that a worker needs for a block of the largest volume, and to read ahead."""
    volume = max(volumes, key=lambda each: each.size)
    margin = geometry_of(lengths_of(volume, options)).margin
    block = np.minimum(options.block or block_size(volume.shape[1:]), volume.shape[1:])
    voxels = np.minimum(block + 2 * margin, volume.shape[1:]).prod(dtype=float)
    needed = voxels * (len(volume) * (volume.dtype.itemsize + 4) + 4 * _WORKING_COPIES)
    if near is not None and len(volumes) > 1:
        needed += min(len(volumes) * volume.size, BATCH_VOXELS) * volume.dtype.itemsize
    return Estimate(f"blocks of {' × '.join(map(str, block))} voxels", needed, remedy="a smaller --block")
