"""One section as a fit to counts sees it, whether it lies in one task's memory or is spread over workers.

A large section is cut in two ways. Its counts are read in *runs* of consecutive places, which serve every sum
over places. Neighbours are sought in *tiles*, which are compact pieces of the tissue. A pass over a section
is written once, in terms of `Section.task`, and a small section is the case of one run and one tile.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from scipy import sparse

from brainscale.atlas import NearestPlaces, group_matrix, log_entries
from brainscale.networks.exclusions import LEAST_PLACES
from brainscale.networks.mixture.kernels.residuals import DepthTrend, Residuals, depth_sums

# Moran's I and the patterns are taken over this many neighbours: the first ring of a hexagonal grid.
NEIGHBOURS = 6
# Each use of random numbers has a stream of its own, so that none depends on another.
_FOR_SAMPLE, FOR_SHUFFLED_POSITIONS, FOR_SHUFFLED_GENES, FOR_MAPPING, FOR_LEAVES = range(5)
LEAST_DEPTH = 0.1
"""A place is normalized as if it had this share of the usual depth at least, lest few counts be outliers."""
SUMS_AT_ONCE = 4
"""Sums are added in a tree, this many at a time."""

Sums = Mapping[str, Any]


class SectionPlaces(NamedTuple):
    """The places of one section that have counts. A place's index among them is its *row*."""

    nearest: NearestPlaces
    region_id: np.ndarray
    sampled: int
    """How many of them the profiles are learned from."""
    seed: tuple[int, ...]

    @classmethod
    def of(cls, position: np.ndarray, region_id: np.ndarray, sampled: int, seed: tuple[int, ...]) -> Self:
        return cls(NearestPlaces.of(position), region_id, sampled, seed)

    def permutation(self, use: int) -> np.ndarray:
        """The rows in a random order, which is the same whenever `use` is."""
        return np.random.default_rng([*self.seed, use]).permutation(len(self.region_id))

    def sample(self) -> np.ndarray:
        """The rows that the profiles are learned from: those with a position, if there are enough."""
        order = self.permutation(_FOR_SAMPLE)
        placed = order[self.nearest.is_placed[order]]
        return np.sort((placed if len(placed) >= LEAST_PLACES else order)[: self.sampled])

    def pools(self, rows: np.ndarray, neighbours: int) -> np.ndarray:
        """`(row, 1 + neighbour)`: each of the rows, and then its neighbours, nearest first; -1 for none."""
        return np.column_stack([rows.astype(np.int32), self.nearest.to(rows, neighbours)])


class DepthRule(NamedTuple):
    """How a fit takes each place's depth, which is its total count."""

    target: float
    """The depth that counts are scaled to."""
    least_counts: float
    """A place with fewer gets no domain."""
    genes: np.ndarray | None = None
    """A mask of the genes that count towards the depth; None for all."""
    relative: float = 1
    """A section's `target`, over that of the fit."""


class PlaceCounts(NamedTuple):
    """The counts of some of a section's places, such as a run. No gene's values depend on the others here."""

    rows: np.ndarray
    """Rising."""
    counts: sparse.csr_array
    """`(place, gene)`, raw."""
    depth: np.ndarray
    is_shallow: np.ndarray
    """Which places have too few counts to be given a domain."""
    target: float
    genes: np.ndarray | slice = slice(None)
    """The columns, as indices along the atlas's `gene`."""

    @classmethod
    def of(cls, counts: sparse.csr_array, first: int, rule: DepthRule) -> Self:
        """The run that starts at the row `first`, from its counts of all the atlas's genes."""
        depth = counts @ (np.ones(counts.shape[1]) if rule.genes is None else rule.genes.astype(float))
        rows, raised = first + np.arange(len(depth)), np.maximum(depth, LEAST_DEPTH * rule.target)
        return cls(rows, counts, raised, depth < rule.least_counts, rule.target)

    def among(self, members: np.ndarray) -> Self:
        """The places whose rows occur in `members`."""
        at = np.flatnonzero(np.isin(self.rows, members, kind="table"))
        if len(at) == len(self.rows):
            return self
        return self._replace(
            rows=self.rows[at], counts=self.counts[at], depth=self.depth[at], is_shallow=self.is_shallow[at]
        )

    def only(self, genes: np.ndarray | None) -> Self:
        """Out of all the atlas's genes, these, in this order. None keeps all."""
        return self if genes is None else self._replace(counts=self.counts[:, genes], genes=genes)

    def depth_sums(self, places: int) -> Sums:
        """A run's part of the `DepthTrend` of a section of so many places."""
        return depth_sums(self._values(), self.counts, self.depth, int(self.rows[0]), places)

    def residuals(self, trend: DepthTrend) -> Residuals:
        """The log-normalized counts, less the `trend` of the whole section."""
        return Residuals(self._values(), trend.design(self.depth), trend.coefficients[:, self.genes])

    def _values(self) -> sparse.csr_array:
        counts, logs = self.counts, log_entries(self.counts, self.depth, self.target)
        return sparse.csr_array((logs, counts.indices, counts.indptr), counts.shape)


