"""The passes over a section from which `pattern_space` finds the patterns. Each gives small sums.

Most give their sums twice: for the real data, and for shuffled data that shows what chance gives. Products
between places or genes are taken over a random sample of the places, with their neighbours.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from brainscale.atlas import log_normalized
from brainscale.cluster import tree_reduce
from brainscale.networks.mixture.kernels.residuals import DepthTrend, Residuals
from brainscale.networks.mixture.section import (
    FOR_SHUFFLED_GENES,
    FOR_SHUFFLED_POSITIONS,
    NEIGHBOURS,
    SUMS_AT_ONCE,
    PlaceCounts,
    Section,
    SectionPlaces,
    Sums,
    add_sums,
    index_among,
    pooling,
)
from brainscale.stats.shuffling import shuffled_counts

# A task seeks the neighbours of the sample once for every so many tiles, since the sample is the lesser work.
_TILES_PER_SEARCH = 4
# The real data, and the shuffled.
_KINDS = range(2)


class _PlaceResiduals(NamedTuple):
    """The residuals of the places with these rising rows."""

    rows: np.ndarray
    residuals: Residuals


def gene_sums(section: Section, spatial: bool) -> Sums:
    """Sums over the places for each of the atlas's genes, from which the genes are chosen.

    `total` is of its log counts, `squares` of its residuals, and `places` is their number. With `spatial`,
    `products` is `(2, gene)`: the numerator of Moran's I, real and shuffled. Otherwise `counts` has the raw
    total, and `pearson` the sum of squared Pearson residuals under a Poisson model.
    """
    task, trend, products = section.task, section.trend, []
    if spatial:
        pools = _sampled_pools(section, NEIGHBOURS)
        for genes in section.gene_blocks:
            around = task(
                _joined, [task(_residuals_among, run, trend, pools, genes) for run in section.runs()]
            )
            products.append(section.hold(*(task(_moran_products, around, pools, kind) for kind in _KINDS)))
    by_run = [task(_run_sums, run, trend, spatial) for run in section.runs()]
    sums = tree_reduce(add_sums, by_run, SUMS_AT_ONCE, task)
    return task(_finished_gene_sums, sums, trend, products)


def _run_sums(run: PlaceCounts, trend: DepthTrend, spatial: bool) -> Sums:
    sums = {"places": len(run.rows), "squares": run.residuals(trend).squares()}
    if spatial:
        return sums
    by_gene = {"counts": np.ones(len(run.rows)) @ run.counts, "scaled": 1 / run.depth @ run.counts.power(2)}
    return sums | by_gene | {"depth": run.depth.sum()}


def _moran_products(around: _PlaceResiduals, pools: np.ndarray, kind: int) -> np.ndarray:
    """For each gene, the mean over the sample of a place's residual times its neighbours' mean."""
    (rows, residuals), pool = around, pools[kind]
    return residuals.paired(index_among(rows, pool[:, 0]), pooling(rows, pool[:, 1:])) / len(pool)


def _finished_gene_sums(sums: Sums, trend: DepthTrend, products: Sequence[Sequence[np.ndarray]]) -> Sums:
    places, squares = sums["places"], sums["squares"]
    found = {"total": trend.coefficients[0] * places, "squares": squares}
    found["places"] = np.full(len(squares), places)
    if products:
        return found | {"products": np.concatenate(products, axis=1) * places}
    total = sums["counts"]
    return found | {"counts": total, "pearson": sums["scaled"] * sums["depth"] / total.clip(1e-12) - total}


def neighbour_products(section: Section, genes: Sequence[np.ndarray]) -> Sums:
    """Gene × gene sums of a sampled place times its neighbours' mean, of real and of shuffled `genes`."""
    task, pools, runs, products = section.task, _sampled_pools(section, NEIGHBOURS), section.runs(), []
    for kind in _KINDS:
        parts = [task(_residuals_among, run, section.trend, pools, genes[kind], kind) for run in runs]
        products.append(task(_products_with_neighbours, parts, pools, kind))
    return task(_with_sample_size, products, pools)


def _products_with_neighbours(parts: Sequence[_PlaceResiduals], pools: np.ndarray, kind: int) -> np.ndarray:
    (rows, residuals), pool = _joined(parts), pools[kind]
    of_neighbours = residuals.pooled(pooling(rows, pool[:, 1:]))
    return residuals.places(index_among(rows, pool[:, 0])).products(of_neighbours)


def _with_sample_size(products: Sequence[np.ndarray], pools: np.ndarray) -> Sums:
    return {"places": pools.shape[1], "products": np.array(products)}


def same_place_products(section: Section, genes: np.ndarray) -> Sums:
    """Gene × gene sums of each sampled place times itself: as they are, and with each gene shuffled."""
    sample = section.task(SectionPlaces.sample, section.places)
    parts = [section.task(_counts_among, run, sample, genes) for run in section.runs()]
    return section.task(_products_with_itself, parts, section.trend, section.places)


