"""Users' annotations and masks, placed on an atlas that already exists."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from brainscale import registry, store
from brainscale.atlas import AtlasLike, Grid, Ontology, as_atlas, place_columns, with_annotation, with_regions
from brainscale.atlas.export import exported_names, exported_sections
from brainscale.atlas.labels import label_regions
from brainscale.errors import BrainscaleError, listing
from brainscale.readers.files import BadFile, Source, named_path
from brainscale.readers.ontology import read_ontology
from brainscale.readers.places.side_tables import read_labels
from brainscale.readers.volumes.orientation import Geometry
from brainscale.readers.volumes.volume import STACK_SUFFIXES, SUFFIXES, Volume, read_brain_volume
from brainscale.schema import REGIONS_FROM_COUNTS
from brainscale.store.records import WORK_FOLDER, find_record
from brainscale.upgrade import upgraded

GivenAnnotation: TypeAlias = Source | xr.Dataset | pd.DataFrame | pd.Series


def annotate(
    atlas: AtlasLike,
    annotation: GivenAnnotation | None = None,
    ontology: Source | None = None,
    *,
    label_column: str | None = None,
) -> xr.Dataset:
    """The atlas with another annotation, another ontology, or both.

    For an atlas of volumes the annotation is a volume on its grid; for spots or rows, a table of their names
    and labels. A new volume's ids go by number unless an ontology comes with it: the stored one may well use
    the same ids for other regions. `label_column` takes the labels from that column: of the table if there is
    one, else of the atlas's places.

    The table may be a DataFrame, such as AnnData's `obs`, or a Series by the places' names. A result of
    `find_networks` on this atlas, or its folder, gives its domains as the regions.

    >>> import brainscale as bs
    >>> cells = bs.simulate_sections(places="cells", animals=1, sections=1, genes=20)
    >>> by_type = bs.annotate(cells, label_column="cell_type")
    >>> "astrocyte" in bs.Ontology.of(by_type).acronyms
    True
    """
    atlas = as_atlas(atlas)
    if annotation is None and ontology is None and label_column is None:
        return atlas
    tree = None if ontology is None else read_ontology(ontology)
    if isinstance(annotation, pd.Series):
        annotation = annotation.to_frame(label_column or "label")
    if isinstance(annotation, xr.Dataset) or is_stored_result(annotation):
        if label_column:
            raise BrainscaleError("A result's domains are in no column. Leave out --label-column.")
        return _with_domains(atlas, annotation, tree)
    if label_column and annotation is None:
        return with_regions(atlas, label_column, tree)
    if atlas.attrs["layout"] == "grid":
        if label_column:
            raise BrainscaleError("A volume has no columns. Give --annotation or --label-column, not both.")
        region_id = atlas["region_id"].values
        if isinstance(annotation, pd.DataFrame):
            raise BrainscaleError("This atlas holds volumes, so its annotation is a volume and not a table.")
        if annotation is not None:
            region_id = Grid.of(atlas).flatten(labelled(_read_on_grid(annotation, atlas)))
        require_known_ids(region_id, tree, ontology)
        return with_annotation(atlas, region_id, tree)

    present = atlas["present"].values
    if annotation is None:
        stored = Ontology.of(atlas)
        labels = [
            stored.acronym(region) if region else "" for region in atlas["region_id"].values.T[present.T]
        ]
    elif isinstance(annotation, pd.DataFrame):
        labels = _labels_of_frame(atlas, annotation, label_column, tree)
    elif named_path(annotation).name.lower().endswith(SUFFIXES + STACK_SUFFIXES):
        raise BrainscaleError(
            f"{annotation} is a volume, but this atlas has no grid. Give a table of place names and labels."
        )
    elif "place_name" in atlas:
        names = list(atlas["place_name"].values.T[present.T])
        labels = read_labels(annotation, names, label_column, tree, place_columns(atlas))
    else:
        raise BrainscaleError(f"The places of this atlas have no names to match {annotation} with.")
    region_id = np.zeros(present.shape, np.int64)
    region_id.T[present.T], tree = label_regions(labels, tree)
    annotated = with_annotation(atlas, region_id, tree)
    if annotation is None and atlas.attrs.get(REGIONS_FROM_COUNTS):  # An ontology changes no place's region.
        annotated.attrs[REGIONS_FROM_COUNTS] = True
    return annotated


def is_stored_result(annotation: object) -> bool:
    """Whether it is the path of something that brainscale wrote or is writing, and so of no user's file."""
    if not isinstance(annotation, store.LOCATIONS) or (path := store.locate(annotation)).is_file():
        return False
    return find_record(path) is not None or (path / WORK_FOLDER).exists()


