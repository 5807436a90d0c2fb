"""An atlas of spots or cells whose large parts are still in their source: expression, names and positions.

`read_atlas` gets the whole Dataset from it. `import` has tasks read those parts and write them to the store,
a block each, so that they never pass through the client as arrays of the atlas.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import xarray as xr
from upath import UPath

from brainscale import store
from brainscale.atlas.expression.tiles import RowReader, spread, tile_chunks, tiled_expression
from brainscale.atlas.storage import stage_atlas, stage_template
from brainscale.cluster import capacity, compute, cut
from brainscale.cluster.memory import free_bytes
from brainscale.readers.blocks import job_tasks
from brainscale.readers.places.values import Rows
from brainscale.schema import ATLAS, declare
from brainscale.store.tiles import Tiles

# A task takes several tiles if that still leaves this many tasks, and holds at most so many values.
_LEAST_TASKS = 64
_MOST_VALUES = 2**25
# What a task takes for each value, if none is zero.
_BYTES_PER_VALUE = 12
# About so many places are in a chunk of names or positions.
_PLACES_PER_CHUNK = 2**17

Job = tuple[str, Callable[[], None]]
"""A unit's name, and the function that reads and writes it."""


class PlaceVariable(NamedTuple):
    """A `(voxel, slice, ...)` variable of the atlas that is read from the source by rows."""

    reader: Callable[[Rows], Callable[[], Any]]
    """Makes a small function that gives the values of some rows, wherever it is sent."""
    padding: np.ndarray
    """The value where there is no place. It has the shape and the type of one place's value."""


@dataclass(frozen=True)
class PendingPlaces:
    """An atlas of places, laid out by section. Each section's places come first, and then its padding."""

    outline: xr.Dataset
    """The atlas with stand-ins for its expression and for the `variables`."""
    rows: Rows
    """The source's row of each place, in order of section and then voxel."""
    variables: Mapping[str, PlaceVariable]
    reader: Callable[[slice], RowReader]
    """Makes a small function that reads the expression of a run of the places."""
    band: int
    """If any read is a pass over the whole matrix, how many places one should serve; otherwise 0."""
    source: UPath | None
    """Where the source lies, unless it is in memory."""

    @cached_property
    def atlas(self) -> xr.Dataset:
        """The whole atlas, with lazy expression."""
        present = self.outline["present"].values
        whole = slice(0, present.shape[0]), slice(0, present.shape[1])
        loaded = {name: self._block_reader(variable, *whole)() for name, variable in self.variables.items()}
        expression = tiled_expression(present, self.outline.sizes["gene"], self.reader, self.band)
        return self.outline.assign(declare(ATLAS, expression=expression, **loaded))

    def stage(self, workspace: store.Workspace) -> None:
        """Write the atlas. One task reads and writes a block, so no values pass between workers."""
        if self.band:
            return stage_atlas(self.atlas, workspace)
        shape, checkpoints = self.outline["expression"].shape, workspace.checkpoints
        target = Tiles(workspace.staged, shape, tile_chunks(shape))
        height, genes = target.chunks[0], shape[1]
        tiles = int(np.ceil(self._sizes / height).sum())
        tiles_per_task = max(1, min(math.ceil(tiles / _LEAST_TASKS), _MOST_VALUES // (height * genes)))

        stand_ins = {
            name: da.empty(
                self.outline[name].shape,
                dtype=variable.padding.dtype,
                chunks=self._chunks + variable.padding.shape,
            )
            for name, variable in self.variables.items()
        }
        stage_template(self.outline, workspace, target.chunks, tiles, declare(ATLAS, **stand_ins))
        target.begin()
        near = self.source if self.source and store.in_bucket(self.source) else workspace.staged
        at_once = free_bytes() // capacity()[1] // (_BYTES_PER_VALUE * tiles_per_task * height * genes)
        tasks = []
        for units in (
            self._variable_jobs(workspace.staged),
            self._tile_jobs(target, tiles_per_task * height),
        ):
            jobs = [checkpoints.saving(unit, job) for unit, job in units if not checkpoints.is_done(unit)]
            tasks += job_tasks(jobs, near, at_once)
        compute(*tasks, title="Writing the atlas")

    @cached_property
    def _sizes(self) -> np.ndarray:
        """How many places each section has."""
        return np.count_nonzero(self.outline["present"].values, axis=0)

    @cached_property
    def _starts(self) -> list[int]:
        """How many places come before each section."""
        return [0, *np.cumsum(self._sizes).tolist()]

    @property
    def _chunks(self) -> tuple[int, int]:
        """The voxels and sections in a chunk of the `variables`."""
        voxels, sections = self.outline["present"].shape
        height = math.ceil(voxels / math.ceil(voxels / _PLACES_PER_CHUNK))
        return height, min(sections, round(_PLACES_PER_CHUNK / height))

    def _tile_jobs(self, target: Tiles, places_per_job: int) -> Iterator[Job]:
        for section, (start, size) in enumerate(zip(self._starts, self._sizes.tolist(), strict=False)):
            for run in cut(size, places_per_job):
                read = self.reader(slice(start + run.start, start + run.stop))
                yield f"tile-{run.start}-{section}", partial(_write_tiles, read, target, run.start, section)

    def _variable_jobs(self, staged: UPath) -> Iterator[Job]:
        for voxels, sections in product(*map(cut, self.outline["present"].shape, self._chunks)):
            readers = {
                name: self._block_reader(one, voxels, sections) for name, one in self.variables.items()
            }
            start = voxels.start, sections.start
            yield f"places-{start[0]}-{start[1]}", partial(_write_blocks, readers, staged, start)

    def _block_reader(self, variable: PlaceVariable, voxels: slice, sections: slice) -> Callable[[], Any]:
        """A function that gives a variable at these voxels and sections."""
        starts = self._starts
        rows = [self.rows[starts[at] : starts[at + 1]][voxels] for at in range(sections.start, sections.stop)]
        read, height = variable.reader(np.concatenate(rows)), voxels.stop - voxels.start
        return partial(_padded, read, list(map(len, rows)), height, variable.padding)


def _padded(read: Callable[[], Any], sizes: list[int], height: int, padding: np.ndarray) -> np.ndarray:
    """The values of sections with so many places each, as `(voxel, slice, ...)`."""
    block = np.full((height, len(sizes), *padding.shape), padding)
    for section, values in enumerate(np.split(np.asarray(read()), np.cumsum(sizes)[:-1])):
        block[: len(values), section] = values
    return block


def _write_blocks(readers: Mapping[str, Callable[[], Any]], staged: UPath, start: tuple[int, int]) -> None:
    with store.uploading_together():
        for name, read in readers.items():
            values = read()
            store.write_block(staged, name, start + (0,) * (values.ndim - 2), values)


def _write_tiles(read: RowReader, target: Tiles, first: int, section: int) -> None:
    """Write the places that `read` gives as a section's tiles, from the voxel `first` on."""
    matrix, height = read(), target.chunks[0]
    with store.uploading_together():
        for run in cut(matrix.shape[0], height):
            voxel = first + run.start
            present = np.arange(min(height, target.shape[0] - voxel)) < run.stop - run.start
            rows = matrix if matrix.shape[0] <= height else matrix[run]
            target.write(voxel // height, section, spread(rows, present), present)
