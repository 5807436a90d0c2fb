"""Lay out an atlas's places for drawing: as projections, as sections, or as the bars of a table.

The layout is a `Sheet`. It pools the places into "cells", which are areas of the drawing and not biological
cells, and says which cell each pixel of its `Plane`s shows. A picture is then one value for each cell.
`drawing` draws it with matplotlib, and `assets/maps.js` in the browser.
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import dask
import numpy as np
import scipy  # Loads scipy.ndimage and scipy.spatial on first use.
import xarray as xr

from brainscale.atlas import Grid, Ontology
from brainscale.atlas.hemispheres import LEFT, RIGHT, sides_of_rows
from brainscale.atlas.tissue import has_parcels
from brainscale.cluster import compute
from brainscale.schema import place_noun

# The axes that run down and across each picture of a volume.
_PROJECTIONS = {
    "Coronal, left to right": (1, 2),
    "Sagittal, front to back": (1, 0),
    "Horizontal, from above": (2, 0),
}
_LEFT_RIGHT = 2
# With more sections, bars or bordered regions than these, a picture cannot be read.
_MOST_SECTIONS = 12
_MOST_BARS = 400
_MOST_LARGE_REGIONS = 16
# The pixels along the longer side of a section of spots. A coarse sheet has fewer, at this many for a cell.
_SPOT_PIXELS, _PIXELS_PER_CELL = 320, 2
# Gaps between loose cells are filled up to this many times their usual spacing. A wider one is a real hole.
_WIDEST_GAP = 3
# Spots are a lattice if the interquartile range of their nearest distances is under this share of the median.
_LATTICE_SPREAD = 0.1


@dataclass(frozen=True)
class Plane:
    """One image of a sheet: a section, or a projection of a volume."""

    title: str
    cells: np.ndarray
    """`(row, column)`: the cell that each pixel shows; -1 for none."""
    pixel: tuple[float, float]
    """A pixel's height and width."""

    @property
    def size(self) -> tuple[float, float]:
        """Its height and width, in the sheet's unit."""
        return self.cells.shape[0] * self.pixel[0], self.cells.shape[1] * self.pixel[1]

    def paint(self, by_cell: np.ndarray, blank: float = np.nan) -> np.ndarray:
        """From a value for each cell to a `(row, column)` image, with `blank` where there is no cell."""
        return np.append(by_cell, blank)[self.cells]


