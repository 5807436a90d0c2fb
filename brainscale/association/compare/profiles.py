"""One side of a comparison of labels: the mean expression of each domain, region or cell type.

A side is a labelled atlas of any kind, or a result that has domains. `labels.py` pairs the genes of two
sides, and `kernels.py` compares their profiles.
"""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from brainscale.atlas import Expression, Ontology, as_atlas, column_names, spread_over, with_regions
from brainscale.conventions import SEQUENCE_BARCODE, SIGN_OF_ANATOMY, SIGN_OF_CELL_TYPES
from brainscale.errors import BrainscaleError, listing
from brainscale.results.kinds import Kind
from brainscale.schema import CELL, SPOT

# With two labels, each profile is only the other's opposite, and would match half of anything.
FEWEST_LABELS = 3
# An unlabelled table is read as a row for each region or type, unless it has more rows than any taxonomy.
_MOST_ROWS = 6000
# A table that does not say what its rows are is taken for dissociated cells if a label has this many on
# average. A table of regions has one or two for each, and one of bulk samples a few.
_FEWEST_CELLS_PER_LABEL = 10
_HEMISPHERE = re.compile(r"^(?:(?i:left|right)[ _:-]+|(?:[LR]|[lr]h)[_-])|(?:[ _-](?i:left|right)|_[LR])$")


@dataclass(frozen=True)
class LabelProfiles:
    """The labels that have places, and their expression."""

    dataset: xr.Dataset
    """The atlas or result, for its genes and anatomy."""
    names: list[str]
    full_names: list[str]
    """An ontology's name for each; empty where that adds nothing."""
    index: np.ndarray
    """`(voxel, slice)`: each place's index into `names`; -1 for none."""
    means: np.ndarray
    """`(label, gene)`, along the dataset's `gene`; NaN where none of the label's places has a value."""
    is_counts: bool
    noun: str
    """What one label is: a "domain", a "type", a "region" or a "label"."""
    are_cell_types: bool
    """Whether the labels are kinds of cell. False also where the data does not tell."""
    merged_sides: bool = False
    """Whether labels of the left and right hemisphere were taken together."""

    @property
    def places(self) -> np.ndarray:
        """`(label,)`: how many places each has."""
        return np.bincount(self.index[self.index >= 0], minlength=len(self.names))


def label_profiles(dataset: xr.Dataset, kind: Kind, column: str | None, side: str) -> LabelProfiles:
    """The profiles of an atlas's regions or `column`, or of a result's domains. `side` is for messages."""
    if kind.domains is not None:
        if column:
            raise BrainscaleError(f"--{side}-label-column is for an atlas, and the {side} is a result.")
        profiles = _of_domains(dataset, kind)
    elif kind.name == "atlas":
        profiles = _of_atlas(with_regions(dataset, column) if column else as_atlas(dataset), side)
    else:
        raise BrainscaleError(f"This needs a result of `networks` or a labelled atlas, not '{kind.name}'.")
    if len(profiles.names) < FEWEST_LABELS:
        remedy = "" if kind.domains is None else " Give `networks` a number with --domains."
        raise BrainscaleError(
            f"The {side} has too few {profiles.noun}s ({listing(profiles.names) or 'none'}). Each is known "
            f"by how it differs from the others, which takes at least {FEWEST_LABELS}.{remedy}"
        )
    return profiles


def require_same_sort(first: LabelProfiles, second: LabelProfiles) -> None:
    """Refuse to name domains by cell types.

    A domain holds many types. It matches one that is richer there than elsewhere, however rare that is: layer
    2/3 matches Vip cells, and the meninges endothelium.
    """
    for ours, theirs, side, other in ((first, second, "first", "second"), (second, first, "second", "first")):
        if ours.noun != "domain" or not theirs.are_cell_types:
            continue
        remedy = "To name the domains, take a reference whose labels are regions."
        if theirs.noun != "type":
            remedy += (
                f" If the {other} has a column of regions or layers, give it as --{other}-label-column; its "
                "name must say so, as 'region' and 'layer' do."
            )
        if ours.dataset.attrs.get("place_kind") != SPOT:  # No fit parts the cells of one spot.
            remedy = f"To name cell types, run `networks` with --pool 0, and compare that. {remedy}"
        raise BrainscaleError(
            f"The {side} has domains, and the {other} seems to have cell types ({listing(theirs.names, 3)}). "
            f"A domain is a mixture of types, so no type is its name. {remedy}"
        )


