"""The images of a study: those that a sheet lists, those in a folder, or one."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from upath import UPath

from brainscale import conventions, store
from brainscale.conventions import name_key
from brainscale.design.options import DesignOptions
from brainscale.design.study_design import StudyDesign
from brainscale.errors import BrainscaleError, listing
from brainscale.options import Step
from brainscale.readers.files import BadFile, Source, named_path
from brainscale.readers.sheets import optional_paths, refuse_repeats, required_paths, unescaped
from brainscale.readers.tables.column_names import row_name_columns
from brainscale.readers.tables.parsing import is_blank, parse_table, read_table
from brainscale.synapses.images import StudyImage, channels_of, is_flat, with_depth
from brainscale.synapses.options.detection import THRESHOLDS_FILE
from brainscale.synapses.options.reading import ImageOptions
from brainscale.synapses.readers.damage import unreadable_images
from brainscale.synapses.readers.formats.series import split_series
from brainscale.synapses.readers.volumes import open_mask, open_volumes, separate_images

StudySource: TypeAlias = Source | pd.DataFrame | xr.DataArray
SHEET_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods", ".parquet", ".gz")

_FILE = {"file": ("files", "filename", "file_name", "image", "images", "image_file", "path", "file_path")}
_MASK = {"mask": ("masks", "mask_file")}
# The most unreadable images that a message names.
_MOST_NAMED = 100
_STUDY_OPTIONS = ("images", "cubes", "thresholds_from", "controls")


@dataclass(frozen=True)
class ImageStudy:
    """A study's images, opened but not read, with its sheet and the notes from opening them."""

    sheet: pd.DataFrame
    """Text, with a row for each image."""
    images: Sequence[StudyImage]
    """With the same channels in the same order."""
    design: StudyDesign
    """Its rows are the images."""
    notes: Sequence[str] = ()
    written: "WrittenSheet | None" = None

    def without(self, unreadable: Mapping[str, str], skip_bad: bool) -> "ImageStudy":
        """Return the study without the images of these names, or else refuse them with their messages."""
        assert self.written is not None
        is_kept = [image.name not in unreadable for image in self.images]
        note = _skipped_note(unreadable, skip_bad, any(is_kept))
        images = [image for image in self.images if image.name not in unreadable]
        study = _designed_study(self.written._replace(table=self.written.table[is_kept]), images)
        return replace(study, notes=[note, *self.notes])


class WrittenSheet(NamedTuple):
    """The sheet under its own column names, with a row for each image, from which the design is made."""

    table: pd.DataFrame
    columns: DesignOptions
    where: str


def is_sheet(source: Any) -> bool:
    return isinstance(source, store.LOCATIONS) and named_path(source).suffix.lower() in SHEET_SUFFIXES


def read_study(
    source: StudySource,
    options: ImageOptions,
    columns: DesignOptions | None = None,
    mask: Any = None,
    skip_bad: bool = False,
) -> ImageStudy:
    """Open a study's images, reading only their headers. `mask` serves those that have none in the sheet.

    Files that cannot be opened are refused together or, with `skip_bad`, left out.
    """
    columns = columns or DesignOptions()
    if isinstance(source, xr.DataArray):
        return single_image("image", source, mask, columns)
    sheet, folder = list_images(source, options, columns)
    paths, masks = _image_and_mask_paths(sheet, folder)
    files, series = zip(*map(split_series, sheet["file"]), strict=True)
    opened = open_volumes(list(zip(paths, series, strict=True)), options)
    near = next((path for path in paths if not store.is_local(path)), None)
    images, lines, entries, unreadable = [], [], [], {}
    for line, file, path, row_mask, volumes in zip(sheet.index, files, paths, masks, opened, strict=True):
        if isinstance(volumes, BadFile):
            if len(sheet) == 1:
                raise volumes
            unreadable[file] = str(volumes)
            continue
        given = mask if row_mask is None else row_mask
        identity = os.path.realpath(path.path) if store.is_local(path) else str(path)
        for part, volume in volumes.items():
            name = f"{file}#{part}" if part else file
            images.append(
                StudyImage(name, volume, None if given is None else open_mask(given, volume), near=near)
            )
            lines.append(line)
            entries.append((line, (identity, part), name))
    where = sheet.attrs.get("source", str(folder))
    refuse_repeats(entries, where, "Remove one.")
    if unreadable and not skip_bad:  # Other files may be damaged behind their headers.
        unreadable |= unreadable_images(images)
    notes = [_skipped_note(unreadable, skip_bad, bool(images))] if unreadable else []
    sheet = sheet.loc[lines].assign(file=[image.name for image in images])
    study = _designed_study(WrittenSheet(sheet, columns, where), images)
    return replace(study, notes=[*notes, *study.notes])


