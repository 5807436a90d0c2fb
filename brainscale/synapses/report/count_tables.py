"""The `Kind` of a study's counts: its CSV tables, its files of points and its summary in the terminal.

It is apart from `synapses/kinds.py` so that counting does not wait for scikit-learn to be imported.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from upath import UPath

from brainscale.cluster import cut
from brainscale.report.chapter import counted
from brainscale.results.kinds import Kind
from brainscale.results.writing import LongTable, Saving
from brainscale.synapses import variables
from brainscale.synapses.counting.analysis import KIND
from brainscale.synapses.counting.measures import (
    INTENSITIES,
    SIZES,
    TYPE_RATIO,
    class_names,
    compared_measures,
    sheet_of,
    split_variables,
)
from brainscale.synapses.counting.upgrade import counts_chance_pairs, upgrade_counts
from brainscale.synapses.detection.densities import per_tissue
from brainscale.synapses.detection.threshold_tables import thresholds_table
from brainscale.synapses.images import ZYX, is_flat
from brainscale.synapses.readers.file_names import point_names
from brainscale.synapses.report import count_wording as wording
from brainscale.synapses.report.count_chapter import counts_chapter
from brainscale.synapses.report.galleries import ASSETS
from brainscale.synapses.report.points import write_points

# The most images that the terminal lists.
_MOST_PRINTED = 12
# The most comparisons that it puts into words. Its table has them all.
_MOST_WORDED = 3
# One task writes the files of points of this many images.
_IMAGES_PER_TASK = 100
# The dimensions of the large variables, which only synapses.csv and the report need.
_LONG = {"synapse", "picture", "sample"}


def unit_of(result: xr.Dataset) -> str:
    """Return the unit of sizes and tissue, as it is written in the names of columns."""
    return "um2" if is_flat(result) else "um3"


def punctum_columns(result: xr.Dataset) -> dict[str, np.ndarray]:
    """Return columns of whether each punctum counts toward the density, and of its sizes and intensities."""
    columns = {"inner": result["is_inner"].values.astype(int)}
    sizes, intensities = result["size"].values, result["intensity"].values
    # A part of a study's synapses is rounded as the whole would be.
    tops = result.attrs.get("greatest_intensities") or np.fmax.reduce(intensities, initial=0)
    for index, name in enumerate(result["channel"].values):
        columns[f"size_{unit_of(result)}_{name}"] = sizes[:, index].astype(float).round(5)
        columns[f"intensity_{name}"] = _rounded(intensities[:, index], tops[index])
    return columns


def images_table(result: xr.Dataset) -> pd.DataFrame:
    """Return images.csv: for each image, type and region, the sheet's columns, counts and exposure.

    A column of the sheet that shares a name with a measured one gets the prefix `sheet_`.
    """
    unit, split = unit_of(result), split_variables(result)
    image, kind, region = np.indices(split["synapses"].shape).reshape(3, -1)
    columns = {"type": result["type"].values[kind], "region": result["region"].values[region]}
    for name in ("pre", "post", "synapses", "chance", "true_synapses", "false_share"):
        columns[name] = split[name].ravel()
    columns[f"per_{unit}"] = split["density"].ravel()
    columns[f"pairs_per_{unit}"] = split["pair_density"].ravel()
    if counts_chance_pairs(result):
        columns[f"above_chance_per_{unit}"] = result["density_above_chance"].values
    if "dendrite_um" in split:
        columns["dendrite_um"] = split["dendrite_um"][image, region]
        columns["per_um_dendrite"] = per_tissue(columns["true_synapses"], columns["dendrite_um"])
    measures = compared_measures(split, result, None)
    if ratios := [values for key, (values, _) in measures.items() if key.measure == TYPE_RATIO]:
        columns[TYPE_RATIO] = np.array(ratios)[region, image]
    for index, name in enumerate(class_names(result)):
        columns[f"count_{name}"] = split["class_count"][image, region, index]
        columns[f"{name}_per_{unit}"] = split["class_density"][image, region, index]
    tissue = "area_um2" if is_flat(result) else "volume_um3"
    columns[tissue], columns[f"inner_{unit}"] = (split[n][image, region] for n in ("tissue", "inner_tissue"))
    for size, intensity in zip(SIZES, INTENSITIES, strict=True):
        columns[f"{size}_{unit}"], columns[intensity] = split[size].ravel(), split[intensity].ravel()
    for variable in ("background", "saturated", "brightness", "punctum_width", "bleed_through", "noise"):
        by_channel = zip(result["channel"].values, result[variable].values.T, strict=True)
        columns |= {f"{variable}_{name}": values[image] for name, values in by_channel}
    for name in result.attrs["pre"]:
        columns[f"moved_nm_{name}"] = np.linalg.norm(result["moved"].sel(channel=name).values, axis=1)[image]
        columns[f"offset_nm_{name}"] = result["offset"].sel(channel=name).values[image]
    measured = pd.DataFrame({name: _rounded(v) if v.dtype.kind == "f" else v for name, v in columns.items()})
    sheet = sheet_of(result).iloc[image].reset_index(drop=True)
    return sheet.rename(columns={name: f"sheet_{name}" for name in sheet if name in measured}).join(measured)


def synapses_table(result: xr.Dataset) -> pd.DataFrame:
    """Return synapses.csv: each pair's image, position, measurements, type, region and probability."""
    of_synapses = [str(name) for name in result if "synapse" in result[name].dims]
    result = variables.loaded(result, [*of_synapses, "image", "type"])
    table = pd.DataFrame({"file": pd.Categorical.from_codes(result["source"].values, result["image"].values)})
    table[list(ZYX)] = result["position"].values
    if "label" in result:
        table["label"], table["confidence"] = (
            result["label"].values,
            result["confidence"].values.astype(float).round(4),
        )
    # A pair can lie in several of Fiji's ROIs. There are few such combinations, and each is named once.
    # Counting refuses more than `MOST_LABELS` regions, so a combination fits in 64 bits.
    inside = result["synapse_regions"].values
    codes, combinations = pd.factorize(inside @ (np.uint64(1) << np.arange(inside.shape[1], dtype=np.uint64)))
    regions = result["region"].values
    names = ["; ".join(name for n, name in enumerate(regions) if int(bits) >> n & 1) for bits in combinations]
    return table.assign(
        found_in=pd.Categorical(result["found_in"].values),
        **punctum_columns(result),
        type=pd.Categorical.from_codes(result["synapse_type"].values, result["type"].values),
        region=pd.Categorical(names)[codes],
        probability=result["probability"].values.astype(float).round(3),
    )


