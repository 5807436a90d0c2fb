"""Test patterns against a map that varies from place to place, given its covariance C over the patches.

A correlation of smooth patterns rests on a few broad waves, and so says little. So map and pattern are also
compared after both are whitened by C, which gives their finer detail its due weight. With C = LLᵀ, the
entries of L⁻¹y are uncorrelated, and each belongs to one patch.

Every p is two-sided. Detail counts only if it agrees in the direction of the plain correlation r, so a
finding has the sign of its r.
"""

import numpy as np
from scipy import linalg, special

from brainscale.association.null.reml import restricted_cholesky
from brainscale.association.null.sign_flips import at_least_sign_flip_p, sign_flip_p

# The excess variance from borders is multiplied by these. Sets and networks average out the genes' noise, so
# more of their detail lies along borders.
GENE_ALLOWANCE, AVERAGE_ALLOWANCE = 2, 6
# Borders raise a variance by at most this factor, which was enough for maps by layer and by division.
MOST_DESIGN_EFFECT = 4
DETAIL_WEIGHT = 0.8
"""The share of a gene's chance of a false finding that goes to its detail. The rest goes to plain r."""


def whitening(covariance: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """L⁻¹, which also takes out the `fixed` effects."""
    return linalg.lapack.dtrtri(restricted_cholesky(covariance, fixed), lower=True)[0].astype(np.float32)


def variance_of_detail(
    values: np.ndarray,
    whiten: np.ndarray,
    anatomical_share: float,
    steps: np.ndarray,
    coverage: float,
    allowance: float,
) -> float:
    """The variance of the map's whitened `values` along any one pattern: their mean square, and an excess.

    No region or domain has its borders quite where the tissue has them, and the slivers between lie in both
    the map and a marker gene. The excess is for a map that goes by anatomy, as the `anatomical_share` of its
    fit does. One part is for whole patches on the wrong side of a border. The other is for the `steps` that
    the map takes within each patch. Both build up from patch to patch, as in any cluster sample, so they are
    in proportion to the `coverage`: the share of the patches that a pattern covers.
    """
    own, of_steps = np.mean(values**2), np.mean(np.einsum("ij,ij->j", whiten, whiten) * steps)
    of_borders = allowance * anatomical_share * (anatomical_share * own + of_steps)
    excess = coverage * min(of_borders, (MOST_DESIGN_EFFECT - 1) * own)
    # A map without noise has less fine detail than C gives it, but as much in its broad waves. There it is 1.
    return float(max(own + excess, 1))


def p_of_detail(values: np.ndarray, patterns: np.ndarray, r: np.ndarray, variance: float) -> np.ndarray:
    """From the map's `(patch,)` values and the `(patch, pattern)` patterns, both whitened.

    Their product gets a z test, and its terms' signs are flipped. The second holds for a map that is skewed,
    or varies more in some places than in others, so no finding rests on one hot spot.
    """
    z = _whitened_z(values, patterns) / np.sqrt(variance)
    p, agrees = np.ones(len(r)), z * r > 0
    p[agrees] = at_least_sign_flip_p(_normal_p(z[agrees]), patterns[:, agrees].T * values)
    return p


def p_of_plain_r(
    r: np.ndarray, by_covariance: np.ndarray, by_blocks: np.ndarray, between_domains: np.ndarray
) -> np.ndarray:
    """A z test of r itself, which takes in what is finer than a patch, as when single cells agree.

    It has the larger of two standard errors: one from C, and a cluster-robust one from spatial blocks.
    Neither knows of layers that are thinner than a patch. So the part of r that lies `between_domains` is
    taken as a single observation, and its square is added to the variance.
    """
    return _normal_p(r / np.maximum(np.hypot(np.maximum(by_covariance, by_blocks), between_domains), 1e-30))


def p_of_shape(values: np.ndarray, patterns: np.ndarray, r: np.ndarray) -> np.ndarray:
    """For the outline of a label, whose borders are what is asked about. Arrays are whitened, as above.

    All that a shape says lies in a few patches along its border, so both sides are evened out by their
    square roots before the products' signs are flipped.
    """
    z, terms = _whitened_z(values, patterns), _evened(patterns).T * _evened(values)
    p, agrees = np.ones(len(r)), (terms.sum(axis=1) * r > 0) & (z * r > 0)
    p[agrees] = np.maximum(sign_flip_p(terms[agrees]), _normal_p(z[agrees]))
    return p


def _evened(values: np.ndarray) -> np.ndarray:
    """Signed square roots, centred. Else a rare label and a sparse gene agree wherever both are absent."""
    roots = np.sign(values) * np.sqrt(np.abs(values))
    return roots - roots.mean(axis=0)


def _whitened_z(values: np.ndarray, patterns: np.ndarray) -> np.ndarray:
    """The score test of each pattern's slope, by generalized least squares."""
    return values @ patterns / np.maximum(np.linalg.norm(patterns, axis=0), 1e-30)


def _normal_p(z: np.ndarray) -> np.ndarray:
    return 2 * special.ndtr(-np.abs(z, dtype=float))
