"""The variance components from which a map's covariance is built.

Each is the covariance of the patches' means for one kind of random map: noise, a smooth field, a symmetric
one, values by region or by group of regions, or those values blurred. They depend on the atlas alone, so all
maps share them.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from brainscale.association.kernels.correlation import summing
from brainscale.association.null.expression_tree import ExpressionTree, expression_tree
from brainscale.association.null.geometry import Arrangement, from_zero, twins
from brainscale.association.null.patches import averaging

# Standard deviations of the Gaussian covariances, as shares of the tissue's length. Their sums come close
# to any other covariance that falls with distance.
_WIDTHS = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2)
_STRETCH = 4
# The lattice on which Gaussians are pooled has this many bins along its longest side.
_BINS_IN_VOLUME, _BINS_IN_PLANE = 36, 96
# Blurs that are finer than the narrowest Gaussian: rounds of averaging over each place's neighbours.
_ROUNDS = (2, 6)


class Components(NamedTuple):
    matrices: np.ndarray
    """`(component, patch, patch)`, each centred and of unit mean variance. The first is noise by place."""
    is_anatomical: np.ndarray
    """For each, whether it goes by regions or their groups, rather than by position."""


def variance_components(
    patches: np.ndarray,
    places: Arrangement,
    are_parcels: bool,
    expression: np.ndarray,
    trees: list[ExpressionTree],
) -> Components:
    """`are_parcels` says that the map has one value in each patch, so nothing blurs across their borders.

    `expression` has the `(patch, gene)` means, and `trees` are those of the patches.
    """
    lattice = _Lattice(patches, places)
    spatial = _scaled(_by_position(patches, places, lattice, are_parcels))
    anatomical = _scaled(_by_region(patches, places, lattice, are_parcels, expression))
    # A shape has no parcellations and gets no rim, since lying at the rim may be what its label means.
    if places.parcellations and not are_parcels:
        anatomical += _scaled(_at_the_rim(patches, places, lattice))
    anatomical += _scaled(tree.covariance() for tree in trees)
    return Components(
        np.array(spatial + anatomical), np.repeat([False, True], [len(spatial), len(anatomical)])
    )


def _scaled(covariances: Iterable[np.ndarray]) -> list[np.ndarray]:
    components = []
    for covariance in covariances:
        centred = covariance - covariance.mean(axis=0, dtype=float)
        centred -= centred.mean(axis=1, keepdims=True)
        variance = np.trace(centred) / len(centred)
        # A component that is the same everywhere, such as that of a lone section, is only the mean.
        if variance > 1e-4 * np.trace(covariance) / len(centred):
            components.append((centred / variance).astype(np.float32))
    return components


def _by_position(
    patches: np.ndarray, places: Arrangement, lattice: "_Lattice", are_parcels: bool
) -> Iterator[np.ndarray]:
    """The covariances of noise, of sections and of smooth fields."""
    sizes, pooling = np.bincount(patches), averaging(patches)
    yield np.diag(1 / sizes)
    yield np.eye(len(sizes))
    if are_parcels:
        pair = twins(pooling @ places.points)
        yield np.equal.outer(pair, pair).astype(float)

    same_section = _shared_values(pooling, places.section)
    yield same_section
    yield _shared_values(pooling, places.animal)
    # Sections are usually numbered in the order of cutting, so a map may drift from one to the next.
    order = pooling @ (places.section / (places.section.max() + 1))
    yield np.exp(-0.5 * (np.subtract.outer(order, order) / _WIDTHS[3]) ** 2)
    # The last field is a linear trend in any direction.
    centres = pooling @ places.points
    for field in (*lattice.plain, *lattice.symmetric, centres @ centres.T):
        yield field * same_section
        if places.section.any():
            yield field
    for axis in places.axes:
        for width in _WIDTHS[:2]:
            yield lattice.gaussian(np.where(np.arange(3) == axis, _STRETCH * width, width)) * same_section
    if len(places.axes) == 3 and not are_parcels:
        # A volume may be stacked from slices that were each stained by themselves, as the genes' were.
        for along in places.points.T:
            yield _shared_values(pooling, from_zero(along))
    if 0 not in places.axes:
        # A section may lie on its side.
        for width in _WIDTHS[:3]:
            yield lattice.gaussian(np.full(3, width), mirror=1) * same_section


def _by_region(
    patches: np.ndarray, places: Arrangement, lattice: "_Lattice", are_parcels: bool, expression: np.ndarray
) -> Iterator[np.ndarray]:
    """The covariances of values by region and by larger structure, sharp and blurred."""
    sizes, pooling = np.bincount(patches), averaging(patches)
    same_section = _shared_values(pooling, places.section)
    for regions in places.parcellations:
        shares = (pooling @ summing(regions).T).toarray()
        yield shares @ shares.T
        # The parts of one structure, such as the thalamus, are alike beyond what their nearness explains.
        ancestors = places.ancestors if regions is places.parcellations[-1] else ()
        for structures in ancestors:
            yield _shared_values(pooling, structures)
        if are_parcels:
            continue
        if places.section.any():
            yield shares @ shares.T * same_section
        blurs = list(
            _blurred_shares(pooling, regions, places, [field * same_section for field in lattice.plain[:3]])
        )
        for blurred in blurs:
            yield blurred @ blurred.T
            if ancestors:
                yield blurred @ _common_ancestors(regions, ancestors) @ blurred.T
        counts = shares * sizes[:, None]
        region_means = (counts / counts.sum(axis=0)).T
        yield from _along_expression_tree([shares, *blurs], region_means, expression)
        # Smooth, symmetric fields that were averaged by region.
        for field in lattice.symmetric[1:4]:
            yield shares @ (region_means @ (field * same_section) @ region_means.T) @ shares.T


def _at_the_rim(patches: np.ndarray, places: Arrangement, lattice: "_Lattice") -> Iterator[np.ndarray]:
    """The covariances of what lies outside the places and leaks into their rim, in maps and genes alike."""
    # A place at the rim has its neighbours all to one side.
    lopsided = np.linalg.norm(places.points[places.neighbours].mean(axis=1) - places.points, axis=1)
    rim = averaging(patches) @ lopsided
    for field in (1, *lattice.symmetric[1:3]):
        yield np.outer(rim, rim) * field


def _shared_values(pooling: sparse.csr_array, labels: np.ndarray) -> np.ndarray:
    """The covariance of a map with an independent value for each label."""
    shares = pooling @ summing(labels).T
    return (shares @ shares.T).toarray()


def _common_ancestors(regions: np.ndarray, ancestors: tuple[np.ndarray, ...]) -> np.ndarray:
    """`(region, region)`: the covariance of values that add up from each larger structure to its parts."""
    first_place = np.unique(regions, return_index=True)[1]
    shared = [np.equal.outer(structures[first_place], structures[first_place]) for structures in ancestors]
    return np.asarray(np.sum(shared, axis=0), np.float32)


def _along_expression_tree(
    shares: list[np.ndarray], region_means: np.ndarray, expression: np.ndarray
) -> Iterator[np.ndarray]:
    """The covariance of values by region that follow the tree of their expression, under each blur.

    `shares` are `(patch, region)`, one for each blur. `region_means` is `(region, patch)`.
    """
    # Regions that lie mostly in one patch cannot be told apart, so there are no more leaves than patches.
    leaf = from_zero(region_means.argmax(axis=1))
    covariance = expression_tree(
        (averaging(leaf) @ region_means).astype(np.float32) @ expression
    ).covariance()
    for by_region in shares:
        by_leaf = by_region @ summing(leaf).T
        yield by_leaf @ covariance @ by_leaf.T


def _blurred_shares(
    pooling: sparse.csr_array, regions: np.ndarray, places: Arrangement, gaussians: list[np.ndarray]
) -> Iterator[np.ndarray]:
    """`(patch, region)`: how much of each region's value a patch has, under ever wider blurs."""
    count, each = places.neighbours.shape
    weights = np.full(count * each, 1 / each, np.float32)
    smoothing = sparse.csr_array(
        (weights, places.neighbours.ravel(), each * np.arange(count + 1)), (count,) * 2
    )
    spread = summing(regions).T.tocsr()
    counts = ((pooling > 0) @ spread).toarray()
    for rounds in range(1, _ROUNDS[-1] + 1):
        spread = smoothing @ spread
        if rounds in _ROUNDS:
            yield (pooling @ spread).toarray()
    for gaussian in gaussians:
        blurred = gaussian @ counts
        yield blurred / blurred.sum(axis=1, keepdims=True)


