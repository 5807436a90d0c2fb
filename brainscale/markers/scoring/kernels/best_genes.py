"""Score single genes by contrast, and cross-validate the choice of the best one.

The best of thousands of genes always looks good where it was chosen. So the best gene of each training set is
scored on the units that the set left out, and those scores are pooled.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from brainscale.markers.scoring.kernels.runners_up import RAW, Leads
from brainscale.markers.scoring.kernels.thresholds import (
    HOLDING_Z,
    LEAST_CHANGE,
    LEAST_CONTRAST,
    LEAST_RAW_LEAD,
    is_seen_enough,
)
from brainscale.stats.contrast import (
    AMOUNT,
    COUNT,
    DETECTED,
    SQUARES,
    TOTAL,
    StratifiedContrast,
    bonferroni_z,
    contrast,
    fold_change,
    ratio,
    variation,
)

# Added to a contrast, which lies within ±1, so that genes which pass a test come before all others.
_PASSES = 3.0


class Contrasts(NamedTuple):
    """The scores of genes on all the data, named as in `variables.MARKERS`. Each is `(region, gene)`."""

    contrast: np.ndarray
    fold_change: np.ndarray
    detected_inside: np.ndarray
    detected_outside: np.ndarray
    holds_in: np.ndarray


class BestGenes(NamedTuple):
    """For each region and unit, the best gene of the training set that lacks the unit's fold."""

    merit: np.ndarray
    """`(region, unit)`: what the gene was ranked by, so that blocks of genes can be compared."""
    held_out: np.ndarray
    """`(inside or whole, moment, region, unit)`: its count, total and squares in the unit."""
    lead: np.ndarray
    """`(region or runner-up, region, fold)`: its `Leads.held_out`."""

    @property
    def fold_over_runner_up(self) -> np.ndarray:
        """Each region's held-out fold, pooled over the folds; NaN if the runners-up had nothing."""
        ours, theirs = self.lead.sum(axis=-1)
        return ours / np.where(theirs > 0, theirs, np.nan)

    @property
    def pooled(self) -> StratifiedContrast:
        """Each region's held-out contrast, pooled over the units."""
        return StratifiedContrast.of(*self.held_out).summed(axis=-1)

    def holds_on_both_sides(self, least_lead: float = 0) -> np.ndarray:
        """By region: whether it holds in each of the first two units, with this fold over runners-up."""
        ours, theirs = self.lead[..., :2]
        z = StratifiedContrast.of(*self.held_out[..., :2]).z
        return ((z >= HOLDING_Z) & (ours >= least_lead * theirs)).all(axis=-1)

    @classmethod
    def best_of(cls, parts: Sequence[Self]) -> Self:
        """The best genes of several blocks, which come in the genes' order. The first wins a tie."""
        merit, held_out, lead = (np.stack(each) for each in zip(*parts, strict=True))
        winner = merit.argmax(axis=0)[None, None]
        return cls(
            merit.max(axis=0),
            np.take_along_axis(held_out, winner[None], axis=0)[0],
            # Unit f is the first of fold f.
            np.take_along_axis(lead, winner[..., : lead.shape[-1]], axis=0)[0],
        )


class ScoredBlock(NamedTuple):
    """What `score_genes` finds. The masks are `(region, training set, gene)`, and each implies the last."""

    contrasts: Contrasts
    best_genes: BestGenes
    """Chosen by contrast, against the background as a whole."""
    best_markers: BestGenes
    """The same, where particular genes come first."""
    stands_out: np.ndarray
    is_enriched: np.ndarray
    is_particular: np.ndarray


def score_genes(
    inside: np.ndarray,
    whole: np.ndarray,
    folds: int,
    usable: np.ndarray,
    among: int,
    leads: Leads,
    least_change: float = 0.0,
) -> ScoredBlock:
    """The scores of one block of genes, the best of them, and which pass in each training set.

    The moments are `(moment, region, unit, gene)`, where `whole` may have one row for all the regions, and
    `usable` is `(region, gene)`. Units are dealt to the folds in turn. Training set f lacks fold f, and one
    more lacks nothing.

    A gene stands out if it is higher in the region than the best of `among` genes would be by chance, with a
    fold change of `least_change` or more, and in raw amounts too. It is enriched if the effect is also large
    enough to see, and particular if it is also ahead of every rival.
    """
    fold = np.arange(inside.shape[2]) % folds
    is_training = (fold != np.arange(folds + 1)[:, None]).astype(float)
    by_unit = StratifiedContrast.of(inside, whole)
    in_region, in_background = is_training @ inside, is_training @ whole
    correlation, is_seen = contrast(in_region, in_background), is_seen_enough(in_region) & usable[:, None]
    by_training_set = StratifiedContrast(*(is_training @ part for part in by_unit))
    stands_out = by_training_set.beats_chance(bonferroni_z(among))
    change = fold_change(in_region, in_background)
    stands_out &= is_seen & (correlation > 0) & (change >= least_change)
    # In shallow tissue, scaling to one depth lifts whatever is lost least, though there is less of it.
    stands_out &= _is_higher_raw(in_region, in_background - in_region)
    is_enriched = stands_out & (correlation >= LEAST_CONTRAST) & (change >= LEAST_CHANGE)
    is_particular = is_enriched & leads.is_ahead
    # Each fold's gene has the variance 1 in its training set, so that the folds weigh alike.
    scales = np.sqrt(ratio(in_background[COUNT], variation(in_background))) * is_seen

    def best_by(merit: np.ndarray) -> BestGenes:
        best = merit.argmax(axis=-1, keepdims=True)
        scale = np.take_along_axis(scales, best, -1)[:, fold]
        held_out = np.stack(
            [np.take_along_axis(part[:3], best[None, :, fold], -1) for part in (inside, whole)]
        )
        held_out[:, TOTAL] *= scale
        held_out[:, SQUARES] *= scale**2
        lead = np.take_along_axis(leads.held_out, best[None, :, :folds], -1)
        return BestGenes(merit.max(axis=-1)[:, fold], held_out[..., 0], lead[..., 0])

    merit = np.where(is_seen, np.round(correlation, 12) + _PASSES * stands_out, -np.inf)
    best_genes, best_markers = best_by(merit), best_by(merit + _PASSES * is_particular)

    # The scores that are reported come from the last training set, which has all the data.
    in_region, in_background = in_region[:, :, -1], in_background[:, :, -1]
    scores = Contrasts(
        correlation[:, -1],
        change[:, -1].astype(np.float32),
        ratio(in_region[DETECTED], in_region[COUNT]).astype(np.float32),
        ratio(in_background[DETECTED] - in_region[DETECTED], in_background[COUNT] - in_region[COUNT]).astype(
            np.float32
        ),
        (by_unit.z >= HOLDING_Z).sum(axis=1, dtype=np.int16),
    )
    return ScoredBlock(scores, best_genes, best_markers, stands_out, is_enriched, is_particular)


def _is_higher_raw(inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """From the moments of a region and of the rest: whether it has more of a gene, before any scaling.

    Scaling to one depth lifts a flat gene wherever the others fall. Its raw counts are then equal, and would
    be higher by chance half of the time. So counts must lead by a margin, and by Poisson standard errors.
    """
    ours, theirs = ratio(inside[RAW], inside[COUNT]), ratio(outside[RAW], outside[COUNT])
    if len(inside) == AMOUNT + 1:  # These are no counts, and were never scaled.
        return ours > theirs
    error = np.sqrt(ratio(inside[RAW] + outside[RAW], inside[COUNT] * outside[COUNT]).clip(0))
    return ours - LEAST_RAW_LEAD * theirs > HOLDING_Z * error
