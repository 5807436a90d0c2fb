"""The report's chapter for a markers result: its findings, its table of regions and its explorer.

The explorer is drawn by `page.js`, from the data that `_explorer` gathers here.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from brainscale.atlas import Ontology
from brainscale.errors import listing
from brainscale.markers.measures import CONTRAST, FITTING
from brainscale.markers.report import tables
from brainscale.markers.report.charts import (
    GENE_PAIR,
    MARKER,
    NO_MARKER,
    NOT_TESTED,
    SET_NAMES,
    SET_ONLY,
    SINGLE_GENES,
    MarkerCharts,
)
from brainscale.markers.report.layers import leading_markers
from brainscale.markers.report.methods import REFERENCES, marker_methods, rival_tissue
from brainscale.markers.report.pictures import has_pictures, marker_sheet
from brainscale.markers.report.scores import contenders, has_contrasts, has_rivals, validated
from brainscale.markers.report.shared_panel import shared_blocks, shared_findings
from brainscale.report.chapter import Chapter, Subject, counted, counted_genes, joined
from brainscale.report.charts import Block, View, score_text, scores_text, table
from brainscale.report.pictures import describe_sheet
from brainscale.report.planes import Sheet
from brainscale.report.viewer.block import viewer_blocks
from brainscale.schema import place_noun

# The explorer lists so many genes for a region by each score.
_TOP_GENES = 10
# A panel is said to beat the best single gene only by more than this.
_CLEAR_GAIN = 0.01
_CONTRAST = "Contrast is the correlation of a signal with the region's shape: 0 at chance, and 1 at best."
_FITTING_AND_LOCALIZATION = (
    "Fitting is how well it fills the region and nothing else, and localization how much of it lies inside. "
    "Both reach 1, and are higher by chance in large regions."
)
_SETS = "A panel is a weighted sum of a few genes, and a lasso one of as many as help."
_SCOPES = {"hemisphere": ", {} hemisphere", "against": ", against {}", "within": ", within {:g} mm"}
_FOLD_CHANGE = (
    "Fold change is the gene's mean inside over that outside. It holds in each animal, section or block "
    "where it is clearly higher inside."
)
_RUNNER_UP = (
    "A marker is higher in its region than in each other one; in an ontology, than in each sibling. Its "
    "runner-up is the highest of those. Where the best gene is no marker, a pair may mark the region."
)
_VIEW_NAMES = SET_NAMES | SINGLE_GENES


def scope_text(options: Mapping[str, Any]) -> str:
    """The options that narrowed the comparison, as words to append to a sentence; empty if none did."""
    return "".join(text.format(options[name]) for name, text in _SCOPES.items() if options[name])


def markers_chapter(subject: Subject) -> Chapter:
    """The whole chapter. It has pictures only if the result holds them."""
    result = subject.result
    charts, noun = MarkerCharts(result), place_noun(result.attrs)
    ranking, laid_out = _ranking(charts), marker_sheet(result)
    sheet = laid_out if has_pictures(result, laid_out) else None
    # Where the page is short of room, the best regions keep their pictures and charts.
    best_first = np.array(list(dict.fromkeys([*ranking, *range(len(charts.labels))])))
    detailed = best_first[: math.ceil(subject.room * len(best_first))]
    blocks: list[Block] = [_explorer(result, subject.followers, charts, ranking, sheet, detailed)]
    blocks += viewer_blocks(subject, featured=leading_markers(result))
    blocks += [*shared_blocks(result), _overview(result, charts)]
    if len(charts.labels) > 1:
        blocks.append(charts.comparison())
        heat_map = charts.contrasts() if charts.measure == CONTRAST else charts.specificity()
        if heat_map:
            blocks.append(heat_map)
    left_out = tables.left_out_table(result).set_axis(["Gene", "Why"], axis=1)
    return Chapter(
        subject,
        "Marker genes",
        f"{counted(len(charts.labels), 'region')}, {counted_genes(result['symbol'].values)}, "
        f"{counted(result.sizes['place'], noun)}{scope_text(charts.options)}",
        _findings(result, charts, ranking),
        blocks,
        _page_notes(result, sheet is not None, len(detailed)),
        [table("", "", left_out, folded="Show the genes that were left out")] if len(left_out) > 5 else [],
        marker_methods(result),
        REFERENCES,
    )


def _main_set(charts: MarkerCharts) -> str:
    """The kind of set that the chapter leads with."""
    return "panel" if charts.options["panel_size"] else "lasso"


def _ranking(charts: MarkerCharts) -> np.ndarray:
    """The rows of the regions whose main set beats chance, the best first.

    Anything fits a region that is most of the tissue, so by fitting those count only if there are no others.
    """
    kind = _main_set(charts)
    fitted, heldout = charts.scores(kind)
    score = heldout if np.isfinite(heldout).any() else fitted
    marks = charts.arrays[f"{kind}_marks"]
    if charts.measure != CONTRAST and (marks & charts.is_part).any():
        marks = marks & charts.is_part
    rows = np.flatnonzero(marks)
    return rows[np.argsort(-score[rows], kind="stable")]


def _validation_findings(result: xr.Dataset, charts: MarkerCharts) -> list[str]:
    """Sentences on which regions have markers that beat chance, and which could not be tested."""
    if not validated(result):
        return ["Nothing was held out, so these markers were not tested against chance."]
    labels, held_out = np.array(charts.labels), result.attrs["folds"]
    failed, untested = labels[charts.verdicts == NO_MARKER], labels[charts.verdicts == NOT_TESTED]
    findings = []
    if charts.is_tested.any():
        counts = [
            f"{np.count_nonzero(charts.verdicts == verdict):,} with {words}"
            for verdict, words in {
                MARKER: f"a {MARKER}",
                GENE_PAIR: f"a {GENE_PAIR}",
                SET_ONLY: f"a {SET_ONLY}",
                NO_MARKER: NO_MARKER,
            }.items()
            if verdict in charts.verdicts
        ]
        ending = f" ({listing(failed, 5)})" if len(failed) else ""
        tested = counted(charts.is_tested.sum(), "region")
        findings.append(f"Tried on held-out {held_out}, {tested}: {joined(counts)}{ending}.")
    if len(untested):
        findings.append(
            f"{counted(len(untested), 'region')} could not be tried on held-out {held_out}, so "
            f"no marker is offered, and the scores may flatter: {listing(untested, 5)}."
        )
    return findings


def _findings(result: xr.Dataset, charts: MarkerCharts, ranking: np.ndarray) -> list[str]:
    """The sentences that open the chapter."""
    findings = _validation_findings(result, charts)
    if has_contrasts(result) and not has_rivals(result):
        findings.append(
            "An earlier release made this result, and did not compare regions one by one. A marker may be "
            "higher still in another region."
        )
    if rivals := rival_tissue(charts.options):
        findings.append(
            f"Each region was compared only with {rivals}. Its markers may be high elsewhere too."
        )
    if len(ranking):
        findings += _set_findings(result, charts, ranking)
    if charts.has("eigen"):
        fitted, heldout = charts.scores("eigen")
        both = np.isfinite(heldout) if np.isfinite(heldout).any() else np.isfinite(fitted)
        findings.append(
            "The eigenvector, which weighs every gene with either sign, has a median localization of "
            f"{scores_text(np.median(fitted[both]), np.median(heldout[both]))}, over "
            f"{counted(both.sum(), 'region')}. "
            f"The median at chance is {score_text(np.median(charts.arrays['uniform_reference'][both]))}."
        )
    return findings + (shared_findings(result) if "shared_members" in result else [])


def _set_findings(result: xr.Dataset, charts: MarkerCharts, ranking: np.ndarray) -> list[str]:
    """Sentences on the best and the weakest region, and on what panels gain over single genes."""
    arrays, kind, best = charts.arrays, _main_set(charts), ranking[0]
    fitted, heldout = charts.scores(kind)

    def described(row: int) -> str:
        label, name = charts.labels[row], arrays["region_name"][row]
        return f"{name} ({label})" if name and name != label else label

    def scored(row: int) -> str:
        return f"{scores_text(fitted[row], heldout[row])}, where chance is {charts.chance[row]:.3g}"

    if kind == "panel":
        genes = arrays["panel_members"][best, -1]
    else:
        genes = np.flatnonzero(arrays["lasso_weights"][best])
    if len(ranking) == 1:
        opening = ""
    elif charts.is_part.all() or charts.measure == CONTRAST:
        opening = "Best marked is "
    else:
        opening = "Of regions up to half the tissue, best marked is "
    findings = [
        f"{opening}{described(best)}: its {kind} of "
        f"{listing(arrays['gene'][genes[genes >= 0]], 5)} has a {charts.measure} of {scored(best)}."
    ]
    if len(ranking) > 1:
        weakest = f"The weakest {kind} that beats chance" if validated(result) else f"The weakest {kind}"
        findings.append(f"{weakest} is that of {described(ranking[-1])}: {scored(ranking[-1])}.")
    gain = (heldout - charts.gene_heldout)[ranking]
    if kind == "panel" and np.isfinite(gain).any() and result.sizes["size"] > 1:
        most, count = ranking[np.nanargmax(gain)], (gain > _CLEAR_GAIN).sum()
        example = (
            f", most in {charts.labels[most]} "
            f"({score_text(charts.gene_heldout[most])} to {score_text(heldout[most])})"
        )
        findings.append(
            f"Held out, the panel beats the best single gene by over {_CLEAR_GAIN} in {count:,} of "
            f"{counted(np.isfinite(gain).sum(), 'region')}{example if count else ''}."
        )
    return findings


def _overview(result: xr.Dataset, charts: MarkerCharts) -> Block:
    """The table of all regions. Its columns depend on the measure."""
    regions, kind = tables.region_table(result), _main_set(charts)
    regions["name"] = regions["name"].mask(regions["name"] == regions["region"], "")
    regions["verdict"], regions["pair"] = charts.verdicts, tables.pair_texts(regions)
    regions["not_told_from"] = [listing(text.split("; "), 3) for text in regions["not_told_from"]]
    regions["lead"] = charts.scores(kind)[1] - charts.chance
    regions["holds"] = [
        "" if holding is pd.NA else f"{holding} of {tested}"
        for holding, tested in zip(regions["holds_in"], regions["tested_in"], strict=True)
    ]
    names = {"region": "Region", "name": "Name", "voxels": place_noun(result.attrs).capitalize() + "s"}
    names |= {"verdict": "Verdict"} if validated(result) else {}
    names |= {"best_gene": "Best gene", "best_contrast_heldout": "Contrast, held out"}
    if has_rivals(result):
        names |= {"runner_up": "Runner-up", "fold_over_runner_up": "Fold over it"}
    if (regions["first_gene"] != "").any():
        names |= {"pair": "Pair of genes", "not_told_from": "First gene is as high in"}
    if charts.measure == CONTRAST:
        names |= {"best_contrast": "Contrast, fitted", "fold_change": "Fold change"}
        names |= {"detected_inside": "Detected inside", "detected_outside": "Detected outside"}
        names |= {"holds": "Holds in"} if validated(result) else {}
        names |= {f"{kind}_score_heldout": f"{SET_NAMES[kind]}, held out", "held_out": "Held out"}
        caption = f"{_CONTRAST} {_FOLD_CHANGE}"
    else:
        names |= {"best_fitting_gene": "Best-fitting gene", "best_fitting": "Its fitting"}
        names |= {
            f"{kind}_score": f"{SET_NAMES[kind]}, fitted",
            f"{kind}_score_heldout": f"{SET_NAMES[kind]}, held out",
        }
        names |= {"chance": "Fitting at chance", "lead": "Held out, less chance"}
        names |= {"eigen_score": "Eigenvector, fitted", "eigen_score_heldout": "Eigenvector, held out"}
        names |= {"uniform_localization": "Localization at chance"} if charts.has("eigen") else {}
        caption = f"{_CONTRAST} Large regions fit better by their size alone, so compare fitting with chance."
    if has_rivals(result):
        caption = f"{_RUNNER_UP} {caption}"
    forms = {"Region": "key", "Best gene": "gene", "Best-fitting gene": "gene"}
    forms |= {"Fold change": "number", "Fold over it": "number"}
    frame, failing = (
        regions[list(names)].rename(columns=names),
        np.isin(charts.verdicts, [NO_MARKER, NOT_TESTED]),
    )
    return table("All regions", caption, frame, forms, page=15, failing=failing)


def _page_notes(result: xr.Dataset, is_pictured: bool, detailed: int) -> list[str]:
    """Notes on the pictures that the page lacks. `detailed` is the number of regions that have theirs."""
    notes = []
    if detailed < result.sizes["region"]:
        notes.append(f"To keep this file small, only the best {detailed:,} regions have pictures and charts.")
    if not is_pictured:
        return [*notes, "There are no pictures of expression, since this report was made without the atlas."]
    views = result.attrs["views_left_out"]
    names = dict.fromkeys(_VIEW_NAMES.get(view, "single genes of the panel").lower() for view in views)
    if names:
        notes.append(f"To keep this file small, it lacks pictures of the {joined(names)}.")
    return notes


def _parents(result: xr.Dataset) -> list[int]:
    """Each region's nearest ancestor among the result's regions; -1 for none."""
    ontology, structures = Ontology.of(result), result["region_structure"].values.tolist()
    row_of = {structure: row for row, structure in enumerate(structures) if structure}
    parents = []
    for structure in structures:
        ancestor = ontology.parent(structure) if structure else 0
        while ancestor and ancestor not in row_of:
            ancestor = ontology.parent(ancestor)
        parents.append(row_of.get(ancestor, -1))
    return parents


def _explorer(
    result: xr.Dataset,
    followers: Sequence[int],
    charts: MarkerCharts,
    ranking: np.ndarray,
    sheet: Sheet | None,
    detailed: np.ndarray,
) -> View:
    """The data for `regionsView` in `page.js`: every region, the regions of every gene, and the pictures."""
    panels, substitutes = tables.offered_panels(result), tables.useful_substitutes(result)
    by_paper = (
        {} if charts.measure == CONTRAST else {s: contenders(result, s) for s in (FITTING, "localization")}
    )
    top = {CONTRAST: contenders(result, CONTRAST)} | by_paper
    regions = [
        _region(charts, row, {score: values[row] for score, values in top.items()})
        | {"parent": parent, "panel": _panel(charts, row, panels[row], substitutes[row])}
        for row, parent in enumerate(_parents(result))
    ]
    for row in np.setdiff1d(np.arange(len(regions)), detailed):
        regions[row]["charts"] = []
    data: dict[str, Any] = {
        "regions": regions,
        "genes": result["gene"].values,
        **_regions_of_genes(result, charts),
        "leftOut": tables.left_out_table(result).values.tolist(),
        "first": ranking[0] if len(ranking) else 0,
        "noun": place_noun(result.attrs),
        "followers": followers,
        "viewNames": _VIEW_NAMES,
        "listed": SET_NAMES[_main_set(charts)],
        "measure": charts.measure,
        "isValidated": validated(result),
    }
    if sheet is not None:
        data |= _pictures_of(result, detailed)
        data |= {"views": result["view"].values, "sheet": describe_sheet(sheet)}
    caption = f"{_SETS} {_CONTRAST}"
    if by_paper:
        caption += f" {_FITTING_AND_LOCALIZATION}"
    if validated(result):
        caption += (
            f" Trust the held-out scores: they come from {result.attrs['folds']} that the fit never saw."
        )
    return View("Regions", caption, "regions", data)


def _regions_of_genes(result: xr.Dataset, charts: MarkerCharts) -> dict[str, Any]:
    """For the search: every region that each gene marks or is enriched in, gene by gene and the best first.

    A result without contrasts has no verdicts on single genes. It lists where their fitting is above chance.
    """
    score = CONTRAST if has_contrasts(result) else FITTING
    lead = result[score].values - (0 if score == CONTRAST else charts.chance[:, None])
    region, gene = np.nonzero(result["is_enriched"].values if score == CONTRAST else lead > 0)
    order = np.lexsort((-lead[region, gene], gene))
    region, gene = region[order], gene[order]
    return {
        "geneStarts": np.searchsorted(gene, np.arange(result.sizes["gene"] + 1)).astype(np.int32),
        "geneRegions": region.astype(np.int32),
        "geneScores": result[score].values[region, gene].round(3).astype(np.float32),
        "geneMarks": result["is_marker"].values[region, gene].astype(np.uint8),
        "geneMeasure": score,
    }


def _gene_pair(charts: MarkerCharts, row: int) -> dict[str, Any] | None:
    """The explorer's entry for what stands in for one region's marker; None if nothing does."""
    arrays = charts.arrays
    first, second = arrays["pair_genes"][row].tolist()
    if first < 0:
        return None
    alike, left = (arrays[name][row].split("; ") for name in ("pair_rivals", "pair_rivals_left"))
    words = {"alike": listing(alike, 5), "nearest": alike[0], "left": listing(left, 5)}
    return {"first": first, "second": second, "fold": arrays["pair_fold"][row]} | words


def _pictures_of(result: xr.Dataset, rows: np.ndarray) -> dict[str, np.ndarray]:
    """The stored pictures and outlines of only these regions, with the pictures numbered anew."""
    is_kept = np.isin(np.arange(result.sizes["region"]), rows)[:, None]
    picture_of = np.where(is_kept, result["picture_of"].values, -1)
    used = np.unique(picture_of[picture_of >= 0])
    return {name: result[name].values[used] for name in ("picture", "picture_limits")} | {
        "picture_of": np.where(picture_of < 0, -1, np.searchsorted(used, picture_of)).astype(np.int32),
        "outline": result["outline"].values * is_kept,
    }


def _top_genes(scores: np.ndarray) -> list[tuple[int, float]]:
    """The best genes' indices, each with its score. Genes whose score is NaN are skipped."""
    order = np.argsort(-scores, kind="stable")[:_TOP_GENES]
    order = order[np.isfinite(scores[order])]
    return list(zip(order.tolist(), scores[order].round(6).tolist(), strict=True))


