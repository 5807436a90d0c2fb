"""What is measured for each image, type and region, and which of it is compared between conditions.

Arrays here are (image, type, region).
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from brainscale.design.comparison import pooled
from brainscale.synapses.counting.pairing import Pairing, are_mostly_merged, true_share, true_synapses
from brainscale.synapses.counting.synapse_types import ALL, SynapseType
from brainscale.synapses.detection.candidates import ImageCandidates
from brainscale.synapses.detection.densities import per_tissue
from brainscale.synapses.proteins import EXCITATORY, INHIBITORY

PER_LENGTH, TYPE_RATIO = "per_length", "excitatory_to_inhibitory"
SIZES, INTENSITIES = ("size", "pre_size"), ("intensity", "pre_intensity")


class MeasureKey(NamedTuple):
    """What one row of the comparison is about."""

    measure: str
    type: str
    region: str


StudyMeasures = dict[MeasureKey, tuple[np.ndarray, np.ndarray]]
"""Each image's value, and its weight among the images of one animal."""


def sheet_of(result: xr.Dataset) -> pd.DataFrame:
    """Return the study's sheet from a result, with a row of text for each image."""
    return pd.DataFrame(result["sheet"].values, columns=result["sheet_column"].values.tolist())


def class_names(result: xr.Dataset) -> list[str]:
    """Return the classes that a model gave the synapses; none if they were counted without one."""
    return result["class"].values.tolist() if "class" in result.dims else []


def on_side(values: np.ndarray, heights: np.ndarray, channels: Sequence[int]) -> np.ndarray:
    """From (synapse, channel) values, return each synapse's in the brightest of one side's `channels`."""
    if len(channels) == 1:
        return values[:, channels[0]]
    return values[np.arange(len(values)), np.array(channels)[heights[:, list(channels)].argmax(axis=1)]]


def tally(
    found: Sequence[ImageCandidates],
    pairings: Sequence[Sequence[Pairing]],
    types: Sequence[SynapseType],
    regions: Sequence[np.ndarray],
) -> dict[str, np.ndarray]:
    """Sum the `pairings`, which are by image and type. The last region of each array is the whole image.

    `regions` has each image's (label, region) members.

    Returns `synapses` (the pairs), `chance`, `false_share`, `true_synapses`, and `true_pairs`, which are
    those of them that were seen. `inner_pairs`, `inner_true` and `inner_true_pairs` are those clear of the
    faces. There are also the inner pairs' mean sizes and intensities, and `uncovered`: the share of the
    decoys that have no partner.
    """
    sums = np.zeros((16, len(found), len(types), regions[0].shape[1] + 1))
    for image, (each, members) in enumerate(zip(found, regions, strict=True)):
        members = np.column_stack([members, np.ones(len(members))])
        for index, (kind, pairing) in enumerate(zip(types, pairings[image], strict=True)):
            labels = each.labels.searchsorted(each.label[pairing.rows])
            is_inner = each.is_inner[pairing.rows]
            terms = pairing.terms()
            is_measured = pairing.is_paired & is_inner
            seen = pairing.is_paired, is_measured, pairing.chance, np.ones(len(labels))
            columns = [(labels, values) for values in (*terms, *(terms * is_inner), *seen)]
            sizes, heights = (v.take(pairing.rows[is_measured], axis=0) for v in (each.sizes, each.heights))
            for values in (sizes, heights):
                columns += [
                    (labels[is_measured], on_side(values, heights, side)) for side in (kind.post, kind.pre)
                ]
            sums[:, image, index] = (
                np.array([np.bincount(*column, len(members)) for column in columns]) @ members
            )
    whole, inner, (pairs, inner_pairs, chance, puncta), measured = np.split(sums, [4, 8, 12])
    means = dict(zip((*SIZES, *INTENSITIES), per_tissue(measured, inner_pairs), strict=True))
    true = np.array([true_synapses(*whole), true_synapses(*inner)])
    # There is a count only with a density.
    true[:, np.isnan(true).any(axis=0) | are_mostly_merged(whole[0], puncta)] = np.nan
    return means | {
        "synapses": pairs.round().astype(np.int64),
        "chance": chance,
        "false_share": np.where((pairs > 0) & np.isfinite(true[0]), 1 - true_share(whole).clip(0), np.nan),
        "true_synapses": true[0],
        "inner_true": true[1],
        "inner_pairs": inner_pairs,
        "true_pairs": true_share(whole) * pairs,
        "inner_true_pairs": true_share(inner) * inner_pairs,
        "uncovered": 1 - per_tissue(whole[2], whole[0]),
    }


def compared_measures(
    split: Mapping[str, np.ndarray], names: xr.Dataset, animals: np.ndarray | None
) -> StudyMeasures:
    """Return the measures to compare, from a result's `split_` variables without that prefix.

    `names` has the result's coordinates. A density is weighted by the image's tissue, and a mean size or
    intensity by its pairs. The ratio of types is taken within the groups of images that `animals`
    numbers, or else in each image.
    """
    types, regions = names["type"].values.tolist(), names["region"].values.tolist()
    tissue = np.broadcast_to(split["inner_tissue"][:, None], split["density"].shape)
    counts = {"density": (split["density"], tissue)}
    if "dendrite_um" in split:
        lengths = np.broadcast_to(split["dendrite_um"][:, None], tissue.shape)
        counts[PER_LENGTH] = per_tissue(split["true_synapses"], lengths), lengths
    for index, name in enumerate(class_names(names)):
        counts[f"density_{name}"] = split["class_density"][:, None, :, index], tissue
    means = {
        name: (split[name], split["synapses"]) for name in ("size", "intensity", "pre_size", "pre_intensity")
    }

    def by_part(arrays: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> StudyMeasures:
        return {
            MeasureKey(measure, kind, region): (values[:, t, r], weights[:, t, r])
            for measure, (values, weights) in arrays.items()
            for t, kind in enumerate(types)
            for r, region in enumerate(regions)
        }

    measures = by_part(counts)
    # The two types are either counted apart, or are a model's classes.
    for keys in (
        [("density", EXCITATORY), ("density", INHIBITORY)],
        [(f"density_{n}", ALL) for n in (EXCITATORY, INHIBITORY)],
    ):
        for region in regions:
            both = [measures[key] for pair in keys if (key := MeasureKey(*pair, region)) in measures]
            if len(both) == 2:
                samples = np.arange(len(tissue)) if animals is None else animals
                above, below = (pooled(*measure, samples) for measure in both)
                measures[MeasureKey(TYPE_RATIO, ALL, region)] = per_tissue(above, below)[samples], both[0][1]
    return measures | by_part(means)


def stand_in_measures(
    density: np.ndarray, split: Mapping[str, np.ndarray], names: xr.Dataset, animals: np.ndarray | None
) -> StudyMeasures:
    """Return each measure that counts synapses as it would be with another `density`."""
    stand_ins = {"density": density}
    if "dendrite_um" in split:
        stand_ins["true_synapses"] = density * split["dendrite_um"][:, None]
    if "class_density" in split:
        stand_ins["class_density"] = np.broadcast_to(density[:, 0, :, None], split["class_density"].shape)
    measures = compared_measures({**split, **stand_ins}, names, animals)
    return {key: values for key, values in measures.items() if key.measure not in (*SIZES, *INTENSITIES)}


def split_variables(result: xr.Dataset) -> dict[str, np.ndarray]:
    """Return a result's arrays by type and region, by their names without the prefix `split_`."""
    return {
        str(name).removeprefix("split_"): values.values
        for name, values in result.data_vars.items()
        if str(name).startswith("split_")
    }
