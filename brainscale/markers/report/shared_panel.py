"""A shared panel in tables, sentences and charts. The chapter of `label` uses those of confusion and recall.

A *column* is one way to class the places: by region first, and then by any other, such as cell type. A panel
that was stored without a classifier has no accuracy, but weights for each region.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from brainscale.errors import listing
from brainscale.markers.panel.accuracy import CHOICES, CLOSE_ENOUGH, shares
from brainscale.markers.panel.classifier import has_classifier, panel_genes
from brainscale.markers.panel.selection import ACCURACY, ENRICHED, FORCED, MARKER, VARIATION
from brainscale.report.chapter import counted, joined
from brainscale.report.charts import Block, Chart, Heat, Lines, Plate, Series, score_text, table
from brainscale.schema import REGIONS_FROM_COUNTS, place_noun

# A confusion matrix is legible up to the first number of classes, and with its shares up to the second.
_MOST_DRAWN_CLASSES = 40
_MOST_WRITTEN_CLASSES = 16
_REASONS = {
    FORCED: "forced",
    ACCURACY: "accuracy",
    MARKER: "marker",
    ENRICHED: "enriched",
    VARIATION: "variation",
}
BALANCED_ACCURACY = (
    "Recall is the share of a region that is called by its own name, and balanced accuracy the mean recall."
)


def _is_held_out(result: xr.Dataset) -> bool:
    """False for domains of the same counts: the places that a panel is tried on helped to draw them."""
    return not result.attrs.get(REGIONS_FROM_COUNTS)


def _tried_on(result: xr.Dataset) -> str:
    """What the panel's accuracy was measured on, such as "held-out animals"."""
    units = result["shared_held_out"].values[0]
    return f"held-out {units}" if _is_held_out(result) else f"{units} that helped to draw the domains"


def recall_table(result: xr.Dataset, confusion: np.ndarray) -> pd.DataFrame:
    """A row for each class, from `confusion`, which is `(class, call)` and may have a last call for none."""
    names, places = result["class_name"].values, confusion.sum(axis=1)
    wrong = confusion[:, : len(names)] * ~np.eye(len(names), dtype=bool)
    return pd.DataFrame(
        {
            "column": result["shared_column"].values[result["class_column"].values],
            "region": names,
            "places": places,
            "recall": shares(confusion.diagonal(), places),
            "most_often_taken_for": np.where(wrong.any(axis=1), names[wrong.argmax(axis=1)], ""),
        }
    )


def confusion_table(result: xr.Dataset, confusion: np.ndarray) -> pd.DataFrame:
    """A row for each pair that occurs. `called` is empty for places that were given no label."""
    (true, call), names = np.nonzero(confusion), np.append(result["class_name"].values, "")
    return pd.DataFrame(
        {
            "column": result["shared_column"].values[result["class_column"].values[true]],
            "region": names[true],
            "called": names[call],
            "places": confusion[true, call],
            "share": confusion[true, call] / confusion.sum(axis=1)[true],
        }
    )


def confusion_chart(result: xr.Dataset, confusion: np.ndarray, column: int) -> list[Chart]:
    """A heat map of one column's confusion, in a list that is empty if it would be too large to read."""
    classes, names = np.flatnonzero(result["class_column"].values == column), result["class_name"].values
    rows, calls = classes[confusion[classes].any(axis=1)], classes
    if confusion[classes, len(names) :].any():
        calls = np.append(classes, len(names))
    if not len(rows) or len(classes) > _MOST_DRAWN_CLASSES:
        return []
    values = confusion[np.ix_(rows, calls)] / confusion[rows].sum(axis=1, keepdims=True)
    texts = []
    if len(classes) <= _MOST_WRITTEN_CLASSES:
        texts = [f"{share:.2f}" if share >= 0.005 else "" for share in values.ravel().tolist()]
    called, name = np.append(names, "no label")[calls].tolist(), result["shared_column"].values[column]
    title, rest = f"What each {name} is called", ("Share of the row", "Called", "Given")
    return [Heat(title, names[rows].tolist(), called, values, *rest, texts=texts)]


