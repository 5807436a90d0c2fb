"""Find regions of a section that no mixture of known profiles explains (open-set recognition).

The section is cut into small patches, and each patch's summed counts are fitted as

    counts[patch, gene] ≈ gain[gene] × Σ weight[patch, profile] × profile[gene],    weight ≥ 0.

The gains allow for another donor or other probes, and the mixture allows for borders. Patches that are left
with the same residual form a group. By the nearest-neighbour distance ratio (Mendes Júnior et al. 2017), a
group is *unknown* if that residual is nearly as large as the distance between the classes that it resembles
and their nearest other classes.

Distances are mean squared log folds. That of a group is the mean product of the residuals of two different
patches, to which counting noise adds nothing, so it depends little on depth.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

LEAST_RATIO = 0.75
"""Of an unknown group's distance to that between classes. Whole sound sections stay under 0.7."""
# A group whose typical gene is off by a factor of two is unknown, however far apart the classes are.
_ENOUGH_DISTANCE = np.log(2) ** 2
# A group's distance is first lowered by so many standard errors, since it was chosen for being large.
_STANDARD_ERRORS = 3
# The most places in a patch, unless a section would then have more than the most patches.
_PATCH_PLACES, _MOST_PATCHES = 20, 1024
# A group starts as a patch and so many neighbours, and is never smaller than that.
_NEIGHBOURS = 4
# The gains are fitted on this share of the patches, those that fit best.
_TRUSTED = 0.5
# A fit is implausible if its log gains have more than so many times the variance of the other fit's.
_PLAUSIBLE_SPREAD = 2.0
_GAIN_STEPS, _WEIGHT_STEPS, _GROUP_STEPS = 12, 15, 6
_HALF_COUNT = 0.5


def compact_patches(position: np.ndarray) -> np.ndarray:
    """The patch of each of the `(place, axis)` positions, from halving them along their longest axis."""
    parts = [np.arange(len(position))]
    while len(parts[0]) > _PATCH_PLACES and len(parts) < _MOST_PATCHES:
        along = [part[np.argsort(position[part, np.ptp(position[part], axis=0).argmax()])] for part in parts]
        parts = [half for part in along for half in np.array_split(part, 2)]
    patch = np.empty(len(position), np.int32)
    patch[np.concatenate(parts)] = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    return patch


def unknown_patches(
    counts: np.ndarray, centres: np.ndarray, known: np.ndarray, known_class: np.ndarray
) -> np.ndarray:
    """`(patch,)`: whether it lies in an unknown region.

    `counts` is `(patch, gene)`, and `centres` has the patches' positions. `known` is `(profile, gene)`: the
    summed counts of each known kind of tissue, several of which may share a `known_class`.
    """
    if len(counts) <= 2 * _NEIGHBOURS:
        return np.zeros(len(counts), bool)
    counts, around = counts.astype(np.float32), KDTree(centres).query(centres, 1 + _NEIGHBOURS)[1]
    # Gains can move a whole section along a gradient, and so decide which of its ends is left unexplained.
    # One fit starts from the known mix of tissue and one from equal gains. All plausible fits must agree.
    fits = [_fit_patches(counts, around, known, has_known_mix) for has_known_mix in (True, False)]
    most_spread = _PLAUSIBLE_SPREAD * min(fit.gain_spread for fit in fits)
    depth = float(np.median(counts.sum(axis=1)))
    found = [
        _unknown_groups(fit, around, _class_gaps(fit, known_class, depth), counts, known)
        for fit in fits
        if fit.gain_spread <= most_spread
    ]
    return np.all(found, axis=0)


class _PatchFit(NamedTuple):
    profiles: np.ndarray
    """`(profile, gene)`, times the gains."""
    weights: np.ndarray
    """`(patch, profile)`."""
    dispersion: np.ndarray
    """Each gene's variance over its mean. A gene of a rare kind of cell has a high one, and weighs less."""
    residuals: np.ndarray
    """`(patch, gene)`, scaled so that the product of two rows is a mean over the genes."""
    misfit: np.ndarray
    """For each patch, the part of its squared residual that its neighbours share."""
    is_trusted: np.ndarray
    gain_spread: float
    """The variance of the log gains."""


