"""The places of a new sample that lie in a region which the saved tissue lacked.

`unknown_patches` finds them from the counts of small patches, with the saved leaves as known profiles.
"""

import numpy as np
import xarray as xr
from scipy import sparse

from brainscale.cluster import compute, tree_reduce
from brainscale.networks.mixture.section import (
    SUMS_AT_ONCE,
    PlaceCounts,
    Section,
    SectionPlaces,
    Sums,
    add_sums,
)
from brainscale.networks.mixture.sources import StreamedSections
from brainscale.networks.projection.unknown_patches import compact_patches, unknown_patches

# A new region's own genes were flat in the saved tissue, so the maps lack them. The commonest are added.
_COMMON_GENES = 1000


def unseen_places(
    source: StreamedSections, saved: xr.Dataset, saved_genes: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """`(voxel, slice)`: whether it lies in such a region. The atlas has `saved_genes` in its `columns`."""
    known, plans = saved["leaf_counts"].values[:, saved_genes], source.group.plans
    is_used, totals = saved["model_scales"].values[saved_genes] > 0, known.sum(axis=0)
    is_used[np.argsort(-totals, kind="stable")[:_COMMON_GENES]] = True
    is_used &= totals > 0  # A gene that the fit left out has no saved counts.
    # The recommended domains set the scale, so that the level which was asked for changes nothing.
    leaf_domain = saved["leaf_recommended"].values.cumsum()
    args = columns[is_used], known[:, is_used], leaf_domain
    found = compute(*source.tasks(_search, args, dict.fromkeys(range(len(plans)))), title="Checking domains")
    is_unseen = np.zeros(source.group.counts.where.shape, bool)
    for plan, part in zip(plans, found, strict=True):
        is_unseen[plan.voxel, plan.index_in_atlas] = part["is_unseen"]
    return is_unseen


def _search(section: Section, genes: np.ndarray, known: np.ndarray, leaf_domain: np.ndarray) -> Sums:
    task = section.task
    (patch,) = section.hold(task(_patches, section.places))
    by_run = [task(_patch_counts, run, patch, genes) for run in section.runs()]
    sums = tree_reduce(add_sums, by_run, SUMS_AT_ONCE, task)
    return task(_judged, section.places, patch, sums, known, leaf_domain)


def _patches(places: SectionPlaces) -> np.ndarray:
    """Each place's patch; -1 if it has no position."""
    is_placed = places.nearest.is_placed
    patch = np.full(len(is_placed), -1, np.int32)
    patch[is_placed] = compact_patches(places.nearest.points[is_placed])
    return patch


def _members(patch: np.ndarray, count: int) -> sparse.csr_array:
    """`(patch, place)`: 1 where the place lies in the patch."""
    (placed,) = np.nonzero(patch >= 0)
    return sparse.csr_array((np.ones(len(placed), np.float32), (patch[placed], placed)), (count, len(patch)))


def _patch_counts(run: PlaceCounts, patch: np.ndarray, genes: np.ndarray) -> Sums:
    return {"counts": (_members(patch[run.rows], patch.max() + 1) @ run.counts)[:, genes].toarray()}


def _judged(
    places: SectionPlaces, patch: np.ndarray, sums: Sums, known: np.ndarray, leaf_domain: np.ndarray
) -> Sums:
    members = _members(patch, patch.max() + 1)
    centres = members @ places.nearest.points / members.sum(axis=1)[:, None]
    is_unknown = unknown_patches(sums["counts"], centres, known, leaf_domain)
    # A place without a position has -1, which picks the entry that is added here.
    return {"is_unseen": np.append(is_unknown, False)[patch]}
