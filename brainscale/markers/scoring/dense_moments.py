"""The first pass over dense expression: filter the genes, fill their gaps, and score each one alone.

Each task reads one block of genes at all places, and sums it by region and by unit, such as a pair of
sections. `single_genes` turns those moments into scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import dask
import numpy as np
import xarray as xr

from brainscale import cluster
from brainscale.atlas import Expression, Tissue
from brainscale.atlas.expression.blocks import GeneBlock, HeldBlock, StreamedBlock
from brainscale.atlas.neighbours import Stencil
from brainscale.cluster import shared, tree_reduce
from brainscale.errors import BrainscaleError, listing
from brainscale.markers.expression import STENCILS
from brainscale.markers.regions import Background, Region
from brainscale.markers.rivals import Rivalry, RivalSet
from brainscale.markers.scoring.kernels.dense_sums import unit_moments, weighted_rows
from brainscale.markers.scoring.scored_genes import ScoredGenes
from brainscale.markers.scoring.single_genes import USED, BlockSums, FoldSizes, GeneScores, Scoring
from brainscale.schema import place_noun
from brainscale.stats.contrast import MOMENTS

# Up to this size in all, workers keep the expression for the next pass, instead of reading it again.
_MOST_HELD_BYTES = 800 * 10**6


@dataclass(frozen=True)
class _BlockSettings:
    """What every block's task needs. With `hold`, it keeps the values for the next pass."""

    tissue: Tissue
    stencil: Stencil | None
    regions: Sequence[Region]
    rivals: Sequence[RivalSet]
    backgrounds: Sequence[Background]
    scoring: Scoring
    hold: bool

    def moments(self, values: np.ndarray, rivals: Sequence[RivalSet] = ()) -> tuple[np.ndarray, np.ndarray]:
        """The moments of `(place, gene)` values, in the regions and these rivals, and in the backgrounds.

        Each is `(moment, region or background, unit, gene)`.
        """
        unit, units = self.backgrounds[0].partition.unit.astype(np.int32), self.scoring.sizes.units
        sets: list[Region | RivalSet | Background] = [*self.regions, *rivals, *self.backgrounds]
        moments = np.zeros((len(sets), units, len(MOMENTS), values.shape[1]))
        for sums, each in zip(moments, sets, strict=True):
            unit_moments(values, each.places, unit, sums)
        inside, whole = np.split(np.moveaxis(moments, 2, 0), [len(self.regions) + len(rivals)], axis=1)
        return inside, whole


class _BlockScores(NamedTuple):
    """What the client gathers from a block of genes, or from several that were joined."""

    scores: GeneScores
    is_invalid: np.ndarray
    """Whether each gene has a negative or infinite value."""
    profile: np.ndarray
    """The sum of each background's usable genes at its places, one background after another."""
    has_fillings: bool

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        scores, invalid, profiles, filled = zip(*parts, strict=True)
        return cls(GeneScores.joined(scores), np.concatenate(invalid), np.sum(profiles, axis=0), any(filled))


def score_dense(
    atlas: xr.Dataset,
    tissue: Tissue,
    genes: np.ndarray,
    regions: Sequence[Region],
    backgrounds: Sequence[Background],
    missing: str,
    by_contrast: bool = False,
    rivalry: Rivalry | None = None,
) -> ScoredGenes:
    """Filter and score these rising `genes` of the atlas. The backgrounds must share one partition.

    `missing` says how gaps are filled. With `by_contrast`, only the genes that stand out from chance are
    marked as usable for weighted sets.
    """
    slots, _ = cluster.capacity()
    size = 4 * len(tissue) * len(genes)
    hold = size * slots <= _MOST_HELD_BYTES and size <= cluster.worker_memory() / 8
    rivalry, sizes = rivalry or Rivalry(), FoldSizes.of(regions, backgrounds)
    scoring = Scoring(sizes, len(genes), by_contrast, missing == "zero", families=rivalry.families)
    plan = shared(
        _BlockSettings(tissue, STENCILS[missing], regions, rivalry.others, backgrounds, scoring, hold)
    )
    expression = Expression.of(atlas, tissue.mask, genes=genes)
    tasks = [dask.delayed(_score_block, nout=3)(block, plan) for _, block in expression.columns()]
    parts, blocks, sums = ([task[index] for task in tasks] for index in range(3))
    # The blocks and their sums stay on the workers, for the next pass.
    joined, blocks, sums = cluster.persist(tree_reduce(_BlockScores.joined, parts), blocks, sums)
    (whole,) = cluster.compute(joined, title="Scoring genes")
    if whole.is_invalid.any():
        invalid = atlas["gene"].values[genes[whole.is_invalid]]
        raise BrainscaleError(
            f"Expression is negative or infinite for {listing(invalid)}. "
            "Markers need amounts of expression, not z-scores or log ratios: import the values from before "
            "that step."
        )
    average = _average_reference(whole.profile, regions, backgrounds)
    return ScoredGenes.of(
        genes, whole.scores, average, sums, place_noun(atlas.attrs), blocks, whole.has_fillings
    )


def _score_block(block: GeneBlock, plan: _BlockSettings) -> tuple[_BlockScores, GeneBlock, BlockSums]:
    """One task: a block's scores, the block of its usable genes with gaps filled, and their sums."""
    values = block.read(plan.tissue)
    is_compared = np.zeros(len(values), bool)
    for background in plan.backgrounds:
        is_compared[background.places] = True
    is_invalid = ((values < 0) | (values == np.inf))[is_compared].any(axis=0)
    values[:, is_invalid] = 0
    sets, whole = plan.moments(values, plan.rivals)
    status = plan.scoring.status(sets[:, : len(plan.regions)], whole)
    kept = (status == USED).any(axis=0)
    values[:, ~kept] = 0
    gaps, filled = np.isnan(values), tuple[np.ndarray, ...]()
    if gaps.any():
        plan.tissue.fill(values, plan.stencil)
        filled = plan.moments(values)
    scores, sums = plan.scoring.scores(sets, whole, status, filled)

    if not kept.all():
        values, gaps = values.compress(kept, axis=1), gaps.compress(kept, axis=1)
    block = HeldBlock(np.arange(len(values)), values) if plan.hold else block.revised(kept, values, gaps)
    profiles = [
        weighted_rows(values, background.places, (gene_status[kept] == USED).astype(float))
        for background, gene_status in zip(plan.backgrounds, status, strict=True)
    ]
    has_fillings = isinstance(block, StreamedBlock) and block.starts is not None
    return _BlockScores(scores, is_invalid, np.concatenate(profiles), has_fillings), block, sums


def _average_reference(
    profile: np.ndarray, regions: Sequence[Region], backgrounds: Sequence[Background]
) -> np.ndarray:
    """Each region's localization of the mean of the raw genes, from their sum at each place."""
    reference = np.full(len(regions), np.nan)
    ends = np.cumsum([len(background.places) for background in backgrounds])
    for background, energy in zip(backgrounds, np.split(profile**2, ends[:-1]), strict=True):
        if not energy.any():
            continue
        for index in background.regions:
            inside = np.searchsorted(background.places, regions[index].places)
            reference[index] = energy[inside].sum() / energy.sum()
    return reference
