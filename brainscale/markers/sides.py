"""Tables with a row for each side of each region, such as `L_insula` and `R_insula`.

As regions of their own, the two rows would be each other's closest rival, and neither could be tested. So
they become one region with two observations. A gene is then chosen on one side, and tried on the other.
"""

from collections.abc import Sequence

import dask
import numpy as np
import xarray as xr
from scipy import sparse

from brainscale import cluster
from brainscale.atlas import Expression, Ontology, Tissue, column_names, with_annotation, with_columns
from brainscale.atlas.hemispheres import LEFT, RIGHT, SIDE_COLUMN, side_column, sides_of_rows, split_side
from brainscale.design.folds.places import NEITHER_SIDE, SIDES, Partition, partition_by_side
from brainscale.errors import listing
from brainscale.markers.options import MarkerOptions
from brainscale.markers.regions import RegionFinder
from brainscale.markers.scoring.kernels.thresholds import HELD_OUT_Z
from brainscale.stats.contrast import bonferroni_z, ratio

Twins = dict[str, tuple[int, int]]
"""The ids of a region's left and right part, by its name without a side."""
# Two rows that are closer than this are copies. The sides of real regions are 0.1 or more apart.
_COPY_DISTANCE = 0.03


def with_sides_joined(atlas: xr.Dataset, options: MarkerOptions) -> xr.Dataset:
    """The atlas with the left and right row of each region under one label. No expression is read.

    Any other atlas is given back as it is. So is one whose options ask for one side, or for single rows.
    """
    if atlas.attrs["layout"] != "table" or options.hemisphere:
        return atlas
    region_id, ontology = atlas["region_id"].values, Ontology.of(atlas)
    labels, rows = np.unique(region_id[region_id != 0], return_counts=True)
    twins = _twins(ontology, set(labels.tolist()))
    if not twins or rows.max() > 1 or _names_one_side(atlas, options, twins):
        return atlas

    new_ids, tree = _joined_ontology(ontology, twins)
    joined_id = np.vectorize(lambda old: new_ids.get(old, old))(region_id)
    joined = with_annotation(atlas, joined_id, tree).assign_attrs(atlas.attrs)
    if not side_column(column_names(atlas)):
        sides = sides_of_rows(atlas)
        for side, ids in zip((LEFT, RIGHT), zip(*twins.values(), strict=True), strict=True):
            sides[np.isin(region_id, ids)] = side
        joined = with_columns(joined, {SIDE_COLUMN: sides})
    return joined if partition_by_side(joined, Tissue.of(joined), options.hold_out) else atlas


def _twins(ontology: Ontology, labelled: set[int]) -> Twins:
    """The regions that the ontology has on both sides.

    One that also has a row of no side, such as the mean of the two, is left as it is.
    """
    by_name: dict[str, dict[str, list[int]]] = {}
    for region, acronym in zip(ontology.ids, ontology.acronyms, strict=True):
        name, side = split_side(acronym)
        if side or region in labelled:
            by_name.setdefault(name, {}).setdefault(side, []).append(region)
    return {
        name: (ids[LEFT][0], ids[RIGHT][0])
        for name, ids in by_name.items()
        if set(ids) == {LEFT, RIGHT} and len(ids[LEFT]) == len(ids[RIGHT]) == 1
    }


def _names_one_side(atlas: xr.Dataset, options: MarkerOptions, twins: Twins) -> bool:
    """Whether `--regions` or `--against` has a name such as `L_insula`, alone or in a union."""
    finder, sided = RegionFinder(atlas, Tissue.of(atlas)), {part for ids in twins.values() for part in ids}
    texts = [*finder.listed(options.regions), *filter(None, [options.against])]
    names = {name for text in texts for name in (text, *text.split("+"))}
    return any(sided.intersection(finder.ontology.matches(name)) for name in names)


def _joined_ontology(ontology: Ontology, twins: Twins) -> tuple[dict[int, int], Ontology]:
    """The new id of each twin, and the ontology in which they are one.

    Twins take the place of the ontology's own region of their name, if it has one, or else of the left twin.
    """
    own = dict(zip(ontology.acronyms, ontology.ids, strict=True))
    new_ids = {part: own.get(name, ids[0]) for name, ids in twins.items() for part in ids}
    kept = [region for region in ontology.ids if new_ids.get(region, region) == region]

    def without_side(text: str, region: int) -> str:
        return split_side(text)[0] if region in new_ids else text

    return new_ids, Ontology(
        kept,
        [without_side(ontology.acronym(region), region) for region in kept],
        [without_side(ontology.name(region), region) for region in kept],
        [new_ids.get(parent, parent) for parent in map(ontology.parent, kept)],
    )


