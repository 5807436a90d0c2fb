"""`label_places`: give each place of a new sample its region, by a saved shared panel.

This checks that the sample suits the panel, and applies the panel's classifier to each section.
"""

from collections.abc import Sequence
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr

from brainscale import cluster, store
from brainscale.atlas import (
    AtlasLike,
    Counts,
    Expression,
    Ontology,
    Tissue,
    anatomy,
    column_names,
    place_column,
    tissue_places,
)
from brainscale.atlas.labels import label_regions
from brainscale.cluster import shared
from brainscale.errors import BrainscaleError, listing
from brainscale.genes.alignment import GeneList, candidate_genes
from brainscale.markers.expression import amount_runs
from brainscale.markers.memory import label_estimate
from brainscale.markers.panel.classifier import (
    DOUBTS,
    EMPTY,
    LABELLED,
    UNPROVEN,
    Calls,
    PanelClassifier,
    has_classifier,
    panel_genes,
)
from brainscale.markers.panel.fixed_classifier import FixedClassifier, is_fixed
from brainscale.markers.panel.kernels.failed_probes import LEAST_EXPECTED
from brainscale.markers.panel.shared_panel import OTHER, section_totals
from brainscale.markers.regions import whole_tissue
from brainscale.markers.scoring.dense_moments import score_dense
from brainscale.markers.scoring.single_genes import PATCHY
from brainscale.markers.variables import MARKERS
from brainscale.readers.annotation import GivenAnnotation, annotate
from brainscale.readers.files import Source
from brainscale.results.kinds import as_result
from brainscale.schema import Variable, declare

_CALL = ("shared_column", "place")
_COPIED = (
    "shared_column",
    "class_name",
    "class_column",
    "shared_held_out",
    "classifier_pools",
    "classifier_is_pooled",
)
VARIABLES = {
    name: MARKERS[name] for name in ("symbol", "entrez", "experiment", "place_voxel", "place_slice", *_COPIED)
}
VARIABLES |= {
    "called": Variable(_CALL, "The place's index along `shared_class`; -1 where there is a doubt"),
    "probability": Variable(_CALL, "That the call is right, if the place is of a class that the panel knows"),
    "doubt": Variable(("place",), "`call_doubt` for the region"),
    "call_doubt": Variable(_CALL, "; ".join(f"{code} {text or 'none'}" for code, text in DOUBTS.items())),
    "given": Variable(_CALL, "The class of the sample's own label; -1 for none, -2 for one the panel lacks"),
    "gene_factor": Variable(("slice", "gene"), "The gene's level over that in training; NaN if not fitted"),
    "depth_factor": Variable(("slice",), "The median of those over the genes"),
    "is_left_out": Variable(
        ("slice", "gene"), "Whether labels were given without the gene, as if it had failed"
    ),
    "misfit": Variable(("shared_column", "slice"), "How unlike the training tissue it is; over 1 is refused"),
    "is_training": Variable(("slice",), "Whether this very section trained the panel"),
    "expected_accuracy": Variable(("shared_column",), "The panel's held-out balanced accuracy in training"),
}
# The codes of `given`, for a place without a label and for a label that the panel does not know.
UNLABELLED, UNKNOWN = -1, -2


