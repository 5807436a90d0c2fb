"""The last step of a fit to counts: from the sums over each section to the networks' genes and verdicts.

A gene's weight is its Pearson correlation with the network's map, within sections. The maps come from the
same counts, so its false discovery rate orders the genes and is no test.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse, special

from brainscale.networks.exclusions import BACKGROUND, EMPTY, KEPT
from brainscale.networks.kernels.map_statistics import fold_changes, median_of_members
from brainscale.networks.mixture.graph import GroupFit
from brainscale.networks.mixture.sources import sum_over_sections
from brainscale.networks.verdicts import ABSENT, DEPTH, PASS, VERDICT_STATISTICS, judge
from brainscale.stats.fdr import benjamini_hochberg

# A gene is in a network if its correlation with the map passes this false discovery rate, and reaches these
# shares of the gene's best correlation and of the network's. Among many places nearly all is significant.
_FALSE_SHARE = 0.05
_SHARE_OF_GENE_BEST = 0.5
_SHARE_OF_NETWORK_BEST = 0.15
# A network's rise is the mean log fold change of this many of its heaviest genes.
_LEADING_GENES = 10
# A network whose leading genes rise less than this fold is a remnant of depth.
_LEAST_FOLD = 1.1
# A shared network occurs in a section if it keeps this share of its rise there, and is the strongest in one
# of every 200 places. It needs 5 places at least, and 100 are always enough.
_LEAST_RISE = 0.3
_PLACES_FOR_ONE, _FEWEST_PLACES, _ENOUGH_PLACES = 200, 5, 100
# The pseudocount that keeps fold changes finite.
_HALF_COUNT = 0.5
# What `map_section` gives that adds up over sections.
_SUMS = ("products", "gene_squares", "map_squares", "counts", "depth_moments", "territory")
# Of those, the ones that run along the atlas's genes.
_BY_GENE = ("products", "gene_squares", "counts")


def judged_networks(fit: GroupFit) -> dict[str, Any]:
    """Over all the fit's sections: `(network, kept gene)` `weights`, each `verdict`, and its statistics."""
    total = sum_over_sections([{name: part[name] for name in _SUMS} for part in fit.mapped])
    sums = _of_kept_genes(total, fit.group.genes)
    places = int(fit.group.sizes.sum())
    correlation = _correlation(sums)
    fold = fold_changes(sums["counts"], sums["counts"].sum(axis=0) - sums["counts"], _HALF_COUNT)
    least = np.maximum(
        _SHARE_OF_GENE_BEST * correlation.max(axis=0),
        _SHARE_OF_NETWORK_BEST * correlation.max(axis=1, keepdims=True),
    )
    # Under the null, r·√n is standard normal.
    q = np.array([benjamini_hochberg(p) for p in special.ndtr(-correlation * np.sqrt(places))])
    is_member = (correlation >= least) & (q <= _FALSE_SHARE)
    weights = np.where(is_member, correlation, 0).astype(np.float32)
    covariance, map_variance, depth_variance = sums["depth_moments"]
    statistics = {name: fit.model[name] for name in ("stability", "gene_stability", "strength")} | {
        "weights": weights,
        "needed": np.full(len(weights), fit.model["needed"]),
        "peak_share": np.maximum(fit.model["peak_share"], 1 / np.maximum(sums["territory"], 1)),
        "depth_correlation": covariance / np.sqrt(np.maximum(map_variance * depth_variance, 1e-12)),
        "fold": median_of_members(fold, weights),
        "rise": _rise(fold, weights),
    }
    # What is left of depth's effect need not follow depth in a straight line, but it raises no gene's share.
    verdict = judge(statistics, places)
    return statistics | {
        "verdict": np.where((verdict == PASS) & (statistics["rise"] < np.log(_LEAST_FOLD)), DEPTH, verdict)
    }


def _of_kept_genes(sums: Mapping[str, Any], genes: np.ndarray) -> dict[str, np.ndarray]:
    """The `_SUMS` of one section or of all, for these genes."""
    return {name: sums[name][..., genes] if name in _BY_GENE else sums[name] for name in _SUMS}


def section_fits(fit: GroupFit, networks: Mapping[str, Any], *, is_shared: bool) -> dict[int, dict[str, Any]]:
    """Each section's part of the judged `networks`, by slice number, as `assemble` takes it.

    A network that sections share may be absent from some.
    """
    group, weights, by_section = fit.group, networks["weights"], {}
    everywhere = sum_over_sections([{"counts": part["counts"]} for part in fit.mapped])["counts"]
    elsewhere = (everywhere.sum(axis=0) - everywhere)[:, group.genes]
    for plan, part in zip(group.plans, fit.mapped, strict=True):
        sums = _of_kept_genes(part, group.genes)
        size, ranks, verdict = len(plan.voxel), np.flatnonzero(part["territory"]), networks["verdict"]
        if is_shared:
            rise = _rise(fold_changes(sums["counts"], elsewhere, _HALF_COUNT), weights)
            needed_places = np.clip(size / _PLACES_FOR_ONE, _FEWEST_PLACES, _ENOUGH_PLACES)
            occurs = (part["territory"] >= needed_places) & (rise >= _LEAST_RISE * networks["rise"])
            verdict = np.where((verdict == PASS) & ~occurs, ABSENT, verdict)
        shares = sparse.csr_array((part["share"], part["place"], part["starts"]), (len(weights), size))
        status = np.where(group.counts.where[:, plan.index_in_atlas], np.int8(EMPTY), np.int8(BACKGROUND))
        status[plan.voxel] = KEPT
        by_section[plan.number] = {name: networks[name][ranks] for name in VERDICT_STATISTICS} | {
            "problem": "",
            "gene_status": group.gene_status,
            "voxel_status": status,
            "norms": np.sqrt(np.maximum(sums["gene_squares"], 1e-12)),
            "rank": ranks,
            "atoms": shares[ranks],
            "weights": weights[ranks],
            "cosine": np.where(weights > 0, _correlation(sums), 0)[ranks],
            "verdict": verdict[ranks],
            "objective": part["error"] / 2,
            "error": part["error"],
            "density": np.mean(weights[ranks] > 0),
            **{name: part[name] for name in ("anatomy_mi", "region_ids", "region_sizes")},
            **{name: part[name][ranks] for name in ("region_energy", "region_territory")},
            "pool": fit.model["pool"],
            "pattern_genes": len(fit.model["genes"]),
        }
    return by_section


def _correlation(sums: Mapping[str, Any]) -> np.ndarray:
    """`(network, gene)`: Pearson's r of the map and the gene, within sections."""
    return sums["products"] / np.sqrt(np.maximum(np.outer(sums["map_squares"], sums["gene_squares"]), 1e-6))


def _rise(fold: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean log fold of each network's leading genes."""
    top = np.argsort(-weights, axis=1, kind="stable")[:, :_LEADING_GENES]
    counted = np.take_along_axis(weights, top, axis=1) > 0
    log_folds = np.log(np.take_along_axis(fold, top, axis=1))
    return np.sum(log_folds * counted, axis=1) / np.maximum(counted.sum(axis=1), 1)
