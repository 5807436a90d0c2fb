"""The first pass over sparse counts: filter the genes, and score each one alone.

Counts are stored by place. So tasks first sum runs of places, for every *pair* of a set (a region, a
rival or a background) and a unit (such as an animal). Other tasks then score blocks of genes from those
moments.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import dask
import numpy as np
import pandas as pd
from scipy import sparse

from brainscale import cluster
from brainscale.atlas import LogCounts
from brainscale.atlas.places import Strata, values_at
from brainscale.cluster import fused, shared, tree_reduce
from brainscale.errors import BrainscaleError
from brainscale.markers.regions import Background, Region, pieces
from brainscale.markers.rivals import Rivalry, RivalSet
from brainscale.markers.scoring.kernels.sparse_sums import group_moments
from brainscale.markers.scoring.kernels.thresholds import LEAST_CHANGE
from brainscale.markers.scoring.scored_genes import ScoredGenes
from brainscale.markers.scoring.single_genes import BlockSums, FoldSizes, GeneScores, Scoring
from brainscale.stats.contrast import COUNT, ratio

# A scoring task takes at most so many pairs × genes. It makes a few dozen arrays of that size.
_VALUES_PER_BLOCK = 2**19
# With fewer, a task would spend longer on NumPy's calls than on its values.
_FEWEST_VALUES_PER_BLOCK = 2**14
# A median polish settles within a few sweeps.
_POLISHING_SWEEPS = 4
_PARTLY_MEASURED = "not measured at some places of a section"


class _Tally(NamedTuple):
    """The moments of some places, for only the pairs that they lie in."""

    pairs: np.ndarray
    """The rising numbers of those pairs: the set's index times the number of units, plus the unit."""
    moments: np.ndarray
    """`(pair, moment, gene)`."""
    energy: np.ndarray
    """For every pair, the sum of squares of the sum of all genes."""


