"""The data for a chapter's interactive images, which the scripts in `assets/` draw.

A synaptogram shows one cube as a mosaic, with a row for each channel and a column for each section.
"""

import base64
import hashlib
import io
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
import xarray as xr
from PIL import Image

from brainscale.cluster import compute, cut
from brainscale.report.chapter import Subject, counted, joined
from brainscale.report.charts import Block, View, round_length
from brainscale.report.payload import Packed
from brainscale.synapses.images import is_flat
from brainscale.synapses.variables import loaded, prefixed_table

ASSETS = tuple(
    f"brainscale.synapses.report/assets/{name}"
    for name in ("synaptograms.js", "tissue.js", "conditions.js", "labelling.js", "style.css")
)

# A synaptogram is cropped to this many sections, and about this many pixels across, around its centre.
_MOST_SECTIONS = 7
_MOST_PIXELS_ACROSS = 48
# The classes that the gallery offers where there is no model.
_PLAIN_CLASSES = ("synapse", "non-synapse")
# One task packs pictures of about this many pixels.
_PIXELS_PER_TASK = 2**23
CUBE = "A cube is a small block of the images around one candidate."


def review_sentence(result: xr.Dataset, noun: str) -> list[str]:
    """Say how many cubes `synaptograms` shows for review, if any."""
    count = result.sizes.get("review", 0)
    return [f"Worth a second look, and pictured below: {counted(count, noun)}."] if count else []