class _Lattice:
    """The patches as images on a coarse lattice, where a Gaussian acts along one axis at a time."""

    def __init__(self, patches: np.ndarray, places: Arrangement) -> None:
        bins = _BINS_IN_VOLUME if len(places.axes) == 3 else _BINS_IN_PLANE
        self._coordinates, indices = [], []
        for along in places.points.T / places.length:
            index = np.unique(np.floor(along * bins), return_inverse=True)[1]
            self._coordinates.append(np.bincount(index, along) / np.bincount(index))
            indices.append(index)
        sizes = np.bincount(patches)
        self._images = np.zeros((len(sizes), *map(len, self._coordinates)), np.float32)
        np.add.at(self._images, (patches, *indices), (1 / sizes[patches]).astype(np.float32))
        self.plain = [self.gaussian(np.full(3, width)) for width in _WIDTHS]
        self.symmetric = [self.gaussian(np.full(3, width), mirror=2) for width in _WIDTHS]

    def gaussian(self, widths: np.ndarray, mirror: int | None = None) -> np.ndarray:
        """The patches' covariance under a smooth field, which is symmetric along the axis `mirror`."""
        roots = []
        for axis, (along, width) in enumerate(zip(self._coordinates, widths, strict=True)):
            covariance = np.exp(-0.5 * (np.subtract.outer(along, along) / width) ** 2)
            if axis == mirror:
                covariance += np.exp(-0.5 * (np.add.outer(along, along) / width) ** 2)
            variances, waves = np.linalg.eigh(covariance)
            is_kept = variances > 1e-4 * variances[-1]
            roots.append((waves[:, is_kept] * np.sqrt(variances[is_kept])).astype(np.float32))
        count, *shape = self._images.shape
        features = roots[0].T @ self._images.reshape(count, shape[0], -1)
        features = roots[1].T @ features.reshape(-1, *shape[1:])
        features = (features.reshape(-1, shape[2]) @ roots[2]).reshape(count, -1)
        return features @ features.T
