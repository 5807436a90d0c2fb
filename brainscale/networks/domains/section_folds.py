"""What sets a whole section apart from the others, within the leaves that they share.

A joint fit puts that down to technique, so that animals can share domains. The counts cannot show whether it
was right to, since two donors differ as much as two cortical layers do. The names of the genes often can,
so the result keeps them.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import xarray as xr

from brainscale.networks.mixture.graph import GroupFit
from brainscale.networks.variables import NETWORKS
from brainscale.schema import declare

# These counts are added to both sides of a fold, so that a few counts of a rare gene give no high one.
_PRIOR_COUNTS = 10


def with_section_folds(result: xr.Dataset, fit: GroupFit) -> xr.Dataset:
    """Add `section_fold`, for the genes that the maps of this joint fit were drawn from."""
    genes, folds = fit.model["genes"], np.ones(result["gene_status"].shape, np.float32)
    sections = [plan.index_in_atlas for plan in fit.group.plans]
    folds[np.ix_(sections, genes)] = section_folds([part["leaf_counts"][:, genes] for part in fit.mapped])
    return result.assign(declare(NETWORKS, section_fold=folds))


def section_folds(counts: Sequence[np.ndarray]) -> np.ndarray:
    """`(section, gene)` folds over the other sections, from each section's `(leaf, gene)` counts.

    This is Mantel and Haenszel's rate ratio, with the leaves as strata. So it does not depend on how much of
    each leaf a section has, and a leaf that only one section has adds nothing.
    """
    total, folds = reduce(np.add, counts, np.zeros(counts[0].shape)), []
    depth = np.maximum(total.sum(axis=1), 1)
    for own in counts:
        others = total - own
        here, elsewhere = others.sum(axis=1) / depth @ own, own.sum(axis=1) / depth @ others
        folds.append((here + _PRIOR_COUNTS) / (elsewhere + _PRIOR_COUNTS))
    return np.array(folds)
