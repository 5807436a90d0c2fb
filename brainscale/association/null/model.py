"""The null for maps that share their places and their resolution: fit each, then test patterns against it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from brainscale.association.kernels.correlation import summing
from brainscale.association.null.by_place import (
    AVERAGE_ALLOWANCE,
    DETAIL_WEIGHT,
    GENE_ALLOWANCE,
    p_of_detail,
    p_of_plain_r,
    p_of_shape,
    variance_of_detail,
    whitening,
)
from brainscale.association.null.by_region import p_by_region
from brainscale.association.null.components import variance_components
from brainscale.association.null.domains import Tiling, find_domains
from brainscale.association.null.expression_tree import ExpressionTree, expression_tree
from brainscale.association.null.geometry import Arrangement, twins
from brainscale.association.null.parcels import BY_PLACE, BY_REGION, SHAPE, Resolution
from brainscale.association.null.patches import averaging, make_patches, slopes_within
from brainscale.association.null.reml import fit_covariances

FEWEST_CONTRASTS = 3
"""A map with fewer independent values, beyond its mean and the covariates, is not tested."""
# The standard normal's 97.5th percentile.
_ONE_IN_TWENTY = 1.96
_LEAST_P = 1e-300
# A covariate with under this share of its variance between patches is no effect of theirs.
_LEAST_BETWEEN = 1e-6


class Pooled(NamedTuple):
    """Centred patterns, as the null sees them."""

    means: np.ndarray
    """`(patch, pattern)`."""
    within: np.ndarray
    """Each pattern's sum of squares about those means."""
    counts: np.ndarray
    """`(patch, pattern)`, or one column for all: the number of places that were measured."""


class Patching:
    """The patches for maps of one resolution, into which the maps and the genes are pooled."""

    def __init__(
        self, places: Arrangement, resolution: Resolution, basis: np.ndarray, gene_count: int
    ) -> None:
        """`basis` is `(place, effect)`: orthonormal columns that span the mean and the covariates."""
        self.kind, parcels = resolution
        if parcels is not None and self.kind == BY_REGION:
            self.patches = parcels
        else:
            places = places if parcels is None else places.with_parcels(parcels)
            self.patches = make_patches(places)
        # The borders of a label are what is asked about, so they must not be taken for chance.
        self.places = replace(places, parcellations=()) if self.kind == SHAPE else places
        self.sizes, self._pooling = np.bincount(self.patches), averaging(self.patches)
        # Other kinds of map step only at borders that are known, so they need no domains.
        self.tiling = Tiling(places, gene_count) if self.kind == BY_PLACE else None
        effects = np.column_stack(
            [np.full(len(self.sizes), len(basis) ** -0.5), self._pooling @ basis[:, 1:]]
        )
        _, lengths, turn = np.linalg.svd(effects * np.sqrt(self.sizes)[:, None], full_matrices=False)
        self.fixed = np.linalg.qr(effects @ turn[lengths**2 > _LEAST_BETWEEN].T)[0]
        """`(patch, effect)`: orthonormal columns that span the mean and the covariates over the patches."""

    @property
    def contrasts(self) -> int:
        """The number of independent values that a map has here, beyond its mean and the covariates."""
        return self.fixed.shape[0] - self.fixed.shape[1]

    def pool(self, unit_columns: np.ndarray, gaps: Mapping[int, np.ndarray] | None = None) -> Pooled:
        """From centred `(place, pattern)` columns of unit length.

        `gaps` has, by column, a mask of the places that were not measured, and hold 0. Means skip those.
        """
        means = self._pooling @ unit_columns
        counts = np.repeat(self.sizes[:, None].astype(np.float32), means.shape[1], axis=1)
        for column, is_gap in (gaps or {}).items():
            counts[:, column] -= np.bincount(self.patches[is_gap], minlength=len(counts))
            means[:, column] *= self.sizes / np.maximum(counts[:, column], 1)
        return Pooled(means, np.maximum(1 - np.einsum("ij,ij,ij->j", counts, means, means), 0), counts)

    def __sizeof__(self) -> int:
        return 64 * len(self.patches)


