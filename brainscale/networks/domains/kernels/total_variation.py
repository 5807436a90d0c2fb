"""How much two groups of leaves differ, as the share of transcripts that are of other genes.

That is the total variation distance between the groups' compositions: half the sum over genes of the
difference in their shares. It has a meaning whatever else the tissue holds. A few rare genes add little to
it, however strong their pattern, whereas two layers or nuclei differ in many of their common genes.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np


class LeafCounts(NamedTuple):
    """The leaves' summed counts, and what chance does to them."""

    counts: np.ndarray
    """`(leaf, gene)`."""
    dispersion: np.ndarray
    """`(gene,)`: the variance between a leaf's places, as a multiple of Poisson's."""

    @classmethod
    def of(cls, counts: np.ndarray, depths: np.ndarray, squares: np.ndarray, places: float) -> Self:
        """With the quasi-Poisson dispersion, which is Pearson's χ² over its degrees of freedom.

        `depths` is each leaf's summed depth, and `squares` each gene's sum of count² / depth over the places.
        """
        residual_squares = squares - 1 / depths @ counts**2
        if_poisson = counts.sum(axis=0) / depths.sum() * max(places - len(counts), 1)
        return cls(counts, np.maximum(residual_squares / np.maximum(if_poisson, 1e-30), 1))

    def total_variation(self, one: Sequence[int], other: Sequence[int]) -> float:
        """The distance between two groups of leaves, less what their sampling error gives on average."""
        first, second = (self.counts[list(leaves)].sum(axis=0) for leaves in (one, other))
        first_total, second_total = max(first.sum(), 1), max(second.sum(), 1)
        shares = (first + second) / (first_total + second_total)
        errors = np.sqrt(self.dispersion * shares * (1 / first_total + 1 / second_total))
        # The mean absolute value of a Gaussian is √(2/π) of its standard deviation.
        beyond_chance = np.abs(first / first_total - second / second_total) - np.sqrt(2 / np.pi) * errors
        return max(float(beyond_chance.sum()) / 2, 0)
