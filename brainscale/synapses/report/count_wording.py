"""The words for a comparison of synapse counts, which the terminal and the report share."""

import numpy as np
import pandas as pd
import xarray as xr

from brainscale.design.study_design import PER_UNIT
from brainscale.errors import listing
from brainscale.report.chapter import counted, joined
from brainscale.synapses.counting import verdicts
from brainscale.synapses.counting.exposure import are_too_noisy
from brainscale.synapses.counting.measures import INTENSITIES, PER_LENGTH, SIZES, TYPE_RATIO, sheet_of
from brainscale.synapses.counting.pairing import MOST_CHANCE
from brainscale.synapses.counting.synapse_types import ALL
from brainscale.synapses.counting.upgrade import counts_chance_pairs
from brainscale.synapses.detection.thresholds import PARTNER_SHARE
from brainscale.synapses.options.detection import COARSE_PIXEL_NM, MAX_SHIFT_NM, SHORTER_REACHES_NM
from brainscale.synapses.variables import prefixed_table

VERDICTS = {
    verdicts.FINDING: "a finding",
    verdicts.EXPOSURE: "exposure could explain it",
    verdicts.CROWDING: "crowding could explain it",
    verdicts.FOCUS: "focus could explain it",
    verdicts.BLEED_THROUGH: "bleed-through could explain it",
    verdicts.ALIGNMENT: "alignment could explain it",
    verdicts.UNEVEN_NOISE: "uneven noise could explain it",
    verdicts.PIXEL_SIZE: "pixel size could explain it",
    verdicts.CHANCE: "within chance",
    verdicts.NOISE: "too noisy to count",
    verdicts.UNTESTED: "not tested",
    verdicts.UNCHECKED: "not checked for exposure",
}
# How each rival to a true change would give the difference.
_RIVALS = {
    verdicts.CROWDING: "presynaptic signal covers more of the tissue where there are fewer synapses, and "
    "hides some true partners; or the images whose count is blank could undo the difference",
    verdicts.FOCUS: "the puncta are less sharp in one condition, and blur hides synapses and widens the rest",
    verdicts.BLEED_THROUGH: "in one condition, one channel copies more of the other's fine detail, as "
    "bleed-through does, which makes pairs of lone puncta",
    verdicts.ALIGNMENT: "the channels lie further apart in one condition, which puts partners out of reach",
    verdicts.UNEVEN_NOISE: "one condition is noisier, and noise lifts faint puncta over the threshold",
    verdicts.PIXEL_SIZE: "the conditions were imaged with pixels of different sizes",
}
# An image has hardly any pairs beyond chance if they are within so many standard deviations of those that
# chance makes: the first where its channels match somewhere, and the second where they do not.
_LEAST_DEVIATIONS = 2, 3
# In the second case they must also pass this share of its pairs. Mismatched real tissue gave up to 0.09.
_LEAST_TRUE_SHARE = 0.12
# A small image may be near chance for lack of puncta. So unless its whole condition is, it is named only if
# it falls short of that condition by this many standard deviations.
_OUTLYING_DEVIATIONS = 4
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
    if row["verdict"] == verdicts.FINDING and far_matches(result).any():
        return f"{sentence}. That is a finding only if the channels are in register ({_test_text(row)})."
    return f"{sentence}. {_verdict_sentence(row, max(result.attrs['voxel_nm'][1:]))}"


def _contrast(condition: str, reference: str) -> str:
    return f"each unit of {condition}" if reference == PER_UNIT else f"“{condition}” against “{reference}”"


def _fold_text(fold: float) -> str:
    return "∞" if np.isinf(fold) else f"{fold:.3g}"


def _test_text(row: pd.Series) -> str:
    return f"p = {row['p']:.2g}, with {UNITS[row['unit']]} as the units"


def _verdict_sentence(row: pd.Series, pixel_nm: float) -> str:
    test = _test_text(row)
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


def far_matches(result: xr.Dataset) -> np.ndarray:
    """Return (image, channel): whether a partner channel matches the puncta, but too far off to be moved."""
    return result["offset"].values >= MAX_SHIFT_NM


def have_own_shifts(result: xr.Dataset) -> np.ndarray:
    """Return whether each image was moved into register by a shift that not all the images share."""
    shared = {channel: nm for channel, *nm in result.attrs.get("aligned", ())}
    usual = [shared.get(channel, (0, 0, 0)) for channel in result["channel"].values]
    return (result["moved"].values != usual).any(axis=(1, 2))


def doubts(result: xr.Dataset) -> list[str]:
    """Return the sentences that go before any count: on images with none, or with one that is in doubt."""
    if len(channels := result["channel"].values[result["is_hidden"].values]):
        return [f"These images cannot be counted: noise hides too many puncta of {joined(channels)}."]
    if counts_chance_pairs(result):
        return []
    is_noisy = are_too_noisy(*(result[name].values for name in ("noise", "threshold", "noise_floor")))
    sentences = [
        _far_match_sentence(result),
        *(_unpaired_sentence(result, kind) for kind in result["type"].values),
        _noisy_sentence(result, is_noisy),
        _crowded_sentence(result, is_noisy),
    ]
    return list(filter(None, sentences))