def _designed_study(written: WrittenSheet, images: Sequence[StudyImage]) -> ImageStudy:
    design = StudyDesign.of(*written)
    table = written.table
    if design.animal and not written.columns.specimen_column and "specimen" not in table:
        table = table.rename(columns={"animal": "specimen"})  # Results have always stored it under this name.
    sheet = _with_design_columns(table, design).reset_index(drop=True)
    return replace(_comparable_study(sheet, design, images), written=written)


def _skipped_note(unreadable: Mapping[str, str], skip_bad: bool, are_any_left: bool) -> str:
    """Return the note on images that are left out, from their messages by name; or refuse them all."""
    names = listing(unreadable, _MOST_NAMED)
    if not (skip_bad and are_any_left):
        remedy = " To count the others, give `brainscale synapses count` --skip-bad." if are_any_left else ""
        raise BadFile(f"These images cannot be read: {names}. {next(iter(unreadable.values()))}{remedy}")
    return f"These images could not be read, and were left out: {names}."


def _with_design_columns(sheet: pd.DataFrame, design: StudyDesign) -> pd.DataFrame:
    """The sheet with any `condition`, `specimen` and `batch` so named, and in one spelling."""
    by_sample = {
        "condition": design.condition_of_sample if design.factors else None,
        "specimen": design.animal.labels if design.animal else None,
        "batch": design.batch.labels if design.batch else None,
    }
    unfilled = [role for role, labels in by_sample.items() if labels is None]
    filled = {role: labels[design.sample_of_row] for role, labels in by_sample.items() if labels is not None}
    return sheet.drop(columns=unfilled, errors="ignore").assign(**filled)


def single_image(
    name: str, volume: xr.DataArray, mask: Any = None, columns: DesignOptions | None = None
) -> ImageStudy:
    """Return a study of one volume that is already open."""
    if volume.shape[1] == 1:
        volume = volume.assign_attrs(voxel_nm=with_depth(volume.attrs["voxel_nm"][1:]))
    image = StudyImage(name, volume, None if mask is None else open_mask(mask, volume))
    sheet = pd.DataFrame({"file": [name]})
    design = StudyDesign.of(sheet, columns or DesignOptions(), "one image")
    return ImageStudy(sheet, [image], design, list(volume.attrs.get("notes", ())))


def listed_files(step: Step) -> list[UPath]:
    """The images and masks that a step's sheets name, and the thresholds of an earlier result."""
    sheets = [path for option in _STUDY_OPTIONS if is_sheet(path := getattr(step, option, "") or "")]
    files: list[UPath] = []
    for path in sheets:
        sheet = read_table(path, _FILE, _MASK).map(unescaped)
        images, masks = _image_and_mask_paths(sheet, store.locate(path).parent)
        files.extend(dict.fromkeys([*images, *(mask for mask in masks if mask is not None)]))
    earlier = getattr(step, "thresholds", None)
    if earlier and (table := store.locate(earlier) / THRESHOLDS_FILE).is_file():
        files.append(table)  # It may have been edited, which a result's own identity does not show.
    return files


def list_images(source: Any, options: ImageOptions, columns: DesignOptions) -> tuple[pd.DataFrame, UPath]:
    """The sheet, and the folder from which its paths start."""
    if isinstance(source, pd.DataFrame):
        return _read_sheet(source, columns), store.locate(".")
    path = store.existing(source)
    if is_sheet(source):
        return _read_sheet(path, columns), path.parent
    if names := separate_images(path, options):
        return pd.DataFrame({"file": names}), path
    return pd.DataFrame({"file": [path.name]}), path.parent


