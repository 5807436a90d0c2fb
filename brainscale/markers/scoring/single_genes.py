"""From the moments of a block of genes to their filters and scores.

Moments are the sums that `stats.contrast` describes. Dense values and sparse counts are summed by different
passes, which both end here. Three scores are given: contrast, and the localization and fitting of Grange and
Mitra (2012).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from brainscale.design.folds.places import FOLDS, by_folds
from brainscale.markers.regions import Background, Region
from brainscale.markers.scoring.kernels.best_genes import BestGenes, score_genes
from brainscale.markers.scoring.kernels.runners_up import Family, compare_with_rivals
from brainscale.markers.scoring.kernels.thresholds import FEWEST_POSITIVE, fills_region
from brainscale.markers.weighted.kernels.gram_problem import RegionSums
from brainscale.stats.contrast import AMOUNT, COUNT, DETECTED, TOTAL, ratio, variation

MOST_MISSING = 0.2
"""A gene that is missing in a larger share of the background is left out, as too much would be filled in."""
# The codes of `gene_status`: whether a gene is used for a region, or why it is not.
USED, PATCHY, RARE, FILLED = range(4)


def status_reasons(noun: str) -> dict[int, str]:
    """Why a gene is not used, for each code but `USED`. `noun` is what a place is called."""
    return {
        PATCHY: f"missing in over {MOST_MISSING:.0%} of the tissue",
        RARE: f"non-zero in fewer than {FEWEST_POSITIVE} {noun}s",
        FILLED: "mostly not measured in the region",
    }


class BlockSums(NamedTuple):
    """What the lasso and the panels need of a block of genes, with gaps filled. It stays on the workers."""

    inside: np.ndarray
    """`(region, fold, gene)`: each gene's total in the region."""
    whole: np.ndarray
    """`(2, background, fold, gene)`: its total, and its sum of squares."""
    usable: np.ndarray
    """`(region, training set, gene)`: whether a set may use it. Training set f lacks fold f, the last none.
    """
    sizes: "FoldSizes"
    is_enriched: np.ndarray
    is_particular: np.ndarray
    """The same masks for the genes that are enriched in the region, and for those particular to it."""
    set_moments: np.ndarray
    """`(moment, set, gene)`, over the measured places of the regions and then of their other rivals."""
    set_means: np.ndarray
    """`(set, fold, gene)`: the mean amounts; NaN where nothing was measured."""
    set_places: np.ndarray
    """`(set, fold)`: the measured places."""


def region_sums(
    blocks: Sequence[BlockSums], region: int, genes: np.ndarray | slice = slice(None)
) -> RegionSums:
    """One region's sums for these genes, which are counted through all the blocks."""
    sizes = blocks[0].sizes
    background = sizes.background_of[region]
    parts = zip(*((b.inside[region], *b.whole[:, background], b.usable[region]) for b in blocks), strict=True)
    inside, total, squares, usable = (np.concatenate(part, axis=1)[:, genes] for part in parts)
    return RegionSums(inside, total, squares, usable, sizes.regions[region], sizes.backgrounds[background])


class GeneScores(NamedTuple):
    """The scores of some genes. `status` covers them all, and the rest those that some region can use."""

    status: np.ndarray
    """`(background, gene)`: USED, PATCHY or RARE."""
    mean: np.ndarray
    """Each gene's mean amount in the first background; for counts, at the median depth."""
    variance: np.ndarray
    """The variance of its values there, as they are scored."""
    by_region: dict[str, np.ndarray]
    """The `(region, gene)` variables of a result."""
    best_genes: BestGenes
    best_markers: BestGenes

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Of consecutive blocks of genes."""
        status, mean, variance, by_region, best_genes, best_markers = zip(*parts, strict=True)
        return cls(
            np.concatenate(status, axis=1),
            np.concatenate(mean),
            np.concatenate(variance),
            {name: np.concatenate([part[name] for part in by_region], axis=1) for name in by_region[0]},
            BestGenes.best_of(best_genes),
            BestGenes.best_of(best_markers),
        )


@dataclass(frozen=True)
class FoldSizes:
    """How many places each region and each background has in each fold."""

    regions: np.ndarray
    """`(region, fold)`."""
    backgrounds: np.ndarray
    """`(background, fold)`."""
    background_of: np.ndarray
    """The index of each region's background."""
    units: int
    """The most units, such as animals, that any partition has."""
    are_sides: bool
    """Whether the first two folds are the sides of a table, with one row of a region in each."""

    @classmethod
    def of(cls, regions: Sequence[Region], backgrounds: Sequence[Background]) -> Self:
        units = max(background.partition.units for background in backgrounds)
        folds = min(units, FOLDS)
        inside, background_of = np.zeros((len(regions), folds), int), np.zeros(len(regions), int)
        whole = np.zeros((len(backgrounds), folds), int)
        for index, background in enumerate(backgrounds):
            rows, partition = background.regions, background.partition
            sets = [*(regions[row].places for row in rows), background.places]
            by_fold = by_folds(np.transpose([partition.sizes(places) for places in sets]), folds).T
            inside[rows], whole[index], background_of[rows] = by_fold[:-1], by_fold[-1], index
        return cls(inside, whole, background_of, units, backgrounds[0].partition.is_by_side)

    @property
    def folds(self) -> int:
        return self.backgrounds.shape[1]


