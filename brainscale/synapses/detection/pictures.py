"""Pictures of the tissue for the report: which parts of which images they show, and on what scale.

The tasks that search an image's blocks also draw its pictures, since reading it again would take as long as
the search.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from brainscale.synapses.detection.detector import BlockVoxels
from brainscale.synapses.images import StudyImage, in_voxels

# By default there are at least this many pictures, so that a lone stack is shown at several depths.
_LEAST_PICTURES = 8
# A picture shows between these many pixels along each side, from the middle of the field.
_SIDES = (160, 1024)
# Within those limits, all the pictures' sides add up to this, so that a large study's report can be mailed.
_ALL_SIDES = 40_000
# A picture is the maximum projection of a slab this thick, in which puncta seldom hide each other.
_SLAB_NM = 500


@dataclass(frozen=True)
class PictureScale:
    """The channels to draw in green and those in magenta, and each channel's `black` and `white`."""

    layers: Sequence[Sequence[int]]
    black: np.ndarray
    white: np.ndarray


@dataclass(frozen=True)
class PictureBox:
    """The slab of one picture: its image's number, its first voxel, and the voxel after its last."""

    image: int
    start: np.ndarray
    stop: np.ndarray
    scale: PictureScale

    def part_in(self, block: BlockVoxels) -> tuple[np.ndarray, np.ndarray]:
        """Draw what a block's core holds of the slab, as a maximum projection.

        Returns that part's (row, column) in the picture, and its (layer, row, column) shades from 0 to 255.
        """
        core_start, core_stop = np.array([(part.start, part.stop) for part in block.core]).T
        start = np.maximum(self.start - block.corner, core_start)
        stop = np.minimum(self.stop - block.corner, core_stop)
        if (stop <= start).any():
            return np.zeros(2, int), np.zeros((2, 0, 0), np.uint8)
        shades = np.zeros((2, *(stop - start)[1:]), np.uint8)
        for layer, channels in zip(shades, self.scale.layers, strict=True):
            for channel in channels:
                black, white = np.float32(self.scale.black[channel]), np.float32(self.scale.white[channel])
                slab = block.corrected(channel)[*map(slice, start, stop)]
                shade = (slab[0] if len(slab) == 1 else np.fmax.reduce(slab)).astype(np.float32)
                # In place, since fresh arrays took a tenth of the time of counting a 2-D image.
                shade -= black
                shade /= white - black
                np.fmax(shade, 0, out=shade).clip(max=1, out=shade)
                shade *= 255
                np.maximum(layer, shade.astype(np.uint8), out=layer)
        return (start + block.corner - self.start)[1:], shades

    def joined(self, parts: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """Return the whole picture from what `part_in` gave for each block."""
        picture = np.zeros((2, *(self.stop - self.start)[1:]), np.uint8)
        for corner, shades in parts:
            target = picture[:, *map(slice, corner, corner + shades.shape[1:])]
            np.maximum(target, shades, out=target)
        return picture


def picture_boxes(
    images: Sequence[StudyImage], order: np.ndarray, most: int | None, scale: PictureScale
) -> list[PictureBox]:
    """Return at `most` so many slabs, of the first images in `order`. By default every image has one."""
    count = max(_LEAST_PICTURES, len(images)) if most is None else most
    shown = sorted(order[:count].tolist())
    side = int(np.clip(_ALL_SIDES // max(count, 1), *_SIDES))
    slabs_of, volumes = cache(_slabs), [(number, images[number].volume) for number in shown]
    return [
        PictureBox(number, start, stop, scale)
        for number, volume in volumes
        for start, stop in slabs_of(volume.shape, tuple(volume.attrs["voxel_nm"]), count // len(shown), side)
    ]


def _slabs(
    shape: tuple[int, ...], voxel_nm: tuple[float, ...], most: int, side: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the first voxel and the stop of at most `most` slabs, spread evenly through the depth."""
    depth, *sizes = shape[1:]
    thickness = max(1, round(in_voxels(_SLAB_NM, voxel_nm)[0]))
    low = [max(size - side, 0) // 2 for size in sizes]
    high = [min(first + side, size) for first, size in zip(low, sizes, strict=True)]
    slabs = np.array_split(np.arange(depth), max(1, round(depth / thickness)))
    count = min(most, len(slabs))
    picks = (np.arange(count) + 0.5) * len(slabs) // count
    return [(np.array([slabs[n][0], *low]), np.array([slabs[n][-1] + 1, *high])) for n in picks.astype(int)]
