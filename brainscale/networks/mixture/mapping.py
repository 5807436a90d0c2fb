"""Apply a model of profiles to one section: every place's share of each network.

The section need not be one that the model was learned from, so this serves a fit and a projection alike.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from brainscale.cluster import tree_reduce
from brainscale.networks.kernels.map_statistics import region_statistics
from brainscale.networks.mixture.kernels.mixture import mixture_shares
from brainscale.networks.mixture.kernels.residuals import DepthTrend
from brainscale.networks.mixture.leaves import leaf_count_sums, leaf_statistics, map_leaves
from brainscale.networks.mixture.section import (
    FOR_MAPPING,
    SUMS_AT_ONCE,
    PlaceCounts,
    Section,
    SectionPlaces,
    Sums,
    add_sums,
    in_row_order,
    pooling,
)
from brainscale.networks.mixture.tiles import Tile, score_places

# A section's error is a mean, so a random sample of this size gives it closely enough.
_PLACES_FOR_ERROR = 2000


def map_section(section: Section, model: Mapping[str, Any]) -> Sums:
    """Each place's shares, and sums that say how each of the atlas's genes follows them.

    - `share`, `place` and `starts` are the shares as a `(network, place)` CSR matrix.
    - `territory` is the number of places where each network is the strongest.
    - `products` `(network, gene)`, `map_squares` and `gene_squares` give the genes' correlations.
    - `counts` `(network, gene)` has the raw counts, divided among the networks by their shares.
    - `depth_moments` gives each map's correlation with depth.
    - `error` scores the section, and so does what `region_statistics` gives.
    - What `leaf_count_sums` and `leaf_statistics` give, unless the model is of a release that had no leaves.
    """
    model = at_depth(model, section.relative_depth)
    task, places, trend, profiles = section.task, section.places, section.trend, model["profiles"]
    scored = score_places(section, model)
    tiles = [task(Tile.cut, scored, index, section.tiles) for index in range(section.tiles)]
    shares = task(_of_present_networks, [task(_tile_shares, tile, profiles) for tile in tiles], profiles)
    leaf = of_leaves = None
    if "leaf_weights" in model:
        leaf = map_leaves(section, scored, tiles, model)
        of_leaves = task(
            leaf_statistics, places, scored, leaf, len(model["leaf_weights"]), model.get("is_of_types")
        )
    shares, leaf, of_leaves = section.hold(shares, leaf, of_leaves)

    pools, leaves = task(_error_pools, places, int(model["pool"])), len(model.get("leaf_weights", ()))
    by_run = [
        task(_run_sums, run, trend, shares, pools, model["genes"], leaf, leaves) for run in section.runs()
    ]
    sums = tree_reduce(add_sums, by_run, SUMS_AT_ONCE, task)
    pure = (profiles / model["evening"]) @ model["axes"].T
    return task(
        _finished, sums, shares, pools, model["scales"], pure, task(_described, places, shares), of_leaves
    )


def at_depth(model: Mapping[str, Any], relative: float) -> Mapping[str, Any]:
    """The model for a section that is scaled to only this share of the fit's depth.

    A fold moves log(1 + x) in proportion to x / (1 + x), so rare genes weigh more, to make up for that.
    """
    if relative == 1:
        return model
    mean = np.expm1(model["level"])
    gain = (1 + relative * mean) / (relative * (1 + mean))
    return {**model, "level": np.log1p(relative * mean), "scales": model["scales"] * gain}


def _tile_shares(tile: Tile, profiles: np.ndarray) -> dict[str, np.ndarray]:
    return {"rows": tile.rows, "points": tile.points, "shares": mixture_shares(tile.points, profiles)}


def _of_present_networks(by_tile: Sequence[Mapping[str, np.ndarray]], profiles: np.ndarray) -> np.ndarray:
    """`(place, network)`. A network that is nowhere the strongest is not here, and leaves no trace."""
    shares = in_row_order([{name: part[name] for name in ("rows", "shares")} for part in by_tile])["shares"]
    present = np.bincount(shares.argmax(axis=1), minlength=len(profiles)) > 0
    for part in by_tile:
        touched = part["shares"][:, ~present].any(axis=1)
        rows = part["rows"][touched]
        shares[rows] = 0
        shares[np.ix_(rows, present)] = mixture_shares(part["points"][touched], profiles[present])
    return shares


def _described(places: SectionPlaces, shares: np.ndarray) -> Sums:
    """What the shares tell without the counts."""
    maps, of_regions = sparse.csr_array(shares.T), region_statistics(shares.T, places.region_id)
    return of_regions | {
        "share": maps.data,
        "place": maps.indices,
        "starts": maps.indptr,
        "territory": of_regions["region_territory"].sum(axis=1),
        "map_squares": shares.var(axis=0, dtype=np.float64) * len(shares),
    }


def _error_pools(places: SectionPlaces, pool: int) -> np.ndarray:
    return places.pools(places.permutation(FOR_MAPPING)[:_PLACES_FOR_ERROR], pool)


def _run_sums(
    run: PlaceCounts,
    trend: DepthTrend,
    shares: np.ndarray,
    pools: np.ndarray,
    genes: np.ndarray,
    leaf: np.ndarray | None,
    leaves: int,
) -> Sums:
    """A run's part of the sums over all places, and of the means of the `pools` in the model's `genes`."""
    residuals, shares, pooled = run.residuals(trend), shares[run.rows], run.among(pools).only(genes)
    weights = pooling(pooled.rows, pools)
    sums = {
        "products": residuals.products(shares),
        "gene_squares": residuals.squares(),
        "counts": (run.counts.T @ shares).T,
        "pooled": pooled.residuals(trend).pooled(weights),
        "pooled_depth": weights @ np.log(pooled.depth),
    }
    return sums if leaf is None else sums | leaf_count_sums(run, leaf, leaves)


def _finished(
    sums: Sums,
    shares: np.ndarray,
    pools: np.ndarray,
    scales: np.ndarray,
    pure: np.ndarray,
    described: Sums,
    of_leaves: Sums | None,
) -> Sums:
    """Join the parts. `pure` is `(network, gene)`: the scaled residuals of a place that has one network."""
    sums, sampled = dict(sums), shares[pools[:, 0]]
    observed, depth = sums.pop("pooled") * scales, sums.pop("pooled_depth")
    error = (observed - sampled @ pure).var(axis=0).sum() / max(observed.var(axis=0).sum(), 1e-30)
    depth_moments = len(shares) * _depth_moments(sampled, depth)
    return {**sums, **described, **(of_leaves or {}), "error": error, "depth_moments": depth_moments}


def _depth_moments(maps: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Of each map with depth: their covariance, the map's variance, and depth's."""
    depth = depth - depth.mean()
    return np.array([depth @ maps / len(depth), maps.var(axis=0), np.full(maps.shape[1], depth.var())])
