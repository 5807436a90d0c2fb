"""The result of `count_quality` as the tables that `info` writes, and as the lines that it prints."""

import numpy as np
import pandas as pd
import xarray as xr

from brainscale.atlas import Ontology, Tissue
from brainscale.atlas_steps.count_quality.analysis import FLAGS, LOW_PATCH, SMEARED, section_figures
from brainscale.errors import listing
from brainscale.report.chapter import counted
from brainscale.schema import place_noun

# Places with fewer counts are counted. It is the usual least in analyses of imaged cells.
FEW_COUNTS = 10
_PATCH_WORDS = {FLAGS[LOW_PATCH]: "with next to no counts", FLAGS[SMEARED]: "whose RNA seems smeared"}
_PATCHES_NAMED = 3


def section_names(quality: xr.Dataset) -> np.ndarray:
    """Each section's name, or else its number."""
    return quality.get("slice_name", quality["slice"]).values.astype(str).astype(object)


def share(quality: xr.Dataset, name: str) -> np.ndarray:
    """`(voxel, slice)`: the share of "control" or "mitochondrial" counts; NaN at a place with no counts."""
    total = quality["control_total" if name == "control" else "counts"].values
    return quality[f"{name}_counts"].values / np.where(total > 0, total, np.nan)


def section_table(quality: xr.Dataset) -> pd.DataFrame:
    """A row for each section, with its figures and how it stands out."""
    counts = quality["counts"].values
    sizes = {"section": section_names(quality), "places": quality["present"].values.sum(axis=0)}
    return pd.concat([pd.DataFrame(sizes), section_figures(quality)], axis=1).assign(
        empty=(counts == 0).sum(axis=0),
        **{f"under_{FEW_COUNTS}_counts": (counts < FEW_COUNTS).sum(axis=0)},
        in_patches=(quality["patch"].values > 0).sum(axis=0),
        flag=quality["section_flag"].values,
    )


def patch_table(quality: xr.Dataset) -> pd.DataFrame:
    """A row for each patch that stands out, the largest first. x and y are its median position."""
    places = Tissue(quality, quality["patch"].values > 0)
    members = pd.DataFrame(
        {
            "section": section_names(quality)[places.slice],
            "flag": np.array(FLAGS, object)[places.pick(quality["flag"].values)],
            "patch": places.pick(quality["patch"].values),
            "x": places.position[:, 2],
            "y": places.position[:, 1],
            "median_counts": places.pick(quality["counts"].values),
        }
    ).groupby(["section", "flag", "patch"])
    table = members.median().assign(places=members.size()).reset_index()
    return table.sort_values("places", ascending=False, kind="stable", ignore_index=True)


def place_table(quality: xr.Dataset) -> pd.DataFrame:
    """A row for each place. With its name and label, it serves as `--labels` for another import."""
    places, ontology = Tissue(quality, quality["present"].values), Ontology.of(quality)
    regions = pd.Index(ontology.ids).get_indexer(places.pick(quality["region_id"].values))
    columns = {
        "place": places.pick(quality["place_name"].values) if "place_name" in quality else places.voxel,
        "section": pd.Categorical.from_codes(places.slice, section_names(quality)),
        "label": np.array([*ontology.acronyms, ""], object)[regions],
        "flag": pd.Categorical.from_codes(places.pick(quality["flag"].values), list(FLAGS)),
        "counts": places.pick(quality["counts"].values),
        "genes": places.pick(quality["genes_detected"].values),
    }
    for name in ("control", "mitochondrial"):
        if f"{name}_counts" in quality:
            columns[f"{name}_share"] = places.pick(share(quality, name))
    return pd.DataFrame(columns)


def count_facts(quality: xr.Dataset) -> dict[str, str]:
    """The figures of the whole atlas as text, by their titles."""
    noun, counts = place_noun(quality.attrs), quality["counts"].values
    facts = {
        f"counts per {noun}": _spread(counts),
        f"genes per {noun}": f"{_spread(quality['genes_detected'].values)}, of {quality.attrs['genes']:,}",
    }
    if quality.sizes["slice"] > 1:
        medians = quality["counts"].median("voxel")
        facts["by section"] = f"median counts from {float(medians.min()):,.0f} to {float(medians.max()):,.0f}"
    empty, few = (counts == 0).sum(), ((counts > 0) & (counts < FEW_COUNTS)).sum()
    facts["empty"] = f"{counted(empty, noun)} with no counts" if empty else "none"
    if few:
        facts[f"1 to {FEW_COUNTS - 1} counts"] = counted(few, noun)
    facts["controls"] = "not known"
    if "control_counts" in quality:
        facts["controls"] = f"{_overall(quality, 'control_counts', 'control_total'):.2%} of all counts"
    facts["mitochondrial"] = "not known, since no gene has the prefix MT"
    if "mitochondrial_counts" in quality:
        genes = counted(quality.attrs["mitochondrial_genes"], "gene")
        facts["mitochondrial"] = (
            f"{_overall(quality, 'mitochondrial_counts', 'counts'):.1%} of counts, in {genes}"
        )
    if "cell_size" in quality:
        facts[f"size ({quality.attrs['size_column']})"] = _spread(quality["cell_size"].values)
    return facts


def standing_out(quality: xr.Dataset) -> list[str]:
    """A sentence for each kind of section or patch that stands out, or one that says that none does."""
    sections, patches, noun = section_table(quality), patch_table(quality), place_noun(quality.attrs)
    sentences = [
        f"Against the other sections, {flag.replace('mitochondrial', 'mitochondrial counts')} in "
        f"{counted(len(names), 'section')}: {listing(names, 5)}."
        for flag, names in sections[sections["flag"] != ""].groupby("flag")["section"]
    ]
    unit = " mm" if quality.attrs["position_unit"] == "mm" else ""
    for flag, found in patches.groupby("flag"):
        places = []
        for patch in found.head(_PATCHES_NAMED).itertuples():
            section = f" in section {patch.section}" if len(sections) > 1 else ""
            middle = f"x = {_number(patch.x)}, y = {_number(patch.y)}{unit}"
            places.append(f"{counted(patch.places, noun)} around {middle}{section}")
        more = f"; and {len(found) - len(places):,} more" if len(found) > len(places) else ""
        sentences.append(
            f"{counted(len(found), 'patch', 'patches')} {_PATCH_WORDS[flag]}: {'; '.join(places)}{more}."
        )
    judged = ["section"] if len(sections) > 1 else []
    if quality.attrs["layout"] == "spots":
        judged.append("patch")
    if sentences or not judged:
        return sentences
    return [f"No {' or '.join(judged)} stands out."]


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _spread(values: np.ndarray) -> str:
    if np.isnan(values).all():
        return "not known"
    low, middle, high = map(_number, np.nanpercentile(values, [5, 50, 95], method="nearest"))
    return f"median {middle}; 5th to 95th percentile {low} to {high}"


def _overall(quality: xr.Dataset, part: str, whole: str) -> float:
    sums = [np.nansum(quality[name].values, dtype=np.float64) for name in (part, whole)]
    return float(sums[0] / sums[1]) if sums[1] else 0.0
