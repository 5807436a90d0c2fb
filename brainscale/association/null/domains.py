"""Domains of like expression, which stand in for the borders that an annotation lacks or misplaces.

A map and a gene may both step at one anatomical border. Unless the null knows that border, each stretch of it
passes for fresh agreement, though the whole is one observation. Only a border at which genes change can do
that harm, so the genes show where to look. The domains are their clusters by k-means, and the null treats
them like any other regions. They need not be the tissue's true parts, so long as those are made of them.
"""

import numpy as np
import scipy  # Loads scipy.cluster and scipy.spatial on first use.

from brainscale.association.null.geometry import Arrangement, from_zero
from brainscale.association.null.patches import averaging, spatial_blocks

# From 48 to 96 domains, and from 12 to 24 components, gave about the same rates of false findings.
DOMAINS, PRINCIPAL_COMPONENTS = 64, 12
_PATCHES_PER_DOMAIN = 7
_LLOYD_STEPS = 15
# Expression is averaged over about this many places, so that clusters are areas rather than types of cell.
_PLACES_AVERAGED = 19
# Each gene's mean is held for every tile. This many values take 130 MB.
_MOST_VALUES = 2**25
_FEWEST_TILES, _MOST_TILES = 2_000, 16_000


def tile_count(gene_count: int) -> int:
    """The most tiles that an atlas of so many genes gets."""
    return int(np.clip(_MOST_VALUES // max(gene_count, 1), _FEWEST_TILES, _MOST_TILES))


class Tiling:
    """Groups of near places. They are much finer than patches, so a domain's border can cross a patch."""

    def __init__(self, places: Arrangement, gene_count: int) -> None:
        # The places are sorted first, so that the tiles do not depend on the order of the file's rows.
        in_order = np.lexsort(places.apart.T)
        seeds = np.random.default_rng(0).permutation(in_order)[: tile_count(gene_count)]
        nearest_seed = scipy.spatial.KDTree(places.apart[seeds]).query(places.apart)[1]
        self.tiles = np.unique(nearest_seed, return_inverse=True)[1].astype(np.int32)
        """Each place's tile."""
        self.sizes, self.pooling = np.bincount(self.tiles).astype(np.float32), averaging(self.tiles)
        self.centres = self.pooling @ places.apart
        self.blocks = spatial_blocks(self.pooling @ places.points)[self.tiles]
        """Each place's block, for the cluster-robust standard error of r."""


def find_domains(tiling: Tiling, by_tile: np.ndarray, by_patch: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each tile's domain, from the centred genes' `(tile, gene)` and `(patch, gene)` means.

    `sizes` has the number of places in each patch.
    """
    scores, centres = by_tile @ _loadings(by_patch, sizes), tiling.centres
    if not scores.shape[1]:
        return np.zeros(len(centres), np.int32)
    # Borders are not blurred by more than a patch, or a small section would lose its thin layers.
    near_count = int(np.ceil(min(_PLACES_AVERAGED, sizes.mean()) / tiling.sizes.mean()))
    near = scipy.spatial.KDTree(centres).query(centres, range(1, near_count + 1))[1]
    return _k_means(scores[near].mean(axis=1, dtype=float), min(len(sizes) // _PATCHES_PER_DOMAIN, DOMAINS))


def _loadings(by_patch: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`(gene, component)`: the first principal components of the patches, which noise hardly reaches.

    Each is scaled to the same variance, or else the white matter would take the domains that layers need.
    """
    weighted = by_patch * np.sqrt(sizes)[:, None]
    variances, vectors = np.linalg.eigh(weighted @ weighted.T)
    # A few genes have as few components, and the rest are rounding errors.
    kept = np.flatnonzero(variances > max(1e-5 * variances[-1], 1e-9))[-PRINCIPAL_COMPONENTS:]
    return (weighted.T @ (vectors[:, kept] / variances[kept])).astype(np.float32)


def _k_means(points: np.ndarray, count: int) -> np.ndarray:
    """Each point's cluster. There are fewer than `count` if points coincide, or a cluster runs empty."""
    means = _spread_starts(points, count)
    for _ in range(_LLOYD_STEPS):
        labels = from_zero(scipy.cluster.vq.vq(points, means)[0])
        means = averaging(labels) @ points
    return labels


def _spread_starts(points: np.ndarray, count: int) -> np.ndarray:
    """The starts of k-means++: each is drawn in proportion to its squared distance from those before it.

    Each point's weight is divided by a random exponential number, and the largest wins. The usual draw, along
    a running sum, picks other points after the least rounding error, so p would depend on the genes' order.
    """
    random, starts, squares = np.random.default_rng(0), [points[0]], np.inf
    while len(starts) < count:
        squares = np.minimum(squares, np.square(points - starts[-1]).sum(axis=1))
        starts.append(points[np.argmax(squares / random.exponential(size=len(points)))])
    return np.array(starts)
