"""The report that `info` writes for counts in spots and cells, from the result of `count_quality`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from brainscale.atlas_steps.count_quality import patches
from brainscale.atlas_steps.count_quality.analysis import EMPTY, FLAGS, SECTION_FOLD
from brainscale.atlas_steps.report.count_tables import (
    FEW_COUNTS,
    count_facts,
    patch_table,
    section_table,
    share,
    standing_out,
)
from brainscale.report.budget import page_within_budget
from brainscale.report.chapter import Chapter, Subject, counted_places, data_sentence
from brainscale.report.charts import Block, Dots, Lines, Plate, Series, table
from brainscale.report.viewer.block import viewer_blocks
from brainscale.report.viewer.layers import GroupLayer, Layer, ValueLayer, at_places
from brainscale.schema import place_noun

_BARS = 40
# Histograms end at this percentile, so that a few extreme places do not squeeze all others.
_LAST_PERCENTILE = 99
_FLAG_NAMES = {
    "empty": "No counts",
    "low_patch": "Patch with next to no counts",
    "smeared": "Smeared patch",
}
_SECTION_HEADINGS = {
    "section": "Section",
    "median_counts": "Median counts",
    "median_genes": "Median genes",
    "control_share": "Controls (%)",
    "mitochondrial_share": "Mitochondrial (%)",
    "median_size": "Median size",
    "empty": "Empty",
    f"under_{FEW_COUNTS}_counts": f"Under {FEW_COUNTS} counts",
    "in_patches": "In patches",
    "flag": "Stands out by",
}


def count_report(subject: Subject, notes: Sequence[str]) -> str:
    """The HTML page. `notes` are those of the atlas's import."""
    return page_within_budget(
        [lambda room: _chapter(replace(subject, room=room), notes)], f"Quality of {subject.name}"
    )


def _chapter(subject: Subject, notes: Sequence[str]) -> Chapter:
    quality = subject.result
    blocks: list[Block] = [
        *_tissue_blocks(subject),
        *_patches(quality),
        *_sections(quality),
        _distributions(quality),
    ]
    facts = [f"{name[0].upper()}{name[1:]}: {text}." for name, text in count_facts(quality).items()]
    return Chapter(
        subject,
        "Quality",
        counted_places(quality["present"].sum(), quality.sizes["slice"], quality.attrs),
        [*standing_out(quality), *facts],
        blocks,
        notes,
        sentences=_methods(quality),
    )


def _measures(quality: xr.Dataset) -> dict[str, np.ndarray]:
    """What is known of each place, as `(voxel, slice)` arrays by their titles."""
    measures = {"Counts": quality["counts"].values, "Genes detected": quality["genes_detected"].values}
    for name, title in (("mitochondrial", "Mitochondrial (%)"), ("control", "Controls (%)")):
        if f"{name}_counts" in quality:
            measures[title] = 100 * share(quality, name)
    if "cell_size" in quality:
        measures[quality.attrs["size_column"]] = quality["cell_size"].values
    return {title: values for title, values in measures.items() if np.isfinite(values).any()}


def _tissue_blocks(subject: Subject) -> list[Block]:
    """The viewer, with each measure and the flags. It opens on the flags if there are any."""
    quality = subject.result
    if quality.attrs["layout"] != "spots":
        return []
    layers: list[Layer] = [
        ValueLayer(title, at_places(values), family="Quality") for title, values in _measures(quality).items()
    ]
    if "local_variation" in quality:
        meaning = f"how much neighbouring {place_noun(quality.attrs)}s differ; 1 is usual in the section"
        variation = np.maximum(quality["local_variation"].values, 0)
        layers.append(ValueLayer("Local variation", at_places(variation), meaning, "Quality"))
    # An empty place shows as such within a patch too. One without a flag is in no group, and so is grey.
    flags = np.where(quality["counts"].values == 0, EMPTY, quality["flag"].values).astype(int)
    if flags[quality["present"].values].any():
        names = [_FLAG_NAMES[flag] for flag in FLAGS[1:]]
        layers.append(GroupLayer("Flags", names, at_places(flags - 1), family="Quality"))
    return viewer_blocks(subject, layers, opening="Flags")