def _with_domains(atlas: xr.Dataset, source: Any, ontology: Ontology | None) -> xr.Dataset:
    """The atlas with the domains of a result, or of its folder, as the regions."""
    result = upgraded(source if isinstance(source, xr.Dataset) else store.open_as_stored(source))
    kind = registry.find_kind(result)
    if kind is None or kind.domains is None:
        given = f"'{kind.name}'" if kind else "no whole result"
        raise BrainscaleError(f"--annotation takes labels or a result of `networks`, and this is {given}.")
    domains = kind.domains(result)
    index = domains.index[_same_places(atlas, result)]
    if (index < 0).all():
        raise BrainscaleError(
            "None of this atlas's places has a domain. Either other --slices were fitted, or `project` "
            "recognized no saved domain in them."
        )
    found = np.unique(index[index >= 0])
    names, ids = [domains.names[domain] for domain in found], np.zeros(len(domains.names) + 1, np.int64)
    if ontology is None:
        ids[found], ontology = found + 1, Ontology(found + 1, names, names)
    else:
        ids[found], ontology = label_regions(names, ontology)
    # A place without a domain has -1, which picks the 0 at the end.
    annotated = with_annotation(atlas, ids[index], ontology)
    # Domains that other genes of the same places gave are independent of these counts.
    if not set(result["symbol"].values).isdisjoint(atlas["symbol"].values):
        annotated.attrs[REGIONS_FROM_COUNTS] = True
    return annotated


def _same_places(atlas: xr.Dataset, result: xr.Dataset) -> tuple[np.ndarray, ...]:
    """What picks the atlas's places from a `(voxel, section)` array of the result. It may be a selection.

    Names alone do not identify places, since every Visium slide has the same barcodes. Nor do positions,
    since slides that tissue covers have the same grid. So the sections' names must agree too.
    """
    voxels = result.get_index("voxel").get_indexer(atlas["voxel"].values)
    sections = result.get_index("section").get_indexer(atlas["slice"].values)
    picked = np.ix_(voxels, sections)
    is_same = min(voxels.min(), sections.min()) >= 0 and np.array_equal(
        result["position"].values[picked], atlas["position"].values, equal_nan=True
    )
    if is_same and "place_name" in atlas and "place_name" in result:
        is_same = np.array_equal(result["place_name"].values[picked], atlas["place_name"].values)
    if is_same and "slice_name" in atlas and "slice_name" in result:
        is_same = np.array_equal(result["slice_name"].values[sections], atlas["slice_name"].values)
    if not is_same:
        raise BrainscaleError(
            "The domains of --annotation belong to other places than this atlas has. Map them here with "
            "`brainscale project`, and give its result."
        )
    return picked


def _labels_of_frame(
    atlas: xr.Dataset, frame: pd.DataFrame, column: str | None, ontology: Ontology | None
) -> list[str]:
    """Each present place's label in a DataFrame, which may name the places as an export to AnnData does."""
    section, voxel = np.nonzero(atlas["present"].values.T)
    names = exported_names(atlas, voxel, section)
    if "place_name" in atlas and not frame.index.isin(names).any():
        names = atlas["place_name"].values[voxel, section]
    elif {"section", "region_id"} <= set(frame.columns):  # It is an export.
        _require_same_sections(frame["section"], pd.Series(exported_sections(atlas)[section], names))
    if column is None and frame.shape[1] == 1:
        column = str(frame.columns[0])
    return read_labels(frame, list(names), column, ontology, place_columns(atlas))