def score_counts(
    logs: LogCounts,
    genes: np.ndarray,
    regions: Sequence[Region],
    backgrounds: Sequence[Background],
    rivalry: Rivalry,
    noun: str,
) -> ScoredGenes:
    """Filter and score these rising `genes` of the atlas, on log-normalized counts.

    A gene may be unmeasured in whole sections. One that is unmeasured in only a part of a section is left
    out. `noun` is what a place is called.
    """
    missing, places = logs.summary.missing[:, genes], logs.where.sum(axis=0)[:, None]
    is_partial = ((missing > 0) & (missing < places)).any(axis=0)
    partial, genes, missing = genes[is_partial], genes[~is_partial], missing[:, ~is_partial]
    if not len(genes):
        raise BrainscaleError(f"No gene can be used: each is {_PARTLY_MEASURED}.")
    sizes = FoldSizes.of(regions, backgrounds)
    group, pairs_of = _place_groups(regions, rivalry.others, backgrounds, sizes, int(places.sum()))
    depth = _depth_within_sections(logs)
    values = pairs_of.shape[1] * len(genes)
    count = max(
        min(cluster.capacity()[0], values // _FEWEST_VALUES_PER_BLOCK), -(-values // _VALUES_PER_BLOCK)
    )
    edges = np.linspace(0, len(genes), min(len(genes), count) + 1).astype(int).tolist()

    tallies, lookup = [], shared(pairs_of)
    for run in logs.select(genes=genes).rows():
        unmeasured = np.flatnonzero(missing[run.section])
        tallies.append(fused(_tally, run.matrix, depth[run.rows], group[run.rows], lookup, unmeasured))
    # Summed as they come: a section's sums are nearly as large as those of the whole atlas.
    total = tree_reduce(_added, tallies, 4)
    scoring = shared(Scoring(sizes, len(genes), True, False, LEAST_CHANGE, rivalry.families))
    sets = len(regions) + len(rivalry.others)
    blocks = [
        dask.delayed(_score_block, nout=2)(dask.delayed(_columns)(total, first, stop), scoring, sets)
        for first, stop in pairwise(edges)
    ]
    joined, energy, sums = cluster.persist(
        tree_reduce(GeneScores.joined, [block[0] for block in blocks]),
        total.energy,
        [block[1] for block in blocks],
    )
    scores, energy = cluster.compute(joined, energy, title="Scoring genes")
    energy = energy.reshape(-1, sizes.units).sum(axis=1)
    average = ratio(energy[: len(regions)], energy[sets:][sizes.background_of])
    scored = ScoredGenes.of(genes, scores, average, sums, noun)
    return replace(scored, left_out=scored.left_out | dict.fromkeys(partial.tolist(), _PARTLY_MEASURED))


def _depth_within_sections(logs: LogCounts) -> np.ndarray:
    """Each place's depth, over the target and over what its section's capture adds to every region.

    That share is the section's effect in a median polish (Tukey 1977) of the log mean depth by region and
    section. Without it, a region that lies mostly in a poor section would seem to have less of everything.
    """
    depth, sizes = logs.summary.depth, logs.where.sum(axis=0)
    labels = values_at(logs.where, logs.atlas["region_id"].values)
    by_section = {}
    for section, (first, stop) in enumerate(pairwise([0, *np.cumsum(sizes)])):
        codes, ids = pd.factorize(labels[first:stop], size_hint=logs.atlas.sizes["structure"])
        by_section[section] = pd.Series(np.bincount(codes, depth[first:stop]) / np.bincount(codes), ids)
    means = pd.concat(by_section).swaplevel()
    table = np.log(means[means > 0])
    effect = pd.Series(0.0, range(len(sizes)))
    for _ in range(_POLISHING_SWEEPS):
        by_region = table.sub(effect, level=1).groupby(level=0).median()
        effect = table.sub(by_region, level=0).groupby(level=1).median().reindex(effect.index, fill_value=0)
    return (logs.divisors / logs.target / np.repeat(np.exp(effect.to_numpy()), sizes)).astype(np.float32)


def _place_groups(
    regions: Sequence[Region],
    rivals: Sequence[RivalSet],
    backgrounds: Sequence[Background],
    sizes: FoldSizes,
    places: int,
) -> tuple[np.ndarray, sparse.csr_array]:
    """Group the places that share every region, background and unit, so that each is summed only once.

    Returns each place's group, and a `(group, pair)` matrix that is 1 where the group lies in the pair.
    """
    sets: list[Region | RivalSet | Background] = [*regions, *rivals, *backgrounds]
    piece, holds = pieces([each.places for each in sets], places)
    distinct = dict.fromkeys(background.partition for background in backgrounds)
    # The first place of a group stands for all of them.
    group, example = Strata.of(piece, *(partition.unit for partition in distinct))
    divided_as = (*sizes.background_of, *(rival.background for rival in rivals), *range(len(backgrounds)))
    partitions = [backgrounds[index].partition for index in divided_as]
    groups = [np.flatnonzero(held[piece[example]]) for held in holds]
    pairs = [
        index * sizes.units + partitions[index].unit[example[members]].astype(int)
        for index, members in enumerate(groups)
    ]
    where = np.concatenate(groups), np.concatenate(pairs)
    shape = len(example), len(sets) * sizes.units
    pairs_of = sparse.csr_array((np.ones(len(where[0])), where), shape)
    return group.astype(np.min_scalar_type(len(example))), pairs_of


def _tally(
    logs: sparse.csr_array,
    depth: np.ndarray,
    place_group: np.ndarray,
    pairs_of: sparse.csr_array,
    unmeasured: np.ndarray,
) -> _Tally:
    """One task: the tally of a run of places.

    `place_group` and `pairs_of` come from `_place_groups`. `unmeasured` has the genes that this section
    lacks.
    """
    group, present = pd.factorize(place_group)
    moments, groups_of = group_moments(logs, depth, group, len(present)), pairs_of[present].T.tocsr()
    moments[:, COUNT, unmeasured] = 0
    pairs = np.flatnonzero(np.diff(groups_of.indptr))
    summed = (groups_of[pairs] @ moments.reshape(len(present), -1)).reshape(len(pairs), *moments.shape[1:])
    energy = np.bincount(group, (logs @ np.ones(logs.shape[1], np.float32)) ** 2)
    return _Tally(pairs, summed, groups_of @ energy)


def _added(tallies: Sequence[_Tally]) -> _Tally:
    pairs = np.unique(np.concatenate([tally.pairs for tally in tallies]))
    moments = np.zeros((len(pairs), *tallies[0].moments.shape[1:]))
    for tally in tallies:
        moments[np.searchsorted(pairs, tally.pairs)] += tally.moments
    return _Tally(pairs, moments, np.sum([tally.energy for tally in tallies], axis=0))


def _columns(tally: _Tally, first: int, stop: int) -> _Tally:
    """A copy of a block of the genes, so that only it moves to the task that scores it."""
    return tally._replace(moments=tally.moments[..., first:stop].copy())


def _score_block(tally: _Tally, scoring: Scoring, sets: int) -> tuple[GeneScores, BlockSums]:
    """One task: the scores and sums of a block of genes. `sets` counts the regions and their other rivals."""
    sizes, (_, kinds, genes) = scoring.sizes, tally.moments.shape
    moments = np.zeros((kinds, sets + len(sizes.backgrounds), sizes.units, genes))
    moments.reshape(kinds, -1, genes)[:, tally.pairs] = tally.moments.swapaxes(0, 1)
    of_sets, whole = np.split(moments, [sets], axis=1)
    return scoring.scores(of_sets, whole, scoring.status(of_sets[:, : len(sizes.regions)], whole))