def checked_sides(
    atlas: xr.Dataset, tissue: Tissue, sides: Partition, genes: int
) -> tuple[Partition, list[str]]:
    """The partition in which a side is a unit only where it can check the other, and notes that say so.

    One task reads the table. Rows that can check nothing are still scored, and are still rivals.
    """
    label = tissue.pick(atlas["region_id"].values)
    left, right = (np.flatnonzero(sides.unit == side) for side in range(2))
    regions, in_left, in_right = np.intersect1d(label[left], label[right], return_indices=True)
    rows = np.stack([left[in_left], right[in_right]])
    runs = [run.matrix for run in Expression.of(atlas, tissue.mask).rows()]
    task = dask.delayed(_compare_sides)(runs, rows)
    ((is_copy, are_alike),) = cluster.compute(task, title="Comparing the sides")

    as_one_unit = Partition(SIDES, np.zeros_like(sides.unit))
    if is_copy.mean() > 0.5:
        return as_one_unit, ["One side is a copy of the other, or nearly so, and cannot check it."]
    if not are_alike:
        return as_one_unit, [
            "The left and right rows of a region are no more alike than any two, so no marker is offered."
        ]
    unit = sides.unit.copy()
    unit[rows[:, is_copy]] = NEITHER_SIDE
    notes = _side_notes(unit, genes)
    if is_copy.any():
        copied = listing(list(map(Ontology.of(atlas).acronym, regions[is_copy].tolist())))
        notes.append(f"Not tested, since one side is a copy of the other, or nearly so: {copied}.")
    return Partition(SIDES, unit), notes


def _compare_sides(runs: Sequence[sparse.csr_array], rows: np.ndarray) -> tuple[np.ndarray, bool]:
    """Which regions' sides are copies, and whether the others' agree. `rows` is `(side, region)`."""
    values = sparse.vstack(runs).toarray()[rows]
    is_copy = _are_copies(values)
    return is_copy, not is_copy.all() and _sides_agree(values[:, ~is_copy])


def _are_copies(values: np.ndarray) -> np.ndarray:
    """By region: whether its two rows are the same, but for rounding or a factor.

    The rows' distance is compared with how far they lie from the other regions, with each gene in its
    standard deviations. `values` is `(side, region, gene)`.
    """
    is_measured = np.isfinite(values).all(axis=0)
    values, regions = np.where(is_measured, values, 0).astype(float), is_measured.sum(axis=0)
    totals = values.sum(axis=2, keepdims=True)
    values *= ratio(totals.mean(axis=0), totals)
    values = (values - ratio(values.mean(axis=0).sum(axis=0), regions)) * is_measured
    left, right = ratio(values, np.linalg.norm(values, axis=(0, 1)))
    return np.linalg.norm(left - right, axis=1) < _COPY_DISTANCE * np.linalg.norm(left + right, axis=1) / 2


def _sides_agree(values: np.ndarray) -> bool:
    """Whether the genes as a whole, or else the one with the clearest peaks, are alike on both sides.

    Where the sides are unrelated, one of thousands of genes will still peak in the same region of both, and
    look like a marker. Only the other genes can show that this is chance. `values` is `(side, region, gene)`.
    """
    is_measured = np.isfinite(values).all(axis=0)
    values, regions = np.where(is_measured, values, 0), is_measured.sum(axis=0)
    left, right = (values - ratio(values.sum(axis=1, keepdims=True), regions)) * is_measured
    norms = np.sqrt((left**2).sum(axis=0) * (right**2).sum(axis=0))
    # Under chance, a correlation over n regions has the variance 1 / (n − 1).
    z = ratio((left * right).sum(axis=0), norms) * np.sqrt(np.maximum(regions - 1, 0))
    if z.sum() >= HELD_OUT_Z * np.sqrt(np.count_nonzero(norms)):
        return True
    peaks = np.stack([left, right])
    clearest = ratio(peaks.max(axis=1), np.linalg.norm(peaks, axis=1)).min(axis=0).argmax()
    return bool(left[:, clearest].argmax() == right[:, clearest].argmax())


def _side_notes(unit: np.ndarray, genes: int) -> list[str]:
    """What a reader must know of a result whose regions were tested on their two sides."""
    notes = [
        "Each region's left and right rows are one region, and each side checks the other. For one side "
        "alone, give --hemisphere."
    ]
    # One of n rows lies at most √(n − 1) standard deviations from their mean, so over both sides
    # even a perfect marker has a z of only √(2n − 2).
    rows = np.bincount(unit)[:2].max()
    if 2 * (rows - 1) < max(HELD_OUT_Z, bonferroni_z(genes)) ** 2:
        notes.append(f"With only {rows} rows on a side, no marker can be told from chance.")
    return notes