def _require_same_sections(exported: pd.Series, here: pd.Series) -> None:
    """Refuse an export whose places lie in other sections than the atlas's places of the same names.

    Both give a section's name by the place's name. Slides share their barcodes, and each import numbers its
    sections anew, so the places' names alone would match.
    """
    exported = exported[exported.index.isin(here.index)].astype(str)
    differs = exported.values != here[exported.index].values
    if differs.any():
        place, section = exported.index[differs][0], exported.values[differs][0]
        raise BrainscaleError(
            f"The DataFrame has the place {place} in section '{section}', and this atlas has it in "
            f"'{here[place]}'. It was exported from other sections, or from these in another order. If you "
            "only renamed them, drop its column `section`."
        )


def read_mask(source: Source, atlas: xr.Dataset) -> NDArray[np.bool_]:
    """`(voxel, slice)`: where a volume on the atlas's grid is neither zero nor NaN."""
    values = np.nan_to_num(_read_on_grid(source, atlas).values)
    if values.min() < 0 or (values != np.round(values)).any():
        raise BadFile(
            f"{source} holds negative or fractional values. Threshold it, to 1 inside and 0 outside."
        )
    if not values.any():
        raise BadFile(f"{source} is zero everywhere, so it marks no region.")
    return Grid.of(atlas).flatten(values != 0)


def labelled(volume: Volume) -> NDArray[np.int64]:
    """The region ids of a volume that is meant as an annotation."""
    region_id = volume.region_ids()
    if not region_id.any():
        raise BadFile(f"{volume.name} is zero everywhere, so it labels no region.")
    return region_id


def require_known_ids(region_id: NDArray[np.int64], ontology: Ontology | None, name: object) -> None:
    """Refuse an ontology that has none of the annotation's ids, since it belongs to another annotation."""
    ids = np.unique(region_id[region_id != 0]).tolist()
    if ontology is not None and not any(region in ontology for region in ids):
        found = (
            f"has none of the annotation's ids ({listing(ids, 5)})" if ids else "has no annotation to name"
        )
        raise BrainscaleError(f"The ontology {name} {found}. Give an annotation and its own ontology.")


def unnamed_regions_note(atlas: xr.Dataset) -> list[str]:
    """A note that lists the ids that no ontology names, with their voxel counts; or no note."""
    ontology, region_id = Ontology.of(atlas), atlas["region_id"].values
    numbers = [one for one in ontology.ids if not ontology.name(one) and ontology.acronym(one) == str(one)]
    if not numbers:
        return []
    ids, counts = np.unique(region_id[np.isin(region_id, numbers)], return_counts=True)
    unnamed = [f"{region} ({count:,} voxels)" for region, count in zip(ids.tolist(), counts, strict=True)]
    if not unnamed:
        return []
    return [f"Region ids that no ontology names are kept under their number: {listing(unnamed, 40)}."]


def circularity_note(atlas: xr.Dataset) -> list[str]:
    """A note for an analysis of regions that were made from the counts that it analyses; or no note."""
    if not atlas.attrs.get(REGIONS_FROM_COUNTS):
        return []
    return [
        "The regions are domains that were made from these same counts, so genes differ between them by "
        "construction. Their markers' scores cannot be held out, and a difference between domains is no test."
    ]


def _read_on_grid(source: Source, atlas: xr.Dataset) -> Volume:
    """Read a volume, and refuse it unless it lies on the atlas's grid."""
    # A mask drawn on the source files has their header, and needs the same correction.
    grid, volume = Grid.of(atlas), read_brain_volume(source, axes=atlas.attrs.get("axes"))
    Geometry(grid.shape, grid.voxel_mm, grid.origin_mm, atlas.attrs.get("is_placed", False)).require(
        volume.geometry, source, "the atlas"
    )
    return volume
