"""What an atlas holds, in a few lines: the end of `import` and `fetch`, and the start of `info`."""

import numpy as np
import pandas as pd
import xarray as xr

from brainscale.atlas import Ontology
from brainscale.atlas.tissue import has_parcels
from brainscale.errors import listing
from brainscale.readers.annotation import unnamed_regions_note
from brainscale.report.chapter import counted, counted_places, normalization_clause
from brainscale.schema import place_noun
from brainscale.steps import Findings

_LEFT_OUT_SHOWN = 20
# A few names show up a transposed table, a wrong folder or another annotation's ontology.
_NAMES_SHOWN = 4


def describe_atlas(atlas: xr.Dataset, title: str) -> Findings:
    """The atlas's genes, places, regions and unit under `title`, with its notes. No expression is read."""
    attrs, region_id = atlas.attrs, atlas["region_id"].values
    symbols = len(set(atlas["symbol"].values))
    facts = {
        "genes": f"{symbols:,}"
        + (f" in {atlas.sizes['gene']:,} columns" if symbols < atlas.sizes["gene"] else "")
        + f": {listing(dict.fromkeys(atlas['symbol'].values), _NAMES_SHOWN)}",
        "places": _places(atlas),
        "regions": "none",
    }
    sizes = pd.Series(region_id.ravel("K")).value_counts().drop(0, errors="ignore").sort_index()
    ids, counts = sizes.index.to_numpy(), sizes.to_numpy()
    if len(ids):
        ontology, largest = Ontology.of(atlas), np.argsort(-counts, kind="stable")[:_NAMES_SHOWN]
        labelled = f"{len(ids):,} labels on {counted(counts.sum(), place_noun(attrs))}"
        facts["regions"] = f"{labelled}, {len(ontology):,} regions in the ontology"
        facts["largest"] = ", ".join(f"{ontology.acronym(ids[i])} ({counts[i]:,})" for i in largest)
    facts["unit"] = attrs["unit"].replace("_", " ") + normalization_clause(attrs)
    if attrs.get("simulated"):
        facts["origin"] = "simulated data"
    notes = atlas_notes(atlas)
    if left_out := attrs.get("left_out"):
        notes.append(f"Left out ({len(left_out):,}):")
        notes += [f"  {reason}" for reason in list(left_out.values())[:_LEFT_OUT_SHOWN]]
        if len(left_out) > _LEFT_OUT_SHOWN:
            notes.append("  ... `brainscale info STORE -o DIR` writes the whole list to left_out.csv.")
    if "credit" in attrs:
        notes.append(attrs["credit"])
    return Findings("\n".join([title, *aligned(facts)]), notes=notes)


def atlas_notes(atlas: xr.Dataset) -> list[str]:
    """The notes that the import stored, and one on any region ids that have no name."""
    return [*atlas.attrs.get("notes", ()), *unnamed_regions_note(atlas)]


def aligned(facts: dict[str, str]) -> list[str]:
    """An indented line for each fact, with the values in one column."""
    width = max(map(len, facts))
    return [f"  {name:<{width}}  {value}" for name, value in facts.items()]


def _places(atlas: xr.Dataset) -> str:
    """The grid's size, or the numbers of places and sections, in words."""
    attrs, slices = atlas.attrs, atlas.sizes["slice"]
    if attrs["layout"] == "grid":
        shape, size = (" x ".join(f"{n:g}" for n in attrs[name]) for name in ("grid_shape", "voxel_mm"))
        return f"{shape} voxels of {size} mm (front-back, top-bottom, left-right)"
    places = counted_places(atlas["present"].sum(), slices, attrs)
    return f"{places}, without positions" if attrs["layout"] == "table" and not has_parcels(atlas) else places
