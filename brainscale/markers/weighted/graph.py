"""Plan the Dask tasks that fit weighted sets to dense expression, within the workers' memory.

For each background, tasks make the Gram matrix of each fold, if that pays. Others then solve batches of
regions: some their eigenvectors, and some their lassos and panels. `gathered` joins each region's results and
saves them as a checkpoint. E is the place × gene matrix.
"""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef

from brainscale.atlas.expression.blocks import GeneMatrix, HeldBlock, StreamedBlock
from brainscale.cluster import shared, tree_reduce
from brainscale.cluster.memory import Estimate
from brainscale.cluster.placement import RoundRobin
from brainscale.markers.memory import eigen_bytes
from brainscale.markers.weighted import eigenvector_fits, lasso_and_panel_fits
from brainscale.markers.weighted.eigenvector_scores import eigen_results
from brainscale.markers.weighted.kernels.whitening import MOST_CHEAP_GENES
from brainscale.markers.weighted.problem import Problem, Resources, gram_of, sum_of
from brainscale.store import Checkpoints

# Beyond this, a gene × gene matrix is formed only for an eigenproblem.
_MOST_GENES_FOR_WHOLE_GRAM = 8192
# The most regions in a task of eigenvectors. It is high, since they share one costly factorization.
_MOST_REGIONS_FOR_EIGEN = 1000
# With more places for each gene, a region's top eigenvalues lie close together. Telling them apart needs its
# Gram matrix, in double precision.
_MOST_PLACES_PER_GENE = 3
# The most regions in a task of lassos and panels. It is low, so that the workers finish together.
_MOST_REGIONS_FOR_LASSO = 24
# With at most so many genes, the time of a fit is all Python's. Threads would only take turns, at a cost.
_MOST_GENES_UNTHREADED = 16
# About so many columns of the Gram matrix are needed for one region's lassos and panels.
_COLUMNS_PER_REGION = 250

_Grams = dict[int, Delayed]
"""For each fold that has any of some places, the task that gives their packed Gram matrix."""
RegionTasks = dict[int, list[Delayed]]
"""For each region, the tasks whose results, keyed by region, hold its variables."""


@dataclass(frozen=True)
class LazyMatrix:
    """E and its sums, as the tasks of the first pass that left them on the workers."""

    blocks: Sequence[Any]
    tissue: Any
    has_fillings: bool
    """Whether the blocks carry values for gaps, of which each task should get only its part."""
    sums: Sequence[Delayed]
    turns: RoundRobin

    def matrix(self, places: np.ndarray, genes: np.ndarray | None) -> GeneMatrix:
        """E for a task that reads only these places. Dask fills in its lazy fields inside that task."""
        blocks = self.blocks
        if self.has_fillings:
            wanted = shared(places)
            blocks = [dask.delayed(StreamedBlock.cut)(block, wanted) for block in blocks]
        return GeneMatrix(list(blocks), self.tissue, genes)

    def long_task(self, function: Callable[..., Any], *arguments: Any) -> Delayed:
        """A task that is given to the workers in turn, so that long tasks do not queue on one of them."""
        with self.turns.next():
            return dask.delayed(function)(*arguments)


