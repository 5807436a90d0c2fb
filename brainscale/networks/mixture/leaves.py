"""The leaves of the tree of domains: learn them from the sample, and give one to every place of a section.

A leaf starts as the places nearest to one profile. A Gaussian mixture with one shared covariance then moves
the borders in the space of pooled scores, and the Potts model of `kernels/potts` sharpens them in the tissue.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from brainscale.atlas import group_matrix
from brainscale.networks.mixture.kernels import potts
from brainscale.networks.mixture.section import (
    FOR_LEAVES,
    NEIGHBOURS,
    PlaceCounts,
    Section,
    SectionPlaces,
    in_row_order,
)
from brainscale.networks.mixture.tiles import ScoredPlaces, Tile

LEAF_MODEL = ("leaf_weights", "leaf_intercepts", "leaf_means")
"""The parts of a model that give a place its leaf. Each has a row for each leaf."""
# The moments from which the tree is grown are taken over this many places of a section at most.
_PLACES_FOR_MOMENTS = 50_000


def learn_leaves(points: np.ndarray, unpooled: np.ndarray, start: np.ndarray) -> dict[str, np.ndarray]:
    """The `LEAF_MODEL`, from the sample's `(place, pattern)` pooled and unpooled scores and first groups."""
    leaf = potts.classification_em(points, np.unique(start, return_inverse=True)[1])
    weights, intercepts = potts.discriminants(points, leaf, potts.leaf_means(points, leaf))
    intercepts += np.log(np.bincount(leaf))
    values = (weights, intercepts, potts.leaf_means(unpooled, leaf))
    return dict(zip(LEAF_MODEL, values, strict=True))


def map_leaves(section: Section, scored: Any, tiles: Sequence[Any], model: Mapping[str, Any]) -> Any:
    """Each place's leaf, or -1 if it has too few counts, from the section's `ScoredPlaces` and its tiles.

    The leaves' means are blurred by the places that pooling put on the wrong side of a border, most of all in
    a thin layer. So they are estimated again from the sharper borders, which are then sharpened again.
    """
    task = section.task
    found = task(_first_leaves, scored, model["leaf_weights"], model["leaf_intercepts"], model["leaf_means"])
    for _ in range(potts.ROUNDS if model["pool"] else 0):
        found = task(_next_leaves, found, [task(_sharpened, tile, found) for tile in tiles])
    return task(_judged, found)


class _Round(NamedTuple):
    """A section's leaves before a round of the Potts model, and their discriminants for that round."""

    leaf: np.ndarray
    discriminants: tuple[np.ndarray, np.ndarray]
    spaced_scores: np.ndarray
    """The unpooled scores from which those are estimated."""
    means: np.ndarray
    """The leaves' means over all sections."""
    is_shallow: np.ndarray


def _first_leaves(
    scored: ScoredPlaces, weights: np.ndarray, intercepts: np.ndarray, means: np.ndarray
) -> _Round:
    leaf, scores = potts.likeliest(scored.points, weights, intercepts), potts.evenly_spaced(scored.scores)
    discriminants = potts.discriminants(scores, potts.evenly_spaced(leaf), means)
    return _Round(leaf, discriminants, scores, means, scored.is_shallow)


def _sharpened(tile: Tile, found: _Round) -> dict[str, np.ndarray]:
    leaf = potts.mean_field(found.leaf[tile.with_halo], tile.scores, tile.neighbours, *found.discriminants)
    return {"rows": tile.rows, "leaf": leaf[: len(tile.rows)]}


def _next_leaves(found: _Round, by_tile: Sequence[Mapping[str, np.ndarray]]) -> _Round:
    leaf = in_row_order(by_tile)["leaf"]
    spaced = found.spaced_scores, potts.evenly_spaced(leaf)
    discriminants = potts.discriminants(*spaced, potts.section_means(*spaced, found.means))
    return found._replace(leaf=leaf, discriminants=discriminants)


def _judged(found: _Round) -> np.ndarray:
    return np.where(found.is_shallow, np.int16(-1), found.leaf)


def leaf_count_sums(run: PlaceCounts, leaf: np.ndarray, count: int) -> dict[str, np.ndarray]:
    """Sums over a run's places in each of `count` leaves. `leaf` covers the whole section.

    They are the `(leaf, gene)` `leaf_counts`, the `leaf_depths`, and `leaf_count_squares`: each gene's
    count² / depth over all leaves, from which its dispersion follows.
    """
    leaf = leaf[run.rows]
    (judged,) = np.nonzero(leaf >= 0)
    in_leaf = sparse.csr_array((np.ones(len(judged), np.float32), (leaf[judged], judged)), (count, len(leaf)))
    squares = sparse.csr_array(
        (np.square(run.counts.data, dtype=float), run.counts.indices, run.counts.indptr), run.counts.shape
    )
    return {
        "leaf_counts": (in_leaf @ run.counts).toarray(),
        "leaf_depths": in_leaf @ run.depth,
        "leaf_count_squares": (leaf >= 0) / run.depth @ squares,
    }


def leaf_statistics(
    places: SectionPlaces, scored: ScoredPlaces, leaf: np.ndarray, count: int, is_of_types: bool | None
) -> dict[str, np.ndarray]:
    """Each place's `leaf`; `leaf_regions`, which counts places by leaf and rising region id; and `_moments`.

    `is_of_types` is None for a saved model, which has its tree already, and needs no moments.
    """
    is_judged, (ids, region) = leaf >= 0, np.unique(places.region_id, return_inverse=True)
    pairs = leaf[is_judged].astype(int) * len(ids) + region[is_judged]
    found = {"leaf": leaf, "leaf_regions": np.bincount(pairs, minlength=count * len(ids)).reshape(count, -1)}
    if is_of_types is None:
        return found
    order, scores = places.permutation(FOR_LEAVES), scored.scores
    rows = order[is_judged[order]][:_PLACES_FOR_MOMENTS]
    if is_of_types:
        of_neighbours = scores[rows]
    else:
        near = scored.neighbours[rows] if scored.neighbours.size else places.nearest.to(rows, NEIGHBOURS)
        near = np.where(leaf[near] == leaf[rows, None], near, -1)
        # A place with no neighbour of its leaf stands in for them.
        near[:, 0] = np.where((near < 0).all(axis=1), rows, near[:, 0])
        of_neighbours = group_matrix(near, len(scores), mean=True) @ scores
    moments = _moments(scores[rows], of_neighbours, leaf[rows], count)
    return found | {name: sums * is_judged.sum() / max(len(rows), 1) for name, sums in moments.items()}


def _moments(scores: np.ndarray, of_neighbours: np.ndarray, leaf: np.ndarray, count: int) -> dict[str, Any]:
    """Sums over each leaf's places: of their scores, of their neighbours' means, and of the two's products.

    `leaf_squares` is the one `(pattern, pattern)` sum of the scores' own products, over all leaves.
    """
    scores = scores.astype(np.float64)
    members = [leaf == index for index in range(count)]
    return {
        "leaf_sizes": np.bincount(leaf, minlength=count),
        "leaf_sums": np.array([scores[rows].sum(axis=0) for rows in members]),
        "leaf_neighbour_sums": np.array([of_neighbours[rows].sum(axis=0, dtype=float) for rows in members]),
        "leaf_products": np.array([scores[rows].T @ of_neighbours[rows] for rows in members]),
        "leaf_squares": scores.T @ scores,
    }
