"""Expression as the markers analysis saw it: with gaps filled, or as counts at the result's depth.

Shared panels, maps and pictures read it again through these, so that they match the scores.
"""

import dask
import numpy as np
import xarray as xr

from brainscale.atlas import Counts, Expression, LogCounts, PlaceRun, Tissue
from brainscale.atlas.expression.blocks import GeneBlock, GeneMatrix
from brainscale.atlas.neighbours import Stencil
from brainscale.cluster import shared
from brainscale.errors import BrainscaleError

STENCILS: dict[str, Stencil | None] = {"fill": "faces", "zero": None}
"""For each value of the option `missing`, the neighbours that fill a gap. With none, it becomes zero."""


def result_log_counts(atlas: xr.Dataset, result: xr.Dataset, where: np.ndarray) -> LogCounts | None:
    """The counts at `where`, normalized as for this markers result. None if it used plain values."""
    if "depth" not in result.attrs:
        return None
    counts = Expression.of(atlas, where).counts()
    if counts is None:
        raise BrainscaleError("This is not the atlas that the result was computed from.")
    # Results of earlier releases lack this attribute, and were always scaled.
    is_scaled = result.attrs.get("is_scaled", True)
    return counts.log_normalized(result.attrs["depth"]) if is_scaled else counts.logged()


def filled(block: GeneBlock, tissue: Tissue, missing: str) -> GeneBlock:
    """The block of genes with its gaps filled, as the option `missing` says."""
    values = block.read(tissue)
    gaps = np.isnan(values)
    if not gaps.any():
        return block
    tissue.fill(values, STENCILS[missing])
    return block.revised(slice(None), values, gaps)


def amount_runs(
    atlas: xr.Dataset, counts: Counts | None, where: np.ndarray, genes: np.ndarray, missing: str
) -> list[PlaceRun]:
    """A lazy `(place, gene)` matrix for each section: its counts, or else its values with gaps filled.

    `where` is a `(voxel, slice)` mask of the places, and `genes` may have any order.
    """
    if counts is not None:
        return counts.select(where, genes=genes).rows(whole_sections=True)
    tissue = Tissue(atlas, where)
    rising, columns = np.unique(genes, return_inverse=True)
    places = shared(tissue)
    blocks = [
        dask.delayed(filled)(block, places, missing)
        for _, block in Expression.of(atlas, where, genes=rising).columns()
    ]
    sections, starts = np.unique(tissue.slice, return_index=True)
    rows = [slice(*ends) for ends in zip(starts.tolist(), [*starts[1:].tolist(), len(tissue)], strict=True)]
    return [
        PlaceRun(
            section,
            section_rows,
            tissue.voxel[section_rows],
            dask.delayed(_read)(blocks, places, section_rows.start, section_rows.stop, columns),
        )
        for section, section_rows in zip(sections.tolist(), rows, strict=True)
    ]


def _read(blocks: list[GeneBlock], tissue: Tissue, first: int, stop: int, columns: np.ndarray) -> np.ndarray:
    """The rows from `first` to `stop` of all the blocks, with their columns in this order."""
    return GeneMatrix(blocks, tissue).read(np.arange(first, stop))[:, columns]