def _images_text(result: xr.Dataset, flags: np.ndarray) -> str:
    """Name the images with any (image, channel) `flags`: as all, by their conditions, or one by one."""
    is_named = flags.sum(axis=1) > 0
    if is_named.all():
        return "these images" if len(is_named) > 1 else "this image"
    if "condition" in (sheet := sheet_of(result)) and is_named.sum() > 1:
        conditions = sheet["condition"][is_named].unique()
        if not sheet["condition"][~is_named].isin(conditions).any():
            return f"all the images of {joined(f'“{name}”' for name in conditions)}"
    return listing(result["image"].values[is_named])


def _far_match_sentence(result: xr.Dataset) -> str:
    if not (is_far := far_matches(result)).any():
        return ""
    offsets, channels = result["offset"].values[is_far], result["channel"].values[is_far.any(axis=0)]
    distance = " to ".join(dict.fromkeys(f"{nm / 1000:.1f}" for nm in (offsets.min(), offsets.max())))
    limit = 500 * np.ceil(offsets.max() / 500 + 0.5)
    without = "" if result.attrs["options"]["align"] else ", and leave out --no-align"
    return (
        f"In {_images_text(result, is_far)}, {joined(channels)} matches the postsynaptic puncta "
        f"only when it is moved by {distance} µm. It was not moved, so hardly any synapses are counted "
        f"there. If the channels are out of register, give --max-shift-nm {limit:.0f}{without}."
    )


def _are_near_chance(sums: pd.DataFrame) -> pd.Series:
    """From rows of `pairs`, `false` ones and `matches`, return whether hardly any pairs are true."""
    with_match, without = (deviations * np.sqrt(sums["false"]) for deviations in _LEAST_DEVIATIONS)
    least = np.where(sums["matches"], with_match, np.maximum(without, _LEAST_TRUE_SHARE * sums["pairs"]))
    return sums["pairs"] - sums["false"] <= least


def _unpaired_sentence(result: xr.Dataset, kind: str) -> str:
    """Name the images in which a type's puncta pair about as often as chance would have it."""
    of_type = result[["split_synapses", "split_false_share"]].sel(type=kind)
    by_region = of_type["split_synapses"].values
    pairs = by_region.sum(axis=1)
    false = np.where(by_region, by_region * of_type["split_false_share"].values, 0).sum(axis=1)
    partners = result["offset"].values[:, result["type_pre"].sel(type=kind).values]
    own = pd.DataFrame(
        {"pairs": pairs, "false": false, "matches": np.isfinite(partners).any(axis=1)}
    ).dropna()
    conditions = sheet_of(result).get("condition", pd.Series("", range(len(pairs))))
    pooled = own.groupby(conditions).transform("sum")
    pooled["matches"] = own["matches"].groupby(conditions).transform("mean") > 0.5
    expected_false = own["pairs"] * pooled["false"] / pooled["pairs"]
    stands_out = own["false"] - expected_false > _OUTLYING_DEVIATIONS * np.sqrt(own["pairs"])
    is_named = _are_near_chance(own) & (_are_near_chance(pooled) | stands_out)
    is_unpaired = is_named.reindex(range(len(pairs)), fill_value=False).to_numpy(bool, copy=True)
    is_unpaired &= ~far_matches(result).any(axis=1) & (result["tissue"].values > 0)
    if not is_unpaired.any():
        return ""
    pre, post = (side_name(result, kind, side) for side in ("pre", "post"))
    return (
        f"In {_images_text(result, is_unpaired[:, None])}, {pre} and {post} have hardly any pairs beyond "
        "chance, so the density cannot be told from zero. If there should be synapses, check that both "
        "stains worked, and that the channels show the same field, with neither shifted, flipped, turned "
        "or magnified."
    )


def _noisy_sentence(result: xr.Dataset, is_noisy: np.ndarray) -> str:
    if not is_noisy.any():
        return ""
    shares = (result["noise"] / result["threshold"]).values[is_noisy]
    tenths = (10 / PARTNER_SHARE * result["noise"] / result["bright_punctum"]).values[is_noisy]
    return (
        f"The true synapses in {_images_text(result, is_noisy)} cannot be counted, and are left "
        f"blank: the noise of {joined(result['channel'].values[is_noisy.any(axis=0)])} there reaches up to "
        f"{shares.max():.1f} times the study's threshold. Take all the images alike, or give --threshold "
        f"{np.ceil(tenths.max()):.0f} to count the brighter synapses alone."
    )


def _crowded_sentence(result: xr.Dataset, is_noisy: np.ndarray) -> str:
    """Name the images that are blank although no channel of theirs `is_noisy`."""
    is_crowded = np.isnan(result["split_true_synapses"].values)
    is_crowded[is_noisy.any(axis=1)] = False
    if not is_crowded.any():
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
