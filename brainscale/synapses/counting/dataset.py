"""Gather what was counted in a study's images into the variables of its result."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from brainscale.schema import declare
from brainscale.synapses.counting.image_batches import BatchCounts
from brainscale.synapses.counting.measures import INTENSITIES, SIZES
from brainscale.synapses.counting.synapse_types import SynapseType
from brainscale.synapses.detection.densities import per_tissue
from brainscale.synapses.images import ZYX, channels_of
from brainscale.synapses.readers.studies import ImageStudy
from brainscale.synapses.variables import COUNTS


class ModelCalls(NamedTuple):
    """What a model says of all the images' candidates, in order."""

    classes: Sequence[str]
    labels: np.ndarray
    confidence: np.ndarray
    probability: np.ndarray | None
    """Of being a synapse; None if the model knows no non-synapses, and so left the pairing as it was."""


def split_sums(sums: Mapping[str, np.ndarray], has_dendrites: bool) -> dict[str, np.ndarray]:
    """Return the result's `split_` variables without that prefix, from sums that end with the whole image."""
    names = [
        *("pre", "post", "synapses", "chance", "false_share", "true_synapses", "density", "pair_density"),
        *("tissue", "inner_tissue", *SIZES, *INTENSITIES),
    ]
    if has_dendrites:
        names.append("dendrite_um")
    return {name: sums[name][..., :-1] for name in names}


def pooled_false_share(shares: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Pool shares of false pairs along their last axis. That is NaN without pairs, or if one is blank."""
    return per_tissue(np.where(pairs, shares * pairs, 0).sum(axis=-1), pairs.sum(axis=-1))


def counts_dataset(
    study: ImageStudy,
    counts: BatchCounts,
    types: Sequence[SynapseType],
    regions: Sequence[str],
    calls: ModelCalls | None,
    has_dendrites: bool,
) -> xr.Dataset:
    """Return the variables by image, by type and region, and by synapse."""
    sums, channels = counts.shared, np.array(channels_of(study.images[0].volume), object)
    split = split_sums(sums, has_dendrites)
    totals = {
        name: sums[name][..., -1].sum(axis=1)
        for name in ("synapses", "chance", "true_synapses", "density", "pair_density")
    }
    totals["false_share"] = pooled_false_share(sums["false_share"][..., -1], sums["synapses"][..., -1])
    for side in ("pre", "post"):  # Types may share a side, whose puncta count once.
        distinct = {getattr(kind, side): index for index, kind in enumerate(types)}
        totals[side] = sums[side][:, list(distinct.values()), -1].sum(axis=1)
    listed = dict(counts.listed)
    candidate = listed.pop("candidate")
    listed["found_in"] = channels[listed["found_in"]]
    coords: dict[str, Any] = {
        "image": study.sheet["file"].to_numpy(object),
        "channel": channels,
        "axis": list(ZYX),
        "sheet_column": study.sheet.columns.to_numpy(object),
        "type": np.array([kind.name for kind in types], object),
        "region": np.array(regions, object),
    }
    if calls is not None:
        listed |= {"label": calls.labels[candidate], "confidence": calls.confidence[candidate]}
        if calls.probability is not None:
            listed["probability"] = calls.probability[candidate].astype(np.float32)
            for name in ("chance", "false_share"):
                totals[name], split[name] = (np.full_like(each[name], np.nan) for each in (totals, split))
        for name, values in _by_class(
            listed, calls.classes, sums["density"][:, 0], calls.probability is None
        ).items():
            split[name], totals[name] = values[:, :-1], values[:, -1]
        coords["class"] = np.array(calls.classes, object)
    variables = declare(
        COUNTS,
        sheet=study.sheet.to_numpy(object),
        tissue=sums["tissue"][:, -1],
        inner_tissue=sums["inner_tissue"][:, -1],
        image_voxel_nm=np.array([image.volume.attrs["voxel_nm"] for image in study.images]),
        type_pre=np.array([np.isin(range(len(channels)), kind.pre) for kind in types]),
        type_post=np.array([np.isin(range(len(channels)), kind.post) for kind in types]),
        **totals,
        **listed,
        **{f"split_{name}": values for name, values in split.items()},
    )
    return xr.Dataset(variables, coords)


def _by_class(
    listed: Mapping[str, np.ndarray], classes: Sequence[str], density: np.ndarray, weighs: bool
) -> dict[str, np.ndarray]:
    """Return `class_count` and `class_density` as (image, region, class), with the whole image last.

    The classes share out the (image, region) `density`. With `weighs`, each pair counts by its probability.
    """
    counts, inner = np.zeros((2, *density.shape, len(classes)))
    # The small floor shares out a density that is below zero, where no pair has any probability.
    weights = listed["is_inner"] * (listed["probability"].clip(1e-9) if weighs else 1.0)
    for region, is_inside in enumerate([*listed["synapse_regions"].T, True]):
        for index, name in enumerate(classes):
            rows = is_inside & (listed["label"] == name)
            counts[:, region, index] = np.bincount(listed["source"][rows], minlength=len(density))
            inner[:, region, index] = np.bincount(listed["source"][rows], weights[rows], len(density))
    shares = np.nan_to_num(per_tissue(inner, inner.sum(axis=2, keepdims=True)))
    return {"class_count": counts.astype(np.int64), "class_density": shares * density[..., None]}
