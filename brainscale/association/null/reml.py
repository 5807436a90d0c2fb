"""Fit a map's covariance over the patches by restricted maximum likelihood (REML).

The model is C = Σ θₖ Kₖ with every θₖ ≥ 0, where the Kₖ are the variance components. From equal θ, each step
sets θₖ ← θₖ · aᵀKₖa / tr(C⁻¹Kₖ), with a = C⁻¹y. The number of steps is fixed and no component is chosen or
dropped, so the fit is a smooth function of the map.
"""

import numpy as np
from scipy import linalg

# On human parcels, forty steps gave the same rates of false findings as these do.
STEPS = 8
# These shares of the map's variance are always given to noise, and to every component. Otherwise a map with
# no noise would be compared with genes in faint details that the fit has not accounted for.
NOISE_FLOOR, COMPONENT_FLOOR = 0.01, 0.001
# The mean and the covariates get a variance so large that nothing along them counts. That is the restriction.
_UNBOUNDED = 1e4
# A component that the covariates explain, such as the sections' levels, has a trace of mere rounding errors.
# Any other has about 1 or more. Dividing by this instead takes its weight to 0.
_LEAST_TRACE = 0.1


def fit_covariances(
    values: np.ndarray, components: np.ndarray, fixed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The `(map, patch, patch)` covariances of `(map, patch)` values, and their `(map, component)` weights.

    Each map must have a variance of 1.
    `components` is `(component, patch, patch)`, with noise first. `fixed` is `(patch, effect)`: orthonormal
    columns that span the mean and the covariates. Maps are fitted side by side only because one pass over
    the components then serves them all.
    """
    count, size = components.shape[:2]
    flat, rows = components.reshape(count, -1), components.reshape(-1, size)
    weights, floor = np.full((len(values), count), 1 / count), np.full(count, COMPONENT_FLOOR)
    floor[0] += NOISE_FLOOR

    def covariances() -> np.ndarray:
        return ((weights + floor).astype(np.float32) @ flat).reshape(-1, size, size)

    solved = np.empty(values.shape, np.float32)
    half_inverses = np.empty((len(values), size, size), np.float32)
    for _ in range(STEPS):
        for index, covariance in enumerate(covariances()):
            # LAPACK gives one triangle of the inverse. With its diagonal halved, that is half of each trace.
            triangle = linalg.lapack.dpotri(restricted_cholesky(covariance, fixed), lower=True)[0]
            solved[index] = linalg.blas.dsymv(1, triangle, values[index], lower=True)
            np.fill_diagonal(triangle, triangle.diagonal() / 2)
            half_inverses[index] = triangle.T
        expected = 2 * half_inverses.reshape(len(values), -1) @ flat.T
        observed = np.einsum("kpm,mp->mk", (rows @ solved.T).reshape(count, size, -1), solved)
        weights *= np.maximum(observed, 0) / np.maximum(expected, _LEAST_TRACE)
    return covariances(), weights


def restricted_cholesky(covariance: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """The lower Cholesky factor of a covariance that is unbounded along the `fixed` effects."""
    unbounded = (_UNBOUNDED * len(fixed) * fixed) @ fixed.T + covariance
    return linalg.cholesky(unbounded.T, lower=True, overwrite_a=True, check_finite=False)