def _rounded(values: np.ndarray, top: float | None = None) -> np.ndarray:
    """Round to five significant digits of the largest value, or of `top`, whatever the images' scale."""
    if top is None or not np.isfinite(top):
        top = np.fmax.reduce(np.abs(values), initial=0, where=np.isfinite(values))
    return values.astype(float).round(max(0, 5 - int(np.ceil(np.log10(top)))) if top > 0 else 0)


def _tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    small = [str(name) for name, each in result.variables.items() if _LONG.isdisjoint(each.dims)]
    result = variables.loaded(result, small)
    comparison = wording.comparison_table(result)
    return {"images": images_table(result), "thresholds": thresholds_table(result), "comparison": comparison}


def _write_point_files(saving: Saving) -> None:
    """Have tasks write each image's synapses to `points/`, for napari and Fiji."""
    names = point_names(saving.result["image"].values)
    firsts = np.searchsorted(saving.result["source"].values, range(len(names) + 1))
    for run in cut(len(names), _IMAGES_PER_TASK):
        saving.in_task(
            partial(_write_points, saving.folder / "points", names[run], firsts[run.start : run.stop + 1])
        )


def _write_points(folder: UPath, names: Sequence[str], firsts: np.ndarray, result: xr.Dataset) -> None:
    """Write the files of some images. `firsts` has each one's first synapse, and then the end of the last."""
    part, cuts = result.isel(synapse=slice(firsts[0], firsts[-1])), firsts[1:-1] - firsts[0]
    part = variables.loaded(part, ["position", "label", "synapse_type", "type"])
    labels: list[np.ndarray | None] = [None] * len(names)
    if "label" in part:
        labels = list(np.split(part["label"].values, cuts))
    elif part.sizes["type"] > 1:
        labels = list(np.split(part["type"].values[part["synapse_type"].values], cuts))
    for name, at, image_labels in zip(names, np.split(part["position"].values, cuts), labels, strict=True):
        write_points(folder, name, at, image_labels, result.attrs)


def _summary(result: xr.Dataset) -> tuple[str, pd.DataFrame]:
    """Return the terminal's headline and table: the comparison if there is one, or else the images."""
    used = thresholds_table(result)
    thresholds = ", ".join(f"{row.channel} {row.threshold:g}" for row in used.itertuples())
    sentences = [
        *wording.doubts(result),
        f"Counted {wording.total_text(result)} in {counted(result.sizes['image'], 'image')}, with the "
        f"thresholds {thresholds} and a reach of {result.attrs['options']['reach_nm']:g} nm.",
    ]
    parts = [name for name in ("type", "region") if result.sizes[name] > 1]
    if result.sizes["comparison"]:
        rows = wording.leading_rows(result, _MOST_WORDED)
        sentences += [wording.comparison_sentence(result, row) for _, row in rows.iterrows()]
        table = wording.comparison_table(result).round(dict.fromkeys(("fold", "low", "high"), 3))
        table["p"] = [f"{p:.2g}" if np.isfinite(p) else "-" for p in table["p"]]
        table["verdict"] = table["verdict"].map(wording.VERDICTS)
        table = table[["measure", *parts, "condition", "reference", "fold", "low", "high", "p", "verdict"]]
    else:
        counts = ["pre", "post", "synapses", "true_synapses", "false_share", f"per_{unit_of(result)}"]
        table = images_table(result).round({"true_synapses": 1, "false_share": 2})
        counts += [name for name in ("per_um_dendrite", TYPE_RATIO) if name in table]
        if wording.far_matches(result).any():
            counts += [f"offset_nm_{name}" for name in result.attrs["pre"]]
        if len(table) > _MOST_PRINTED:
            sentences.append(f"The first {_MOST_PRINTED} rows are below.")
        table = table[["file", *parts, *counts]].head(_MOST_PRINTED)
    return " ".join(filter(None, sentences)), table


def _notes(result: xr.Dataset) -> list[str]:
    notes = list(result.attrs.get("notes", ()))
    if counts_chance_pairs(result):
        notes.insert(
            0,
            "An earlier release made these counts. Their density includes the pairs that chance made, and no "
            "difference was checked for exposure. Count the images again to get true synapses and verdicts.",
        )
    return notes


COUNTS = Kind(
    KIND,
    variables.COUNTS,
    counts_chapter,
    stem="counts",
    summary=_summary,
    tables=_tables,
    long_tables={"synapses": LongTable("synapse", synapses_table)},
    files=_write_point_files,
    notes=_notes,
    assets=ASSETS,
    items=("image",),
    upgrade=upgrade_counts,
)
