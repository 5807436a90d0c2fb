"""An atlas whose expression is still in its source files, to be read block by block on workers.

A reader of volumes returns a `PendingAtlas`, and one of places its counterpart in `places/pending.py`.
`read_atlas` hands on the lazy Dataset, and `import` and `fetch` write it to a store with `stage`.
"""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import call
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed
from numpy.typing import NDArray
from upath import UPath

from brainscale import store
from brainscale.atlas import expression_chunks
from brainscale.atlas.storage import stage_template
from brainscale.cluster import batch_task, capacity, compute, cut, even_batches, in_this_thread
from brainscale.cluster.placement import keeping_neighbours_together

Shape = tuple[int, int, int]
BlockReader = Callable[[], NDArray[np.float32]]

# The most jobs that one task has waiting for a bucket at a time.
JOBS_AT_ONCE = 16


@dataclass(frozen=True)
class VolumeBlocks:
    """Volumes as a `(voxel, gene, slice)` array, cut into runs of genes that are whole store chunks."""

    shape: Shape
    reader: Callable[[slice], BlockReader]
    """Makes a small function that reads one run, wherever it is sent."""

    @property
    def runs(self) -> list[slice]:
        """The genes of each block."""
        return cut(self.shape[1], expression_chunks(self.shape)[1])

    def lazy(self) -> da.Array:
        """The whole as a Dask array, with one task for each block."""
        name, runs = f"read-{uuid.uuid4().hex}", self.runs
        graph = {(name, 0, index, 0): (self.reader(run),) for index, run in enumerate(runs)}
        chunks = ((self.shape[0],), tuple(run.stop - run.start for run in runs), (self.shape[2],))
        return da.Array(graph, name, chunks, meta=np.empty((0, 0, 0), np.float32))


@dataclass(frozen=True)
class PendingAtlas:
    """An atlas that has been read, apart from the values of its expression."""

    atlas: xr.Dataset
    blocks: VolumeBlocks
    """The atlas's lazy expression."""

    @property
    def outline(self) -> xr.Dataset:
        """What there is to describe without reading more."""
        return self.atlas

    def stage(self, workspace: store.Workspace) -> None:
        """Write the atlas. One task reads and writes a block, so no volumes pass between workers."""
        stage_template(self.atlas, workspace, expression_chunks(self.blocks.shape))
        checkpoints, tasks = workspace.checkpoints, []
        for run in self.blocks.runs:
            if not checkpoints.is_done(unit := f"genes-{run.start}"):
                copy = partial(_copy_block, self.blocks.reader(run), workspace.staged, (0, run.start, 0))
                tasks.append(checkpoints.task(unit, copy))
        compute(*tasks, title="Reading blocks")


def job_tasks(jobs: Sequence[Callable[[], Any]], near: UPath, most: int = JOBS_AT_ONCE) -> list[Delayed]:
    """Tasks that call these functions, each giving a list of results. The jobs' files lie where `near` does.

    A job in a bucket mostly waits, so there one task runs up to `most` of them side by side.
    """
    if not store.in_bucket(near):
        return [_task([job], near) for job in jobs]
    count = max(capacity()[0], math.ceil(len(jobs) / max(1, min(most, JOBS_AT_ONCE))))
    batches, tasks = even_batches([1] * len(jobs), count), []
    for batch, placed in zip(batches, keeping_neighbours_together(len(batches)), strict=True):
        with placed:
            tasks.append(_task(jobs[batch], near))
    return tasks


def _task(jobs: Sequence[Callable[[], Any]], near: UPath) -> Delayed:
    return batch_task("jobs", partial(_run_side_by_side, jobs, near))


def _run_side_by_side(jobs: Sequence[Callable[[], Any]], near: UPath) -> list[Any]:
    with in_this_thread():
        return list(store.side_by_side(call, jobs, near))


def _copy_block(read: BlockReader, staged: Any, start: tuple[int, ...]) -> None:
    store.write_block(staged, "expression", start, read())
