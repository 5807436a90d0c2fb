"""Rows of expression: tasks that give places by genes as sparse matrices. `Expression.rows` uses them.

There are three routes. A selection of a store reads the store's sparse copy. A selection of a file that
was just read takes the reader's sparse tiles. Any other array has its dense chunks compressed one by one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from scipy import sparse

from brainscale.atlas.expression.origin import OriginSelection, ReaderOrigin, StoreOrigin
from brainscale.atlas.expression.tiles import as_rows
from brainscale.cluster import compact_indices, shared
from brainscale.store.chunks import StoredChunks
from brainscale.store.tiles import Tiles

# The most values that are copied out of a dense array at a time: 16 MB.
_DENSE_VALUES = 2**22

Piece = tuple[int, np.ndarray]
"""A section's index, and rising voxels in it."""
_Indices = np.ndarray | range


class _GeneOrder(NamedTuple):
    """Genes are read in rising order, each once, and then put in the order that was asked for."""

    rising: np.ndarray
    order: np.ndarray | None
    """None if that is the order already."""


def sparse_rows(
    array: Any, selection: OriginSelection | None, pieces: Sequence[Piece], genes: np.ndarray | None
) -> list[Delayed]:
    """For each piece, a task that gives its float32 `(place, gene)` CSR matrix. NaN is an entry.

    `array` is `(voxel, gene, slice)`, and `selection` is what `trace_selection` found for it.
    `genes` are indices in any order; None is all.
    """
    genes = np.arange(array.shape[1]) if genes is None else genes
    if not isinstance(array, da.Array) or not len(genes):
        rising, order = _gene_order(genes)
        return [shared(_joined([_compress(array, voxel, rising, at)], order)) for at, voxel in pieces]
    if selection is not None:
        origin, original_genes = selection.origin, _gene_order(selection.genes[genes])
        original = [(int(selection.sections[at]), selection.voxels[voxel]) for at, voxel in pieces]
        # Padding is NaN in the array but empty in a tile. It is asked for only if `present` was edited.
        if all(origin.present[:, at].take(voxel).all() for at, voxel in original):
            if isinstance(origin, StoreOrigin):
                return _from_store(origin, original, original_genes)
            return _from_reader(origin, original, original_genes)
    return _from_dense_chunks(array, pieces, _gene_order(genes))


def _gene_order(genes: np.ndarray) -> _GeneOrder:
    rising, order = np.unique(genes, return_inverse=True)
    return _GeneOrder(rising, None if np.array_equal(rising, genes) else order)


@dataclass(frozen=True)
class _StoreReader:
    """What the tasks of one pass over a store have in common."""

    tiles: Tiles
    columns: list[tuple[StoredChunks, _Indices]]
    """Each column of chunks that has some of the genes, and where they are in it."""
    genes: _Indices
    order: np.ndarray | None


def _from_store(origin: StoreOrigin, pieces: Sequence[Piece], genes: _GeneOrder) -> list[Delayed]:
    chunks = StoredChunks.columns_of(origin.location / "expression", origin.shape, origin.chunks)
    heights, widths, _ = da.core.normalize_chunks(origin.chunks, origin.shape)
    columns = [(chunks[column], within) for column, within in _by_chunk(genes.rising, widths)]
    tiles = Tiles(origin.location, origin.shape, origin.chunks)
    reader = shared(_StoreReader(tiles, columns, compact_indices(genes.rising.astype(np.int32)), genes.order))
    return [
        dask.delayed(partial(_read_stored, section, _by_chunk(voxel, heights)))(reader)
        for section, voxel in pieces
    ]


def _read_stored(section: int, rows: list[tuple[int, _Indices]], reader: _StoreReader) -> sparse.csr_array:
    """Some voxels of each of these rows of chunks: from its sparse copy if that is valid, else from them."""
    parts = []
    for row, voxel in rows:
        tile = reader.tiles.read(row, section)
        if tile is not None:
            parts.append(_select(tile, voxel, reader.genes))
        else:
            chunks = ((next(column.read([(row, section)])), genes) for column, genes in reader.columns)
            parts.append(sparse.hstack([_compress(chunk, voxel, genes, 0) for chunk, genes in chunks], "csr"))
    return _joined(parts, reader.order, consume=True)


