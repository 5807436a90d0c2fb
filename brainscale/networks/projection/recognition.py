"""Whether the places that a saved domain took in a new section really look like it.

The model gives every place its nearest leaf, however far away that is. So the summed counts of each domain's
places are compared with those that it had in the saved fit. The networks' verdicts cannot do this: one layer
alone has no contrast in which to find a network, and other tissue can share the genes of a few.
"""

import numpy as np

LEAST_CORRELATION = 0.3
"""Of a domain's folds with the saved ones. Another animal has 0.5 to 1, and other tissue mostly under 0.2."""
# The genes' levels must agree by so many standard errors, but a panel of a few genes needs only this r.
_LEVEL_Z, _ENOUGH_LEVEL_CORRELATION = 3, 0.9
# The least r of a whole section's levels. The same probes give 0.8 or more. Other probes or another species
# give about 0.5, and the nearest domain is then often the wrong one.
_LEAST_OF_SECTION = 0.65
# A domain with more of a section's counts than this has too little beside it to be known by contrast.
_MOST_OF_SECTION = 0.75
# The pseudocount that keeps logarithms finite.
_HALF_COUNT = 0.5


def recognized_domains(
    counts: np.ndarray, saved: np.ndarray, leaf_domain: np.ndarray, is_in_maps: np.ndarray
) -> np.ndarray:
    """`(domain,)`: whether it is recognized in a section, from that section's and the saved leaves' counts.

    Both are `(leaf, gene)`, and `is_in_maps` marks the genes that the maps use. A domain's genes must have
    their saved levels, more so than under shuffled names. Its folds must also follow the saved ones: either
    over the rest of the section, which holds whatever each probe's strength, or over the saved tissue, which
    needs no other domain to be there.
    """
    holds_leaf = np.arange(leaf_domain.max() + 1)[:, None] == leaf_domain
    # A domain's leaves may be mixed otherwise than in the saved tissue.
    depths = counts.sum(axis=1, dtype=float) / np.maximum(saved.sum(axis=1), 1)
    observed, expected = holds_leaf @ counts.astype(float), holds_leaf @ (saved * depths[:, None])
    least = min(np.tanh(_LEVEL_Z / np.sqrt(max(counts.shape[1] - 3, 1))), _ENOUGH_LEVEL_CORRELATION)
    has_levels = np.array(list(map(_level_correlation, observed, expected))) >= least
    has_levels &= _level_correlation(observed.sum(axis=0), expected.sum(axis=0)) >= _LEAST_OF_SECTION
    if len(holds_leaf) == 1:  # It stood out from nothing in the saved tissue either.
        return has_levels
    observed, expected, usual = observed[:, is_in_maps], expected[:, is_in_maps], saved[:, is_in_maps].sum(0)
    folds = [_fold_correlation(observed, expected, usual, domain) for domain in range(len(holds_leaf))]
    return has_levels & (np.array(folds) >= LEAST_CORRELATION)


def _level_correlation(observed: np.ndarray, expected: np.ndarray) -> float:
    return partial_correlation(_logs(observed), _logs(expected), np.ones(len(observed)))


def _fold_correlation(observed: np.ndarray, expected: np.ndarray, usual: np.ndarray, domain: int) -> float:
    """The better of a domain's two correlations. `usual` has the counts of the whole saved tissue."""
    # The logarithms of common genes are the surer, but a few such genes must not decide alone.
    weights, level = np.sqrt(expected[domain] + _HALF_COUNT), _logs(usual)
    here, saved = _logs(observed[domain]), _logs(expected[domain])
    over_saved_tissue = partial_correlation(here, saved, weights, level)
    if observed[domain].sum() > _MOST_OF_SECTION * observed.sum():
        return over_saved_tissue
    folds = here - _logs(observed.sum(axis=0)), saved - _logs(expected.sum(axis=0))
    return max(over_saved_tissue, partial_correlation(*folds, weights, level))


def partial_correlation(one: np.ndarray, other: np.ndarray, weights: np.ndarray, *given: np.ndarray) -> float:
    """The weighted correlation of what a regression on the `given` leaves of each; 0 if that is nothing."""
    root = np.sqrt(weights)[:, None]
    design, values = root * np.column_stack([np.ones(len(one)), *given]), root * np.column_stack([one, other])
    one, other = (values - design @ np.linalg.lstsq(design, values)[0]).T
    return float(one @ other / np.sqrt((one @ one) * (other @ other) + 1e-12))


def _logs(counts: np.ndarray) -> np.ndarray:
    return np.log(counts + _HALF_COUNT)
