"""A result of `label` as tables, sentences, a chapter and AnnData.

A *call* is the class that the panel gave a place, and a *given* class is the sample's own label for it. A
*column* is one way to class the places: by region first, and then by any other, such as cell type.
"""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from brainscale.atlas import Ontology
from brainscale.atlas.export import result_anndata
from brainscale.errors import listing
from brainscale.markers.panel.accuracy import balanced, shares
from brainscale.markers.panel.classifier import DOUBTS, LABELLED
from brainscale.markers.panel.kernels.adaptation import MOST_GAIN
from brainscale.markers.panel.labelling import UNKNOWN, section_names
from brainscale.markers.report.layers import label_layers
from brainscale.markers.report.methods import ADAPTATION, classifier_sentence
from brainscale.markers.report.shared_panel import (
    BALANCED_ACCURACY,
    confusion_chart,
    confusion_table,
    recall_block,
    recall_table,
    without_lone_column,
)
from brainscale.report.chapter import Chapter, Subject, counted, data_sentence, joined
from brainscale.report.charts import Plate, score_text, table
from brainscale.report.viewer.block import viewer_blocks
from brainscale.schema import place_noun

# A section gets a note if it is so many times as deep, or as shallow, as the training tissue.
_NOTED_DEPTH = 2.0


def _calls(result: xr.Dataset) -> dict[str, Any]:
    """The table's columns for each place: its calls, their probabilities, and why it has none."""
    columns: dict[str, Any] = {}
    notes: dict[str, Any] = {}
    for index, name in enumerate(result["shared_column"].values):
        classes = np.flatnonzero(result["class_column"].values == index)
        codes = np.maximum(result["called"].values[index] - classes[0], -1)
        # A column of the user's must not take the place of one of the table's own.
        name = f"{name}_called" if name in ("place", "section", "probability", "note") else name
        columns[name] = pd.Categorical.from_codes(codes, result["class_name"].values[classes])
        columns[f"{name}_probability" if index else "probability"] = result["probability"].values[index]
        notes[f"{name}_note" if index else "note"] = pd.Categorical.from_codes(
            result["call_doubt"].values[index], list(DOUBTS.values())
        )
    return columns | notes


def label_table(result: xr.Dataset) -> pd.DataFrame:
    """A row for each place, with its region and that call's probability. If it has none, `note` says why.

    >>> import brainscale as bs
    >>> atlas = bs.simulate_sections(genes=30, animals=2, sections=1, spacing_um=200)
    >>> panel = bs.find_markers(atlas, panel_size=0, shared_panel=6)
    >>> list(bs.label_table(bs.label_places(atlas, panel)))
    ['place', 'section', 'region', 'probability', 'note']
    """
    voxel, section = result["place_voxel"].values, result["place_slice"].values
    names = result["place_name"].values[voxel, section] if "place_name" in result else voxel
    return pd.DataFrame({"place": names, "section": section_names(result)[section]} | _calls(result))


def confusion(result: xr.Dataset, places: np.ndarray | slice = slice(None)) -> np.ndarray:
    """`(given class, call)`: numbers of places. The last call is none at all, which counts as a mistake."""
    given, called = (result[name].values[:, places] for name in ("given", "called"))
    count = result.sizes["shared_class"]
    # The remainder turns the -1 of no call into the last index.
    pairs = given[given >= 0].astype(np.int64) * (count + 1) + called[given >= 0] % (count + 1)
    return np.bincount(pairs, minlength=count * (count + 1)).reshape(count, -1)


def label_accuracy(result: xr.Dataset, places: np.ndarray | slice = slice(None)) -> pd.DataFrame:
    """For each column: balanced accuracy against the sample's own labels, and that of guessing."""
    counts, column = confusion(result, places), result["class_column"].values
    tried = counts.sum(axis=1)
    return pd.DataFrame(
        {
            "column": result["shared_column"].values,
            "balanced_accuracy": balanced(shares(counts.diagonal(), tried), column),
            "chance": shares(np.ones(column.max() + 1), np.bincount(column, tried > 0)),
            "places": np.bincount(column, tried).astype(int),
            "expected_accuracy": result["expected_accuracy"].values,
        }
    )


def _section_table(result: xr.Dataset) -> pd.DataFrame:
    """A row for each section: its places, its depth and its accuracy for regions."""
    sections, starts, sizes = np.unique(result["place_slice"].values, return_index=True, return_counts=True)
    scores = pd.concat(
        [label_accuracy(result, slice(a, a + n))[:1] for a, n in zip(starts, sizes, strict=True)]
    )
    return pd.DataFrame(
        {
            "section": section_names(result)[sections].astype(str),
            "places": sizes,
            "labelled": np.add.reduceat(result["call_doubt"].values[0] == LABELLED, starts, dtype=int),
            "depth_factor": result["depth_factor"].values[sections],
        }
        | {name: scores[name].values for name in ("balanced_accuracy", "chance")}
        | {
            "misfit": result["misfit"].values[0, sections],
            "is_training": result["is_training"].values[sections],
        }
    )