@dataclass(frozen=True)
class Sheet:
    """Planes side by side, and the cell in which each place is drawn."""

    planes: list[Plane]
    cell_of: np.ndarray
    """`(projection, place)`: each place's cell, or -1. A volume has three projections, other atlases one."""
    unit: str
    description: str
    bars: list[str] = field(default_factory=list)
    """For a table, which has no planes: the name of each cell."""
    is_mosaic: bool = False
    """Of spots or cells, with gaps between them."""

    @property
    def size(self) -> int:
        """The number of cells."""
        return int(self.cell_of.max(initial=-1)) + 1

    @property
    def fingerprint(self) -> int:
        """Stored pictures mean something only on a sheet with the same fingerprint."""
        return zlib.crc32(self.cell_of.astype("<i8").tobytes())

    def pool(self, values: np.ndarray, places: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Each cell's maximum of non-negative `(place, picture)`, as `(cell, picture)`; 0 without places."""
        return cell_maxima(values, self.cell_of[:, places], self.size)

    def project(self, maps: np.ndarray, places: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Maximum-intensity projection, from `(picture, place)` to `(picture, cell)`.

        Each cell gets its value of greatest magnitude, ignoring NaN.
        """
        return from_keys(self.pool(magnitude_keys(maps.T), places)).T

    def sample(self, by_place: np.ndarray) -> np.ndarray:
        """From a value for each place to one for each cell, by taking any one of its places."""
        by_cell = np.zeros(self.size + 1, by_place.dtype)
        by_cell[self.cell_of] = by_place
        return by_cell[:-1]


Mosaics = list[Callable[[], Plane]]
"""What draws the plane of each section of spots or cells. That takes far longer than to find their cells."""


def drawn_here(mosaics: Mosaics) -> list[Plane]:
    return [draw() for draw in mosaics]


def drawn_on_workers(mosaics: Mosaics) -> list[Plane]:
    return list(compute(*(dask.delayed(draw)() for draw in mosaics), title="Drawing sections"))


def cell_maxima(values: np.ndarray, cell_of: np.ndarray, size: int) -> np.ndarray:
    """`Sheet.pool`, for a task that has only its own places' part of `cell_of`."""
    pooled = np.zeros((size, *values.shape[1:]), values.dtype)
    for cells in cell_of:
        # `np.maximum.at` is many times slower on whole rows. So round k takes the k-th place of every
        # cell, and no round touches a cell twice.
        order = np.flatnonzero(cells >= 0)
        order = order[np.argsort(cells[order], kind="stable")]
        depth = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
        rounds = np.split(order[np.argsort(depth, kind="stable")], np.cumsum(np.bincount(depth))[:-1])
        for rows in rounds:
            pooled[cells[rows]] = np.maximum(pooled[cells[rows]], values[rows])
    return pooled


def magnitude_keys(values: np.ndarray) -> np.ndarray:
    """Unsigned integers that sort as the values' magnitudes do, and 0 for NaN.

    A key is the float32's bits with the sign moved last, plus 2 to keep clear of 0. So one integer maximum
    finds the value of greatest magnitude, with its sign.
    """
    values = np.ascontiguousarray(values, np.float32)
    keys = values.view(np.uint32) << 1
    keys |= np.signbit(values)
    keys += np.uint32(2)
    keys[np.isnan(values)] = 0
    return keys


def from_keys(keys: np.ndarray) -> np.ndarray:
    """The inverse of `magnitude_keys`."""
    turned = keys - np.uint32(2)
    return np.where(keys == 0, np.float32(np.nan), (turned >> 1 | turned << 31).view(np.float32))


def whole_sheet(
    anatomy: xr.Dataset,
    voxel: np.ndarray,
    section: np.ndarray,
    side: int = 256,
    draw: Callable[[Mosaics], list[Plane]] = drawn_here,
) -> Sheet:
    """A sheet for the places with these `voxel` and `section` indices.

    Neighbours share a cell where a plane would otherwise be over `side` cells across.
    """
    if anatomy.attrs["layout"] != "grid":
        return _scattered_sheet(anatomy, voxel, section, side, draw)
    grid, where = Grid.of(anatomy), _grid_indices(anatomy, voxel, section)
    parts = [_raster(title, grid, where, where, axes, side) for title, axes in _PROJECTIONS.items()]
    firsts = np.cumsum([0, *(cells.max() + 1 for _, cells in parts)])
    planes = [_shifted(plane, first) for (plane, _), first in zip(parts, firsts, strict=False)]
    cell_of = np.stack([cells for _, cells in parts]) + firsts[:-1, None]
    return Sheet(planes, cell_of, "mm", "Maximum-intensity projections")


def slice_sheet(anatomy: xr.Dataset, tissue: np.ndarray, index: int, side: int = 256) -> Sheet:
    """A sheet for one slice's places in the `(voxel, slice)` mask. A volume's slices share one frame."""
    voxel = np.flatnonzero(tissue[:, index])
    section = np.full(len(voxel), index)
    if anatomy.attrs["layout"] != "grid":
        return _scattered_sheet(anatomy, voxel, section, side, drawn_here)
    anywhere = np.flatnonzero(tissue.any(axis=1))
    frame = _grid_indices(anatomy, anywhere, np.zeros_like(anywhere))
    title, axes = next(iter(_PROJECTIONS.items()))
    plane, cells = _raster(title, Grid.of(anatomy), _grid_indices(anatomy, voxel, section), frame, axes, side)
    return Sheet([plane], cells[None], "mm", "One section")


def _slice_numbers(anatomy: xr.Dataset) -> np.ndarray:
    return anatomy[anatomy["region_id"].dims[1]].values


def _grid_indices(anatomy: xr.Dataset, voxel: np.ndarray, section: np.ndarray) -> np.ndarray:
    """The `(3, place)` slice, row and column of places on a grid."""
    rows, columns = np.divmod(anatomy["voxel"].values[voxel], Grid.of(anatomy).shape[2])
    return np.stack([_slice_numbers(anatomy)[section], rows, columns])


def _raster(
    title: str, grid: Grid, where: np.ndarray, frame: np.ndarray, axes: tuple[int, int], side: int
) -> tuple[Plane, np.ndarray]:
    """Project a grid along one axis. Gives the plane, and the cell of each place.

    `where` has the places' `(3, place)` indices, and `frame` those that the plane must have room for. `axes`
    run down and across it.
    """
    corner, extent = frame.min(axis=1), np.ptp(frame, axis=1) + 1
    step = np.ceil(extent / side).astype(int)
    # With a blank pixel all round, for the outline.
    row, column = ((where[axis] - corner[axis]) // step[axis] + 1 for axis in axes)
    image = np.full([(extent[axis] - 1) // step[axis] + 3 for axis in axes], -1, np.int32)
    cells = np.unique(row * image.shape[1] + column, return_inverse=True)[1]
    image[row, column] = cells
    if axes[0] == _LEFT_RIGHT:  # From above, with the front at the left, the right side is at the top.
        image = image[::-1]
    height, width = (float(grid.voxel_mm[axis] * step[axis]) for axis in axes)
    return Plane(title, image, (height, width)), cells


def _shifted(plane: Plane, first: int) -> Plane:
    """The plane with its cells numbered from `first`, to follow those of the planes before it."""
    return Plane(
        plane.title, np.where(plane.cells < 0, -1, plane.cells + first).astype(np.int32), plane.pixel
    )


def _scattered_sheet(
    anatomy: xr.Dataset,
    voxel: np.ndarray,
    section: np.ndarray,
    side: int,
    draw: Callable[[Mosaics], list[Plane]],
) -> Sheet:
    """A sheet of spots or cells, with a plane for each of some evenly spaced sections."""
    position = anatomy["position"].values
    is_placed = (np.isfinite(position[..., 1]) & np.isfinite(position[..., 2]))[voxel, section]
    if not is_placed.any():
        return _bar_sheet(anatomy, voxel, section)
    if has_parcels(anatomy):
        return _parcel_sheet(anatomy, voxel, section)
    sections = np.flatnonzero(np.bincount(section[is_placed]))
    shown = sections[np.unique(np.linspace(0, len(sections) - 1, _MOST_SECTIONS).round().astype(int))]
    names = anatomy["slice_name"].values if "slice_name" in anatomy else _slice_numbers(anatomy)
    bins = int(side / math.sqrt(max(1, len(shown) / 3)))
    across = min(_SPOT_PIXELS, _PIXELS_PER_CELL * side)
    mosaics: Mosaics = []
    cell_of, first = np.full(len(voxel), -1, np.int32), 0
    for index in shown:
        members = np.flatnonzero(is_placed & (section == index))
        points = position[:, index].T[1:].take(voxel[members], axis=1)
        points -= points.min(axis=1, keepdims=True)
        cells = _shared_cells(points, bins)
        centres = np.transpose([np.bincount(cells, axis) / np.bincount(cells) for axis in points])
        title = f"Section {names[index]}" if len(names) > 1 else ""
        mosaics.append(partial(_mosaic, title, centres, points.max(axis=1), across, first))
        cell_of[members], first = cells + first, first + len(centres)
    unit = "mm" if anatomy.attrs["position_unit"] == "mm" else "position units"
    some = f", in {len(shown)} of {len(sections)} sections" if len(shown) < len(sections) else ""
    noun = place_noun(anatomy.attrs)
    pooled = f"; close {noun}s show their maximum" if first < np.count_nonzero(cell_of >= 0) else ""
    description = f"Each {noun} fills the area nearest to it{some}{pooled}"
    return Sheet(draw(mosaics), cell_of[None], unit, description, is_mosaic=True)


def _shared_cells(points: np.ndarray, side: int) -> np.ndarray:
    """The cell of each of the `(2, place)` points, which start at 0. If many, they share a grid's squares."""
    if points.shape[1] <= side**2 // 2:
        # As complex numbers, which `np.unique` sorts many times faster than rows.
        return np.unique(points[0] + 1j * points[1], return_inverse=True)[1]
    row, column = (points / (points.max() or 1.0) * side).astype(np.int32)
    square = row * (side + 1) + column
    return (np.cumsum(np.bincount(square) > 0) - 1)[square]


def _mosaic(title: str, centres: np.ndarray, extents: np.ndarray, across: int, first: int) -> Plane:
    """A Voronoi image, `across` pixels long, of cells with these centres that are numbered from `first`.

    Each pixel shows its nearest spot, so that a region of spots has an outline.
    """
    span = extents.max() or 1.0
    tree = scipy.spatial.KDTree(centres)
    apart = tree.query(centres, k=[min(2, len(centres)), min(4, len(centres))])[0]
    spacing = np.median(apart[:, 1]) if len(centres) > 1 else span
    pixel = (span + 2 * spacing) / across
    # White gaps between loose cells would break the picture up, so they are filled, by a
    # morphological closing. In a lattice of spots a gap is a lost spot, and stays.
    low, middle, high = np.percentile(apart[:, 0], [25, 50, 75])
    is_lattice = high - low <= _LATTICE_SPREAD * middle
    bridged = 0.0 if is_lattice else _WIDEST_GAP * spacing
    margin, reach = int(bridged / pixel) + 1, max(0.75 * spacing, pixel)
    rim = spacing + margin * pixel
    axes = [np.arange(-rim, extent + rim, pixel) for extent in extents]
    pixels = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    distance, nearest = tree.query(pixels, distance_upper_bound=reach + bridged)
    is_tissue = (distance < reach) | (
        scipy.ndimage.distance_transform_edt(np.isfinite(distance)) * pixel > bridged + pixel
    )
    image = np.where(is_tissue, nearest + first, -1)[margin:-margin, margin:-margin]
    return Plane(title, image.astype(np.int32), (pixel, pixel))


def _parcel_sheet(anatomy: xr.Dataset, voxel: np.ndarray, section: np.ndarray) -> Sheet:
    """Each parcel as a disc at its centroid: each hemisphere from the side, and all from above."""
    position, side = anatomy["position"].values[voxel, section], sides_of_rows(anatomy)[voxel, section]
    back, down, right = position.T
    is_placed = np.isfinite(position).all(axis=1)
    views = {"From the side, front at the left": (is_placed, down, back)}
    if (side == LEFT).any() and (side == RIGHT).any():
        views = {
            "Left, front at the left": (is_placed & (side != RIGHT), down, back),
            "Right, front at the right": (is_placed & (side != LEFT), down, -back),
        }
    views["From above"] = is_placed, back, right
    length = np.ptp(position[is_placed], axis=0).max() or 1.0
    # Seen from the side, the discs of one hemisphere then cover about half of it.
    radius, pixel = (
        0.4 * length / math.sqrt(max(is_placed.sum() / (len(views) - 1), 16)),
        length / _SPOT_PIXELS,
    )
    planes = []
    for title, (is_shown, rows, columns) in views.items():
        centres = np.column_stack([rows, columns])[is_shown]
        ends = zip(centres.min(axis=0) - 1.5 * radius, centres.max(axis=0) + 1.5 * radius, strict=True)
        pixels = np.stack(np.meshgrid(*(np.arange(*end, pixel) for end in ends), indexing="ij"), axis=-1)
        # Where discs overlap, each keeps the part nearer to it, so none is hidden.
        nearest = scipy.spatial.KDTree(centres).query(pixels, distance_upper_bound=radius)[1]
        cells = np.append(np.flatnonzero(is_shown), -1)[nearest]
        planes.append(Plane(title, cells.astype(np.int32), (pixel, pixel)))
    unit = "mm" if anatomy.attrs["position_unit"] == "mm" else "position units"
    return Sheet(planes, np.arange(len(voxel))[None], unit, "Each parcel is a disc at its centroid")


def _bar_sheet(anatomy: xr.Dataset, voxel: np.ndarray, section: np.ndarray) -> Sheet:
    """A sheet for places without positions: a bar for each, in the order of the ontology."""
    ontology = Ontology.of(anatomy)
    rank = {region: rank for rank, region in enumerate(ontology.descendants(0))}
    order = np.argsort(
        [rank[region] for region in anatomy["region_id"].values[voxel, section]], kind="stable"
    )
    step = math.ceil(len(order) / _MOST_BARS)
    cells = np.argsort(order) // step
    names = anatomy["place_name"].values[voxel, section] if "place_name" in anatomy else voxel
    bars = [f"{name} and the next" if step > 1 else str(name) for name in names[order[::step]]]
    description = "A bar for each row" if step == 1 else f"A bar for the maximum of every {step} rows"
    return Sheet([], cells[None], "", description, bars)


def large_regions(ontology: Ontology, region_id: np.ndarray) -> np.ndarray:
    """Region ids merged up the ontology into a few large regions, since many borders would hide the tissue.

    Starting from the roots, the largest region is split into its children until there are enough.
    """
    ids, inverse, counts = np.unique(region_id, return_inverse=True, return_counts=True)
    size = dict.fromkeys(ontology.ids, 0) | dict(zip(ids.tolist(), counts.tolist(), strict=True))
    children: dict[int, list[int]] = {}
    for region in reversed(ontology.descendants(0)[1:]):
        if size[region]:
            parent = ontology.parent(region)
            size[parent] = size.get(parent, 0) + size[region]
            children.setdefault(parent, []).append(region)
    shown = set(children.pop(0, []))
    while len(shown) < _MOST_LARGE_REGIONS and (splittable := shown & children.keys()):
        shown.update(children.pop(max(splittable, key=lambda region: (size[region], region))))
    merged = []
    for region in ids.tolist():
        while region and region not in shown:
            region = ontology.parent(region)
        merged.append(region)
    return np.array(merged)[inverse].reshape(region_id.shape)


def edges(labels: np.ndarray) -> np.ndarray:
    """The pixel sides between different labels, as `(side, end, xy)`."""
    padded = np.pad(labels, 1)
    upright = np.argwhere(padded[1:-1, 1:] != padded[1:-1, :-1])[:, None, ::-1]
    level = np.argwhere(padded[1:, 1:-1] != padded[:-1, 1:-1])[:, None, ::-1]
    return np.concatenate([upright + np.array([[0, 0], [0, 1]]), level + np.array([[0, 0], [1, 0]])])
