"""Which sections and genes a fit to counts has, and how its large sections are cut.

The cuts follow from the data alone. So sums are added in the same order, whatever the number of workers.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from brainscale.atlas import Counts, PlaceRun, median_depth, spread_over
from brainscale.errors import BrainscaleError
from brainscale.networks.exclusions import (
    KEPT,
    LEAST_PLACES,
    MISSING,
    MOST_MISSING,
    RARE,
    TOO_FEW_PLACES,
    size_problem,
)
from brainscale.networks.mixture.section import LEAST_DEPTH, DepthRule

# A section is cut if it has more than its share of a fit in this many parts.
_PARTS = 16
# The limits of that share: in counts that are not zero for a run, and in places for a tile. Below them the
# tasks would cost more than they save, and above them they would take too much memory.
_RUN_COUNTS, _TILE_PLACES = (2**22, 2**24), (2**15, 2**17)

# Fewer counts than this say next to nothing of a place, whose domain would be that of its neighbours.
_LEAST_COUNTS = 10
# A section is scaled up by this factor at most. Further, log(1 + x) would flatten its patterns, since its
# zeros stay zeros, and all its places would come nearest to the most average profile.
_MOST_SCALING = 2
# With fewer placed spots or cells, a section's neighbourhoods would cover most of it.
_LEAST_TO_POOL = 50
# A gene must be seen in this many places, or in a fifth of a very small section.
_LEAST_DETECTED = 10


class SectionPlan(NamedTuple):
    """A section's places that have counts, and how they are cut."""

    index_in_atlas: int
    """Along `slice`."""
    number: int
    voxel: np.ndarray
    depth: np.ndarray
    detected: np.ndarray
    """For each of the atlas's genes, the number of places that have a count of it."""
    runs: Sequence[PlaceRun]
    """Their `rows` count from this section's first place."""
    tiles: int

    @property
    def is_whole(self) -> bool:
        """Whether it is left to one task."""
        return len(self.runs) == self.tiles == 1


def plan_sections(counts: Counts, depth: np.ndarray) -> tuple[list[SectionPlan], dict[int, str]]:
    """The sections that have enough places with counts, given each chosen place's `depth`.

    Also, by number, the code of each chosen slice's problem, which is empty if it has none.
    """
    numbers, chosen = counts.atlas["slice"].values.tolist(), np.count_nonzero(counts.where, axis=0)
    depths = [part[part > 0] for part in np.split(depth, np.cumsum(chosen)[:-1])]
    sizes = np.array(list(map(len, depths)))
    is_used, detected = sizes >= LEAST_PLACES, counts.summary.detected
    problems = {numbers[at]: "" if is_used[at] else TOO_FEW_PLACES for at in np.flatnonzero(chosen)}

    run_counts, tiles = (
        _parts(detected.sum(axis=1) * is_used, _RUN_COUNTS),
        _parts(sizes * is_used, _TILE_PLACES),
    )
    with_counts, runs = counts.select(spread_over(counts.where, depth > 0)), dict[int, list[PlaceRun]]()
    for run in with_counts.select(sections=np.flatnonzero(run_counts == 1)).rows(whole_sections=True):
        runs[run.section] = [run._replace(rows=slice(0, len(run.voxel)))]
    for index in np.flatnonzero(run_counts > 1).tolist():
        runs[index] = with_counts.select(sections=[index]).tiles(math.ceil(chosen[index] / run_counts[index]))
    plans = [
        SectionPlan(
            index,
            numbers[index],
            np.concatenate([run.voxel for run in runs[index]]),
            depths[index],
            detected[index],
            runs[index],
            int(tiles[index]),
        )
        for index in sorted(runs)
    ]
    return plans, problems


def _parts(sizes: np.ndarray, limits: tuple[int, int]) -> np.ndarray:
    """Into how many parts each section of these sizes is cut; 0 for a size of 0."""
    return np.ceil(sizes / np.clip(sizes.sum() / _PARTS, *limits)).astype(int)