def _from_reader(origin: ReaderOrigin, pieces: Sequence[Piece], genes: _GeneOrder) -> list[Delayed]:
    heights = da.core.normalize_chunks(origin.chunks, origin.shape)[0]
    chosen, tasks = shared(compact_indices(genes.rising.astype(np.int32))), []
    has_all_genes = len(genes.rising) == origin.shape[1] and genes.order is None
    for section, voxel in pieces:
        rows = _by_chunk(voxel, heights)
        tiles = [origin.tiles[row, section] for row, _ in rows]
        if has_all_genes and len(rows) == 1 and len(voxel) == heights[rows[0][0]]:
            tasks.append(tiles[0])  # Each task costs the client a millisecond or two.
        else:
            cut = partial(_cut_and_join, [within for _, within in rows], genes.order)
            # In a list, each tile would make Dask copy the graph that they all share.
            tasks.append(dask.delayed(cut, pure=False)(chosen, *tiles))
    return tasks


def _cut_and_join(
    voxels: Sequence[_Indices], order: np.ndarray | None, genes: _Indices, *tiles: sparse.csr_array
) -> sparse.csr_array:
    return _joined([_select(tile, voxel, genes) for tile, voxel in zip(tiles, voxels, strict=True)], order)


def _from_dense_chunks(array: da.Array, pieces: Sequence[Piece], genes: _GeneOrder) -> list[Delayed]:
    chunks, columns, tasks = array.to_delayed(), _by_chunk(genes.rising, array.chunks[1]), []
    for section, voxel in pieces:
        ((layer, (section_within,)),) = _by_chunk(np.array([section]), array.chunks[2])
        parts = []
        for row, voxel_within in _by_chunk(voxel, array.chunks[0]):
            side_by_side = [
                dask.delayed(_compress)(chunks[row, column, layer], voxel_within, within, section_within)
                for column, within in columns
            ]
            parts.append(dask.delayed(sparse.hstack)(side_by_side, "csr"))
        tasks.append(dask.delayed(_joined)(parts, genes.order))
    return tasks


def _by_chunk(rising: np.ndarray, sizes: Sequence[int]) -> list[tuple[int, _Indices]]:
    """Each chunk that holds some of the indices, and their positions in it."""
    starts = np.cumsum([0, *sizes])
    bounds = np.searchsorted(rising, starts)
    return [
        (chunk, compact_indices((rising[bounds[chunk] : bounds[chunk + 1]] - starts[chunk]).astype(np.int32)))
        for chunk in np.flatnonzero(np.diff(bounds)).tolist()
    ]


def _select(tile: sparse.csr_array, voxel: _Indices, genes: _Indices) -> sparse.csr_array:
    """Rising rows and columns of a tile, with no copy if they are all that it has."""
    if len(voxel) < tile.shape[0]:
        tile = tile[slice(voxel.start, voxel.stop) if isinstance(voxel, range) else voxel]
    return tile if len(genes) == tile.shape[1] else tile[:, np.asarray(genes)]


def _compress(values: np.ndarray, voxel: _Indices, genes: _Indices, section: int) -> sparse.csr_array:
    """Rising voxels and genes of one section of a dense `(voxel, gene, slice)` array, as a sparse matrix."""
    if not (len(genes) and len(voxel)):
        return sparse.csr_array((len(voxel), len(genes)), dtype=np.float32)
    parts, voxel, genes = [], np.asarray(voxel), np.asarray(genes)
    for rows in np.array_split(voxel, -(-len(voxel) * len(genes) // _DENSE_VALUES)):
        is_whole = len(genes) == values.shape[1]
        dense = values[rows, :, section] if is_whole else values[rows[:, None], genes, section]
        parts.append(as_rows(dense))
    return _joined(parts, None, consume=True)


def _joined(
    parts: list[sparse.csr_array], order: np.ndarray | None, consume: bool = False
) -> sparse.csr_array:
    """The parts below each other, with their columns in `order`.

    With `consume`, each part leaves the list as it is copied, so that none is in memory twice.
    """
    matrix = parts[0]
    if len(parts) > 1:
        parts = parts if consume else list(parts)
        sizes = np.concatenate([[0], *(np.diff(part.indptr) for part in parts)])
        end = int(sizes.sum())
        index_type = sparse.get_index_dtype(maxval=end)
        data, indices = np.empty(end, np.float32), np.empty(end, index_type)
        while parts:
            part = parts.pop()
            data[end - part.nnz : end], indices[end - part.nnz : end] = part.data, part.indices
            end -= part.nnz
        starts = np.cumsum(sizes, dtype=index_type)
        matrix = sparse.csr_array((data, indices, starts), shape=(len(sizes) - 1, matrix.shape[1]))
    return matrix if order is None else matrix[:, order].sorted_indices()
