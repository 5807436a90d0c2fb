"""The tasks that count a study. Its candidates stay on the workers, in batches of images, between two rounds.

The first round searches and pairs. The client then settles what depends on all the images, and the second
round counts.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

import numpy as np

from brainscale.cluster import batch_task, compute, current_client, persist, shared
from brainscale.store import Checkpoints
from brainscale.synapses.counting import exposure
from brainscale.synapses.counting.image_batches import (
    BatchCounts,
    BatchPlan,
    Columns,
    PairedBatch,
    count_batch,
    joined_columns,
    pair_batch,
)
from brainscale.synapses.counting.pairing import offset_likelihoods
from brainscale.synapses.counting.regions import StudyRegions
from brainscale.synapses.counting.synapse_types import SynapseType
from brainscale.synapses.detection.candidates import search_tasks
from brainscale.synapses.detection.detector import CHECK_NM, ChannelRoles, LeastStrength
from brainscale.synapses.detection.kernels.registration import shift_grid
from brainscale.synapses.detection.pictures import PictureBox
from brainscale.synapses.detection.thresholds import Thresholds
from brainscale.synapses.images import StudyImage, channels_of
from brainscale.synapses.options.detection import CountOptions

_TITLE = "Finding puncta"
# Images are pooled if they have the same condition and voxel size, and each partner channel is kept apart.
_Cohort = tuple[str, tuple[float, ...]]
_Pool = tuple[tuple[_Cohort, int], tuple[np.ndarray, np.ndarray]]


class SearchedStudy:
    """Runs the first round. `by_image` and `labels` are then those of a `BatchSummary`, for all images.

    `name` is that of the checkpoints.
    """

    def __init__(
        self,
        images: Sequence[StudyImage],
        types: Sequence[SynapseType],
        roles: ChannelRoles,
        thresholds: Thresholds,
        options: CountOptions,
        checkpoints: Checkpoints,
        boxes: Sequence[PictureBox],
        name: str,
    ) -> None:
        levels = replace(thresholds.levels, heights=(), tiles=())  # Tasks need only the levels themselves.
        least_strength = exposure.least_strength(levels) if len(images) > 1 else LeastStrength()
        then = partial(pair_batch, types, roles, levels)
        searches = search_tasks(
            images, roles, thresholds.values, options, checkpoints, boxes, least_strength, then, name
        )
        self._images, self._batches = images, [batch for batch, _ in searches]
        self._partners = roles.partners
        tasks = [task for _, task in searches]
        if current_client():
            self._paired = persist(*tasks)
            summaries = compute(
                *(batch_task("summary", attrgetter("summary"), task) for task in self._paired), title=_TITLE
            )
        else:  # `persist` would show no progress.
            paired = compute(*tasks, title=_TITLE)
            self._paired = tuple(map(shared, paired))
            summaries = tuple(each.summary for each in paired)
        self.by_image = joined_columns([summary.by_image for summary in summaries])
        self.labels = [labels for summary in summaries for labels in summary.labels]

    def candidates(self) -> Columns:
        """Fetch each candidate's voxel and channel, and whether it is paired, for a model to judge."""
        return joined_columns(
            compute(*(batch_task("candidates", _candidates, task) for task in self._paired))
        )

    def pooled_matches(self, conditions: Sequence[str]) -> np.ndarray:
        """Return the images' `matches`. Those without one get the clear one that they show together, if any.

        Images are pooled within their `conditions`, since a shift in one alone would pass for a loss.
        """
        matches = self.by_image["matches"].copy()
        is_unmatched = np.isnan(matches[:, :, 0, 0])
        if np.count_nonzero(is_unmatched[:, self._partners]) < 2:
            return matches
        voxels = (tuple(image.volume.attrs["voxel_nm"]) for image in self._images)
        cohorts = list(zip(conditions or [""] * len(matches), voxels, strict=True))
        tasks = (
            batch_task("pool", partial(_pool_batch, cohorts[batch]), paired)
            for batch, paired in zip(self._batches, self._paired, strict=True)
        )
        for (cohort, partner), sums in _added(pool for pools in compute(*tasks) for pool in pools):
            if (match := shift_grid(cohort[1], CHECK_NM, True).match(*sums)).is_clear:
                rows = is_unmatched[:, partner] & np.array([each == cohort for each in cohorts])
                matches[rows, partner] = match.way_nm, match.errors_nm
        return matches

    def count(
        self,
        regions: StudyRegions,
        own_levels: np.ndarray | None,
        is_synapse: np.ndarray | None,
        sampled: np.ndarray,
    ) -> BatchCounts:
        """Run the second round. The arguments are as in a `BatchPlan`, but for the whole study."""
        is_counted = np.isfinite(self.by_image["true_pairs"])
        offsets = (
            (self.by_image[name] * is_counted[..., None]).sum(axis=0) for name in ("offsets", "decoy_offsets")
        )
        true = np.nansum(self.by_image["true_pairs"], axis=0)
        likelihoods = np.array(list(map(offset_likelihoods, *offsets, true)))
        firsts = [0, *np.cumsum(self.by_image["candidates"]).tolist()]
        names = [image.name for image in self._images] if len(self._images) > 1 else [""]
        channels, tasks = channels_of(self._images[0].volume), []
        for batch, paired in zip(self._batches, self._paired, strict=True):
            first, stop = firsts[batch.start], firsts[batch.stop]
            plan = BatchPlan(
                *(batch.start, first, names[batch], channels, regions.members[batch], likelihoods),
                None if own_levels is None else own_levels[batch],
                None if is_synapse is None else is_synapse[first:stop],
                sampled[(first <= sampled) & (sampled < stop)] - first,
            )
            tasks.append(batch_task("count", partial(count_batch, plan), paired))
        return BatchCounts.joined(compute(*tasks, title="Counting"))


def _candidates(batch: PairedBatch) -> Columns:
    return batch.pairs.candidates()


def _pool_batch(cohorts: Sequence[_Cohort], batch: PairedBatch) -> list[_Pool]:
    return _added(
        ((cohort, partner), sums)
        for cohort, found in zip(cohorts, batch.with_faint, strict=True)
        for partner, sums in found.unmatched.items()
    )


def _added(pools: Iterable[_Pool]) -> list[_Pool]:
    """Add up the pools that have the same cohort and channel."""
    totals: dict[tuple[_Cohort, int], tuple[np.ndarray, np.ndarray]] = {}
    for key, (around, planes) in pools:
        around_so_far, planes_so_far = totals.get(key, (0, 0))
        totals[key] = around_so_far + around.astype(float), planes_so_far + planes
    return list(totals.items())