def plan_problems(problems: Sequence[Problem], source: LazyMatrix, resources: Resources) -> RegionTasks:
    """The tasks for every region. Small backgrounds are solved several to a task."""
    if len(problems) == 1:
        return _Planner(problems[0], source, resources).tasks()
    parts: RegionTasks = {}
    small = []
    for problem in problems:
        if problem.rows_bytes(len(problem.places)) <= resources.rows_bytes / 2:
            small.append(problem)
        else:
            parts |= _Planner(problem, source, resources).tasks()
    # Small backgrounds that lie together share one read of the store.
    small.sort(key=lambda problem: np.median(problem.places))
    widest = max((len(problem.genes) for problem in small), default=1)
    most = min(_MOST_REGIONS_FOR_LASSO, -(-len(small) // (2 * resources.slots)))
    for batch in _batches([problem.places for problem in small], resources.rows_bytes // (8 * widest), most):
        group = [small[index] for index in batch]
        places = np.unique(np.concatenate([problem.places for problem in group]))
        task = source.long_task(
            _solve_together,
            shared(group),
            source.matrix(places, None),
            places,
            source.sums,
            shared(resources),
        )
        parts |= {region: [task] for problem in group for region in problem.regions}
    return parts


def _batches(places: Sequence[np.ndarray], most_places: int, most_items: int) -> list[list[int]]:
    """Cut items, each with its rising places, into batches of consecutive indices.

    A batch has at most `most_items` items and, unless it has only one, `most_places` distinct places.
    """
    batches: list[list[int]] = []
    union = np.zeros(max((item_places[-1] + 1 for item_places in places), default=0), dtype=bool)
    for index, item_places in enumerate(places):
        union[item_places] = True
        if not batches or np.count_nonzero(union) > most_places or len(batches[-1]) == most_items:
            batches.append([])
            union[:] = False
            union[item_places] = True
        batches[-1].append(index)
    return batches


def _solve_together(
    problems: Sequence[Problem],
    matrix: GeneMatrix,
    places: np.ndarray,
    sums: lasso_and_panel_fits.Sums,
    resources: Resources,
) -> dict[int, dict[str, Any]]:
    """One task: read these places once, and solve each problem on them in this thread."""
    block = HeldBlock(places, matrix.read(places))
    source = LazyMatrix(
        [shared(block)], shared(matrix.tissue), False, [shared(part) for part in sums], RoundRobin(False)
    )
    results: dict[int, dict[str, Any]] = {}
    for problem in problems:
        tasks = _Planner(problem, source, replace(resources, slots=1)).tasks()
        (parts,) = dask.compute(tasks, scheduler="sync")
        results |= {region: merge(region, solved) for region, solved in parts.items()}
    return results


def merge(region: int, parts: Sequence[dict[int, dict[str, Any]]]) -> dict[str, Any]:
    """One region's variables, from all the tasks that solved a part of it."""
    return {name: value for part in parts for name, value in part[region].items()}


def gathered(regions: Sequence[int], parts: RegionTasks, checkpoints: Checkpoints) -> Delayed:
    """A task that gives each region's variables: loaded from its checkpoint, or merged and saved.

    The graph is built as one layer, since `dask.delayed` would copy it for every region.
    """
    name, layer = f"region-{uuid.uuid4().hex}", dict[Any, Task]()
    for region in regions:
        if checkpoints.is_done(unit := f"region-{region}"):
            layer[name, region] = Task((name, region), checkpoints.loader(unit))
        else:
            solved = List(*(TaskRef(part.key) for part in parts[region]))
            layer[name, region] = Task((name, region), checkpoints.saving(unit, merge), region, solved)
    root = Task(name, _by_region, tuple(regions), List(*map(TaskRef, layer)))
    needed: dict[Any, Any] = {part.key: part for tasks in parts.values() for part in tasks}
    graph = HighLevelGraph.from_collections(name, {**layer, name: root}, list(needed.values()))
    return Delayed(name, graph)


def _by_region(regions: Sequence[int], units: Sequence[Any]) -> dict[int, Any]:
    return dict(zip(regions, units, strict=True))


class _Planner:
    """Makes the tasks for the regions of one background."""

    def __init__(self, problem: Problem, source: LazyMatrix, resources: Resources) -> None:
        self._problem, self._source, self._resources = problem, source, resources
        self._settings = shared(problem)
        self._fits = eigenvector_fits.planned_fits(problem) if problem.options.eigen else []
        needed = eigen_bytes(len(problem.places), len(problem.genes), len(problem.occupied_folds))
        self._needed, self._spare = needed, resources.memory - needed
        self._parts: RegionTasks = {region: [] for region in problem.regions}
        self._grams: _Grams = {}
        """The background's; empty if they are not made."""
        self._kept: dict[int, _Grams] = {}
        """Those of some large regions."""

    def tasks(self) -> RegionTasks:
        problem, solvable = self._problem, self._solvable_regions()
        batches, chains = self._eigen_batches(solvable)
        # For few regions, the columns that the lasso asks for are cheaper than the whole matrix.
        most_genes = min(_MOST_GENES_FOR_WHOLE_GRAM, _COLUMNS_PER_REGION * len(problem.regions))
        if not problem.is_wide and (solvable or (len(problem.genes) <= most_genes and self._spare >= 0)):
            self._plan_grams(chains)
        self._plan_eigenvectors(batches, [chain for chain in chains if chain[0] not in self._kept])
        self._plan_lassos_and_panels()
        return self._parts

    def _attach(self, regions: Sequence[int], task: Delayed) -> None:
        for region in regions:
            self._parts[region].append(task)

    def _attach_solutions(self, regions: Sequence[int], solved: list[Delayed]) -> None:
        self._attach(regions, dask.delayed(partial(eigen_results, regions))(self._settings, solved))

    def _solvable_regions(self) -> list[int]:
        """The regions that can have an eigenvector. The others get only the reason that they have none."""
        problem, on_all_folds = self._problem, [fit for fit in self._fits if not fit.held_out]
        solvable = [
            r for r in problem.regions if any(eigenvector_fits.can_fit(problem, r, f) for f in on_all_folds)
        ]
        if self._fits and (others := sorted(set(problem.regions) - set(solvable))):
            self._attach_solutions(others, [])
        if self._spare >= 0:
            return solvable
        note = (
            f"No eigenvector score: with {len(problem.genes):,} {problem.column_noun} it needs a worker of "
            f"{Estimate('', self._needed).worker_bytes / 1e9:.1f} GB; use fewer genes, or fewer and larger "
            "workers."
        )
        self._attach(solvable, shared({region: {"eigen_note": note} for region in solvable}))
        return []

    def _eigen_batches(self, regions: Sequence[int]) -> tuple[list[list[int]], list[list[int]]]:
        """Batches of the regions that are solved from their rows, and `_nested` chains of the larger ones."""
        if not regions:
            return [], []
        problem, resources = self._problem, self._resources
        most_places = max(resources.rows_bytes, problem.gram_bytes) // problem.rows_bytes(1)
        largest = min(most_places, _MOST_PLACES_PER_GENE * max(len(problem.genes), MOST_CHEAP_GENES))
        large = [r for r in regions if len(problem.regions[r]) > largest and not problem.is_wide]
        held = [region for region in regions if region not in large]
        # Tasks are split by training set before region, since each factors the matrix of its training sets.
        count = max(-(-resources.slots // len(self._fits)), -(-len(held) // _MOST_REGIONS_FOR_EIGEN))
        runs = _batches([problem.regions[region] for region in held], most_places, -(-len(held) // count))
        return [[held[index] for index in run] for run in runs], _nested(problem, large)

    def _plan_grams(self, chains: Sequence[Sequence[int]]) -> None:
        """The background's Gram matrices, in which each place enters only one product.

        The large regions of the `chains` need their own. Where those are costly, they are made first and
        kept, as far as half the spare memory allows. The background's are then their sum and the rest's.
        """
        problem, outermost, left = self._problem, [], self._problem.places
        room = self._spare // (2 * problem.gram_bytes) if len(problem.genes) > MOST_CHEAP_GENES else 0
        for chain in sorted(chains, key=lambda chain: -len(problem.regions[chain[-1]])):
            if len(self._kept) + len(chain) > room or not np.isin(problem.regions[chain[-1]], left).all():
                continue
            grams: _Grams = {}
            for region in chain:
                added = np.intersect1d(problem.regions[region], left, assume_unique=True)
                self._kept[region] = grams = self._grams_with(added, [grams])
                left = np.setdiff1d(left, added, assume_unique=True)
            outermost.append(grams)
        self._grams = self._grams_with(left, outermost)

    def _grams_with(self, places: np.ndarray, others: Sequence[_Grams]) -> _Grams:
        """The Gram matrices of these places, plus some `others`."""
        problem, source, grams = self._problem, self._source, {}
        for fold in problem.occupied_folds:
            rows = problem.in_fold(places, fold)
            # With fewer rows than this, moving a product costs more than making it.
            count = max(1, min(self._resources.slots, len(rows) // max(256, len(problem.genes) // 4)))
            parts = np.array_split(rows, count) if len(rows) else []
            products = [source.long_task(gram_of, source.matrix(part, problem.genes), part) for part in parts]
            if terms := [*products, *(other[fold] for other in others if fold in other)]:
                grams[fold] = tree_reduce(sum_of, terms, 3)
        return grams

    def _plan_eigenvectors(self, batches: Sequence[list[int]], chains: Sequence[list[int]]) -> None:
        def solve(function: Callable[..., Any], regions: list[int], given: Any, among: int) -> None:
            """Share these regions' fits among tasks, with the workers divided `among` so many such calls."""
            count = min(len(self._fits), -(-self._resources.slots // among))
            inputs = self._settings, given, self._grams, self._source.sums
            solvers = (partial(function, self._fits[share::count]) for share in range(count))
            self._attach_solutions(regions, [self._source.long_task(solver, *inputs) for solver in solvers])

        def rows_of(regions: list[int]) -> GeneMatrix:
            places = eigenvector_fits.places_needed(self._problem, regions)
            return self._source.matrix(places, self._problem.genes)

        for batch in batches:
            solve(partial(eigenvector_fits.solve_fits, batch, False), batch, rows_of(batch), len(batches))
        for chain in chains:
            # A chain is shared among fewer tasks, since each of them would make its Gram matrices again.
            among = len(batches) + len(chains)
            solve(partial(eigenvector_fits.solve_fits, chain, True), chain, rows_of(chain), among)
        for region, grams in self._kept.items():
            solve(partial(eigenvector_fits.solve_from_grams, region), [region], grams, len(self._kept))

    def _plan_lassos_and_panels(self) -> None:
        problem, resources, regions = self._problem, self._resources, list(self._problem.regions)
        most = min(_MOST_REGIONS_FOR_LASSO, -(-len(regions) // resources.slots))
        if len(problem.genes) <= _MOST_GENES_UNTHREADED:
            most = -(-len(regions) // max(1, resources.slots // resources.threads))
        fit: Callable[..., Any]
        given: tuple[Any, ...]
        if self._grams:
            fit, given = lasso_and_panel_fits.fit_from_grams, (shared(problem.candidates), self._grams)
        else:
            region_bytes = _COLUMNS_PER_REGION * 8 * problem.folds * len(problem.genes)
            most = max(1, min(most, 3 * resources.rows_bytes // region_bytes))
            hold = 2 * problem.rows_bytes(len(problem.places)) <= resources.rows_bytes
            matrix = self._source.matrix(problem.places, problem.genes)
            fit, given = lasso_and_panel_fits.fit_from_rows, (self._settings, matrix, hold)
        for first in range(0, len(regions), most or 1):
            batch = regions[first : first + most]
            self._attach(batch, self._source.long_task(partial(fit, batch), self._source.sums, *given))


def _nested(problem: Problem, regions: Sequence[int]) -> list[list[int]]:
    """Chains in which each region holds the one before, and so can add to its Gram matrix."""
    chains: list[list[int]] = []
    for region in sorted(regions, key=lambda region: len(problem.regions[region])):
        inner = [c for c in chains if np.isin(problem.regions[c[-1]], problem.regions[region]).all()]
        if inner:
            max(inner, key=lambda chain: len(problem.regions[chain[-1]])).append(region)
        else:
            chains.append([region])
    return chains
