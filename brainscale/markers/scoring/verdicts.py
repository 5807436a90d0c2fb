"""Which single genes are offered: the last step of scoring, once every block of genes is in.

A gene is *enriched* in a region if it is clearly higher there than in the background as a whole. It is a
*marker* if it is also particular to the region: higher than in each of its rivals. Neither is said unless the
same choice, made without a fold, holds on that fold.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from brainscale.markers.regions import Background, Region
from brainscale.markers.scoring.kernels.best_genes import BestGenes
from brainscale.markers.scoring.kernels.thresholds import HELD_OUT_Z, LEAST_KEPT, LEAST_LEAD, LEAST_REPEATED
from brainscale.markers.scoring.single_genes import GeneScores
from brainscale.stats.contrast import bonferroni_z


class GeneVerdicts(NamedTuple):
    """The first two are `(region, gene)`, and the rest are by region. All but `can_test` are stored."""

    is_enriched: np.ndarray
    is_marker: np.ndarray
    best_contrast_heldout: np.ndarray
    held_out: np.ndarray
    tested_in: np.ndarray
    can_test: np.ndarray
    """Whether the region lies in several folds."""

    @classmethod
    def of(
        cls,
        scores: GeneScores,
        regions: Sequence[Region],
        backgrounds: Sequence[Background],
        repeats: np.ndarray | None,
        is_validated: bool,
    ) -> Self:
        """`repeats` is a number for each gene that repeated experiments share; None if there can be none."""
        count, by_region = len(regions), scores.by_region
        held_out, tested_in, can_test = (
            np.full(count, "", object),
            np.zeros(count, int),
            np.zeros(count, bool),
        )
        for background in backgrounds:
            rows, partition = background.regions, background.partition
            places = [regions[region].places for region in rows], background.places
            tested_in[rows] = np.count_nonzero(partition.comparable(*places), axis=1)
            can_test[rows] = is_validated & (partition.largest_share(*places) < 1)
            held_out[rows] = partition.name if is_validated else ""

        contrast, lead = by_region["contrast"], scores.best_markers.fold_over_runner_up
        is_enriched, is_marker = by_region["is_enriched"].copy(), by_region["is_marker"].copy()
        # Of the many genes that two like regions share, a few are ahead by chance.
        least_z = [bonferroni_z(max(1, genes)) for genes in is_enriched.sum(axis=1)]
        is_marker &= by_region["z_over_runner_up"] >= np.array(least_z)[:, None]
        if repeats is not None:
            is_enriched &= _is_repeated(contrast, LEAST_REPEATED * contrast, contrast, repeats)
            folds = np.nan_to_num(by_region["fold_over_runner_up"], nan=np.inf)
            is_marker &= _is_repeated(folds, np.ones(folds.shape), contrast, repeats)
        if is_validated:
            is_enriched &= (can_test & _holds_up(scores.best_genes, contrast, is_enriched))[:, None]
            keeps_lead = ~(lead < LEAST_LEAD**LEAST_KEPT)  # It is NaN for a region that has no rival.
            is_marker &= (keeps_lead & _holds_up(scores.best_markers, contrast, is_marker))[:, None]
        if is_validated and backgrounds[0].partition.is_by_side:
            # A single row is far from normal: some gene of thousands peaks in it, and lifts the pooled score.
            is_enriched &= scores.best_genes.holds_on_both_sides()[:, None]
            is_marker &= scores.best_markers.holds_on_both_sides(LEAST_LEAD**LEAST_KEPT)[:, None]
        is_marker &= is_enriched
        has_marker = is_marker.any(axis=1)
        heldout = np.where(has_marker, scores.best_markers.pooled.contrast, scores.best_genes.pooled.contrast)
        return cls(is_enriched, is_marker, np.where(can_test, heldout, np.nan), held_out, tested_in, can_test)

    def first_of_pairs(self, scores: GeneScores) -> np.ndarray:
        """Each region's best enriched gene, if it has no marker or shares that gene with a rival; else -1.

        A weak marker, such as a patch that crosses a layer, must not hide two genes that outline it better.
        """
        best = np.where(self.is_enriched, scores.by_region["contrast"], -np.inf).argmax(axis=1)
        is_shared = scores.by_region["fold_over_runner_up"][np.arange(len(best)), best] < LEAST_LEAD
        needs_pair = self.is_enriched.any(axis=1) & (is_shared | ~self.is_marker.any(axis=1))
        return np.where(needs_pair, best, -1)


def _holds_up(best: BestGenes, contrast: np.ndarray, is_offered: np.ndarray) -> np.ndarray:
    """For each region, whether the held-out contrast beats chance, and keeps enough of the fitted one."""
    pooled, fitted = best.pooled, np.where(is_offered, contrast, 0).max(axis=1)
    return pooled.beats_chance(HELD_OUT_Z) & (pooled.contrast >= LEAST_KEPT * fitted)


def _is_repeated(
    score: np.ndarray, least: np.ndarray, contrast: np.ndarray, repeats: np.ndarray
) -> np.ndarray:
    """`(region, gene)`: whether half or more of the gene's other experiments score above its `least`.

    An experiment has no say in a region where it is unusable, which is where its contrast is NaN.
    """
    is_repeated = np.ones(score.shape, bool)
    is_several = pd.Series(repeats).duplicated(keep=False).to_numpy()
    for gene in np.flatnonzero(is_several).tolist():
        others = np.setdiff1d(np.flatnonzero(repeats == repeats[gene]), gene)
        has_say = np.isfinite(contrast[:, others])
        agreeing = (has_say & (score[:, others] > least[:, [gene]])).sum(axis=1)
        is_repeated[:, gene] = 2 * agreeing >= has_say.sum(axis=1)
    return is_repeated
