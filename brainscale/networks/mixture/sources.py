"""How a fit to counts reaches its sections.

It sees them through a `SectionSource`, which applies a pass to every section: `OneSection` within one task,
or `StreamedSections` on the workers. There a small section is held by one task, and a large one is a
`SpreadSection`.
"""

import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import dask
import numpy as np
from dask.delayed import Delayed
from dask.utils import funcname

from brainscale.blas_threads import one_blas_thread
from brainscale.cluster import capacity, compute, fused, persist, shared, tree_reduce
from brainscale.cluster.memory import Estimate, free_bytes
from brainscale.networks.mixture.groups import SectionGroup, SectionPlan
from brainscale.networks.mixture.kernels.residuals import DepthTrend
from brainscale.networks.mixture.section import (
    NEIGHBOURS,
    SUMS_AT_ONCE,
    HeldSection,
    PlaceCounts,
    SectionPlaces,
    Sums,
    add_sums,
)

SAMPLED_PLACES = 20_000
"""The profiles are learned from about this many places, which the sections share by their sizes."""
# Even a small section gives this many, so that its offset can be fitted.
_LEAST_SAMPLED = 200

# The memory that a task needs: for each count that is not zero, for each place, and for the sample.
BYTES_PER_COUNT = 22
BYTES_PER_PLACE = 1000
BYTES_FOR_SAMPLE = 250 * 10**6
# What a count and a place take while they are kept between the passes.
_KEPT_BYTES_PER_COUNT, _KEPT_BYTES_PER_PLACE = 8, 90
# A thread holds no more counts than this, however much memory is free.
_MOST_BYTES_HELD = 10**9

Pass = Callable[..., Sums]
"""A function of a `Section` and some settings."""


class SectionSource(Protocol):
    """The sections that a fit learns from."""

    genes: np.ndarray
    """The kept ones, as rising indices along the atlas's `gene`."""

    def each(self, function: Pass, *args: Any) -> Sequence[Sums]:
        """`function(section, *args)` for every section."""

    def summed(self, function: Pass, *args: Any) -> Sums:
        """The sum of what `each` gives."""


class OneSection:
    """A `SectionSource` of one section, in this task's memory."""

    def __init__(self, section: HeldSection, genes: np.ndarray) -> None:
        self._section, self.genes = section, genes

    def each(self, function: Pass, *args: Any) -> Sequence[Sums]:
        return [function(self._section, *args)]

    def summed(self, function: Pass, *args: Any) -> Sums:
        return sum_over_sections(self.each(function, *args))


class StreamedSections:
    """A `SectionSource` on the workers. If it `is_kept`, counts stay there, and else each pass reads them."""

    def __init__(self, group: SectionGroup, is_kept: bool, training: Sequence[int] = ()) -> None:
        self.group, self.genes, self._is_kept, self._training = group, group.genes, is_kept, training
        self._whole: dict[int, Delayed] = {}
        self._spread: dict[int, SpreadSection] = {}

    def each(self, function: Pass, *args: Any) -> Sequence[Sums]:
        return self._computed(*self._training_tasks(function, args))

    def summed(self, function: Pass, *args: Any) -> Sums:
        total = tree_reduce(sum_over_sections, self._training_tasks(function, args), SUMS_AT_ONCE, in_task)
        return sum_over_sections(self._computed(total))

    def tasks(
        self, function: Pass, args: Sequence[Any], finishers: Mapping[int, Pass | None]
    ) -> list[Delayed]:
        """A task of the pass for some sections, by their index in the group.

        A section's finisher, if it has one, is given the pass's sums in that task.
        """
        given, tasks = list(map(shared, args)), []
        for index, finish in finishers.items():
            plan = self.group.plans[index]
            if plan.is_whole:
                section = self._whole[index] if index in self._whole else held_section(self.group, plan)
                task = in_task(function, section, *given)
                tasks.append(fused(finish, task) if finish else task)
            else:
                if index not in self._spread:
                    self._spread[index] = SpreadSection(self.group, plan, self._is_kept)
                sums: Any = function(self._spread[index], *args)
                tasks += self._spread[index].hold(fused(finish, sums) if finish else sums)
        return tasks

    def _computed(self, *tasks: Delayed) -> Sequence[Sums]:
        """Finish a pass, and let the workers drop what they held for it."""
        sums = compute(*tasks, title="Finding patterns")
        for section in self._spread.values():
            section.held.clear()
        return sums

    def _training_tasks(self, function: Pass, args: Sequence[Any]) -> list[Delayed]:
        plans = self.group.plans
        whole = [index for index in self._training if plans[index].is_whole]
        if self._is_kept and whole and not self._whole:
            kept = persist(*(held_section(self.group, plans[index]) for index in whole))
            self._whole = dict(zip(whole, kept, strict=True))
        return self.tasks(function, args, dict.fromkeys(self._training))