def label_places(
    atlas: AtlasLike,
    panel: xr.Dataset | store.Location,
    *,
    annotation: GivenAnnotation | None = None,
    ontology: Source | None = None,
    label_column: str | None = None,
) -> xr.Dataset:
    """Give each place its region and a probability, from its own and its neighbours' counts.

    `panel` is a result of `find_markers` with a `shared_panel`, or its folder. The atlas needs only the
    panel's genes. Each section may have its own depth, levels of genes and mix of regions. Places unlike the
    training tissue get no region. If the atlas has labels, they play no part in the calls, and the result
    holds them for scoring.

    The choice is only among the regions that trained the panel. Another region gets no label if it is large
    and plainly different in the panel's genes. Otherwise it gets the name of the most similar one, at a high
    probability.

    `annotation`, `ontology` and `label_column` replace the atlas's regions, as in `annotate`.

    >>> import brainscale as bs
    >>> tissue = {"genes": 30, "sections": 1, "spacing_um": 200}
    >>> panel = bs.find_markers(bs.simulate_sections(animals=2, **tissue), panel_size=0, shared_panel=6)
    >>> labels = bs.label_places(bs.simulate_sections(animals=1, first_animal=3, **tissue), panel)
    >>> accuracy = bs.label_accuracy(labels)
    >>> bool(accuracy["balanced_accuracy"][0] > 2 * accuracy["chance"][0])
    True
    """
    atlas, panel = annotate(atlas, annotation, ontology, label_column=label_column), open_panel(panel)
    genes, where = panel_columns(atlas, panel), tissue_places(atlas)
    check_layout(atlas, panel)
    label_estimate(atlas, len(genes)).enforce()
    tissue = Tissue(atlas, where)
    classifier = FixedClassifier.of(panel) if is_fixed(panel) else PanelClassifier.of(panel)
    counts = Expression.of(atlas, where).counts() if panel["classifier_counts"] else None
    if panel["classifier_counts"] and counts is None:
        raise BrainscaleError(
            "The panel was trained on counts, and this atlas holds other values. "
            "Import its counts with --layer."
        )
    _check_measured(atlas, counts, tissue, genes)
    runs, labels = amount_runs(atlas, counts, where, genes, "fill"), atlas["gene"].values[genes]
    sections = [run.section for run in runs]
    # A volume's sections share their staining, and each has too few of the regions to be fitted alone.
    is_whole = tissue.layout == "grid" and not is_fixed(panel)
    groups = [runs] if is_whole else [[run] for run in runs]
    model = shared(classifier)
    tasks = [
        dask.delayed(_label)(
            model, [run.matrix for run in group], tissue.position[group[0].rows.start : group[-1].rows.stop]
        )
        for group in groups
    ]
    calls, totals = zip(*cluster.compute(*tasks, title="Labelling sections"), strict=True)
    if counts is not None:
        _check_probes(classifier, calls, labels, section_names(atlas)[sections])
    doubt = np.concatenate([part.doubt for part in calls], axis=1)
    if not (doubt == LABELLED).any():
        raise BrainscaleError(_refusal(doubt, is_fixed(panel)))
    values = {name: panel[name].values for name in _COPIED if name in panel} | {
        "place_voxel": tissue.voxel,
        "place_slice": tissue.slice,
        "called": np.concatenate([part.label for part in calls], axis=1),
        "probability": np.concatenate([part.probability for part in calls], axis=1),
        "doubt": doubt[0],
        "call_doubt": doubt,
        "given": _given(atlas, where, panel),
        "expected_accuracy": panel["shared_accuracy"].values[:, 0, -1],
    }
    by_section = [part for part, group in zip(calls, groups, strict=True) for _ in group]
    values |= _section_variables(atlas.sizes["slice"], sections, by_section, np.concatenate(totals), panel)
    values |= {name: atlas[name].values[genes] for name in ("symbol", "entrez", "experiment")}
    unseen = labels[~np.any([part.found for part in calls], axis=0)]
    notes = [f"Never detected, so check their probes: {listing(unseen)}."] if len(unseen) else []
    result = anatomy(atlas).assign_coords(gene=labels).assign(declare(VARIABLES, **values))
    simulated = bool(atlas.attrs.get("simulated") or panel.attrs.get("simulated"))
    return result.assign_attrs(
        kind="labels", notes=notes, simulated=simulated, is_adapted=not is_fixed(panel)
    )


def _label(
    classifier: PanelClassifier | FixedClassifier, sections: Sequence[Any], position: np.ndarray
) -> tuple[Calls, np.ndarray]:
    """One task: label these `(place, gene)` sections as one. It also gives their `(section, gene)` sums."""
    calls = classifier.call(sections[0] if len(sections) == 1 else np.concatenate(sections), position)
    return calls, np.array([section_totals(section) for section in sections])