def _weights_table(result: xr.Dataset) -> pd.DataFrame:
    """For a panel without a classifier: a row for each region and gene, with the gene's weight there."""
    panel = result[["shared_weights", "shared_score", "shared_score_heldout"]]
    frame = panel.isel(gene=result["shared_members"].values).to_dataframe(["region", "gene"])
    return frame.reset_index().rename(columns={"shared_weights": "weight"})


def shared_tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    """The shared panel's tables, by the names of their files.

    >>> import brainscale as bs
    >>> atlas = bs.simulate_sections(genes=30, animals=2, sections=1, spacing_um=200)
    >>> tables = bs.shared_tables(bs.find_markers(atlas, panel_size=0, shared_panel=6))
    >>> tables["shared_panel"]["rank"].tolist()
    [1, 2, 3, 4, 5, 6]
    """
    if not has_classifier(result):
        return {"shared_panel": _weights_table(result)}
    genes, sizes = panel_genes(result), result["shared_size"].values
    accuracy, confusion = result["shared_accuracy"].values, result["shared_confusion"].values
    rank, held_out = np.arange(1, len(genes) + 1), result["shared_held_out"].values[0]
    if not _is_held_out(result):
        held_out = f"nothing: tried on {_tried_on(result)}"
    regions = result["class_column"].values == 0
    # Earlier releases stored only pooled means, in which a thin region takes after its neighbours.
    levels = result["classifier_centres"].values
    if "classifier_means" in result:
        levels = result["classifier_means"].values[..., 0]
    panel = {
        "rank": rank,
        "gene": genes,
        "highest_in": result["class_name"].values[levels[regions].argmax(axis=0)],
        "frequency": result["shared_frequency"].values,
        "accuracy_heldout": pd.Series(accuracy[0, 0], sizes).reindex(rank).values,
        "chance": result["shared_chance"].values[0],
        "held_out": held_out,
        "recommended": (rank <= result["shared_recommended"].item())
        & result["shared_beats_chance"].values.any(),
    }
    for column, scores in zip(result["shared_column"].values[1:], accuracy[1:, 0], strict=True):
        panel[f"accuracy_heldout_{column}"] = pd.Series(scores, sizes).reindex(rank).values
    if "shared_reason" in result:
        level = result["shared_level"].values
        panel |= {
            "reason": [_REASONS[code] for code in result["shared_reason"].values.tolist()],
            "marker_of": np.append(result["class_name"].values, "")[result["shared_marks"].values],
            "counts_per_place": level,
            "share_of_counts": level / level.sum(),
        }
    curve = {
        "column": np.repeat(result["shared_column"].values, len(sizes)),
        "size": np.tile(sizes, len(accuracy)),
    }
    names = ("accuracy_heldout", "most_expressed", "random")
    curve |= {name: accuracy[:, index].ravel() for index, name in enumerate(names)}
    curve["chance"] = np.repeat(result["shared_chance"].values, len(sizes))
    return {
        "shared_panel": pd.DataFrame(panel),
        "shared_sizes": pd.DataFrame(curve).assign(held_out=held_out),
        "shared_recall": recall_table(result, confusion).assign(held_out=held_out),
        "shared_confusion": confusion_table(result, confusion),
    }


