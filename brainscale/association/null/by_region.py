"""Test patterns against a map with one value in each region, given its covariance C over the regions."""

import numpy as np
from scipy import linalg, special

from brainscale.association.null.sign_flips import at_least_sign_flip_p

# C is fitted to the very map that is tested, and never has quite the right form, so a variance taken from it
# is raised by this factor.
FIT_ALLOWANCE = 1.35
# The tree of expression finds a map's groups only roughly. What it misses does not average out over a group's
# members, so it counts for more where there are more regions. With this many, it doubles the variance.
DOUBLING_COUNT = 700


def p_by_region(
    values: np.ndarray,
    patterns: np.ndarray,
    r: np.ndarray,
    covariance: np.ndarray,
    fixed: np.ndarray,
    forks: list[np.ndarray],
) -> np.ndarray:
    """A two-sided t test of `(region, pattern)` patterns, in which each region counts once.

    Map and pattern are first filtered by C, which gives their finer detail more weight. So few values cannot
    show how C falls off at short range, so the filter is only (C + cI)^(-1/2), with c the map's variance. The
    variance of the filtered product is then taken from C itself. p is 1 where that product goes against the
    plain correlation `r`. `forks` has the `(fork, region)` contrasts of each tree of expression.
    """
    contrasts = linalg.null_space(fixed.T)
    variances, waves = np.linalg.eigh(contrasts.T @ covariance @ contrasts)
    waves, count = contrasts @ waves, len(variances)
    gain = (variances + variances.mean()) ** -0.5
    in_map, in_patterns = values @ waves, waves.T.astype(np.float32) @ patterns
    product = (in_map * gain**2).astype(np.float32) @ in_patterns
    p, agrees = np.ones(len(r)), product * r > 0
    product, in_patterns = product[agrees].astype(float), in_patterns[:, agrees]

    # The whitened map points in a random direction, so its cosine with a fixed one gives Student's t.
    squared_length = max(np.sum(in_map**2 / variances), count)
    variance = (variances * gain**4).astype(np.float32) @ in_patterns**2
    share = np.minimum(product**2 / (variance * squared_length), 1 - 1e-12)
    design_effect = FIT_ALLOWANCE * (1 + len(values) / DOUBLING_COUNT)
    t = np.sqrt((count - 1) * share / (1 - share) / design_effect)
    p[agrees] = 2 * special.stdtr(count - 1, -t)

    # One extreme parcel in both would pass that test, and so could one group of parcels. So the product is
    # split by parcel, and again by fork of the tree, and each time its terms must agree in sign.
    filtering = (waves * gain).astype(np.float32)
    for parts in (filtering, *(by_fork @ filtering for by_fork in forks)):
        terms = in_patterns.T @ (parts.T * (parts @ in_map).astype(np.float32))
        p[agrees] = at_least_sign_flip_p(p[agrees], terms)
    return p