@dataclass(frozen=True)
class SectionGroup:
    """Sections that are fitted together."""

    counts: Counts
    plans: Sequence[SectionPlan]
    gene_status: np.ndarray
    """For each of the atlas's genes, `KEPT` or why it is left out."""
    rule: DepthRule
    seed: int

    @classmethod
    def of(cls, counts: Counts, plans: Sequence[SectionPlan], options: Mapping[str, Any]) -> "SectionGroup":
        """Filter the genes of these sections, and take their median depth as the target."""
        places = sum(len(plan.voxel) for plan in plans)
        least = max(min(_LEAST_DETECTED, places / 5), options["min_detected"] * places)
        is_rare = sum(plan.detected for plan in plans) < least
        is_missing = unmeasured(counts, [plan.index_in_atlas for plan in plans])
        status = np.select([is_missing, is_rare], [MISSING, RARE], KEPT).astype(np.int8)
        return cls(counts, plans, status, depth_rule(plans, options.get("min_counts")), options["seed"])

    @cached_property
    def genes(self) -> np.ndarray:
        """The kept genes, as rising indices along `gene`."""
        return np.flatnonzero(self.gene_status == KEPT)

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each section's number of places with counts."""
        return np.array([len(plan.voxel) for plan in self.plans])

    @cached_property
    def placed(self) -> np.ndarray:
        """How many of each section's places have a position."""
        across = self.counts.atlas["position"].values[..., -1]
        return np.array([np.isfinite(across[plan.voxel, plan.index_in_atlas]).sum() for plan in self.plans])

    def rule_of(self, plan: SectionPlan) -> DepthRule:
        """The `rule` for one section. A very shallow one is scaled to a lower depth than the others."""
        relative = min(1, _MOST_SCALING * median_depth(plan.depth) / self.rule.target)
        return self.rule._replace(target=relative * self.rule.target, relative=relative)

    def problem(self, atoms: int | None) -> str:
        """The code of why these sections cannot be fitted; empty if they can."""
        return size_problem(len(self.genes), self.sizes.sum(), atoms)

    def training_sections(self, pool: int | None) -> tuple[list[int], int | None]:
        """Which of the group's sections the profiles are learned from, and the pool that they allow.

        Pooling learns only from sections with enough positions. If none has them, all are used, with a pool
        of 0.
        """
        placed = self.placed
        enough = np.flatnonzero(placed >= (max(pool + 1, LEAST_PLACES) if pool else _LEAST_TO_POOL))
        if pool and not len(enough):
            raise BrainscaleError(
                f"--pool {pool} needs more places with positions than the {placed.max():,} of slice "
                f"{self.plans[int(placed.argmax())].number}. Use --pool 0, which ignores positions."
            )
        if pool != 0 and len(enough):
            return enough.tolist(), pool
        return list(range(len(placed))), 0


def make_groups(
    counts: Counts, options: Mapping[str, Any], atoms: int | None
) -> tuple[list[SectionGroup], dict[int, str]]:
    """The groups that can be fitted: one of all sections if the option `joint` is set, or else one of each.

    Also the problems that `plan_sections` gives, with those of the groups.
    """
    plans, problems = plan_sections(counts, counts.summary.depth)
    parts = [plans] if options["joint"] and plans else [[plan] for plan in plans]
    groups = [SectionGroup.of(counts, part, options) for part in parts]
    problems |= {plan.number: group.problem(atoms) for group in groups for plan in group.plans}
    return [group for group in groups if not group.problem(atoms)], problems


def depth_rule(plans: Sequence[SectionPlan], min_counts: int | None) -> DepthRule:
    """Scale to the median depth. In very shallow data, a domain needs fewer counts by default."""
    median = median_depth(np.concatenate([plan.depth for plan in plans]))
    return DepthRule(median, min(_LEAST_COUNTS, LEAST_DEPTH * median) if min_counts is None else min_counts)


def unmeasured(counts: Counts, sections: Sequence[int]) -> np.ndarray:
    """Genes that one of these sections lacks: they would look like markers of the others."""
    places = np.count_nonzero(counts.where[:, sections], axis=0)[:, None]
    return (counts.summary.missing[sections] > MOST_MISSING * places).any(axis=0)
