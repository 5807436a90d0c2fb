"""Estimate each channel's noise, background and typical punctum from a sample of tiles.

This is the first pass over a study's images. The thresholds are set from what it finds.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from brainscale import store
from brainscale.cluster import batch_task, compute
from brainscale.synapses.batches import in_batches
from brainscale.synapses.detection import detector
from brainscale.synapses.detection.blocks import BlockJob, block_reader, block_size, block_starts, run_jobs
from brainscale.synapses.detection.kernels.levels import bright_height
from brainscale.synapses.images import Optics, StudyImage, voxel_measure
from brainscale.synapses.options.detection import SearchOptions

# The most tiles that are sampled, however large the study.
_MOST_TILES = 48
# The most of them in which the optics are measured, and the reaches tried.
_FEW_TILES = 12
# The noise floor is this quantile over the patches, since brighter tissue is noisier than the median.
_NOISY_QUANTILE = 0.75


class ImageTile(NamedTuple):
    """A part of an image: its first voxel, and its most voxels along each axis."""

    image: StudyImage
    start: tuple[int, ...]
    size: list[int]

    def with_optics(self, optics: Optics) -> "ImageTile":
        return self._replace(image=replace(self.image, optics=optics))


@dataclass(frozen=True)
class ChannelLevels:
    """Each channel's levels, from a sample of the images. Heights are above the local background.

    `floor` is the height that noise stays under, and `bright` that of a bright punctum. `background` is the
    puncta's median background. `heights` are those of all the puncta in the sampled `tissue` (µm³ or µm²),
    which lies in the `tiles`.
    """

    floor: np.ndarray
    bright: np.ndarray
    background: np.ndarray
    heights: Sequence[np.ndarray]
    tissue: float
    tiles: Sequence[ImageTile]


def estimate_levels(
    images: Sequence[StudyImage], options: SearchOptions, checkpoints: store.Checkpoints, name: str = "levels"
) -> ChannelLevels:
    """Measure the channels' levels in a sample of tiles. `name` tells this pass's checkpoints from
    another's.

    The sample is spread evenly over the images in order of name, so their conditions play no part.
    """
    ordered, tiling = sorted(images, key=lambda image: image.name), cache(_tiling)
    places = [(image, start) for image in ordered for start in tiling(image.volume.shape[1:])[0]]
    if len(places) > _MOST_TILES:
        runs = np.array_split(np.arange(len(places)), _MOST_TILES)
        rng = np.random.default_rng(0)  # A fixed step could fall in line with a pattern in the names.
        places = [places[rng.choice(run)] for run in runs]
    tiles = [ImageTile(image, start, tiling(image.volume.shape[1:])[1]) for image, start in places]
    parts = measure_tiles(tiles, detector.measure_levels, options, checkpoints, name, "Setting thresholds")

    def pooled(what: str) -> list[np.ndarray]:
        return [np.concatenate([part[f"{what}{c}"] for part in parts]) for c in range(len(images[0].volume))]

    floor = np.array([np.quantile(noise, _NOISY_QUANTILE) if len(noise) else 0 for noise in pooled("noise")])
    heights = pooled("heights")
    measures = [voxel_measure(image.volume.attrs["voxel_nm"]) for image, _, _ in tiles]
    return ChannelLevels(
        floor,
        np.array(list(map(bright_height, heights, floor))),
        np.array([np.median(values) if len(values) else 0 for values in pooled("backgrounds")]),
        heights,
        float(np.dot([part["voxels"] for part in parts], measures)),
        [tile for tile, part in zip(tiles, parts, strict=True) if part["voxels"]],
    )


def few_tiles(tiles: Sequence[ImageTile]) -> list[ImageTile]:
    """Draw tiles at random, since a fixed step could fall in line with a pattern in the images' names."""
    return [tiles[n] for n in np.sort(np.random.default_rng(0).permutation(len(tiles))[:_FEW_TILES])]


def measure_tiles(
    tiles: Sequence[ImageTile],
    measure: Callable[[detector.BlockVoxels], Mapping[str, np.ndarray]],
    options: SearchOptions,
    checkpoints: store.Checkpoints,
    name: str,
    title: str,
) -> list[Mapping[str, np.ndarray]]:
    """Measure each tile on the workers. `name` is that of the checkpoints, and `title` of the progress."""
    jobs = [
        BlockJob(unit, checkpoints.is_done(unit), block_reader(*tile, options, has_margin=False), measure)
        for unit, tile in ((f"{name}-{number}", tile) for number, tile in enumerate(tiles))
    ]
    tasks = (
        batch_task("measure", partial(run_jobs, jobs[batch], checkpoints, tiles[0].image.near))
        for batch in in_batches([len(tile.image.volume) * math.prod(tile.size) for tile in tiles])
    )
    return [part for parts in compute(*tasks, title=title) for part in parts]


def _tiling(shape: tuple[int, ...]) -> tuple[list[tuple[int, ...]], list[int]]:
    """Return the first voxels and the size of tiles of about half a block, none of which is a sliver."""
    counts = np.ceil(np.divide(shape, block_size(shape)) * 2)
    size = np.ceil(shape / counts).astype(int).tolist()
    return block_starts(shape, size), size