@dataclass(frozen=True)
class Scoring:
    """The settings that turn moments into scores, the same for every block of genes.

    Its methods take the moments `inside`, as `(moment, region, unit, gene)`, and `whole`, as `(moment,
    background, unit, gene)`. Both count measured places alone.
    """

    sizes: FoldSizes
    among: int
    """The number of genes in all blocks, which raises the bar for standing out from chance."""
    by_contrast: bool
    """Whether sets may use only the genes that stand out."""
    gaps_are_zeros: bool
    least_change: float = 0.0
    """The fold change that a gene needs to stand out."""
    families: Sequence[Family] = ()

    def status(self, inside: np.ndarray, whole: np.ndarray) -> np.ndarray:
        """`(background, gene)`: USED, PATCHY or RARE. A rare gene that fills a small region is used."""
        is_needed = np.zeros(whole[COUNT, :, 0].shape, bool)
        is_filling = fills_region(inside[DETECTED].sum(axis=1), self.sizes.regions.sum(axis=1, keepdims=True))
        np.logical_or.at(is_needed, self.sizes.background_of, is_filling)
        places = self.sizes.backgrounds.sum(axis=1, keepdims=True)
        is_patchy = places - whole[COUNT].sum(axis=1) > MOST_MISSING * places
        is_rare = (whole[DETECTED].sum(axis=1) < FEWEST_POSITIVE) & ~is_needed
        return np.select([is_patchy, is_rare], [PATCHY, RARE], USED).astype(np.int8)

    def scores(
        self, sets: np.ndarray, whole: np.ndarray, status: np.ndarray, filled: Sequence[np.ndarray] = ()
    ) -> tuple[GeneScores, BlockSums]:
        """The block's scores, and its sums for the lasso and the panels.

        `sets` is `inside`, followed by the moments of the rivals that are no regions.
        `filled` has `inside` and `whole` with their gaps filled, where that changes them. Localization and
        fitting use the filled values, and contrast only the measured ones.
        """
        sizes, kept = self.sizes, (status == USED).any(axis=0)
        inside, set_folds = sets[:, : len(sizes.regions)], by_folds(sets, sizes.folds)
        leads = compare_with_rivals(set_folds, self.families, len(sizes.regions), sizes.are_sides)
        in_region, in_background = (
            by_folds(m[TOTAL:DETECTED], sizes.folds) for m in filled or (inside, whole)
        )
        places, (total, energy) = sizes.regions.sum(axis=1, keepdims=True), in_region.sum(axis=2)
        measured = inside[COUNT].sum(axis=1) / places
        # A gene cannot mark a region where most of its places, or most of its signal, were filled in.
        is_filled = ((measured < 0.5) | (inside[TOTAL].sum(axis=1) < total / 2)) & (not self.gaps_are_zeros)
        region_status = status[sizes.background_of]
        # Rare genes stay in the contest: which of them are kept depends on the held-out labels.
        block = score_genes(
            inside,
            whole if whole.shape[1] == 1 else whole[:, sizes.background_of],
            sizes.folds,
            (region_status != PATCHY) & ~is_filled,
            self.among,
            leads,
            self.least_change,
        )
        region_status = np.where((region_status == USED) & is_filled, np.int8(FILLED), region_status)
        is_used = region_status == USED
        all_energy = np.where(is_used, in_background[1].sum(axis=1)[sizes.background_of], np.nan)
        by_region = block.contrasts._asdict() | {
            "contrast": np.where(is_used, block.contrasts.contrast, np.nan),
            "localization": energy / all_energy,
            "fitting": total / np.sqrt(places * all_energy),
            "gene_status": region_status,
            "measured_fraction": measured.astype(np.float32),
            "runner_up": leads.runner_up,
            "fold_over_runner_up": leads.fold_over_runner_up,
            "z_over_runner_up": leads.z,
            "is_enriched": block.is_enriched[:, -1] & is_used,
            "is_marker": block.is_particular[:, -1] & is_used,
        }
        usable = is_used[:, None] & (block.stands_out | (not self.by_contrast))
        first = whole[:, 0].sum(axis=1)[:, kept]
        mean, variance = ratio(first[AMOUNT], first[COUNT]), ratio(variation(first), first[COUNT])
        by_region = {name: values[:, kept] for name, values in by_region.items()}
        counted = set_folds[COUNT]
        sums = BlockSums(
            in_region[0][..., kept],
            in_background[..., kept],
            usable[..., kept],
            sizes,
            (block.is_enriched & is_used[:, None])[..., kept],
            (block.is_particular & is_used[:, None])[..., kept],
            set_folds.sum(axis=2)[..., kept].astype(np.float32),
            (set_folds[AMOUNT] / np.where(counted > 0, counted, np.nan))[..., kept].astype(np.float32),
            counted.max(axis=-1, initial=0),
        )
        return GeneScores(status, mean, variance, by_region, block.best_genes, block.best_markers), sums
