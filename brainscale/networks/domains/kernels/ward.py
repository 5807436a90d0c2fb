"""Join the leaves into a tree by Ward's criterion, and recommend a level of it.

Distances are Mahalanobis distances between the leaves' mean unpooled scores, so that a direction in which
places vary anyway, as between the cell types of one layer, counts for little (Ward 1963, J Am Stat Assoc
58:236). Only sums over each leaf are needed.

The recommended level undoes the cuts that k-means makes through a gradient or through one cloud of cells. Two
groups with a real gap between them stay apart, and merge later in the tree. Any others are merged

- if their difference is minor in this data: up to the height at which Ward's tree has lost a small share of
  the variance between leaves;
- or, given their counts, if there is no step between them. That does not depend on the rest of the tissue,
  so a piece that is all one region gets one domain.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from brainscale.networks.domains.kernels.total_variation import LeafCounts
from brainscale.networks.mixture.kernels.potts import regularized

EVEN_CUT = np.sqrt(12)
"""How many standard deviations apart the halves of a uniform distribution are."""
GAUSSIAN_CUT = 2 / np.sqrt(np.pi / 2 - 1)
"""The same for the halves of a Gaussian: 2.65. A cut through any one cloud gives about that much."""
# The least step between two domains, as a share of their transcripts. Adjacent layers of the cortex have
# about 2% or more, and the patches within one layer mostly under 1%.
_LEAST_STEP = 0.015


class LeafMoments(NamedTuple):
    """What the tree needs to know of each leaf's unpooled scores."""

    sizes: np.ndarray
    """`(leaf,)`: numbers of places."""
    means: np.ndarray
    """`(leaf, dimension)`."""
    covariance: np.ndarray
    """`(dimension, dimension)`: within leaves."""
    spreads: np.ndarray
    """`(leaf, dimension, dimension)`: the covariance in each leaf against which a gap is measured."""


class LeafTree(NamedTuple):
    """A tree in the form that `domains.tree` describes."""

    order: np.ndarray
    """The leaves as a dendrogram draws them. The next two follow this order."""
    levels: np.ndarray
    """The least number of domains at which one starts at each leaf."""
    explained: np.ndarray
    """The share of the variance between all leaves that is kept at that level."""
    recommended: int


def ward_tree(
    moments: LeafMoments,
    given_up: float,
    least_gap: float,
    counts: LeafCounts | None = None,
    least_places: int = 0,
) -> LeafTree:
    """The tree, whose recommended level may give up the share `given_up` of the variance between leaves.

    Groups whose means are more than `least_gap` standard deviations apart stay so at that level, if both have
    `least_places`. With the leaves' `counts`, any others are also merged unless there is a step between them.
    """
    plain = _Merging(moments)
    plain.merge_up_to(np.inf)
    costs = np.array(plain.paid)
    height = costs[np.cumsum(costs) <= given_up * costs.sum()].max(initial=-1)

    merging = _Merging(moments)

    def are_large(one: int, other: int) -> bool:
        return min(merging.sizes[[one, other]]) >= least_places

    def have_gap(one: int, other: int) -> bool:
        return are_large(one, other) and merging.gap(one, other) > least_gap

    def have_step(one: int, other: int) -> bool:
        return are_large(one, other) and (counts is None or merging.step(one, other, counts) >= _LEAST_STEP)

    # The two runs may round the same cost differently.
    merging.merge_up_to(height * (1 + 1e-9), have_gap)
    merging.merge_up_to(np.inf, lambda *pair: have_gap(*pair) or have_step(*pair))
    recommended = len(merging.members)
    merging.merge_up_to(np.inf)
    (order,) = merging.members.values()
    lost = np.append(np.cumsum(merging.paid)[::-1], 0)  # With 1, 2, ... domains.
    levels = merging.levels[order]
    return LeafTree(np.array(order), levels, 1 - lost[levels - 1] / max(lost[0], 1e-30), recommended)