class Section(Protocol):
    """What a pass sees of a section. Its parts are values or tasks, so a pass only hands them to `task`."""

    @property
    def places(self) -> Any:
        """Its `SectionPlaces`."""

    @property
    def trend(self) -> Any:
        """Its `DepthTrend`."""

    @property
    def relative_depth(self) -> float:
        """The depth that it is scaled to, over that of the fit."""

    @property
    def tiles(self) -> int:
        """How many it is cut into."""

    @property
    def gene_blocks(self) -> Sequence[np.ndarray | None]:
        """Rising runs of genes, in each of which one task can hold the sample and its nearest neighbours."""

    def runs(self) -> list[Any]:
        """The `PlaceCounts` of each run. They may be read afresh at each call."""

    def task(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)`."""

    def hold(self, *values: Any) -> tuple[Any, ...]:
        """Finish these before the runs are read again, so that those need not wait in memory."""


class HeldSection(NamedTuple):
    """A `Section` in this task's memory."""

    places: SectionPlaces
    trend: DepthTrend
    counts: PlaceCounts
    relative_depth: float
    tiles: int = 1
    gene_blocks: Sequence[np.ndarray | None] = (None,)

    @classmethod
    def of(cls, counts: sparse.csr_array, rule: DepthRule, *of_places: Any) -> Self:
        """`of_places` are the arguments of `SectionPlaces.of`."""
        run = PlaceCounts.of(counts, 0, rule)
        trend = DepthTrend.of(run.depth_sums(len(run.rows)))
        return cls(SectionPlaces.of(*of_places), trend, run, rule.relative)

    def runs(self) -> list[PlaceCounts]:
        return [self.counts]

    def task(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)

    def hold(self, *values: Any) -> tuple[Any, ...]:
        return values


def index_among(rows: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Where each of the `members` lies among the `rows`; -1 if it is not there, or is -1 itself."""
    index = np.full(max(members.max(initial=0), rows.max(initial=0)) + 2, -1, np.int32)
    index[rows] = np.arange(len(rows))
    return index[members]


def pooling(rows: np.ndarray, pools: np.ndarray) -> sparse.csr_array:
    """`(pool, row)`: the weights of these rows in the mean of each of the `(pool, member)` pools."""
    weights = group_matrix(index_among(rows, pools), len(rows))
    sizes = np.maximum(np.count_nonzero(pools >= 0, axis=1), 1)
    weights.data[:] = np.repeat(1 / sizes, np.diff(weights.indptr))
    return weights


def add_sums(parts: Sequence[Sums]) -> Sums:
    """The sum of some `Sums`, key by key."""
    first, *others = parts
    return {name: sum((other[name] for other in others), first[name]) for name in first}


def in_row_order(parts: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Arrays over all of a section's places, from those of its runs or tiles, which each have `rows`."""
    size, whole = sum(len(part["rows"]) for part in parts), {}
    for name in parts[0].keys() - {"rows"}:
        whole[name] = np.empty((size, *parts[0][name].shape[1:]), parts[0][name].dtype)
        for part in parts:
            whole[name][part["rows"]] = part[name]
    return whole