def synaptograms(result: xr.Dataset, title: str) -> list[Block]:
    """Show the cubes that a result lists for review."""
    if not result.sizes.get("review"):
        return []
    centre = result.attrs["centre"]
    reaches = (_MOST_SECTIONS // 2, _MOST_PIXELS_ACROSS // 2, _MOST_PIXELS_ACROSS // 2)
    crop = [slice(max(0, at - reach), at + reach + 1) for at, reach in zip(centre, reaches, strict=True)]
    white = result["display_max"].values
    data = _mosaics(result, result["review_cubes"].values[:, :, *crop], np.zeros_like(white), white) | {
        "cubes": prefixed_table(result, "review_").to_dict("records"),
        "centre": [at - part.start for at, part in zip(centre, crop, strict=True)],
    }
    return [View(title, _how_to_read(result, data), "synaptograms", data)]


def gallery(result: xr.Dataset, files: Sequence[str] = ()) -> list[Block]:
    """Show the random sample of candidates, to label. `files` are the names of a study's images."""
    if not result.sizes.get("sample"):
        return []
    cubes, classes = result["sample_cubes"].values, list(_PLAIN_CLASSES)
    if "model" in result.attrs:
        classes = list(
            dict.fromkeys([*result["class"].values, result.attrs["non_synapse"] or _PLAIN_CLASSES[1]])
        )
    data = _mosaics(result, cubes, result["black"].values, result["white"].values) | {
        "centre": [size // 2 for size in cubes.shape[2:]],
        "positions": result["sample_position"].values,
        "files": [files[image] for image in result["sample_image"].values] if len(files) else None,
        "foundIn": result["sample_found_in"].values,
        "verdicts": result["sample_verdict"].values,
        "layers": result["picture_layer"].values,
        "classes": classes,
        # The browser keeps the labels under this name, which no other sample of candidates has.
        "sample": hashlib.sha256(cubes.tobytes() + result["sample_position"].values.tobytes()).hexdigest(),
    }
    blind = " Their images are not named, so that you label blind." if len(files) > 1 else ""
    caption = f"{counted(len(cubes), 'candidate')} drawn at random.{blind} {_how_to_read(result, data)}"
    return [View("Check and label candidates", caption, "labelling", data)]


def tissue(subject: Subject, titles: Sequence[str]) -> list[Block]:
    """The pictures, each with the points that lie in it. `titles` are those of the images.

    Where the page is short of room, every picture is cut to its middle, so that no image loses its own.
    """
    result = subject.result
    if not result.sizes.get("picture"):
        return []
    images, classes = result["picture_image"].values, ["synapse"]
    if "label" in result:
        classes = result["class"].values.tolist()
    elif result.sizes.get("type", 1) > 1:
        classes = result["type"].values.tolist()
    # Only counts give each point an image and a probability.
    has_percents = "source" in result and not np.isnan(result["probability"].values).all()
    files, voxels_nm, firsts = [""], [result.attrs["voxel_nm"]], [0, result.sizes["synapse"]]
    if "source" in result:
        files, voxels_nm = result["image"].values.tolist(), result["image_voxel_nm"].values.tolist()
        firsts = np.searchsorted(result["source"].values, range(len(files) + 1)).tolist()
    shown = [
        _ShownImage(titles[n], files[n], voxels_nm[n][1:], firsts[n], firsts[n + 1]) for n in images.tolist()
    ]
    runs = cut(len(images), max(1, _PIXELS_PER_TASK // (result.sizes["row"] * result.sizes["column"])))
    packers = [
        partial(_packed_pictures, run, shown[run], classes, has_percents, subject.room) for run in runs
    ]
    if subject.stored is None:
        pictures = [pack(result) for pack in packers]
    else:
        pictures = list(compute(*(dask.delayed(pack)(subject.stored) for pack in packers), title="Drawing"))

    layers = [joined(result["channel"].values[result["picture_layer"].values == layer]) for layer in (0, 1)]
    caption = "All pictures have one scale of brightness." if len(images) > 1 else ""
    if (count := len(set(images.tolist()))) < len(titles):
        caption += f" Only {count} of the {len(titles)} images have one: see --pictures."
    if subject.room < 1 or result["picture_start"].values[:, 1:].any():
        caption += " They show the middle of each image."
    if has_percents:
        caption += " A ring is closed as far as its pair is likely to be a true synapse."
    data = {"pictures": pictures, "layers": layers, "classes": classes}
    return [View("Detections over the tissue", caption.strip(), "tissue", data)]


class _ShownImage(NamedTuple):
    """The image of one picture. Its points are the result's from `first` up to `stop`."""

    title: str
    file: str
    pixel_nm: Sequence[float]
    first: int
    stop: int


def _packed_pictures(
    run: slice,
    images: Sequence[_ShownImage],
    classes: Sequence[str],
    has_percents: bool,
    room: float,
    result: xr.Dataset,
) -> Packed:
    """Return the page's data for a run of the result's pictures, which are of these `images`."""
    offset = images[0].first
    part = result.isel(picture=run, synapse=slice(offset, images[-1].stop))
    slab_names = "picture_start", "picture_stop", "pictures"
    part = loaded(
        part, [*slab_names, "position", "synapse_type", "label", *(["probability"] if has_percents else [])]
    )
    at, pictures = part["position"].values, []
    class_of_point = part["synapse_type"].values if "synapse_type" in part else np.zeros(len(at), int)
    if "label" in part:
        class_of_point = pd.Index(classes).get_indexer(part["label"].values)
    percents = np.rint(100 * np.nan_to_num(part["probability"].values)) if has_percents else None
    slabs = (part[name].values for name in slab_names)
    for image, start, stop, shades in zip(images, *slabs, strict=True):
        margin = np.array([0, *((stop - start)[1:] * (1 - math.sqrt(room)) // 2)], int)
        start, stop, shades = start + margin, stop - margin, shades[:, margin[1] :, margin[2] :]
        rows = np.arange(image.first, image.stop) - offset
        rows = rows[((at[rows] >= start) & (at[rows] < stop)).all(axis=1)]
        height, width = (stop - start)[1:]
        sections = "" if is_flat(result) else f"sections {start[0]} to {stop[0] - 1}"
        pictures.append(
            {
                "title": ", ".join(filter(None, [image.title, sections])) or "The image",
                "file": image.file,
                "jpeg": _jpeg(*shades[:, :height, :width]),
                "corner": start[1:],
                "pixel": image.pixel_nm,
                "points": (at[rows, 1:] - start[1:]).astype(np.uint16),
                "classes": class_of_point[rows].astype(np.uint16),
                "percents": None if percents is None else percents[rows].astype(np.uint8),
            }
        )
    return Packed.of(pictures)


def _mosaics(result: xr.Dataset, cubes: np.ndarray, black: np.ndarray, white: np.ndarray) -> dict[str, Any]:
    """Return the data of synaptograms. Shades run from 1 to 255, and 0 means that a voxel was not
    measured.
    """
    low, span = (values[:, None, None, None] for values in (black, np.maximum(white - black, 1e-30)))
    voxel_nm = result.attrs["voxel_nm"]
    return {
        "shades": np.nan_to_num(1.5 + 254 * ((cubes - low) / span).clip(0, 1)).astype(np.uint8),
        "shape": cubes.shape[1:],
        "channels": result["channel"].values,
        "voxel": voxel_nm,
        "scale": round_length(cubes.shape[-1] * voxel_nm[2]),
    }


def _how_to_read(result: xr.Dataset, mosaics: dict[str, Any]) -> str:
    layout = (
        "A square for each channel"
        if is_flat(result)
        else "A row for each channel and a column for each section"
    )
    gaps = "" if mosaics["shades"].all() else " Blue was not measured."
    return f"{layout}; a cross marks the centre. A channel has one grey scale throughout.{gaps}"


def _jpeg(green: np.ndarray, magenta: np.ndarray) -> str:
    """Return a picture's two layers as a JPEG in base64. The page turns its red into magenta."""
    buffer = io.BytesIO()
    # Stored as red, green and blue, so that neither channel bleeds into the other.
    Image.fromarray(np.dstack([magenta, green, np.zeros_like(green)])).save(
        buffer, "JPEG", quality=80, keep_rgb=True
    )
    return base64.b64encode(buffer.getvalue()).decode()
