"""What the tasks that fit weighted sets are told: the regions of one background, its genes and its folds.

E is the place × gene matrix. Its Gram matrix EᵀE is made once for each fold, and that of a training set is
the sum of its folds'.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from brainscale.atlas.expression.blocks import GeneMatrix
from brainscale.markers.options import MarkerOptions
from brainscale.markers.weighted.kernels.greedy_panels import PanelRules
from brainscale.markers.weighted.kernels.packed_gram import add_products, pack


@dataclass(frozen=True)
class Resources:
    """What the cluster offers, which decides how the work is cut into tasks."""

    slots: int
    """Tasks that can run at once."""
    memory: int
    """Bytes that one worker can give to a problem."""
    rows_bytes: int
    """Bytes of E that one task may hold."""
    threads: int = 1
    """How many of the slots share one process, and so Python's lock."""


@dataclass(frozen=True)
class Candidates:
    """The part of a `Problem` that lassos and panels need. It has no places, so it is cheap to send."""

    genes: np.ndarray
    rules: PanelRules
    options: MarkerOptions

    @property
    def by_contrast(self) -> bool:
        return self.options.measure == "contrast"


@dataclass(frozen=True)
class Problem:
    """Regions that share a background, and so share its Gram matrices."""

    background: int
    """Its index among all the backgrounds."""
    places: np.ndarray
    """The background's places, in rising order."""
    genes: np.ndarray
    """The columns of E that are usable in this background."""
    regions: dict[int, np.ndarray]
    """Each region's places."""
    fold: np.ndarray
    """The fold of every place of the tissue. All zero where nothing is held out."""
    folds: int
    rules: PanelRules
    """Over `genes`."""
    options: MarkerOptions
    """Its `measure` is never None."""
    column_noun: str
    """What notes call the `genes`: "experiments" if some gene has several."""

    @property
    def candidates(self) -> Candidates:
        return Candidates(self.genes, self.rules, self.options)

    def count_by_fold(self, places: np.ndarray) -> np.ndarray:
        """How many of these places lie in each fold."""
        return np.bincount(self.fold[places], minlength=self.folds)

    def in_fold(self, places: np.ndarray, fold: int) -> np.ndarray:
        """Those of these places that lie in the fold."""
        return places[self.fold[places] == fold]

    @cached_property
    def fold_sizes(self) -> np.ndarray:
        return self.count_by_fold(self.places)

    @cached_property
    def region_sizes(self) -> dict[int, list[int]]:
        """How many places each region has in each fold."""
        return {region: self.count_by_fold(places).tolist() for region, places in self.regions.items()}

    @cached_property
    def occupied_folds(self) -> list[int]:
        """The folds that have any place of the background."""
        return np.flatnonzero(self.fold_sizes).tolist()

    def can_validate(self, region: int) -> bool:
        """Whether validation is asked for, and every training set keeps some of the region."""
        occupied = sum(map(bool, self.region_sizes[region]))
        return self.options.cross_validate and occupied > 1

    def training_folds(self, *held_out: int) -> list[int]:
        """The occupied folds other than these."""
        return [fold for fold in self.occupied_folds if fold not in held_out]

    @property
    def is_wide(self) -> bool:
        """Whether there are no more places than genes, so that the Gram matrix is not worth forming."""
        return len(self.places) <= len(self.genes)

    @property
    def gram_bytes(self) -> int:
        """The bytes of the packed Gram matrices of all the folds."""
        return 4 * len(self.genes) ** 2 * len(self.occupied_folds)

    def rows_bytes(self, places: int) -> int:
        """The bytes of so many rows of E."""
        return 4 * len(self.genes) * places


def gram_of(matrix: GeneMatrix, places: np.ndarray) -> np.ndarray:
    """Eᵀ E over the places, packed."""
    lower = np.zeros((matrix.width, matrix.width), order="F")
    for rows in matrix.stream(places):
        add_products(lower, rows)
    return pack(lower.T)


def sum_of(matrices: list[np.ndarray]) -> np.ndarray:
    """The sum as a new array. The parts are left unchanged, since other tasks may use them."""
    total = matrices[0] + matrices[1] if len(matrices) > 1 else matrices[0].copy()
    for matrix in matrices[2:]:
        total += matrix
    return total