@dataclass(frozen=True)
class FittedMap:
    """One map with its covariance. Arrays run over the patches, and are as in `Patching`."""

    kind: str
    sizes: np.ndarray
    fixed: np.ndarray
    forks: list[np.ndarray]
    """For a map by region, the `(fork, patch)` contrasts of each tree of expression."""
    values: np.ndarray
    """With a variance of 1."""
    covariance: np.ndarray
    anatomical_share: float
    """The share of the fit's weights that goes to regions, domains and their groups."""
    steps: np.ndarray
    """The variance that the domains' means have within each patch."""
    between_domains: np.ndarray
    """For each gene, the part of its correlation with the map that the domains' means make."""
    scale: float
    """What brings `values` back to the scale of the map as a unit column."""
    within: float
    """The part of that column's sum of squares that lies within patches."""
    coverage: float = 1
    """The share of the map's patches that these are."""

    def p_of_genes(self, genes: Pooled, r: np.ndarray, block_error: np.ndarray) -> np.ndarray:
        """As `p`. But single genes are noisy, so pooling loses much of them, and plain r is tested too.

        `block_error` is the cluster-robust standard error of r.
        """
        if self.kind != BY_PLACE:
            return self.p(genes, r)
        length, standard_error = self._spread_of_plain_r(genes)
        by_r = p_of_plain_r(r, length * standard_error, block_error, self.between_domains)
        # A gene has two chances, so they are combined by a weighted Bonferroni correction.
        p = np.minimum(self.p(genes, r, GENE_ALLOWANCE) / DETAIL_WEIGHT, by_r / (1 - DETAIL_WEIGHT))
        return np.clip(p, _LEAST_P, 1)

    def p(self, patterns: Pooled, r: np.ndarray, allowance: float = AVERAGE_ALLOWANCE) -> np.ndarray:
        """Each pattern's two-sided p; NaN where its correlation `r` with the map is."""
        if self.kind == BY_REGION:
            p = p_by_region(self.values, patterns.means, r, self.covariance, self.fixed, self.forks)
        else:
            whiten = whitening(self.covariance, self.fixed)
            values, means = whiten @ self.values.astype(np.float32), whiten @ patterns.means
            if self.kind == SHAPE:
                p = p_of_shape(values, means, r)
            else:
                variance = variance_of_detail(
                    values, whiten, self.anatomical_share, self.steps, self.coverage, allowance
                )
                p = p_of_detail(values, means, r, variance)
        return np.where(np.isnan(r), np.nan, np.maximum(p, _LEAST_P))

    def test_where_measured(self, patterns: Pooled, r: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`p` and `chance` for patterns that cover only some patches, as the networks of one slice do.

        Each is tested under the map's covariance among those patches alone.
        """
        p, chance = np.full((2, len(r)), np.nan)
        supports, support = np.unique(patterns.counts, axis=1, return_inverse=True)
        for number, counts in enumerate(supports.T):
            rows, columns = np.flatnonzero(counts), np.flatnonzero(support == number)
            if len(rows) < self.fixed.shape[1] + FEWEST_CONTRASTS:
                continue
            part = replace(
                self,
                sizes=counts[rows],
                fixed=linalg.orth(self.fixed[rows], rcond=1e-5),
                forks=[contrasts[:, rows] for contrasts in self.forks],
                values=self.values[rows],
                covariance=self.covariance[np.ix_(rows, rows)],
                steps=self.steps[rows],
                coverage=len(rows) / len(self.sizes),
                within=self.within * counts.sum() / self.sizes.sum(),
            )
            some = Pooled(patterns.means[np.ix_(rows, columns)], patterns.within[columns], counts[rows, None])
            p[columns], chance[columns] = part.p(some, r[columns]), part.chance(some)
        return p, chance

    def chance(self, patterns: Pooled) -> np.ndarray:
        """The size of plain correlation that maps of this covariance pass one time in twenty."""
        length, standard_error = self._spread_of_plain_r(patterns)
        return length * np.tanh(_ONE_IN_TWENTY * standard_error)

    def _spread_of_plain_r(self, patterns: Pooled) -> tuple[np.ndarray, np.ndarray]:
        """Each pattern's length, and the standard error of Fisher's transformation of its correlation.

        A correlation of variance v is like one of 1 + 1/v independent pairs (Clifford et al., 1989).
        Variation within patches is taken as white noise.
        """
        sizes = self.sizes.astype(np.float32)
        sums = patterns.means * sizes[:, None]
        between = np.einsum("ij,ij->j", sums, self.covariance @ sums) * self.scale**2
        within = patterns.within * self.within / max(sizes.sum() - len(sizes), 1)
        spread = sizes @ self.covariance.diagonal() - sizes @ self.covariance @ sizes / sizes.sum()
        squares = np.einsum("ij,ij->j", sums, patterns.means) + patterns.within
        variance = (between + within) / (spread * self.scale**2 + self.within) / np.maximum(squares, 1e-30)
        return np.sqrt(squares), np.sqrt(np.maximum(variance, 0) / np.maximum(1 - 2 * variance, 1e-6))

    def surrogates(
        self, unit_map: np.ndarray, patching: Patching, places: np.ndarray, count: int, seed: int
    ) -> np.ndarray:
        """`(count, place)`: unrelated maps at some of the `places`.

        The patches' means are the map's own, with a random sign for each eigenvector of the covariance
        (spectral randomization). So they are exactly as broad as the map is, however the fit has erred on
        that. Within a patch, a surrogate slopes towards the means around it as much as the map does, and has
        the rest of the map's detail under a random sign.
        """
        random, patches = np.random.default_rng(seed), patching.patches[places]
        map_means = np.bincount(patching.patches, unit_map) / self.sizes
        sloping = slopes_within(patching.patches, patching.places, places)
        detail, slopes = unit_map[places] - map_means[patches], sloping @ map_means
        steepness = max(detail @ slopes, 0) / max(slopes @ slopes, 1e-30)
        # Models are scored over the places, so each patch counts by its size.
        weight = np.sqrt(self.sizes)
        fixed = np.linalg.qr(weight[:, None] * self.fixed)[0]
        weighted = self.covariance * np.outer(weight, weight)
        weighted -= fixed @ (fixed.T @ weighted)
        waves = np.linalg.eigh(weighted - weighted @ fixed @ fixed.T)[1]
        amplitudes = (weight * map_means) @ waves
        means = (waves * amplitudes) @ random.choice([-1, 1], (len(waves), count)) / weight[:, None]
        signs = random.choice([-1, 1], means.shape)[patches]
        drawn = (
            means[patches] + steepness * (sloping @ means) + signs * (detail - steepness * slopes)[:, None]
        )
        return drawn.T.astype(np.float32)


class CovarianceModel:
    """The variance components of a patching, which take a second or so to work out."""

    def __init__(
        self,
        patching: Patching,
        expression: np.ndarray,
        by_tile: np.ndarray,
        parcels: np.ndarray | None = None,
    ) -> None:
        """`expression` and `by_tile` have the genes' means by patch and by tile, which show what is alike.

        A gene that cannot be used is 0 in both. `by_tile` has no rows where there are no tiles.
        `parcels` labels the places with further regions.
        """
        self.patching = patching
        places = patching.places if parcels is None else patching.places.with_parcels(parcels)
        self.domains = np.zeros(len(patching.patches), np.int32)
        self._domain_sums = np.zeros((1, expression.shape[1]), np.float32)
        if tiling := patching.tiling:
            of_tile = find_domains(tiling, by_tile, expression, patching.sizes)
            self.domains = of_tile[tiling.tiles]
            self._domain_sums = summing(of_tile, tiling.sizes) @ by_tile
            places = places.with_parcels(self.domains)
        trees, are_parcels = _trees(patching, expression), patching.kind == BY_REGION
        self.forks = [tree.contrasts.astype(np.float32) for tree in trees if are_parcels]
        self.components, self._is_anatomical = variance_components(
            patching.patches, places, are_parcels, expression, trees
        )

    def fit(self, unit_maps: np.ndarray) -> list[FittedMap]:
        """Fit centred `(place, map)` columns of unit length."""
        pooled, fixed = self.patching.pool(unit_maps), self.patching.fixed
        values = pooled.means.T - pooled.means.T @ fixed @ fixed.T
        scales = np.maximum(np.sqrt(np.sum(values**2, axis=1) / self.patching.contrasts), 1e-30)
        values /= scales[:, None]
        common = self.patching.kind, self.patching.sizes, fixed, self.forks
        covariances, weights = fit_covariances(values, self.components, fixed)
        by_domain = averaging(self.domains) @ unit_maps
        # The share of each patch that each domain has.
        mixing = averaging(self.patching.patches) @ summing(self.domains).T
        shares = weights @ self._is_anatomical / np.maximum(weights.sum(axis=1), 1e-30)
        steps = (mixing @ by_domain**2 - (mixing @ by_domain) ** 2) / scales**2
        between_domains = by_domain.T @ self._domain_sums
        parts = zip(values, covariances, shares, steps.T, between_domains, scales, pooled.within, strict=True)
        return [FittedMap(*common, *part) for part in parts]

    def __sizeof__(self) -> int:
        return self.components.nbytes


def _trees(patching: Patching, expression: np.ndarray) -> list[ExpressionTree]:
    """The tree of the patches. A shape has none, since whether it is such a group is what is asked."""
    if patching.kind == SHAPE:
        return []
    trees = [expression_tree(expression)]
    if patching.kind == BY_REGION:
        # A tree that parts twins gets no weight from a symmetric map, so a second one joins them first.
        pair = twins(averaging(patching.patches) @ patching.places.points)
        if pair.max() + 1 < len(pair):
            trees.append(expression_tree((averaging(pair) @ expression)[pair]))
    return trees


def mean_patterns(patterns: Pooled, weights: sparse.sparray) -> Pooled:
    """Weighted means of patterns, by `(mean, pattern)` weights. Their detail is taken as independent."""
    counts = patterns.counts.max(axis=1, keepdims=True, initial=0)
    return Pooled((weights @ patterns.means.T).T, weights.power(2) @ patterns.within, counts)
