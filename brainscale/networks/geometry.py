"""Which places are next to each other, within a slice and between slices."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.spatial import KDTree

from brainscale.atlas import Grid

# In units of the usual spacing: reaches the diagonal of a square lattice, and no second ring.
_REACH = 1.5


@dataclass(frozen=True)
class Plane:
    """Where a slice's places lie: on a grid of `columns`, at `points`, or (a table) nowhere."""

    columns: int | None = None
    points: np.ndarray | None = None

    @classmethod
    def of(cls, anatomy: xr.Dataset, index: int) -> Self:
        if anatomy.attrs["layout"] == "grid":
            return cls(columns=Grid.of(anatomy).shape[2])
        if anatomy.attrs["layout"] == "spots":
            return cls(points=anatomy["position"].values[:, index, 1:])
        return cls()

    def neighbours(self, places: np.ndarray) -> sparse.csr_array:
        """For each of `places`, its (at most) eight neighbours among them."""
        located, points, spacing = self._locate(places)
        rows = columns = np.zeros(0, int)
        if len(located) > 1:
            found = KDTree(points).query(points, k=9, distance_upper_bound=_REACH * spacing)[1]
            real = (found < len(points)) & (found != np.arange(len(points))[:, None])
            rows, columns = located[np.nonzero(real)[0]], located[found[real]]
        return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape=(len(places),) * 2)

    def facing(
        self, places: np.ndarray, other: Self, other_places: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of places that lie opposite each other in this slice and another."""
        if self.columns:
            shared = np.intersect1d(places, other_places)
            return shared, shared
        located, points, spacing = self._locate(places)
        other_located, other_points, _ = other._locate(other_places)
        found = KDTree(other_points).query(points, distance_upper_bound=spacing)[1]
        near = found < len(other_points)
        return places[located[near]], other_places[other_located[found[near]]]

    def _locate(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Which of `places` have a position, those positions, and their usual spacing."""
        if self.columns:
            return np.arange(len(places)), np.column_stack(np.divmod(places, self.columns)), 1.0
        points = np.full((len(places), 2), np.nan) if self.points is None else self.points[places]
        located = np.flatnonzero(np.isfinite(points).all(axis=1))
        distinct = np.unique(points[located], axis=0)
        spacing = np.median(KDTree(distinct).query(distinct, k=2)[0][:, 1]) if len(distinct) > 1 else 1.0
        return located, points[located], float(spacing)