def _patches(quality: xr.Dataset) -> list[Block]:
    found = patch_table(quality).drop(columns="patch")
    if found.empty:
        return []
    found["flag"] = found["flag"].map(_FLAG_NAMES)
    headings = ["Section", "Kind", "x", "y", "Median counts", f"{place_noun(quality.attrs).capitalize()}s"]
    caption = (
        "Next to no counts may mean debris, a bubble or tissue that lifted, but also a ventricle or a fibre "
        "tract. A smear is where tissue was damaged and its RNA mixed. Look at the image of the tissue there."
    )
    forms = dict.fromkeys(headings[2:5], "number")
    return [table("Patches that stand out", caption, found.set_axis(headings, axis=1), forms)]


def _sections(quality: xr.Dataset) -> list[Block]:
    """The table of sections and, if there are several, a chart of their counts and genes."""
    sections = section_table(quality)
    shares = [name for name in sections if name.endswith("_share")]
    sections[shares] *= 100
    medians = ["median_counts", "median_genes"]
    sections[medians] = sections[medians].fillna(0).round().astype(int)
    noun = place_noun(quality.attrs)
    shown = sections.rename(columns=_SECTION_HEADINGS | {"places": f"{noun.capitalize()}s"})
    forms = {name: "number" for name, column in shown.items() if column.dtype.kind == "f"}
    blocks: list[Block] = [table("By section", "", shown, forms)]
    if len(sections) > 1:
        charts = []
        for title, name in (("Counts", "counts"), ("Genes detected", "genes_detected")):
            low, middle, high = np.nanpercentile(quality[name].values, [25, 50, 75], axis=0)
            series = Series("", middle, low=low, high=high)
            charts.append(Dots(title, sections["section"].tolist(), [series], (0, 1.05 * high.max() or 1)))
        blocks.append(
            Plate("Sections compared", f"The median {noun} of each section, with the quartiles.", charts)
        )
    return blocks


def _distributions(quality: xr.Dataset) -> Plate:
    noun, charts = place_noun(quality.attrs), []
    for title, values in _measures(quality).items():
        values = values[np.isfinite(values)]
        top = float(np.percentile(values, _LAST_PERCENTILE) or values.max() or 1)
        # Whole numbers get bars of a whole width, which would otherwise hold one value or two by turns.
        width = np.ceil(top / _BARS) if (values % 1 == 0).all() else top / _BARS
        heights, edges = np.histogram(values, np.arange(0, top + 1.5 * width, width))
        steps = Series("", np.repeat(100 * heights / len(values), 2), x=np.repeat(edges, 2)[1:-1])
        charts.append(Lines("", title, f"{noun.capitalize()}s (%)", [steps], markers=False))
    return Plate("Distributions", f"Over all sections, up to the {_LAST_PERCENTILE}th percentile.", charts)


def _methods(quality: xr.Dataset) -> list[str]:
    noun, sentences = place_noun(quality.attrs), [data_sentence(quality.attrs)]
    if quality.sizes["slice"] > 1:
        sentences.append(
            f"A section was flagged if its median counts, or its share of control or mitochondrial counts, "
            f"was over {SECTION_FOLD} times worse than the median of the other sections."
        )
    if quality.attrs["layout"] == "spots":
        sentences.append(
            f"A patch had next to no counts if at least {patches.SMALLEST_PATCH} adjoining {noun}s, and most "
            f"of the {patches.NEAR} nearest to each, had under {patches.LOW_SHARE:.0%} of their section's "
            "median."
        )
    if "local_variation" in quality:
        sentences.append(
            f"It was called smeared if neighbouring {noun}s differed in the {patches.SMEAR_GENES} most "
            f"abundant genes, beyond counting noise, by under {patches.SMEAR_SHARE:.0%} of what was usual in "
            "the section."
        )
    return sentences
