"""The words for a comparison of synapse counts, which the terminal and the report share."""

import numpy as np
import pandas as pd
import xarray as xr

from brainscale.design.study_design import PER_UNIT
from brainscale.errors import listing
from brainscale.report.chapter import counted, joined
from brainscale.synapses.counting import verdicts
from brainscale.synapses.counting.measures import INTENSITIES, PER_LENGTH, SIZES, TYPE_RATIO
from brainscale.synapses.counting.pairing import MOST_CHANCE
from brainscale.synapses.counting.synapse_types import ALL
from brainscale.synapses.counting.upgrade import counts_chance_pairs
from brainscale.synapses.options.detection import COARSE_PIXEL_NM, SHORTER_REACHES_NM
from brainscale.synapses.variables import prefixed_table

VERDICTS = {
    verdicts.FINDING: "a finding",
    verdicts.EXPOSURE: "exposure could explain it",
    verdicts.CROWDING: "crowding could explain it",
    verdicts.FOCUS: "focus could explain it",
    verdicts.BLEED_THROUGH: "bleed-through could explain it",
    verdicts.CHANCE: "within chance",
    verdicts.NOISE: "too noisy to count",
    verdicts.UNTESTED: "not tested",
    verdicts.UNCHECKED: "not checked for exposure",
}
# How each rival to a true change would give the difference.
_RIVALS = {
    verdicts.CROWDING: "presynaptic signal covers more of the tissue where there are fewer synapses, and "
    "hides some true partners; or the images that are too crowded to count could undo the difference",
    verdicts.FOCUS: "the puncta are less sharp in one condition, and blur hides synapses and widens the rest",
    verdicts.BLEED_THROUGH: "in one condition, one channel copies more of the other's fine detail, as "
    "bleed-through does, which makes pairs of lone puncta",
}
# The plural of each unit of replication.
UNITS = {"specimen": "animals", "batch": "batches", "image": "images"}


def comparison_table(result: xr.Dataset) -> pd.DataFrame:
    """Return comparison.csv."""
    return prefixed_table(result, "comparison_")[list(verdicts.COLUMNS)]


def side_name(result: xr.Dataset, kind: str, side: str) -> str:
    """Name the channels on the "pre" or "post" side of a type."""
    return " or ".join(result["channel"].values[result[f"type_{side}"].sel(type=kind).values])


def measure_name(result: xr.Dataset, measure: str, kind: str, region: str) -> str:
    """Name a row of the comparison as a noun, such as `density of inhibitory synapses in CA1`."""
    synapses = "pairs" if counts_chance_pairs(result) else "true synapses"
    of_type = synapses if kind == ALL or result.sizes["type"] == 1 else f"{kind} synapses"
    if measure in (*SIZES, *INTENSITIES):
        side = "pre" if measure.startswith("pre_") else "post"
        name = f"{measure.removeprefix('pre_')} in {side_name(result, kind, side)}"
        if result.sizes["type"] > 1:
            name += f" of {of_type}"
    else:
        name = {
            "density": f"density of {of_type}",
            "density_above_chance": "density above chance",
            PER_LENGTH: f"number of {of_type} per length of dendrite",
            TYPE_RATIO: "ratio of excitatory to inhibitory synapses",
        }.get(measure, f"density of the class {measure.removeprefix('density_')}")
    return name if region == ALL else f"{name} in {region_name(region)}"


def region_name(region: str) -> str:
    """A mask's label is a bare number or colour, which needs a word before it."""
    return f"region {region}" if region.isdecimal() or region.startswith("#") else region


def leading_rows(result: xr.Dataset, most: int) -> pd.DataFrame:
    """Return at `most` so many rows to put into words: the findings, then the other rows on numbers."""
    table = comparison_table(result)
    is_count = ~table["measure"].isin((*SIZES, *INTENSITIES, "density_above_chance"))
    rows = table[is_count | table["is_finding"]]
    return rows.sort_values("is_finding", ascending=False, kind="stable").head(most)


