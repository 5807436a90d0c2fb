"""Project each region's markers on the workers, and keep the pictures in the result.

A picture is a maximum-intensity projection of a weighted set of genes, onto the cells of a `Sheet` of planes.
A *view* is one kind of picture that every region may have, such as its panel or its best gene.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, Self

import dask
import numpy as np
import xarray as xr
from scipy import sparse

from brainscale import cluster
from brainscale.atlas import Expression, Tissue
from brainscale.atlas.expression.blocks import GeneBlock, GeneMatrix
from brainscale.cluster import fused, shared, tree_reduce
from brainscale.markers.expression import filled, result_log_counts
from brainscale.markers.measures import CONTRAST, FITTING
from brainscale.markers.report.scores import best_columns
from brainscale.markers.weighted.maps import result_places
from brainscale.report.pictures import SHADES, Pictures
from brainscale.report.planes import (
    Mosaics,
    Plane,
    Sheet,
    cell_maxima,
    drawn_on_workers,
    from_keys,
    magnitude_keys,
    whole_sheet,
)
from brainscale.schema import Variable, declare

PICTURES = {
    "picture": Variable(("picture_number", "cell"), f"A projection in {SHADES} shades; 0 for no value"),
    "picture_limits": Variable(("picture_number", "end"), "The values of its first and last shade"),
    "picture_of": Variable(("region", "view"), "The number of the picture; -1 for none"),
    "outline": Variable(("region", "cell"), "Whether the region lies behind this cell of the projection"),
}

# The cells of all pictures, which take about 16 MB of a report. After the first two, views are added in order
# while they fit.
_MOST_CELLS = 22 * 10**6
_VIEWS_ALWAYS_KEPT = 2
# Bounds the places × pictures that a task holds.
_MOST_VALUES_AT_ONCE = 2**23


class _Places(NamedTuple):
    """What a task needs to know of its own run of places."""

    cell_of: np.ndarray
    """`(projection, place)`, as in the `Sheet`."""
    piece: np.ndarray | None
    """Each one's piece of the tissue; None if every picture shows all the tissue."""

    def cut(self, rows: slice) -> Self:
        return type(self)(self.cell_of[:, rows], None if self.piece is None else self.piece[rows])