def _panel(
    charts: MarkerCharts, row: int, members: np.ndarray, substitutes: np.ndarray
) -> list[dict[str, Any]]:
    """The explorer's entry for each gene of one region's panel."""
    arrays = charts.arrays
    return [
        {
            "gene": gene,
            "weight": arrays["panel_weights"][row, gene],
            "alone": arrays[charts.measure][row, gene],
            "frequency": arrays["panel_frequency"][row, gene],
            "substitutes": [
                (other, score)
                for other, score in zip(
                    substitutes[member], arrays["substitute_score"][row, member], strict=True
                )
                if other >= 0
            ],
        }
        for member, gene in enumerate(members[members >= 0].tolist())
    ]


def _region(charts: MarkerCharts, row: int, single: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The explorer's entry for one region. `single` has its genes' values of each score that is listed."""
    arrays, top = charts.arrays, {score: _top_genes(values) for score, values in single.items()}
    scores = {kind: [each[row] for each in charts.scores(kind)] for kind in SET_NAMES if charts.has(kind)}
    heldout = {CONTRAST: arrays["best_contrast_heldout"][row], charts.measure: charts.gene_heldout[row]}
    scores |= {score: [charts.best[score][1][row], heldout.get(score)] for score in single}
    lasso = np.flatnonzero((arrays["lasso_weights"][row] > 0) & arrays["lasso_marks"][row])
    markers, details = [gene for gene, _ in top[CONTRAST]], (*tables.MARKER_DETAILS, "fold_over_runner_up")
    return {
        "label": charts.labels[row],
        "name": arrays["region_name"][row],
        "places": arrays["voxels"][row],
        "tissue": arrays["tissue_voxels"][row],
        "unusable": np.count_nonzero(arrays["gene_status"][row]),
        "note": arrays["note"][row],
        "heldOut": arrays["held_out"][row],
        "testedIn": arrays["tested_in"][row],
        "scores": scores,
        "verdict": charts.verdicts[row].item(),
        "pair": _gene_pair(charts, row),
        "isTested": charts.is_tested[row],
        "marks": {kind: arrays[f"{kind}_marks"][row] for kind in ("panel", "lasso")},
        "isOptimal": arrays["panel_is_optimal"][row],
        "top": top,
        "markerDetails": {name: arrays[name][row, markers].tolist() for name in details},
        "runnersUp": [
            arrays["rival_name"][at] if at >= 0 else "" for at in arrays["runner_up"][row, markers]
        ],
        "lasso": lasso[np.argsort(-arrays[charts.measure][row, lasso], kind="stable")].tolist(),
        "charts": list(
            filter(None, [charts.panel_curve(row), charts.lasso_path(row), charts.coefficients(row)])
        ),
    }