def _section_variables(
    count: int, sections: Sequence[int], calls: Sequence[Calls], totals: np.ndarray, panel: xr.Dataset
) -> dict[str, np.ndarray]:
    """The variables along the atlas's `count` slices, from the calls and totals of those that have tissue."""
    gain, misfit = np.full((count, totals.shape[1]), np.nan), np.full((len(calls[0].misfit), count), np.nan)
    is_left_out = np.zeros(gain.shape, bool)
    for section, part in zip(sections, calls, strict=True):
        gain[section], misfit[:, section] = _first_gain(part), part.misfit
        is_left_out[section] = part.is_left_out
    is_training = np.zeros(count, bool)
    if "classifier_totals" in panel:
        is_same = np.isclose(totals[:, None], panel["classifier_totals"].values, rtol=1e-7, atol=0).all(
            axis=2
        )
        is_training[sections] = is_same.any(axis=1) & totals.any(axis=1)
    depth = np.median(gain, axis=1)
    return {
        "gene_factor": gain,
        "depth_factor": depth,
        "is_left_out": is_left_out,
        "misfit": misfit,
        "is_training": is_training,
    }


def _first_gain(calls: Calls) -> np.ndarray:
    """The genes' gains in the first column that labelled any place or, failing that, was fitted."""
    return calls.gain[np.argmax((calls.doubt == LABELLED).any(axis=1) + 1.0 * np.isfinite(calls.gain[:, 0]))]


def open_panel(panel: xr.Dataset | store.Location) -> xr.Dataset:
    """The shared panel's part of a markers result, in memory. One that fails to beat chance is refused."""
    result = as_result(panel)
    if not has_classifier(result):
        raise BrainscaleError("--panel has no shared panel to label with. Run `markers` with --shared-panel.")
    wanted = [name for name in result if str(name).startswith(("shared_", "class"))]
    result = result[[*wanted, "symbol", "entrez"]].compute(scheduler="threads")
    if not result["shared_beats_chance"].values[: 1 if is_fixed(result) else None].any():
        raise BrainscaleError(
            f"This panel was not shown to beat chance on held-out {result['shared_held_out'].values[0]}, so "
            "its labels would be guesses."
        )
    return result


def panel_columns(atlas: xr.Dataset, panel: xr.Dataset) -> np.ndarray:
    """The atlas's column for each gene of the panel."""
    labels, wanted = panel_genes(panel), GeneList.of(panel.isel(gene=panel["shared_members"].values))
    found = dict(zip(labels, candidate_genes(wanted, GeneList.of(atlas)), strict=True))
    if missing := [label for label, columns in found.items() if not columns]:
        raise BrainscaleError(
            f"The atlas lacks {len(missing)} of the panel's {len(labels)} genes: {listing(missing)}. Make a "
            "panel from genes that it has: run `markers` with --genes or --exclude."
        )
    if several := [label for label, columns in found.items() if len(columns) > 1]:
        raise BrainscaleError(f"The atlas has several columns for {listing(several)}. Import one of each.")
    return np.array([columns[0] for columns in found.values()])


def check_layout(atlas: xr.Dataset, panel: xr.Dataset) -> None:
    """Refuse an atlas whose places are not of the kind that the panel was trained on."""
    layouts = atlas.attrs["layout"], panel.attrs["layout"]
    if layouts.count("grid") == 1:
        raise BrainscaleError("A panel that was trained on volumes labels only volumes, and no other does.")
    if layouts[0] == "table" and panel.sizes["pool"]:
        raise BrainscaleError(
            "The panel uses each place's neighbours, and this atlas has no positions. "
            "Import it with --positions."
        )


def section_names(dataset: xr.Dataset) -> np.ndarray:
    """The sections' names, or their numbers if they have none."""
    return dataset["slice_name" if "slice_name" in dataset else "slice"].values