def _gene_table(result: xr.Dataset) -> pd.DataFrame:
    """A row for each section and gene, with its level over that in training, and whether it was left out."""
    sections = np.unique(result["place_slice"].values)
    return pd.DataFrame(
        {
            "section": np.repeat(section_names(result)[sections].astype(str), result.sizes["gene"]),
            "gene": np.tile(result["gene"].values, len(sections)),
            "factor": result["gene_factor"].values[sections].ravel(),
            "is_left_out": result["is_left_out"].values[sections].ravel(),
        }
    )


def _training_sections(result: xr.Dataset) -> tuple[np.ndarray, bool]:
    """The names of the sections that trained the panel, and whether those are all."""
    sections = np.unique(result["place_slice"].values)
    is_training = result["is_training"].values[sections]
    return section_names(result)[sections[is_training]].astype(str), bool(is_training.all())


def _region_table(result: xr.Dataset) -> pd.DataFrame:
    """A row for each class: how many places were called so, how surely, and its recall."""
    called, count = result["called"].values, result.sizes["shared_class"]
    places = np.bincount(called[called >= 0], minlength=count)
    sure = np.bincount(called[called >= 0], result["probability"].values[called >= 0], count)
    table = recall_table(result, confusion(result)).rename(columns={"places": "given_places"})
    table.insert(2, "places", places)
    table.insert(3, "mean_probability", shares(sure, places))
    return table


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    """The result's tables, by the names of their files. Accuracy needs the sample's own labels."""
    made = {
        "labels": label_table(result),
        "regions": _region_table(result),
        "sections": _section_table(result),
        "gene_factors": _gene_table(result),
    }
    if (counts := confusion(result)).any():
        made |= {"accuracy": label_accuracy(result), "confusion": confusion_table(result, counts)}
    return made


def _findings(result: xr.Dataset) -> list[str]:
    noun, done = place_noun(result.attrs), np.count_nonzero(result["call_doubt"].values == LABELLED, axis=1)
    others = zip(result["shared_column"].values[1:], done[1:], strict=True)
    findings = [
        f"{done[0]:,} of {counted(result.sizes['place'], noun)} were given a region"
        + "".join(f", and {count:,} a value of {name}" for name, count in others)
        + f", from {counted(result.sizes['gene'], 'gene')}."
    ]
    known = result["class_name"].values[result["class_column"].values == 0]
    findings.append(
        f"The choice was only among the {counted(len(known), 'region')} that trained the panel "
        f"({listing(known)}). Unless it is large and plainly different, any other region gets the name of "
        "the most similar one, even at a high probability."
    )
    trained, is_all = _training_sections(result)
    if len(trained):
        what = "This is the tissue that" if is_all else f"Section {listing(trained)} of this sample"
        findings.append(
            f"{what} trained the panel, so its labels are a fit and no test: they flatter the panel."
        )
    units = result["shared_held_out"].values[0]
    for index, row in enumerate(label_accuracy(result).to_dict("records")):
        expected = f"{score_text(row['expected_accuracy'])}, cross-validated over {units}"
        what = f" for {row['column']}" if index > 0 else ""
        training = f" In training it was {expected}." if np.isfinite(row["expected_accuracy"]) else ""
        if row["places"]:
            findings.append(
                f"Against the sample's own labels{what}, balanced accuracy is "
                f"{score_text(row['balanced_accuracy'])}, where chance is {score_text(row['chance'])}."
                + training
            )
        elif np.isfinite(row["expected_accuracy"]):
            chance = 1 / np.count_nonzero(result["class_column"].values == index)
            findings.append(
                f"There are no labels to check{what}. In training, balanced accuracy was {expected}, where "
                f"chance is {score_text(chance)}."
            )
    return findings


def summary(result: xr.Dataset) -> tuple[str, pd.DataFrame]:
    """The sentences and the table that the terminal shows."""
    shown = _region_table(result)[["region", "places", "mean_probability", "recall"]]
    return " ".join(_findings(result)), shown.dropna(axis=1, how="all")