def shared_findings(result: xr.Dataset) -> list[str]:
    """Sentences on the panel's accuracy for each column, and on how many of its genes are needed."""
    genes = panel_genes(result)
    if not has_classifier(result):
        return [f"One panel for all the regions: {joined(genes)}."]
    held_out, findings = result["shared_held_out"].values[0], []
    for index, column in enumerate(result["shared_column"].values):
        accuracy, expressed, random = result["shared_accuracy"].values[index, :, -1]
        chance, folds = result["shared_chance"].values[index], result["shared_fold_accuracy"].values[index]
        what = "the regions" if index == 0 else f"the values of {column}"
        if np.isnan(accuracy):
            findings.append(
                f"The shared panel could not be tried on {what}: too few lie in several {held_out}."
            )
        elif not result["shared_beats_chance"].values[index]:
            findings.append(
                f"No shared panel tells {what} apart: on {_tried_on(result)} its balanced accuracy is "
                f"{score_text(accuracy)}, and chance is {score_text(chance)}."
            )
        else:
            low, high = np.nanmin(folds), np.nanmax(folds)
            # Earlier releases weighed the classes anew in each fold, and their range could miss the whole.
            is_within = low - 1e-9 <= accuracy <= high + 1e-9
            by_fold = f" ({score_text(low)} to {score_text(high)} by fold)" if is_within else ""
            findings.append(
                f"A shared panel of {counted(len(genes), 'gene')} tells {what} apart with a balanced "
                f"accuracy of {score_text(accuracy)} on {_tried_on(result)}{by_fold}. The most expressed "
                f"genes reach {score_text(expressed)}, random ones {score_text(random)}, and chance is "
                f"{score_text(chance)}."
            )
            if expressed > high:
                findings.append(
                    "So the most expressed genes do better than this panel. Try a larger one, or a larger "
                    "budget of counts, before you order it."
                )
    if result["shared_beats_chance"].values.any():
        size = result["shared_recommended"].item()
        enough = f"Its first {size} come within {CLOSE_ENOUGH} of the best accuracy, and are recommended"
        opening = enough if size < len(genes) else "All are recommended, and a larger panel may do better"
        findings.append(f"{opening}: {listing(genes[:size], 12)}.")
    return findings + _probe_findings(result)


def _probe_findings(result: xr.Dataset) -> list[str]:
    """Sentences on what the probes are for, and on how much of the image they would fill."""
    if "shared_reason" not in result:
        return []
    findings, level = [], result["shared_level"].values
    counts = np.bincount(result["shared_reason"].values, minlength=len(_REASONS))
    if counts[MARKER] or counts[ENRICHED] or counts[VARIATION]:
        purposes = {
            FORCED: "forced",
            ACCURACY: "chosen for accuracy",
            MARKER: "added as markers",
            ENRICHED: "added as enriched in a class that has few markers",
            VARIATION: "added for other variation",
        }
        findings.append(
            f"Its genes: {joined([f'{counts[c]} {text}' for c, text in purposes.items() if counts[c]])}."
        )
    if np.isfinite(level).all():
        findings.append(
            f"It has {level.sum():.3g} counts per {place_noun(result.attrs)}, within a budget of "
            f"{result['shared_budget'].item():.3g}; as many of the most expressed genes have "
            f"{result['shared_expressed_level'].item():.3g}. {panel_genes(result)[level.argmax()]} has the "
            f"largest share, {level.max() / level.sum():.0%}."
        )
    return findings


def shared_notes(result: xr.Dataset) -> list[str]:
    """Notes on a panel that is smaller than was asked, and on classes that could not be tested."""
    if not has_classifier(result):
        return []
    notes, asked = [], result.attrs["options"]["shared_panel"]
    if (size := result.sizes["shared_member"]) < asked:
        is_all = size == result["shared_candidates"].item()
        has_budget = "shared_budget" in result and np.isfinite(result["shared_budget"].item())
        cause = "no other gene adds anything" + (" within --shared-budget" if has_budget else "")
        cause = "no other gene is usable and allowed" if is_all else cause
        notes.append(f"The shared panel has {counted(size, 'gene')}, not {asked}: {cause}.")
    untried = result["class_name"].values[~result["shared_confusion"].values.any(axis=1)]
    if len(untried):
        notes.append(
            f"Not in the shared panel's accuracy, since they could not be both trained and tried on "
            f"separate {result['shared_held_out'].values[0]}: {listing(untried)}."
        )
    return notes


