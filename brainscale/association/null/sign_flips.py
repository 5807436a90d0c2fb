"""The tail of a sum under random signs of its terms, by the saddlepoint method (the r* formula).

This is the p of a sign-flip test, without drawing any signs, and far smaller than draws could show.
"""

import numpy as np
from scipy import special

# Normal noise of this share of the sum's standard deviation is added to the flipped sums. Terms that are far
# smaller than the others then count for nothing, however well their signs agree.
JITTER = 0.02
_NEWTON_STEPS = 30


def at_least_sign_flip_p(p: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """The larger of each `p` and that of flipping its row of `(test, term)`."""
    # The normal tail of the sum bounds that of the flips, and saves working out most of the latter.
    z = np.abs(terms.sum(axis=1, dtype=float)) / np.maximum(np.linalg.norm(terms, axis=1), 1e-30)
    bound = 2 * special.ndtr(-z)
    in_doubt = bound > p
    bound[in_doubt] = np.minimum(bound[in_doubt], sign_flip_p(terms[in_doubt]))
    return np.maximum(p, bound)


def sign_flip_p(terms: np.ndarray) -> np.ndarray:
    """For each row of `(test, term)`: how often random signs give a sum at least as far from zero."""
    length = np.linalg.norm(terms, axis=1)
    terms = terms / np.where(length > 0, length, 1)[:, None].astype(float)
    total, noise = np.abs(terms.sum(axis=1)), JITTER**2
    p = 2 * special.ndtr(-total / np.sqrt(1 + noise))
    # Near the centre the normal tail is as good, and the saddlepoint's formula divides zero by zero.
    rows = np.flatnonzero(total > 0.01)
    terms, total = terms[rows], total[rows]
    # The cumulant function is K(t) = Σ log cosh(t·term) + noise·t²/2. Its slope is concave, so Newton's
    # method climbs from 0 to the t at which the slope equals the sum, and never overshoots.
    tilt, curvature, moving = np.zeros(len(rows)), np.ones(len(rows)), np.arange(len(rows))
    for _ in range(_NEWTON_STEPS):
        part = terms[moving]
        means = part * np.tanh(tilt[moving, None] * part)
        curvature[moving] = 1 + noise - np.einsum("ij,ij->i", means, means)
        step = (total[moving] - means.sum(axis=1) - noise * tilt[moving]) / curvature[moving]
        tilt[moving] += step
        moving = moving[step > 1e-4 * tilt[moving]]
        if not len(moving):
            break
    tilted = np.abs(tilt[:, None] * terms)
    cumulant = np.sum(tilted + np.log1p(np.expm1(-2 * tilted) / 2), axis=1) + noise * tilt**2 / 2
    root = np.sqrt(2 * (tilt * total - cumulant))
    p[rows] = 2 * special.ndtr(-(root + np.log(tilt * np.sqrt(curvature) / root) / root))
    return np.minimum(p, 1)