def _products_with_itself(parts: Sequence[PlaceCounts], trend: DepthTrend, places: SectionPlaces) -> Sums:
    counts = sparse.vstack([part.counts for part in parts], "csr")
    counts = shuffled_counts(counts, np.random.default_rng([*places.seed, FOR_SHUFFLED_GENES]))
    # Once shuffled, the many genes that were not chosen add about the same to every place's depth.
    chosen = counts @ np.ones(counts.shape[1])
    depth = chosen + max(np.concatenate([part.depth for part in parts]).mean() - chosen.mean(), 0)
    depth = np.where(depth > 0, depth, 1)
    real = _joined([_PlaceResiduals(part.rows, part.residuals(trend)) for part in parts]).residuals
    both = real, Residuals.of(log_normalized(counts, depth, parts[0].target), counts, depth)
    identity = sparse.eye_array(len(depth), dtype=np.float32, format="csr")
    return {"places": len(depth), "products": np.array([one.products(one.pooled(identity)) for one in both])}


def sampled_scores(
    section: Section, genes: Sequence[np.ndarray], loadings: Sequence[np.ndarray], sizes: Sequence[int]
) -> Sums:
    """The sampled places' scores on the patterns, pooled with each number of neighbours in `sizes`, from 0.

    `genes` and the `(gene, pattern)` `loadings` have an entry for the real data, and may have one for the
    shuffled data. The real data gives `pooled`, which is `(size, place, pattern)`, and the section's `mean`.
    The shuffled data gives only `shuffled`: for each size, the products of unpooled and pooled scores.
    """
    task, trend, pools, runs = (
        section.task,
        section.trend,
        _sampled_pools(section, max(sizes)),
        section.runs(),
    )
    pooled = []
    for kind, patterns in enumerate(zip(genes, loadings, strict=True)):
        by_run = [task(_pooled_scores, run, trend, pools, kind, *patterns, sizes) for run in runs]
        pooled.append(tree_reduce(add_sums, by_run, SUMS_AT_ONCE, task))
    return task(_finished_scores, trend, genes[0], loadings[0], *pooled)


def _pooled_scores(
    run: PlaceCounts,
    trend: DepthTrend,
    pools: np.ndarray,
    kind: int,
    genes: np.ndarray,
    loadings: np.ndarray,
    sizes: Sequence[int],
) -> Sums:
    """What one run's places add to the mean of each pool."""
    rows, residuals = _residuals_among(run, trend, pools, genes, kind)
    scores = residuals.times(loadings)
    return {"pooled": np.array([pooling(rows, pools[kind, :, : size + 1]) @ scores for size in sizes])}


def _finished_scores(
    trend: DepthTrend, genes: np.ndarray, loadings: np.ndarray, real: Sums, shuffled: Sums | None = None
) -> Sums:
    sums = {"pooled": real["pooled"], "mean": trend.coefficients[0, genes] @ loadings}
    if shuffled:
        sums["shuffled"] = shuffled["pooled"][0].T @ shuffled["pooled"]
    return sums


def _sampled_pools(section: Section, neighbours: int) -> Any:
    """`(kind, sampled place, 1 + neighbour)`. The first kind is real; the second has shuffled positions."""
    task, places, count = section.task, section.places, -(-section.tiles // _TILES_PER_SEARCH)
    sample = task(SectionPlaces.sample, places)
    parts = [task(_pools_of_part, places, sample, neighbours, part, count) for part in range(count)]
    return task(_with_shuffled, places, parts)


def _pools_of_part(
    places: SectionPlaces, sample: np.ndarray, neighbours: int, part: int, count: int
) -> np.ndarray:
    return places.pools(np.array_split(sample, count)[part], neighbours)


def _with_shuffled(places: SectionPlaces, parts: Sequence[np.ndarray]) -> np.ndarray:
    pools = np.concatenate(parts)
    # A missing neighbour has -1, which picks the -1 at the end.
    return np.array([pools, np.append(places.permutation(FOR_SHUFFLED_POSITIONS), -1)[pools]], np.int32)


def _counts_among(run: PlaceCounts, members: np.ndarray, genes: np.ndarray | None) -> PlaceCounts:
    return run.among(members).only(genes)


def _residuals_among(
    run: PlaceCounts, trend: DepthTrend, pools: np.ndarray, genes: np.ndarray | None, kind: int | None = None
) -> _PlaceResiduals:
    """Of a run's places that are in the pools of one `kind`, or of either."""
    counts = _counts_among(run, pools if kind is None else pools[kind], genes)
    return _PlaceResiduals(counts.rows, counts.residuals(trend))


def _joined(parts: Sequence[_PlaceResiduals]) -> _PlaceResiduals:
    if len(parts) == 1:
        return parts[0]
    values, designs, trends = zip(*(part.residuals for part in parts), strict=True)
    residuals = Residuals(sparse.vstack(values, "csr"), np.concatenate(designs), trends[0])
    return _PlaceResiduals(np.concatenate([part.rows for part in parts]), residuals)
