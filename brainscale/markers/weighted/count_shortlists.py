"""Plan the Dask tasks that fit lassos and panels to sparse counts.

The Gram matrix of all genes would be too large. So each region shortlists its genes by contrast, and a second
pass over the counts gives the Gram matrices of only those.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import getitem

import dask
import numpy as np
from dask.delayed import Delayed
from scipy import sparse

from brainscale import cluster
from brainscale.atlas import LogCounts
from brainscale.cluster import fused, shared, tree_reduce
from brainscale.markers.genes import rules_among
from brainscale.markers.scoring.kernels.sparse_sums import sparse_gram
from brainscale.markers.scoring.scored_genes import ScoredGenes
from brainscale.markers.scoring.single_genes import BlockSums, region_sums
from brainscale.markers.weighted.graph import RegionTasks
from brainscale.markers.weighted.lasso_and_panel_fits import fit_from_grams, shortlist
from brainscale.markers.weighted.problem import Candidates, Problem, sum_of

# Regions share a Gram matrix until their shortlists hold this many genes: 4 MB for each fold.
_MOST_GENES_PER_GRAM = 1024
# This is low, so that the workers finish together.
_MOST_REGIONS_PER_TASK = 24

Grams = dict[int, dict[int, np.ndarray]]
"""Packed Gram matrices, by the problem's index and then by fold."""


def shortlisted(problems: Sequence[Problem], sums: Sequence[Delayed]) -> list[Problem]:
    """The same regions, in problems that hold only the genes which some training set may use."""
    tasks = [dask.delayed(partial(_shortlists, p.candidates, list(p.regions)))(list(sums)) for p in problems]
    by_problem = cluster.compute(*tasks, title="Shortlisting genes")
    narrowed = []
    for problem, lists in zip(problems, by_problem, strict=True):
        batches: list[tuple[list[int], np.ndarray]] = []
        for region, listed in lists.items():
            union = np.union1d(batches[-1][1], listed) if batches else listed
            if batches and len(union) <= _MOST_GENES_PER_GRAM:
                batches[-1] = [*batches[-1][0], region], union
            else:
                batches.append(([region], listed))
        narrowed += [
            replace(
                problem,
                regions={region: problem.regions[region] for region in regions},
                genes=problem.genes[genes],
                rules=rules_among(problem.rules, genes),
            )
            for regions, genes in batches
        ]
    return narrowed


def _shortlists(
    candidates: Candidates, regions: Sequence[int], sums: Sequence[BlockSums]
) -> dict[int, np.ndarray]:
    """For each region, the indices among the candidates that any of its training sets shortlists."""
    lists = {}
    for region in regions:
        by_fold = region_sums(sums, region, candidates.genes)
        sets = [
            shortlist(by_fold, held_out, candidates.rules) for held_out in (None, *by_fold.occupied_folds)
        ]
        lists[region] = np.flatnonzero(np.any(sets, axis=0))
    return lists


def plan_counts(problems: Sequence[Problem], logs: LogCounts, scored: ScoredGenes) -> RegionTasks:
    """The tasks for every region of these shortlisted problems. The pass over the counts starts here."""
    if not problems:
        return {}
    used = np.unique(np.concatenate([problem.genes for problem in problems]))
    columns = shared([np.searchsorted(used, problem.genes) for problem in problems])
    # Problems that were cut from one background have the same places and folds.
    siblings: dict[int, list[int]] = {}
    for index, problem in enumerate(problems):
        siblings.setdefault(problem.background, []).append(index)
    by_run = []
    for run in logs.select(genes=scored.genes[used]).rows():
        found = ((indices, _folds_in(run.rows, problems[indices[0]])) for indices in siblings.values())
        if folds := [(indices, fold) for indices, fold in found if fold is not None]:
            by_run.append(fused(partial(_grams, folds), run.matrix, columns))
    # Persisted, so that each region's task does not carry the graph of the whole pass.
    (total,) = cluster.persist(tree_reduce(_added, by_run, 4))
    parts: RegionTasks = {}
    for index, problem in enumerate(problems):
        regions, candidates = list(problem.regions), shared(problem.candidates)
        grams = dask.delayed(getitem)(total, index)
        most = min(_MOST_REGIONS_PER_TASK, -(-len(regions) // cluster.capacity()[0]))
        for first in range(0, len(regions), most):
            batch = regions[first : first + most]
            task = dask.delayed(fit_from_grams)(batch, scored.sums, candidates, grams)
            parts |= {region: [task] for region in batch}
    return parts


def _folds_in(rows: slice, problem: Problem) -> np.ndarray | None:
    """The fold of each place of a run, or -1 outside the problem's background; None if all lie outside."""
    ends = np.searchsorted(problem.places, np.array([rows.start, rows.stop], problem.places.dtype))
    places, fold = problem.places[slice(*ends)], problem.fold[rows]
    if len(places) == len(fold):
        return fold
    is_inside = np.bincount(places - rows.start, minlength=len(fold)) > 0
    return np.where(is_inside, fold, np.int8(-1)) if len(places) else None


def _grams(
    folds: Sequence[tuple[list[int], np.ndarray]], logs: sparse.csr_array, columns: Sequence[np.ndarray]
) -> Grams:
    """One task: the Gram matrices of a run of places.

    `folds` has the indices of some problems with their `_folds_in` the run, and `columns` each one's genes.
    """
    grams: Grams = {}
    for indices, place_folds in folds:
        for fold in np.unique(place_folds[place_folds >= 0]).tolist():
            rows = np.flatnonzero(place_folds == fold)
            for index in indices:
                grams.setdefault(index, {})[fold] = sparse_gram(logs, rows, columns[index])
    return grams


def _added(parts: Sequence[Grams]) -> Grams:
    total: Grams = {}
    for part in parts:
        for index, by_fold in part.items():
            summed = total.setdefault(index, {})
            summed |= {
                fold: sum_of([summed[fold], gram]) if fold in summed else gram
                for fold, gram in by_fold.items()
            }
    return total
