"""What both chapters of `compare` share: each side in words, and a match with its two pictures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from brainscale.association.compare.sides import SIDES
from brainscale.report.chapter import counted
from brainscale.report.charts import View
from brainscale.report.pictures import Pictures, describe_sheet
from brainscale.report.planes import Sheet, whole_sheet
from brainscale.schema import place_noun

# The most labels of one side that get a picture, which bounds the size of the page.
MOST_PICTURES = 150
_SHEET_SIDE = 200


def side_names(result: xr.Dataset) -> list[str]:
    """What the two sides are called. Results of 0.2.1 did not keep their names."""
    return [side["name"] for side in result.attrs.get("sides", ())] or list(SIDES)


def item_names(result: xr.Dataset) -> list[str]:
    """What a link calls each network or label. Both sides may have one of the same name."""
    sides = side_names(result)
    return [
        f"{sides[side]}: {name}"
        for side, name in zip(result["side"].values, result["name"].values, strict=True)
    ]


def side_sentences(result: xr.Dataset) -> list[str]:
    """A sentence on each side's data. Nothing records a species, but the spelling of genes shows its kind."""
    sentences = []
    for number, side in enumerate(result.attrs.get("sides", ())):
        items = counted((result["side"].values == number).sum(), side.get("noun", "network"))
        species = "a human's" if side["in_capitals"] else "a mouse's or rat's"
        spelling = "" if result.attrs.get("simulated") else f" Its genes are spelled like {species}."
        sentences.append(f"{side['name']}: {items} in {counted(side['places'], place_noun(side))}.{spelling}")
    return sentences


def match_view(result: xr.Dataset, entries: Sequence[dict[str, Any]], caption: str) -> View:
    """The explorer. Each of the `entries` is for one item, and is described in page.js."""
    sides = []
    for number, name in enumerate(side_names(result)):
        sides.append({"name": name} | _pictures(result, number))
    return View("Side by side", caption, "matches", {"sides": sides, "entries": list(entries)})


def _pictures(result: xr.Dataset, side: int) -> dict[str, Any]:
    """A side's sheet, and the items that have a picture on it; nothing if it has no places to draw."""
    if "place_side" not in result or not (is_here := result["place_side"].values == side).any():
        return {}
    sheet = _sheet(result, side, is_here)
    if "place_item" in result:
        labels = result["place_item"].values[is_here]
        items = np.unique(labels)
        items = items[np.argsort(-result["partner_r"].values[items], kind="stable")][:MOST_PICTURES]
        maps = (labels == items[:, None]).astype(np.float32)
    else:
        rows = np.flatnonzero(result["side"].values[result["picture_item"].values] == side)
        items, maps = result["picture_item"].values[rows], result["picture"].values[rows][:, is_here]
    pictures = Pictures.of(sheet.project(maps))
    return {
        "sheet": describe_sheet(sheet),
        "items": items.tolist(),
        "areMasks": "place_item" in result,
        "picture": pictures.shades,
        "picture_limits": pictures.limits,
    }


def _sheet(result: xr.Dataset, side: int, is_here: np.ndarray) -> Sheet:
    """The sheet of a side's drawn places, from just enough of its anatomy."""
    voxels, voxel = np.unique(result["place_voxel"].values[is_here], return_inverse=True)
    slices, section = np.unique(result["place_slice"].values[is_here], return_inverse=True)
    position = np.full((len(voxels), len(slices), 3), np.nan, np.float32)
    position[voxel, section, 1:] = result["place_position"].values[is_here]
    names = result.attrs["sides"][side]["sections"]
    anatomy = xr.Dataset(
        {
            "slice_name": ("slice", [names.get(str(number), str(number)) for number in slices]),
            "position": (("voxel", "slice", "axis"), position),
            "region_id": (("voxel", "slice"), np.zeros(position.shape[:2], np.int8)),
        },
        {"voxel": voxels, "slice": slices},
        result.attrs["sides"][side],
    )
    return whole_sheet(anatomy, voxel, section, _SHEET_SIDE)