class _Merging:
    """Groups of leaves, each kept under the index of its first, and the cost of merging each pair."""

    def __init__(self, moments: LeafMoments) -> None:
        # In these coordinates, Mahalanobis distances are Euclidean.
        whitening = np.linalg.inv(np.linalg.cholesky(regularized(moments.covariance, moments.sizes.sum())))
        self.sizes, self._means = moments.sizes.astype(float), moments.means @ whitening.T
        self._spreads = whitening @ moments.spreads @ whitening.T
        # What merging adds to a group's spread: the covariance of its leaves' means.
        self._between_leaves = np.zeros_like(self._spreads)
        self.members = {leaf: [leaf] for leaf in range(len(self.sizes))}
        self.levels = np.ones(len(self.sizes), np.int64)
        self.paid: list[float] = []
        """The cost of each merge so far: its rise in the sum of squares."""

    def merge_up_to(self, height: float, are_apart: Callable[[int, int], bool] | None = None) -> None:
        """Merge the cheapest pair while it costs `height` at most, passing over those that `are_apart`."""
        costs = np.full((len(self.sizes), len(self.sizes)), np.inf)
        for group in self.members:
            costs[group] = self._costs_with(group)
        while np.isfinite(least := costs.min()) and least <= height:
            one, other = sorted(divmod(int(costs.argmin()), len(costs)))
            if are_apart and are_apart(one, other):
                costs[one, other] = costs[other, one] = np.inf
                continue
            self._merge(one, other)
            self.paid.append(least)
            costs[other] = costs[:, other] = np.inf
            costs[one] = costs[:, one] = self._costs_with(one)

    def _costs_with(self, group: int) -> np.ndarray:
        """Ward's cost of merging this group with each other one; infinite for those that are gone."""
        others = [other for other in self.members if other != group]
        costs = np.full(len(self.sizes), np.inf)
        squares = np.sum((self._means[others] - self._means[group]) ** 2, axis=1)
        costs[others] = squares / (1 / self.sizes[others] + 1 / self.sizes[group])
        return costs

    def gap(self, one: int, other: int) -> float:
        """The distance between two groups' means, in the groups' standard deviations."""
        pair = [one, other]
        return self._gap(one, other, np.mean(self._spreads[pair] + self._between_leaves[pair], axis=0))

    def step(self, one: int, other: int, counts: LeafCounts) -> float:
        """The share of two groups' transcripts that differs, less what a cut through one cloud accounts for.

        The gap is measured against the spread within leaves. Against that of whole groups, each merge would
        make the next one easier, and nuclei that shade into one another would all run together.
        """
        gap = self._gap(one, other, self._spreads[[one, other]].mean(axis=0))
        if gap <= GAUSSIAN_CUT:
            return 0
        return counts.total_variation(self.members[one], self.members[other]) * (1 - GAUSSIAN_CUT / gap)

    def _gap(self, one: int, other: int, spread: np.ndarray) -> float:
        """The distance between two groups' means, in standard deviations of `spread` along their line.

        A cut through pure noise follows the direction in which the sample happens to be widest. That is wider
        by a factor that the Marchenko-Pastur law gives, and the gap is made smaller by as much.
        """
        line = self._means[one] - self._means[other]
        by_chance = 1 + np.sqrt(len(line) / (self.sizes[one] + self.sizes[other]))
        return line @ line / np.sqrt(max(line @ spread @ line, 1e-30)) / by_chance

    def _merge(self, one: int, other: int) -> None:
        line = self._means[other] - self._means[one]
        share = self.sizes[other] / (self.sizes[one] + self.sizes[other])
        for covariances in (self._spreads, self._between_leaves):
            covariances[one] += share * (covariances[other] - covariances[one])
        self._between_leaves[one] += share * (1 - share) * np.outer(line, line)
        self._means[one] += share * line
        self.sizes[one] += self.sizes[other]
        self.levels[other] = len(self.members)
        self.members[one] += self.members.pop(other)