def _check_measured(atlas: xr.Dataset, counts: Counts | None, tissue: Tissue, genes: np.ndarray) -> None:
    """Refuse an atlas in which much of a gene of the panel is missing; for counts, any of it."""
    if counts is not None:
        totals = counts.select(genes=genes).total_by_group(np.zeros(len(tissue), int), 1)
        lacking = genes[totals.missing[0] > 0]
    else:
        background = whole_tissue(tissue)
        status = score_dense(atlas, tissue, np.sort(genes), [], [background], "zero").scores.status
        lacking = np.sort(genes)[status[0] == PATCHY]
    if len(lacking):
        raise BrainscaleError(
            f"{listing(atlas['gene'].values[lacking])} of the panel went unmeasured in a part of the atlas. "
            "Import only the sections that have them, or run `markers` with --exclude."
        )


def _check_probes(
    classifier: PanelClassifier | FixedClassifier,
    calls: Sequence[Calls],
    genes: np.ndarray,
    names: np.ndarray,
) -> None:
    """Refuse a section that has little or none of genes which it should have, and which the panel needs.

    A failed probe leaves only background. Files that are merged from several runs have zeros for the genes
    that a run lacked.
    """
    for part, name in zip(calls, names, strict=True):
        places = np.count_nonzero(~(part.doubt == EMPTY).any(axis=0))
        expected = classifier.least_expected() * places * np.median(_first_gain(part))
        is_dead = ((part.found == 0) & (expected >= LEAST_EXPECTED)) | part.is_failed
        if is_dead.any() and (
            isinstance(classifier, FixedClassifier) or not classifier.can_do_without(is_dead)
        ):
            amount = "hardly any" if part.found[is_dead].any() else "no count of"
            raise BrainscaleError(
                f"Section {name} has {amount} {listing(genes[is_dead])}, which the panel needs. Either a "
                "probe failed or this is other tissue. To do without it, run `markers` with the sample's "
                "other genes as --genes."
            )


def _refusal(doubt: np.ndarray, is_old: bool) -> str:
    """The message for a sample in which no place got a label."""
    is_empty = np.bincount(doubt[doubt != UNPROVEN]).argmax() == EMPTY
    cause = "the panel's genes are not found" if is_empty else "the sample is unlike the training tissue"
    message = (
        f"No place can be labelled: {cause}. Check that this is the same tissue, species and method as the "
        "panel was trained on, or train one on labelled tissue of this kind."
    )
    if not is_empty:
        message += " A sample of one region alone may be too uniform to recognize: include its neighbours."
    if is_old:
        message += (
            " This panel is of an earlier release: one from today's `markers` bears other donors better."
        )
    return message


def _given(atlas: xr.Dataset, where: np.ndarray, panel: xr.Dataset) -> np.ndarray:
    """`(column, place)`: the sample's own labels, as the panel's classes."""
    given = np.full((panel.sizes["shared_column"], int(where.sum())), UNLABELLED, np.int32)
    for index, column in enumerate(panel["shared_column"].values):
        if index == 0:
            ids, ontology = atlas["region_id"].values.T[where.T], Ontology.of(atlas)
        elif column in column_names(atlas):
            ids, ontology = label_regions(place_column(atlas, column, where), None)
        else:
            continue
        indices = np.flatnonzero(panel["class_column"].values == index)
        classes = dict(zip(panel["class_name"].values[indices], indices.tolist(), strict=True))
        codes, present = pd.factorize(ids)
        given[index] = np.array([_class_of(region, ontology, classes) for region in present.tolist()])[codes]
    return given


def _class_of(region: int, ontology: Ontology, classes: dict[str, int]) -> int:
    """The class of a region, or else of its nearest ancestor that is a class or a part of a union."""
    if not region:
        return UNLABELLED
    parts = {part.casefold(): index for name, index in classes.items() for part in (*name.split("+"), name)}
    while region:
        name = ontology.acronym(region)
        if (found := classes.get(name, parts.get(name.casefold()))) is not None:
            return found
        region = ontology.parent(region)
    return classes.get(OTHER, UNKNOWN)