def _fit_patches(counts: np.ndarray, around: np.ndarray, known: np.ndarray, has_known_mix: bool) -> _PatchFit:
    """Fit the weights and gains in turn, by quasi-Poisson likelihood. `around` has a patch's neighbours."""
    profiles = (known + _HALF_COUNT).astype(np.float32)
    shares = profiles.sum(axis=1) / profiles.sum()
    profiles /= profiles.sum(axis=1, keepdims=True)
    weights = np.outer(counts.sum(axis=1) + _HALF_COUNT, np.full(len(known), 1 / len(known), np.float32))
    is_trusted, gain = np.ones(len(counts), bool), np.ones(counts.shape[1])
    expected = np.outer(weights.sum(axis=1), shares @ profiles)
    for step in range(_GAIN_STEPS):
        if step or has_known_mix:
            change = (counts[is_trusted].sum(axis=0) + 1) / (expected[is_trusted].sum(axis=0) + 1)
            profiles, gain = profiles * change, gain * change
        expected = weights @ profiles
        squares = ((counts - expected)[is_trusted] ** 2).sum(axis=0)
        dispersion = np.maximum(1, (squares + 1) / (expected[is_trusted].sum(axis=0) + 1))
        weighted = (profiles / dispersion).T
        for _ in range(_WEIGHT_STEPS):
            weights *= (counts / (weights @ profiles + 1e-9)) @ weighted / weighted.sum(axis=0)
            weights += 1e-6  # A weight of zero could never grow again.
        expected = weights @ profiles
        residuals = _folds(counts, expected, dispersion)
        residuals -= residuals[is_trusted].mean(axis=0)
        # A nearly empty patch would otherwise have its noise magnified without limit.
        genes = _telling_genes(expected, dispersion)
        residuals /= np.sqrt(np.maximum(genes, np.median(genes) / 2) + 1e-9)[:, None]
        with_neighbours = (residuals * residuals[around[:, 1:]].mean(axis=1)).sum(axis=1)
        misfit = np.median(with_neighbours[around], axis=1)
        is_trusted = misfit <= np.quantile(misfit, _TRUSTED)
    spread = np.cov(
        np.log(gain), aweights=_telling_genes(expected.mean(axis=0)[:, None], dispersion[:, None])
    )
    return _PatchFit(profiles, weights, dispersion, residuals, misfit, is_trusted, float(spread))


def _folds(one: np.ndarray, other: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
    """About the log folds of these counts, but at most 2, and shrunk where the counts are few."""
    return (one - other) / ((one + other) / 2 + dispersion)


def _telling_genes(counts: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
    """What the squared `_folds` at these counts would sum to if every gene had a log fold of 1."""
    return ((counts / (counts + dispersion)) ** 2).sum(axis=-1)


def _distances(counts: np.ndarray, profiles: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
    """The mean squared log fold between `(gene,)` counts and each profile, at the depth of those counts."""
    profiles = counts.sum() * profiles / (profiles.sum(axis=1, keepdims=True) + 1e-9)
    squares = (_folds(counts, profiles, dispersion) ** 2).sum(axis=1)
    return squares / (_telling_genes((counts + profiles) / 2, dispersion) + 1e-9)


def _class_gaps(fit: _PatchFit, known_class: np.ndarray, depth: float) -> np.ndarray:
    """Each profile's distance from the nearest of another class, as a patch of this depth would show it."""
    profiles = depth * fit.profiles / fit.profiles.sum(axis=1, keepdims=True)
    gaps = np.empty(len(profiles))
    for index, profile in enumerate(profiles):
        distances = _distances(profile, profiles[known_class != known_class[index]], fit.dispersion)
        gaps[index] = distances.min(initial=_ENOUGH_DISTANCE / LEAST_RATIO)
    return gaps


def _unknown_groups(
    fit: _PatchFit, around: np.ndarray, gaps: np.ndarray, counts: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """`(patch,)`: whether it is in an unknown group. Groups are grown from the worst patches first."""
    products = fit.residuals @ fit.residuals.T
    squares = products.diagonal().copy()
    np.fill_diagonal(products, 0)
    # The noise of a product grows with the size of the two residuals, as it does in a shallow layer.
    noise = products[np.ix_(fit.is_trusted, fit.is_trusted)].std() / (squares[fit.is_trusted].mean() + 1e-9)
    is_unknown, is_tried = np.zeros(len(products), bool), fit.is_trusted.copy()
    for seed in np.argsort(-fit.misfit):
        if is_tried[seed]:
            continue
        group = _grown_group(products, around[seed])
        is_tried[group] = True
        pairs = len(group) * (len(group) - 1) / 2
        distance = products[np.ix_(group, group)].sum() / 2 / pairs
        gap = np.average(gaps, weights=fit.weights[group].sum(axis=0))
        error = noise * squares[group].mean() / np.sqrt(pairs)
        # If no trusted patch lies in a known region, the gains of its own genes can fall to zero, and it then
        # seems unknown. So a group must also be far from the known profiles as they are.
        without_gains = _distances(counts[group].mean(axis=0), known, fit.dispersion).min()
        if min(distance - _STANDARD_ERRORS * error, without_gains) > LEAST_RATIO * gap:
            is_unknown[group] = True
            products[group] = products[:, group] = 0  # They must not lend their distance to a later group.
    return is_unknown


def _grown_group(products: np.ndarray, group: np.ndarray) -> np.ndarray:
    """From these patches, move to all whose residuals are nearer to the group's mean than to zero."""
    for _ in range(_GROUP_STEPS):
        others = np.full(len(products), len(group))
        others[group] -= 1
        with_group = products[:, group].sum(axis=1) / others
        grown = np.flatnonzero(with_group > with_group[group].mean() / 2)
        if len(grown) <= _NEIGHBOURS:
            break
        group = grown
    return group