def notes(result: xr.Dataset) -> list[str]:
    """Notes on places without a label, on what was rescaled, and on labels that the panel lacks."""
    noun, doubts, section = (
        place_noun(result.attrs),
        result["call_doubt"].values,
        result["place_slice"].values,
    )
    names, found = section_names(result), list(result.attrs["notes"])
    for column, doubt in zip(result["shared_column"].values, doubts, strict=True):
        for code in np.unique(doubt[doubt != LABELLED]).tolist():
            sections = names[np.unique(section[doubt == code])].astype(str)
            where = f" (section {listing(sections)})" if len(names) > 1 else ""
            places = counted(np.count_nonzero(doubt == code), noun)
            found.append(f"No {column} for {places}: {DOUBTS[code]}{where}.")
    depth, is_labelled = result["depth_factor"].values, np.zeros(len(names), bool)
    is_labelled[section[(doubts == LABELLED).any(axis=0)]] = True
    scaled = np.flatnonzero(is_labelled & (np.abs(np.log(depth)) > np.log(_NOTED_DEPTH)))
    if len(scaled):
        factors = [f"{names[index]} ({depth[index]:.2g} times)" for index in scaled]
        found.append(
            f"Rescaled, as over {_NOTED_DEPTH:g} times as deep or as shallow as the training tissue: "
            f"section {listing(factors)}."
        )
    relative = np.abs(np.log(result["gene_factor"].values / depth[:, None]))
    is_left_out = result["is_left_out"].values
    relative = np.where(is_left_out, 0, relative)[is_labelled]
    if len(extreme := result["gene"].values[(relative > 0.999 * np.log(MOST_GAIN)).any(axis=0)]):
        found.append(
            f"At least {MOST_GAIN:g} times as strong or as weak as the other genes would suggest, so check "
            f"their probes: {listing(extreme)}."
        )
    if is_left_out.any():
        where = f" (section {listing(names[is_left_out.any(axis=1)].astype(str))})" if len(names) > 1 else ""
        found.append(
            "Left out, as all but absent or without the pattern that they had in training, so check their "
            f"probes: {listing(result['gene'].values[is_left_out.any(axis=0)])}{where}."
        )
    unknown = result["given"].values[0] == UNKNOWN
    if unknown.any():
        ids = result["region_id"].values[result["place_voxel"].values[unknown], section[unknown]]
        labels = map(Ontology.of(result).acronym, np.unique(ids).tolist())
        found.append(
            f"The panel does not know the sample's labels {listing(list(labels))}, so they are not scored. "
            f"Of their {counted(unknown.sum(), noun)}, "
            f"{(doubts[0, unknown] == LABELLED).sum():,} were given a region."
        )
    return found


def chapter(subject: Subject) -> Chapter:
    """The report's chapter: maps of the labels, their accuracy, and tables of regions and sections."""
    result = subject.result
    noun, counts = place_noun(result.attrs), confusion(result)
    blocks = viewer_blocks(subject, label_layers(result), result["gene"].values.tolist())
    nouns = f"{noun.capitalize()}s"
    columns = range(result.sizes["shared_column"])
    charts = [chart for column in columns for chart in confusion_chart(result, counts, column)]
    if charts:
        caption = f"{BALANCED_ACCURACY} A {noun} that was given no label counts as a mistake."
        blocks.append(Plate("Against the sample's own labels", caption, charts))
    if counts.any():
        blocks.append(recall_block(result, counts))
    regions = (
        _region_table(result).iloc[:, :4].set_axis(["Column", "Region", nouns, "Mean probability"], axis=1)
    )
    headings = ["Section", nouns, "Given a region", "Divided by", "Balanced accuracy", "Chance", "Misfit"]
    sections = _section_table(result).iloc[:, :-1].set_axis(headings, axis=1)
    trained, is_all = _training_sections(result)
    if result.attrs["is_adapted"]:
        caption = (
            "A probability is that of the call being right, given the mix of its section, and provided "
            f"that the {noun} lies in one of these regions."
        )
        scaled = (
            "Each gene is corrected for a factor of its own, and the median of those is shown. A section "
            "whose misfit is over 1 is taken for other tissue."
        )
        origin = "this very tissue" if is_all else "other tissue"
        origin = "tissue that includes a part of this" if len(trained) and not is_all else origin
        origin, limits = f"on {origin}", ADAPTATION
    else:
        caption = "A probability presumes that these are all the regions, and are equally common."
        scaled = "A section far deeper or shallower than the training tissue is first divided by that factor."
        origin, sections = "with an earlier release", sections.drop(columns="Misfit")
        limits = f"{nouns} further from every region than held-out training tissue was were given no label."
    blocks += [
        table("Regions found", caption, without_lone_column(result, regions)),
        table("Sections", scaled, sections, {"Divided by": "number", "Misfit": "number"}),
    ]
    sentences = [
        data_sentence(result.attrs),
        f"Each {noun} was labelled from a panel of {counted(result.sizes['gene'], 'gene')} "
        f"({joined(result['gene'].values)}), by a classifier that was trained {origin}.",
        classifier_sentence(result),
        limits,
    ]
    scope = f"{counted(result.sizes['place'], noun)}, {counted(len(sections), 'section')}"
    return Chapter(subject, "Labels from a panel", scope, _findings(result), blocks, sentences=sentences)


def anndata(result: xr.Dataset, atlas: xr.Dataset | None) -> Any:
    """The result as AnnData, with the calls in `obs` under names that start with `label_`."""
    data, _, _ = result_anndata(result, atlas)
    for name, values in _calls(result).items():
        data.obs[f"label_{name}"] = values
    return data
