"""Compare each gene in a region with its runner-up: the rival region that has most of it.

Moments are `(moment, set, part, gene)`. The sets are the regions and then their other rivals, and a part is a
fold or a training set.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from brainscale.markers.scoring.kernels.thresholds import HOLDING_Z, LEAST_LEAD
from brainscale.stats.contrast import AMOUNT, COUNT, TOTAL, StratifiedContrast, fold_change, ratio, variation

RAW = -1
"""The last moment is the amount as it was measured. Counts have it as a sixth, before they are scaled to one
depth. For other values it is AMOUNT itself."""
# Among rivals that all lack a gene, this makes the largest one the runner-up, since it shows that best.
_TIE_BREAK = 1e-30
# A fold agrees with a large lead only if it keeps this share of it, or else has an ample one. Otherwise a
# gene that is high in one animal would pass whenever another is a little higher by chance.
_KEPT_SHARE, _AMPLE_LEAD = 1 / 3, 1.5


class Family(NamedTuple):
    """Regions that draw their rivals from the same sets."""

    regions: np.ndarray
    sets: np.ndarray
    skipped: np.ndarray
    """For each region, the position among `sets` of itself or its ancestor, which is no rival; else -1."""
    distant: np.ndarray = np.zeros(0, int)
    """Further sets, which are no runners-up, but in which a marker must not be higher either."""


class Leads(NamedTuple):
    """How genes stand against their runner-up. Training set f lacks fold f, and the last lacks nothing."""

    runner_up: np.ndarray
    """`(region, gene)`: the set, on all the data; -1 if no rival has a measured place."""
    fold_over_runner_up: np.ndarray
    """`(region, gene)`: the region's mean amount over the runner-up's; NaN without one."""
    z: np.ndarray
    """`(region, gene)`: the lead over the highest rival in standard errors, as the gene is scored."""
    is_ahead: np.ndarray
    """`(region, training set, gene)`: whether the gene is clearly higher than in every rival."""
    held_out: np.ndarray
    """`(region or runner-up, region, fold, gene)`: their means in the fold that chose neither of them.

    Both are relative to the region's mean in training, and weighed by its places, so that folds add up.
    """


def highest_rival(moments: np.ndarray, moment: int, families: Sequence[Family], regions: int) -> np.ndarray:
    """`(region, part, gene)`: the rival with the highest mean of this moment; -1 if none is measured.

    Only a family's two highest sets can be anyone's runner-up, so the cost does not grow with its square.
    """
    count = moments[COUNT]
    mean = np.where(count > 0, ratio(moments[moment], count) + _TIE_BREAK * count, -np.inf)
    rival = np.full((regions, *mean.shape[1:]), -1)
    for family in families:
        values, sets, positions = mean[family.sets], [], []
        for _ in range(2):
            position = values.argmax(axis=0)[None]
            is_measured = np.take_along_axis(values, position, axis=0) > -np.inf
            np.put_along_axis(values, position, -np.inf, axis=0)
            positions.append(position)
            sets.append(np.where(is_measured, family.sets[position], -1))
        rival[family.regions] = np.where(positions[0] == family.skipped[:, None, None], sets[1], sets[0])
    return rival


def _of_rivals(moments: np.ndarray, rival: np.ndarray) -> np.ndarray:
    """`(moment, region, part, gene)`: the moments of these rivals, and zeros where there is none."""
    # One flat index serves all the moments, several times as fast as `np.take_along_axis`.
    _, sets, parts, genes = moments.shape
    flat = rival * parts * genes + np.arange(parts * genes).reshape(parts, genes)
    found = moments.reshape(len(moments), sets * parts * genes).take(flat, axis=1)
    np.copyto(found, 0, where=rival < 0)
    return found


def _mean(moments: np.ndarray, moment: int) -> np.ndarray:
    return ratio(moments[moment], moments[COUNT])


def _z_between_sides(trained: np.ndarray, inside: np.ndarray, rival: np.ndarray) -> np.ndarray:
    """`(region, training set, gene)`: the lead in standard errors, where a region has one row on each side.

    Shuffling four rows could show nothing. As in an analysis of variance, a gene's noise is instead how much
    the two sides differ over all the sets, or in the region and its rival if that is more. One side alone
    shows no noise, so its training set asks only for a lead.
    """
    # The training sets are all but the left, all but the right and, last, all the rows.
    sets = trained[:, :, -1:]
    is_pair = (sets[COUNT] == 2) & (trained[COUNT][:, :2] == 1).all(axis=1, keepdims=True)
    pooled = ratio((variation(sets) * is_pair).sum(axis=0), is_pair.sum(axis=0))
    own = ratio(variation(inside) + variation(rival), inside[COUNT] + rival[COUNT] - 2)
    error = np.sqrt(
        np.maximum(pooled, own) * ratio(inside[COUNT] + rival[COUNT], inside[COUNT] * rival[COUNT])
    )
    error[:, :2] = 0
    lead = _mean(inside, TOTAL) - _mean(rival, TOTAL)
    return np.where((error == 0) & (lead > 0), np.inf, ratio(lead, error))


def compare_with_rivals(
    by_fold: np.ndarray, families: Sequence[Family], regions: int, are_sides: bool = False
) -> Leads:
    """The leads of one block of genes, from the moments of every set in each fold.

    A gene is ahead if its mean amount is `LEAST_LEAD` times the runner-up's, and it keeps some of that lead
    in folds that hold most of the region. A few bright places must not make the lead, so the values as they
    are scored (logarithms, for counts) must be clearly higher too. Nor may depth, so the raw amounts must be.

    With `are_sides`, the first two folds have one row of a region each. A gene must then be ahead on either
    side alone.
    """
    folds = by_fold.shape[2]
    is_training = (np.arange(folds) != np.arange(folds + 1)[:, None]).astype(float)
    trained = is_training @ by_fold
    inside, amounts = trained[:, :regions], _mean(trained, AMOUNT)
    region_mean = amounts[:regions]
    runner_up = highest_rival(trained, AMOUNT, families, regions)
    rival = _of_rivals(trained, runner_up)
    change = fold_change(inside, inside + rival)

    by_score = by_raw = rival
    if len(by_fold) > AMOUNT + 1:
        by_score = _of_rivals(trained, highest_rival(trained, TOTAL, families, regions))
        by_raw = _of_rivals(trained, highest_rival(trained, RAW, families, regions))
    is_ahead = (change >= LEAST_LEAD) & (_mean(inside, RAW) > _mean(by_raw, RAW))
    if are_sides:
        z = _z_between_sides(trained, inside, by_score)
    else:
        z = StratifiedContrast.of(inside, inside + by_score).z
    is_ahead &= z >= HOLDING_Z
    distant = [Family(f.regions, f.distant, np.full(len(f.regions), -1)) for f in families if len(f.distant)]
    if distant:
        is_ahead &= (
            region_mean > _of_rivals(amounts[None], highest_rival(trained, AMOUNT, distant, regions))[0]
        )

    places, means = by_fold[COUNT], _mean(by_fold, AMOUNT)
    agreeing, held_out = np.zeros(change.shape), np.zeros((2, regions, folds, change.shape[2]))
    rival_mean, of_runner_up = _mean(rival, AMOUNT), runner_up * change.shape[2] + np.arange(change.shape[2])
    least_kept = np.clip(change * _KEPT_SHARE, 1, _AMPLE_LEAD)
    for fold in range(folds):
        # A runner-up that this fold lacks stands at its mean in the others.
        theirs = np.where(
            (places[:, fold] > 0).take(of_runner_up), means[:, fold].take(of_runner_up), rival_mean
        )
        ours, weight = means[:regions, fold], places[:regions, fold]
        agreeing += is_training[:, fold, None] * weight[:, None] * (ours[:, None] > least_kept * theirs)
        held_out[:, :, fold] = np.stack([ours, theirs[:, fold]]) * ratio(weight, region_mean[:, fold])
    is_ahead &= 2 * agreeing > inside[COUNT]
    if are_sides:
        is_ahead[:, -1] &= is_ahead[:, :2].all(axis=1)

    # A region that has no rival at all is compared with its background alone.
    has_rivals = np.zeros(regions, bool)
    for family in families:
        has_rivals[family.regions] = True
    is_ahead[~has_rivals], z[~has_rivals], held_out[1, ~has_rivals] = True, np.inf, 0
    return Leads(
        runner_up[:, -1].astype(np.int32),
        change[:, -1].astype(np.float32),
        z[:, -1].astype(np.float32),
        is_ahead,
        held_out,
    )