def comparison_sentence(result: xr.Dataset, row: pd.Series) -> str:
    """Put one row of the comparison into words, with its verdict."""
    name = measure_name(result, row["measure"], row["type"], row["region"])
    fold = _fold_text(row["fold"])
    if np.isfinite(row["p"]) and not np.isnan(row["low"]):
        fold_and_interval = (
            f"{fold} times (95% interval {_fold_text(row['low'])} to {_fold_text(row['high'])})"
        )
    else:
        fold_and_interval = f"{fold} times"
    factors = [part.split(" × ") for part in (row["condition"], row["reference"])]
    is_interaction = f"The interaction {row['condition']}" in result.attrs.get("comparison_titles", ())
    if np.isnan(row["fold"]):
        sentence = f"The {name} gives no ratio for “{row['condition']}”"
    elif row["reference"] == PER_UNIT:
        sentence = f"With each unit of {row['condition']}, the {name} changes {fold_and_interval}"
    elif is_interaction and all(len(names) == 2 for names in factors):
        first, second = (_contrast(*names) for names in zip(*factors, strict=True))
        sentence = (
            f"Interaction: in the {name}, the ratio for {first} changes {fold_and_interval} with {second}"
        )
    else:
        sentence = f"In “{row['condition']}”, the {name} is {fold_and_interval} that in “{row['reference']}”"
    return f"{sentence}. {_verdict_sentence(row, max(result.attrs['voxel_nm'][1:]))}"


def _contrast(condition: str, reference: str) -> str:
    return f"each unit of {condition}" if reference == PER_UNIT else f"“{condition}” against “{reference}”"


def _fold_text(fold: float) -> str:
    return "∞" if np.isinf(fold) else f"{fold:.3g}"


def _verdict_sentence(row: pd.Series, pixel_nm: float) -> str:
    test = f"p = {row['p']:.2g}, with {UNITS[row['unit']]} as the units"
    if row["verdict"] == verdicts.FINDING:
        return f"That is a finding: neither chance nor exposure nor the optics explains it ({test})."
    if row["verdict"] == verdicts.EXPOSURE:
        own = f"with each image's own thresholds the ratio is {_fold_text(row['own_fold'])}"
        reason = f"{own}, which is within chance"
        if row["own_p"] < verdicts.ALPHA and row["adjusted_p"] == 1:
            reason = "the images' brightness or saturation differs too"
        return f"That is no finding, since exposure could explain it: {reason}."
    if row["verdict"] == verdicts.CROWDING and row["measure"] in SIZES:
        return "That is no finding, since crowding could explain it: more pairs are false in one condition."
    if row["verdict"] in _RIVALS:
        sentence = f"That is no finding, since {VERDICTS[row['verdict']]}: {_RIVALS[row['verdict']]}."
        if row["verdict"] == verdicts.BLEED_THROUGH and pixel_nm >= COARSE_PIXEL_NM:
            sentence += (
                f" In pixels of {pixel_nm:.0f} nm, true partners share detail too, so the change may be "
                "real. Finer pixels would tell."
            )
        return sentence
    if row["verdict"] == verdicts.CHANCE:
        allowing = ", once the number of comparisons is allowed for" if row["p"] < verdicts.ALPHA else ""
        return f"That is within chance{allowing} ({test})."
    if row["verdict"] == verdicts.NOISE:
        return "That is no finding, since noise hides too many puncta."
    if row["verdict"] == verdicts.UNCHECKED and np.isfinite(row["p"]):
        return f"That was not checked for exposure ({test})."
    return "That was not tested."


def total_text(result: xr.Dataset) -> str:
    """Say how many synapses there are in all, such as `about 120 true synapses from 300 pairs`."""
    pairs, true = result["synapses"].sum().item(), result["true_synapses"].sum().item()
    if counts_chance_pairs(result) or result["true_synapses"].isnull().any():
        return counted(pairs, "pair")
    if round(true) == pairs:
        return counted(pairs, "synapse")
    return f"about {counted(max(round(true), 0), 'true synapse')} from {counted(pairs, 'pair')}"


def uncountable_sentence(result: xr.Dataset) -> str:
    """Say that some channel is too noisy to count, or that some images are too crowded; or return ""."""
    if len(channels := result["channel"].values[result["is_hidden"].values]):
        return f"These images cannot be counted: noise hides too many puncta of {joined(channels)}."
    is_crowded = np.isnan(result["split_true_synapses"].values)
    if counts_chance_pairs(result) or not is_crowded.any():
        return ""
    images = result["image"].values[is_crowded.any(axis=(1, 2))]
    which = listing(images) if result.sizes["image"] > 1 else "this image"
    part = "" if is_crowded[is_crowded.any(axis=(1, 2))].all() else " of some types or regions"
    remedy = (
        "a shorter --reach-nm, or " if result.attrs["options"]["reach_nm"] > SHORTER_REACHES_NM[-1] else ""
    )
    return (
        f"The true synapses{part} in {which} cannot be counted, and are left blank: over {MOST_CHANCE:.0%} "
        f"of the places there have presynaptic signal within reach, or most puncta merge with a neighbour. "
        f"Give {remedy}a higher --threshold. Thinner sections or sharper optics also help."
    )