def accuracy_curve(result: xr.Dataset, column: int) -> Lines:
    """One column's held-out accuracy against the number of genes, for the panel and its baselines."""
    sizes, accuracy = result["shared_size"].values, result["shared_accuracy"].values[column]
    series = [
        Series(name.capitalize(), values, x=sizes, style=index)
        for index, (name, values) in enumerate(zip(CHOICES, accuracy, strict=True))
    ]
    size, named = result["shared_recommended"].item(), []
    if result["shared_beats_chance"].values[column]:
        named = [(size, accuracy[0, sizes == size].item(), "")]
    return Lines(
        f"Accuracy on {_tried_on(result)}",
        "Genes",
        "Balanced accuracy",
        series,
        x_scale="count",
        y_range=(0, 1),
        level=(np.nan_to_num(result["shared_chance"].values[column]), "chance"),
        named=named,
    )


def shared_blocks(result: xr.Dataset) -> list[Block]:
    """The shared panel's charts and tables in the chapter of a markers result."""
    if not has_classifier(result):
        return []
    tables, confusion = shared_tables(result), result["shared_confusion"].values
    blocks: list[Block] = [
        Plate(
            "One panel for all the regions" if index == 0 else f"The same panel, for {column}",
            f"{BALANCED_ACCURACY} Genes and classifier were chosen without the {place_noun(result.attrs)}s "
            "that they are tried on. The ring is at the recommended size.",
            [accuracy_curve(result, index), *confusion_chart(result, confusion, index)],
        )
        for index, column in enumerate(result["shared_column"].values)
    ]
    panel = tables["shared_panel"]
    accuracy = "Accuracy up to here, held out" if _is_held_out(result) else "Accuracy up to here"
    genes = pd.DataFrame(
        {
            "Order": panel["rank"],
            "Gene": panel["gene"],
            "Highest in": panel["highest_in"],
            "Chosen in % of folds": 100 * panel["frequency"],
            accuracy: panel["accuracy_heldout"],
            "Chance": panel["chance"].where(panel["accuracy_heldout"].notna()),
            "Recommended": np.where(panel["recommended"], "yes", "no"),
        }
    )
    for at, column in enumerate(result["shared_column"].values[1:], 5):
        genes.insert(at + 1, f"The same for {column}", panel[f"accuracy_heldout_{column}"])
    caption = "Each gene adds most to those before it, so the first few are the best smaller panel found."
    if "reason" in panel:
        genes.insert(2, "Chosen for", panel["reason"])
        genes.insert(3, "Marker of", panel["marker_of"])
        if panel["share_of_counts"].notna().any():
            genes.insert(5, "% of the counts", 100 * panel["share_of_counts"])
        caption += (
            " Once accuracy levels off, genes are markers that are particular to one class, and then those "
            "that capture most of the other variation."
        )
    if panel["accuracy_heldout"].isna().any():
        caption += " Sizes with a dash were not scored."
    forms = {"Gene": "gene", "Chosen in % of folds": "count", "% of the counts": "number"}
    return [
        *blocks,
        table("Genes of the shared panel", caption, genes, forms),
        recall_block(result, confusion),
    ]


def recall_block(result: xr.Dataset, confusion: np.ndarray) -> Block:
    """The page's table of each class's recall, beside that of guessing."""
    recall = recall_table(result, confusion)
    scored = recall.groupby("column")["recall"].transform("count")
    recall.insert(4, "chance", (1 / scored).where(recall["recall"].notna()))
    names: Sequence[str] = ["Column", "Region", f"{place_noun(result.attrs).capitalize()}s tried", "Recall"]
    frame = recall.set_axis([*names, "Chance", "Most often taken for"], axis=1)
    return table("Recall of each region", "", without_lone_column(result, frame))


def without_lone_column(result: xr.Dataset, frame: pd.DataFrame) -> pd.DataFrame:
    """A page's table without its "Column", if every row of that would say "region"."""
    return frame.drop(columns="Column") if result.sizes["shared_column"] == 1 else frame