@dataclass(frozen=True)
class _Projection:
    """What the tasks need to make all the pictures. Those of `few` come first, and then those of `many`."""

    cells: int
    few: sparse.csc_array
    """`(gene, picture)`: the weights of sets that have few genes."""
    many: np.ndarray
    """The same, dense, for the other sets."""
    background: np.ndarray
    """For each picture, its column of `compared`; -1 for all the tissue."""
    compared: np.ndarray | None
    """`(piece, region)`: whether the piece lies in the region's background."""

    def project(self, read: Callable[[slice], np.ndarray], places: _Places) -> np.ndarray:
        """`(cell, picture)` for these places. `read` gives the rows of expression of some of them.

        The values are `magnitude_keys`, so the maximum of several tasks' results keeps the sign.
        """
        keys = np.zeros((self.cells, len(self.background)), np.uint32)
        local, count = np.flatnonzero(self.background >= 0), places.cell_of.shape[1]
        step = max(1, _MOST_VALUES_AT_ONCE // max(len(self.background), len(self.many)))
        for start in range(0, count, step):
            some = slice(start, min(start + step, count))
            rows, (cell_of, piece) = read(some), places.cut(some)
            maps = np.concatenate([rows @ self.few, rows @ self.many], axis=1, dtype=np.float32)
            if piece is not None and self.compared is not None:
                is_compared = self.compared[piece][:, self.background[local]]
                maps[:, local] = np.where(is_compared, maps[:, local], np.nan)
            np.maximum(keys, cell_maxima(magnitude_keys(maps), cell_of, self.cells), out=keys)
        return keys


def marker_sheet(result: xr.Dataset, draw: Callable[[Mosaics], list[Plane]] = drawn_on_workers) -> Sheet:
    """The sheet of a markers result. Its planes are coarser where there are many regions."""
    side = int(np.clip(math.sqrt(_MOST_CELLS / (12 * result.sizes["region"])), 72, 160))
    return whole_sheet(result, result["place_voxel"].values, result["place_slice"].values, side, draw)


def has_pictures(result: xr.Dataset, sheet: Sheet) -> bool:
    """Whether the result holds pictures that were drawn on this very sheet."""
    return "picture" in result and result.attrs.get("picture_sheet") == sheet.fingerprint


def with_pictures(atlas: xr.Dataset, result: xr.Dataset) -> xr.Dataset:
    """A markers result with the pictures of its report, so that the report needs no atlas."""
    # Only the cells are needed here. The report draws the planes.
    sheet, regions = marker_sheet(result, draw=lambda mosaics: []), result.sizes["region"]
    views = dict(view_weights(result))
    is_local = result["tissue_voxels"].values < result.sizes["place"]
    # Regions often share a best gene, so equal sets get one picture. `numbers` finds it by the set's bytes.
    numbers: dict[tuple[int, bytes, bytes], int] = {}
    rows: list[tuple[np.ndarray, np.ndarray, int]] = []
    picture_of: dict[str, np.ndarray] = {}
    for name, weights in views.items():
        keyed = {}
        for region, (first, stop) in enumerate(zip(weights.indptr, weights.indptr[1:], strict=False)):
            if stop > first:
                genes, values = weights.indices[first:stop].astype(np.int32), weights.data[first:stop]
                background = region if is_local[region] else -1
                keyed[region] = (background, genes.tobytes(), values.tobytes()), (genes, values, background)
        count = len(numbers.keys() | {key for key, _ in keyed.values()})
        if len(picture_of) >= _VIEWS_ALWAYS_KEPT and count * sheet.size > _MOST_CELLS:
            continue
        picture_of[name] = np.full(regions, -1, np.int32)
        for region, (key, row) in keyed.items():
            if key not in numbers:
                numbers[key] = len(rows)
                rows.append(row)
            picture_of[name][region] = numbers[key]
    pictures = Pictures.of(project_sets(atlas, result, sheet, rows))
    variables = declare(
        PICTURES,
        picture=pictures.shades,
        picture_limits=pictures.limits,
        picture_of=np.array(list(picture_of.values()), np.int32).reshape(-1, regions).T,
        outline=_outlines(result, sheet),
    )
    bare = result.drop_dims(["picture_number", "view", "cell"], errors="ignore")
    dropped = [name for name in views if name not in picture_of]
    coords = {"view": np.array(list(picture_of), object)}
    attrs = {"views_left_out": dropped, "picture_sheet": sheet.fingerprint}
    return bare.assign(variables).assign_coords(coords).assign_attrs(attrs)


def _outlines(result: xr.Dataset, sheet: Sheet) -> np.ndarray:
    """`(region, cell)`: whether any place of the region lies behind the cell."""
    is_drawn = sheet.cell_of >= 0
    pairs = np.broadcast_to(result["place_piece"].values, is_drawn.shape)[is_drawn], sheet.cell_of[is_drawn]
    behind = sparse.coo_array((np.ones(len(pairs[0]), bool), pairs), (result.sizes["piece"], sheet.size))
    return (sparse.csr_array(result["piece_membership"].values == 2) @ behind).toarray()


def view_weights(result: xr.Dataset) -> Iterator[tuple[str, sparse.csr_array]]:
    """Each kind of picture with its `(region, gene)` weights, the most wanted first."""

    def of_set(kind: str) -> sparse.csr_array:
        return sparse.csr_array(np.nan_to_num(result[f"{kind}_weights"].values))

    def of_gene(genes: np.ndarray) -> sparse.csr_array:
        (regions,) = np.nonzero(genes >= 0)
        shape = len(genes), result.sizes["gene"]
        return sparse.csr_array((np.ones(len(regions)), (regions, genes[regions])), shape=shape)

    is_paper = result.attrs["measure"] == FITTING
    yield "panel", of_set("panel")
    yield result.attrs["measure"], of_gene(best_columns(result, result.attrs["measure"]))
    if is_paper:
        yield "eigen", of_set("eigen")
    yield "lasso", of_set("lasso")
    if is_paper:
        yield CONTRAST, of_gene(best_columns(result, CONTRAST))
        yield "localization", of_gene(best_columns(result, "localization"))
    if "shared_weights" in result:
        yield "shared", of_set("shared")
    for member in range(result.sizes["member"]):
        yield f"member {member + 1}", of_gene(result["panel_members"].values[:, -1, member])


def project_sets(
    atlas: xr.Dataset, result: xr.Dataset, sheet: Sheet, sets: Sequence[tuple[np.ndarray, np.ndarray, int]]
) -> np.ndarray:
    """`(set, cell)`: the projection of each set.

    A set has indices of the result's genes, their weights, and the region whose background is shown, or -1
    for all the tissue. However many sets there are, a volume is read twice: by genes to fill gaps, then by
    places.
    """
    where, columns = result_places(atlas, result)
    if not sets:
        return np.zeros((0, sheet.size), np.float32)

    counts = np.array([len(genes) for genes, _, _ in sets])
    used, rows = np.unique(columns[np.concatenate([genes for genes, _, _ in sets])], return_inverse=True)
    starts = np.concatenate([[0], np.cumsum(counts)])
    weights = sparse.csc_array((np.concatenate([values for _, values, _ in sets]), rows, starts))
    # A dense product is faster for a set that has over a twentieth of the genes.
    is_dense = counts > len(used) / 20
    order, background = np.argsort(is_dense, kind="stable"), np.array([region for _, _, region in sets])
    few, many = weights[:, np.flatnonzero(~is_dense)], weights[:, np.flatnonzero(is_dense)].toarray()
    is_local = background.max() >= 0
    compared = result["piece_membership"].values.T > 0 if is_local else None
    places = _Places(sheet.cell_of, result["place_piece"].values if is_local else None)
    plan = shared(_Projection(sheet.size, few, many, background[order], compared))

    if logs := result_log_counts(atlas, result, where):
        runs = [run for run in logs.select(genes=used).rows() if sheet.cell_of[:, run.rows].max() >= 0]
        parts = [fused(_project_run, run.matrix, plan, places.cut(run.rows)) for run in runs]
    else:
        tissue, missing = shared(Tissue(atlas, where)), result.attrs["options"]["missing"]
        expression, count = Expression.of(atlas, where, genes=used), result.sizes["place"]
        blocks = [dask.delayed(filled)(block, tissue, missing) for _, block in expression.columns()]
        stripes = np.array_split(np.arange(count), min(cluster.capacity()[0], 8, count))
        parts = [
            dask.delayed(_project_stripe)(blocks, tissue, plan, places.cut(slice(s[0], s[-1] + 1)), int(s[0]))
            for s in stripes
        ]
    (keys,) = cluster.compute(tree_reduce(_maximum, parts, 4), title="Drawing regions")
    return from_keys(keys.T[np.argsort(order)])


def _project_stripe(
    blocks: Sequence[GeneBlock], tissue: Tissue, plan: _Projection, places: _Places, first: int
) -> np.ndarray:
    matrix, stripe = GeneMatrix(blocks, tissue), first + np.arange(places.cell_of.shape[1])
    # An eigenvector's weights cancel, which single precision would not survive.
    return plan.project(lambda rows: matrix.read(stripe[rows], np.float64), places)


def _project_run(logs: sparse.csr_array, plan: _Projection, places: _Places) -> np.ndarray:
    return plan.project(lambda rows: logs[rows].toarray(), places)


def _maximum(keys: Sequence[np.ndarray]) -> np.ndarray:
    return reduce(np.maximum, keys)