def _of_domains(result: xr.Dataset, kind: Kind) -> LabelProfiles:
    assert kind.domains is not None
    result = result.compute()
    domains = kind.domains(result)
    used, places = np.unique(domains.index[domains.index >= 0], return_counts=True)
    index = np.where(domains.index >= 0, np.searchsorted(used, domains.index), -1)
    names = [domains.names[domain] for domain in used]
    means = domains.counts[used] / places[:, None]
    # A spot holds several cells, even if it was not pooled with its neighbours.
    are_types = not domains.is_pooled and result.attrs.get("place_kind") != SPOT
    noun = "type" if are_types else "domain"
    return LabelProfiles(result, names, [""] * len(names), index, means, True, noun, are_types)


def _of_atlas(atlas: xr.Dataset, side: str) -> LabelProfiles:
    present, labels, full_names = _place_labels(atlas, side)
    merged = _without_hemispheres(labels.categories.tolist())
    codes, names = pd.factorize(np.array(merged, object))
    index = spread_over(present, codes[labels.codes] + 1) - 1
    expression = Expression.of(atlas, present)
    counts = expression.counts()
    totals = (expression if counts is None else counts).total_by_group(index, len(names))
    measured = totals.places[:, None] - totals.missing
    means = totals.sums / np.where(measured > 0, measured, np.nan)
    is_anatomy = atlas.attrs["layout"] == "grid" or atlas.attrs.get("label_column", "").lower() == "region"
    return LabelProfiles(
        atlas,
        names.tolist(),
        [full_names.get(name, "") for name in names],
        index,
        means,
        counts is not None,
        "region" if is_anatomy else "label",
        _has_cell_types(atlas, len(labels) / len(merged)),
        len(names) < len(merged),
    )


def _has_cell_types(atlas: xr.Dataset, places_per_label: float) -> bool:
    """Whether the labels are kinds of cell: as their column's name says, or else if cells are dissociated."""
    column, kind = atlas.attrs.get("label_column", ""), atlas.attrs.get("place_kind")
    if SIGN_OF_CELL_TYPES.search(column):
        return True
    if SIGN_OF_ANATOMY.search(column) or atlas.attrs["layout"] != "table":
        return False
    return kind == CELL or (kind is None and places_per_label >= _FEWEST_CELLS_PER_LABEL)


def _place_labels(atlas: xr.Dataset, side: str) -> tuple[np.ndarray, pd.Categorical, dict[str, str]]:
    """The mask of the labelled places, their labels, and the full name of each label that has another."""
    present, region_id = atlas["present"].values, atlas["region_id"].values
    is_labelled = present & (region_id != 0)
    if is_labelled.any():
        ontology = Ontology.of(atlas)
        ids, codes = np.unique(region_id.T[is_labelled.T], return_inverse=True)
        acronyms = [ontology.acronym(region) for region in ids]
        named = zip(acronyms, map(ontology.name, ids), strict=True)
        labels = pd.Categorical.from_codes(codes, pd.Index(acronyms))
        return is_labelled, labels, {acronym: name for acronym, name in named if name != acronym}
    is_table = atlas.attrs["layout"] == "table" and atlas.attrs.get("place_kind") not in (CELL, SPOT)
    if is_table and "place_name" in atlas and present.sum() <= _MOST_ROWS and not column_names(atlas):
        names = pd.Series(atlas["place_name"].values.T[present.T])
        if not (names.str.isdecimal() | names.str.contains(SEQUENCE_BARCODE)).any():
            return present, pd.Categorical(names, names.unique()), {}
    if columns := column_names(atlas):
        remedy = f"Choose a column with --{side}-label-column: {listing(columns)}."
    else:
        remedy = "Import it with --annotation or --labels."
    raise BrainscaleError(f"The {side} atlas has no labels. {remedy} Or give its result of `networks`.")


def _without_hemispheres(names: list[str]) -> list[str]:
    """The names without "left" and "right", if some differ only so. Twins would be each other's rivals."""
    bare = [_HEMISPHERE.sub("", name) or name for name in names]
    sided = [short for short, name in zip(bare, names, strict=True) if short != name]
    return bare if len(set(sided)) < len(sided) else names