class SpreadSection:
    """A `Section` whose runs and tiles are tasks. Its places and its trend stay on the workers."""

    def __init__(self, group: SectionGroup, plan: SectionPlan, is_kept: bool) -> None:
        self._plan, self._rule, self.tiles = plan, group.rule_of(plan), plan.tiles
        self._kept: list[Delayed] = []
        self.held: list[Any] = []
        """What `hold` gave. A task that is given these in a list does not keep them on the workers."""
        of_places = _of_places(group, plan)
        self.relative_depth = self._rule.relative
        self.gene_blocks = _gene_blocks(plan, of_places[2])
        runs = self.runs()
        by_run = [in_task(PlaceCounts.depth_sums, run, len(plan.voxel)) for run in runs]
        sums = tree_reduce(add_sums, by_run, SUMS_AT_ONCE, in_task)
        self.places, self.trend, *self._kept = persist(
            in_task(SectionPlaces.of, *of_places), in_task(DepthTrend.of, sums), *(runs if is_kept else ())
        )

    def runs(self) -> list[Delayed]:
        return self._kept or [
            fused(PlaceCounts.of, run.matrix, run.rows.start, self._rule) for run in self._plan.runs
        ]

    def task(self, function: Callable[..., Any], *args: Any) -> Delayed:
        return in_task(function, *args)

    def hold(self, *values: Any) -> tuple[Any, ...]:
        if not self._kept:
            values = persist(*values)
            self.held += values
        return values


def held_section(group: SectionGroup, plan: SectionPlan) -> Delayed:
    """A task that reads a whole section afresh, and gives its `HeldSection`."""
    read = partial(single_threaded, HeldSection.of)
    return fused(read, plan.runs[0].matrix, group.rule_of(plan), *_of_places(group, plan))


def _of_places(group: SectionGroup, plan: SectionPlan) -> tuple[np.ndarray, np.ndarray, int, tuple[int, int]]:
    """The arguments of `SectionPlaces.of`."""
    size, atlas = len(plan.voxel), group.counts.atlas
    position, region_id = (
        atlas[name].values[plan.voxel, plan.index_in_atlas] for name in ("position", "region_id")
    )
    sampled = max(_LEAST_SAMPLED, int(SAMPLED_PLACES * size / group.sizes.sum()))
    return position, region_id, sampled, (group.seed, plan.number)


def _gene_blocks(plan: SectionPlan, sampled: int) -> list[Any]:
    """The `gene_blocks` of a section from which so many places are sampled, for real and shuffled data."""
    share = min(1, 2 * sampled * (1 + NEIGHBOURS) / len(plan.voxel))
    block = (np.cumsum(plan.detected) * share * BYTES_PER_COUNT // _bytes_at_once()).astype(int)
    return np.split(np.arange(len(block)), np.flatnonzero(np.diff(block)) + 1) if block[-1] else [None]


def check_memory(groups: Sequence[SectionGroup]) -> bool:
    """Refuse sections that no worker could fit, and tell whether the workers can keep all their counts."""
    plans = [plan for group in groups for plan in group.plans]
    places, counts, runs = np.array(
        [(len(plan.voxel), plan.detected.sum(), len(plan.runs)) for plan in plans]
    ).T
    needed = BYTES_PER_COUNT * counts / runs + BYTES_PER_PLACE * places
    Estimate(
        f"The counts of {places[needed.argmax()]:,} places", needed.max(), remedy="larger bins"
    ).enforce()
    kept = _KEPT_BYTES_PER_COUNT * counts.sum() + _KEPT_BYTES_PER_PLACE * places.sum()
    return kept <= capacity()[0] * _bytes_at_once()


def sum_over_sections(parts: Sequence[Sums]) -> dict[str, Any]:
    """Add up dictionaries of arrays, key by key, in double precision."""
    return {name: sum(np.asarray(part[name], np.float64) for part in parts) for name in parts[0]}


def single_threaded(function: Callable[..., Any], *args: Any) -> Any:
    """Call the function with one BLAS thread, so that no result depends on the kind of worker."""
    with one_blas_thread():
        return function(*args)


def in_task(function: Callable[..., Any], *args: Any) -> Delayed:
    """A task for `single_threaded`, under the function's name, by which the scheduler learns its duration."""
    name = f"{funcname(function).strip('_')}-{uuid.uuid4().hex}"
    return dask.delayed(single_threaded)(function, *args, dask_key_name=name)


def _bytes_at_once() -> float:
    """A third of one thread's share of the free memory, which leaves room for a pass's copies."""
    return min(_MOST_BYTES_HELD, free_bytes() / capacity()[1] / 3)
