"""Where the places lie and what they belong to: all that the null knows of an atlas."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy  # Loads scipy.spatial on first use.

# As many as a voxel has faces, or a Visium spot has neighbours.
_NEIGHBOURS = 6


@dataclass(frozen=True)
class Arrangement:
    """Every array runs over the places. Labels count from 0."""

    points: np.ndarray
    """`(place, 3)`: front-back, top-bottom and left-right, from the middle of the tissue, so that the
    midline is at 0. Sections are laid on top of each other, with 0 as their first coordinate."""
    section: np.ndarray
    """All 0 in a volume, and among parcels."""
    animal: np.ndarray
    parcellations: tuple[np.ndarray, ...]
    """Divisions into regions, at whose borders a map may step. The map's own comes before the atlas's."""
    ancestors: tuple[np.ndarray, ...] = ()
    """For each depth of the ontology, the larger structure that holds each place's region of the atlas."""

    def part(self, places: np.ndarray) -> "Arrangement":
        return Arrangement(
            self.points[places],
            from_zero(self.section[places]),
            from_zero(self.animal[places]),
            tuple(from_zero(labels[places]) for labels in self.parcellations),
            tuple(from_zero(labels[places]) for labels in self.ancestors),
        )

    def with_parcels(self, labels: np.ndarray) -> "Arrangement":
        return replace(self, parcellations=(labels, *self.parcellations))

    @cached_property
    def length(self) -> float:
        """The tissue's greatest extent along an axis."""
        return float(np.ptp(self.points, axis=0).max()) or 1.0

    @cached_property
    def axes(self) -> np.ndarray:
        """The axes along which the places differ: three in a volume, and two in sections."""
        return np.flatnonzero(np.ptp(self.points, axis=0) > 0)

    @cached_property
    def apart(self) -> np.ndarray:
        """The points with the sections moved far apart, so that near places share a section."""
        return self.points + np.outer(self.section, [2 * self.length, 0, 0])

    @cached_property
    def neighbours(self) -> np.ndarray:
        """`(place, 7)`: each place and those nearest to it."""
        tree = scipy.spatial.KDTree(self.apart, balanced_tree=False)
        return tree.query(self.apart, range(1, min(_NEIGHBOURS + 1, len(self.points)) + 1))[1]


def from_zero(labels: np.ndarray) -> np.ndarray:
    """Labels renumbered in order of their first place, so that equal divisions get equal arrays."""
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first)).astype(np.int32)[inverse]


def twins(centres: np.ndarray) -> np.ndarray:
    """A label that each parcel shares with its twin, if it has one: each is nearest to the other's mirror."""
    distances = sum(
        np.subtract.outer(a, b) ** 2 for a, b in zip(centres.T, (centres * (1, 1, -1)).T, strict=True)
    )
    nearest, parcels = np.argmin(distances, axis=1), np.arange(len(centres))
    return from_zero(np.where(nearest[nearest] == parcels, np.minimum(parcels, nearest), parcels))
