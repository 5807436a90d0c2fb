"""From the leaves that a fit to counts gave its places, to the tree of domains as a result stores it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from brainscale.networks.domains.kernels.total_variation import LeafCounts
from brainscale.networks.domains.kernels.ward import EVEN_CUT, GAUSSIAN_CUT, LeafMoments, LeafTree, ward_tree
from brainscale.networks.exclusions import KEPT
from brainscale.networks.mixture.graph import GroupFit
from brainscale.networks.mixture.kernels import potts
from brainscale.networks.mixture.section import NEIGHBOURS
from brainscale.networks.mixture.sources import sum_over_sections
from brainscale.networks.variables import NETWORKS
from brainscale.schema import declare

# The share of the variance between leaves that minor merges may give up: of cell types, and of domains. Among
# more leaves than usual, each real region holds less of that variance, so the share shrinks in proportion.
_GIVEN_UP_OF_TYPES, _GIVEN_UP_OF_DOMAINS = 1 / 8, 1 / 12
_USUAL_LEAVES = 15
# A gradient in tissue is uneven, so the parts of one region may lie further apart than the halves of one
# cloud. Spatial domains have a real gap only at twice that distance. Cell types need no such margin.
_SPATIAL_GAP = 2 * GAUSSIAN_CUT
# What `map_section` gives of each leaf that adds up over sections.
_MOMENTS = ("leaf_sizes", "leaf_sums", "leaf_squares", "leaf_neighbour_sums", "leaf_products")
_COUNTS = ("leaf_counts", "leaf_depths", "leaf_count_squares")


def fitted_tree(fit: GroupFit, has_findings: bool) -> LeafTree:
    """The tree of the leaves that have places. Without a network that passes, one domain is recommended."""
    sums = sum_over_sections([{name: part[name] for name in _MOMENTS + _COUNTS} for part in fit.mapped])
    used = np.flatnonzero(sums["leaf_sizes"])
    if len(used) < 2:
        return LeafTree(used if len(used) else np.zeros(1, np.int64), np.ones(1, np.int64), np.zeros(1), 1)
    if fit.model["is_of_types"]:
        tree = ward_tree(_moments(sums, used, None), _GIVEN_UP_OF_TYPES, EVEN_CUT)
    else:
        # Deep spots are not pooled for the fit, but are judged with their nearest neighbours all the same.
        genes, pool = fit.group.genes, max(int(fit.model["pool"]), NEIGHBOURS)
        counts = LeafCounts.of(
            sums["leaf_counts"][np.ix_(used, genes)],
            sums["leaf_depths"][used],
            sums["leaf_count_squares"][genes],
            sums["leaf_sizes"].sum(),
        )
        given_up = _GIVEN_UP_OF_DOMAINS * min(1, _USUAL_LEAVES / len(used))
        # A leaf that could not fill one neighbourhood of the Potts model is only a speck.
        least_places = 1 + min(pool, potts.NEIGHBOURS)
        tree = ward_tree(_moments(sums, used, pool), given_up, _SPATIAL_GAP, counts, least_places)
    return tree._replace(order=used[tree.order], recommended=tree.recommended if has_findings else 1)


def _moments(sums: Mapping[str, Any], used: np.ndarray, pool: int | None) -> LeafMoments:
    """A leaf's spread is that of its pooled scores, in which it was cut out. Cell types have no `pool`.

    That is the covariance of a place with its neighbours, to which counting noise adds nothing, and what
    pooling leaves of the noise. Shallow data gets a wider pool, so a gap depends little on depth.
    """
    sizes = sums["leaf_sizes"][used]
    means, of_neighbours = (
        sums[name][used] / sizes[:, None] for name in ("leaf_sums", "leaf_neighbour_sums")
    )
    covariance = (sums["leaf_squares"] - (means.T * sizes) @ means) / sizes.sum()
    spreads = sums["leaf_products"][used] / sizes[:, None, None] - means[:, :, None] * of_neighbours[:, None]
    if pool is not None:
        spreads = (pool * spreads + covariance) / (pool + 1)
    return LeafMoments(sizes, means, covariance, spreads)


def with_leaves(result: xr.Dataset, fits: Sequence[GroupFit], trees: Sequence[LeafTree]) -> xr.Dataset:
    """Add `place_leaf` and the variables along `leaf`, on which the fits' trees follow one another."""
    count, regions = sum(len(tree.order) for tree in trees), pd.Index(result["structure_id"].values)
    place_leaf = np.full(result["voxel_status"].shape[::-1], -1, np.int16)
    counts = np.zeros((count, result.sizes["gene"]), np.float32)
    by_section, by_region = (
        np.zeros((count, result.sizes[dim]), np.int64) for dim in ("section", "structure")
    )
    first = 0
    for fit, tree in zip(fits, trees, strict=True):
        group, leaves = fit.group, first + np.arange(len(tree.order))
        # A place without a leaf has -1, which picks the -1 at the end.
        stored_leaf = np.full(len(fit.model["leaf_weights"]) + 1, -1, np.int16)
        stored_leaf[tree.order] = leaves
        for plan, part in zip(group.plans, fit.mapped, strict=True):
            place_leaf[plan.index_in_atlas][plan.voxel] = stored_leaf.take(part["leaf"])
            counts[leaves] += part["leaf_counts"][tree.order] * (group.gene_status == KEPT)
            sizes, region = part["leaf_regions"][tree.order], regions.get_indexer(part["region_ids"])
            by_section[leaves, plan.index_in_atlas] = sizes.sum(axis=1)
            by_region[np.ix_(leaves, region[region >= 0])] += sizes[:, region >= 0]
        first += len(leaves)
    return result.assign(
        declare(
            NETWORKS,
            place_leaf=place_leaf.T,
            leaf_counts=counts,
            leaf_places=by_section,
            leaf_regions=by_region,
            leaf_level=np.concatenate([tree.levels for tree in trees]),
            leaf_explained=np.concatenate([tree.explained for tree in trees]),
            leaf_recommended=np.concatenate([tree.levels <= tree.recommended for tree in trees]),
        )
    )
