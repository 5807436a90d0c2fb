"""How complete and how repeatable an atlas is, and where its expression lies."""

from itertools import combinations

import dask.array as da
import numpy as np
import xarray as xr

from brainscale.atlas.model import foreground
from brainscale.schema import Variable, declare

QUALITY = {
    "places": Variable(("slice",), "Places that count: the labelled ones, or all if none is"),
    "measured": Variable(("gene", "slice"), "How many of those places have a value"),
    "detected": Variable(("gene", "slice"), "How many of those places have a value other than zero"),
    "mean_expression": Variable(("voxel", "slice"), "Mean over the genes measured at a place"),
    "first": Variable(("pair",), "One of two columns of the same gene"),
    "second": Variable(("pair",), "The other"),
    "shared_places": Variable(("pair",), "Places that count and that both have measured"),
    "correlation": Variable(("pair",), "Pearson correlation over those places; NaN if either is constant"),
}
# Control genes were repeated hundreds of times; later repeats are compared with the first only.
_ALL_PAIRS_UP_TO = 6


def quality(atlas: xr.Dataset) -> xr.Dataset:
    """Coverage by gene and slice, agreement of repeated experiments, and mean expression. Lazy."""
    expression = da.asarray(atlas["expression"].transpose("voxel", "gene", "slice").data)
    inside = foreground(atlas)
    counts = da.from_array(inside, chunks=(expression.chunks[0], expression.chunks[2]))[:, None, :]
    known = ~da.isnan(expression)
    total, genes_known = da.nansum(expression, axis=1, dtype=np.float64), known.sum(axis=1)
    first, second = _pairs(atlas["symbol"].values)
    shared, correlation = _agreement(expression, counts, first, second)
    labels = atlas["gene"].values
    variables = declare(
        QUALITY,
        places=inside.sum(axis=0),
        measured=(known & counts).sum(axis=0),
        detected=(known & counts & (expression != 0)).sum(axis=0),
        mean_expression=total / da.where(genes_known > 0, genes_known, np.nan),
        first=labels[first],
        second=labels[second],
        shared_places=shared,
        correlation=correlation,
    )
    return xr.Dataset(variables, coords={name: atlas[name] for name in ("voxel", "gene", "slice")})


def _pairs(symbols: np.ndarray) -> np.ndarray:
    columns: dict[str, list[int]] = {}
    for column, symbol in enumerate(symbols):
        columns.setdefault(symbol, []).append(column)
    pairs: list[tuple[int, int]] = []
    for repeats in columns.values():
        pairs += combinations(repeats[:_ALL_PAIRS_UP_TO], 2)
        pairs += [(repeats[0], later) for later in repeats[_ALL_PAIRS_UP_TO:]]
    return np.array(pairs, dtype=int).reshape(-1, 2).T


def _agreement(
    expression: da.Array, counts: da.Array, first: np.ndarray, second: np.ndarray
) -> tuple[da.Array | np.ndarray, da.Array | np.ndarray]:
    if not len(first):
        return np.zeros(0, np.int64), np.zeros(0)
    a, b = (expression[:, columns].rechunk({1: expression.chunksize[1]}) for columns in (first, second))
    sums = da.map_blocks(
        _pair_sums, a, b, counts, chunks=((6,) * a.numblocks[0], *a.chunks[1:]), dtype=np.float64
    ).sum(axis=2)
    n, sum_a, sum_b, aa, bb, ab = (sums[moment::6].sum(axis=0) for moment in range(6))
    spread_a, spread_b = n * aa - sum_a**2, n * bb - sum_b**2
    varies = (spread_a > 1e-10 * n * aa) & (spread_b > 1e-10 * n * bb)
    return n.astype(np.int64), (n * ab - sum_a * sum_b) / da.sqrt(
        da.where(varies, spread_a * spread_b, np.nan)
    )


def _pair_sums(a: np.ndarray, b: np.ndarray, counts: np.ndarray) -> np.ndarray:
    both = counts & ~np.isnan(a) & ~np.isnan(b)
    a, b = (np.where(both, values, 0).astype(np.float64) for values in (a, b))
    return np.stack([term.sum(axis=0) for term in (both, a, b, a * a, b * b, a * b)])