def _read_sheet(source: UPath | pd.DataFrame, columns: DesignOptions) -> pd.DataFrame:
    """The sheet as text, with `file` and any `mask` so named."""
    named = (
        *columns.condition_column,
        *columns.covariate_column,
        columns.specimen_column,
        columns.batch_column,
    )
    given = {conventions.column_key(name) for name in named if name}
    # These columns go by their usual names, however the sheet spells them.
    usual = {"condition": (), "animal": conventions.SPECIMENS, "batch": conventions.BATCHES, **_MASK}
    usual |= dict.fromkeys(conventions.CONDITIONS, ())
    if columns.specimen_column:
        del usual["animal"]
    optional = {
        name: [alias for alias in aliases if conventions.column_key(alias) not in given]
        for name, aliases in usual.items()
    }
    if isinstance(source, pd.DataFrame):
        sheet = parse_table(source.to_csv(index=False), "The sheet", _FILE, optional)
    else:
        sheet = read_table(source, _FILE, optional)
    where = sheet.attrs["source"]
    sheet = sheet.map(unescaped)
    sheet = sheet.drop(columns=row_name_columns(list(sheet)))
    if "mask" in sheet:
        has_mask = ~sheet["mask"].map(is_blank)
        sheet["mask"] = sheet["mask"].where(has_mask, "")
        if not has_mask.any():
            sheet = sheet.drop(columns="mask")
    sheet.attrs["source"] = where
    return sheet


def _image_and_mask_paths(sheet: pd.DataFrame, folder: UPath) -> tuple[list[UPath], list[UPath | None]]:
    """For each row, the path of its image, and that of its mask or None."""
    where = sheet.attrs.get("source", str(folder))
    images = required_paths(sheet["file"].map(lambda cell: split_series(cell)[0]), folder, where)
    if "mask" not in sheet:
        return images, [None] * len(sheet)
    return images, optional_paths(sheet["mask"], folder, where)


def _comparable_study(sheet: pd.DataFrame, design: StudyDesign, images: Sequence[StudyImage]) -> ImageStudy:
    """Refuse images that no threshold or unit could serve alike, and keep the channels that they share."""
    first = images[0]
    for image in images:
        if is_flat(image.volume) != is_flat(first.volume):
            flat, deep = (image, first) if is_flat(image.volume) else (first, image)
            raise BrainscaleError(
                f"{flat.name} is a 2-D image and {deep.name} is a stack, so their densities cannot be "
                f"compared. Count them apart."
            )
        if image.volume.dtype != first.volume.dtype:
            raise BrainscaleError(
                f"{image.name} holds {image.volume.dtype} and {first.name} holds {first.volume.dtype}, so no "
                "threshold suits both. Export all the images with the bit depth that they were taken in."
            )
    keys = [[name_key(name) for name in channels_of(image.volume)] for image in images]
    shared = [key for key in keys[0] if all(key in image_keys for image_keys in keys)]
    notes = list(dict.fromkeys(note for image in images for note in image.volume.attrs.get("notes", ())))
    if odd := next((n for n, image_keys in enumerate(keys) if set(image_keys) != set(keys[0])), 0):
        differ = (
            f"{first.name} has the channels {listing(channels_of(first.volume))}, and {images[odd].name} has "
            f"{listing(channels_of(images[odd].volume))}."
        )
        if len(shared) < 2:
            raise BrainscaleError(f"{differ} Give them the same names with --channels, or count them apart.")
        notes.append(f"{differ} Only those that all images have are measured.")
    ordered = [
        image
        if image_keys == shared
        else replace(image, volume=image.volume[[image_keys.index(key) for key in shared]])
        for image, image_keys in zip(images, keys, strict=True)
    ]
    voxels = np.array([image.volume.attrs["voxel_nm"] for image in images])
    if not np.allclose(voxels, voxels[0], rtol=0.1):
        notes.append("The images' voxel sizes differ by over a tenth, and coarser voxels show fewer puncta.")
    return ImageStudy(sheet, ordered, design, notes)


def with_channels_of(study: ImageStudy, other: ImageStudy, option: str) -> list[StudyImage]:
    """Return the images of `other`, which `option` named, with the study's channels in the study's order."""
    joint = _comparable_study(study.sheet, study.design, [study.images[0], *other.images])
    if channels_of(joint.images[0].volume) != channels_of(study.images[0].volume):
        raise BrainscaleError(
            f"The images of {option} lack some channels. Choose those to use with --channels."
        )
    return list(joint.images[1:])
