"""The methods paragraphs of markers, labels and similar genes, written from a result's options."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from brainscale.design.folds.places import FOLDS, SIDES
from brainscale.markers.measures import CONTRAST
from brainscale.markers.panel.classifier import has_classifier
from brainscale.markers.report.scores import has_contrasts, has_rivals
from brainscale.markers.scoring.kernels.thresholds import (
    FEWEST_POSITIVE,
    HELD_OUT_Z,
    HOLDING_Z,
    LEAST_CHANGE,
    LEAST_CONTRAST,
    LEAST_KEPT,
    LEAST_LEAD,
)
from brainscale.markers.scoring.single_genes import MOST_MISSING
from brainscale.markers.weighted.lasso_and_panel_fits import SHORTLIST
from brainscale.report.chapter import counted, counted_genes, data_sentence, joined
from brainscale.schema import place_noun

REFERENCES = {
    "Grange and Mitra, 2012": "Grange P, Mitra PP (2012). Computational neuroanatomy and gene expression: "
    "optimal sets of marker genes for brain regions. arXiv:1205.2721.",
}
ADAPTATION = (
    "Each section's level of each gene and its mix of classes were fitted by expectation-maximization, and "
    "that mix was half of the prior. A gene whose counts looked like background was left out. No label was "
    "given where the misfit exceeded a limit that was learned from the training tissue with its genes "
    "shuffled."
)


def tissue_sentences(result: xr.Dataset, options: Mapping[str, Any], places: int) -> list[str]:
    """Sentences on the data, the tissue of so many `places`, the filters of genes and any normalization."""
    noun = place_noun(result.attrs)
    side = f" of the {options['hemisphere']} hemisphere" if options.get("hemisphere") else ""
    labelled = "annotated " if result["region_id"].values.any() else ""
    is_normalized = "depth" in result.attrs
    if is_normalized:
        gaps = ""
    elif options["missing"] == "zero":
        gaps = "; other gaps were set to zero"
    elif result.attrs["layout"] == "table":
        gaps = "; other gaps were given the gene's mean"
    else:
        gaps = "; other gaps were given the mean of measured neighbours"
    unless = " without filling half of a region" if has_contrasts(result) else ""
    sentences = [
        data_sentence(result.attrs),
        f"The tissue was the {counted(places, labelled + noun)}{side}.",
        f"Genes missing in over {MOST_MISSING:.0%} of it, or non-zero in fewer than {FEWEST_POSITIVE} "
        f"{noun}s{unless}, were left out{gaps}.",
    ]
    if not result.attrs.get("is_scaled", True):
        sentences.append("Counts were transformed by log(1 + x). The genes were too few to scale by depth.")
    elif is_normalized:
        sentences.append(
            f"Counts were scaled to the median depth, {result.attrs['depth']:,.0f}, and transformed by "
            "log(1 + x)."
        )
    return sentences


def rival_tissue(options: Mapping[str, Any]) -> str:
    """What each region was compared with; empty if with all the rest."""
    near = options["within"] and f"the tissue within {options['within']:g} mm of it"
    return ", restricted to ".join(filter(None, [options["against"], near]))


def marker_methods(result: xr.Dataset) -> list[str]:
    """The sentences of a markers result's methods, in the order of the analysis."""
    return [
        *tissue_sentences(result, result.attrs["options"], result.sizes["place"]),
        *_scoring_sentences(result),
        *_eigen_sentences(result),
        *_lasso_and_panel_sentences(result),
        *_validation_sentences(result),
        *_shared_sentences(result),
    ]


def _scoring_sentences(result: xr.Dataset) -> list[str]:
    options = result.attrs["options"]
    sentences, scores = [], []
    if "correlation" in result:
        sentences.append(
            f"The {options['keep_fraction']:.0%} of genes that correlated best with a second atlas were kept."
        )
    if rivals := rival_tissue(options):
        sentences.append(f"Each region was compared only with {rivals}, and genes were filtered there.")
    if has_contrasts(result):
        scores.append("contrast, the Pearson correlation of the expression with the region's indicator")
    if result.attrs["measure"] != CONTRAST:
        scores += [
            "localization, the share of the squared expression that lies in the region",
            "fitting, the cosine of the expression and the region's indicator (Grange and Mitra, 2012)",
        ]
    sentences.append(
        f"For {counted(result.sizes['region'], 'region')}, {counted_genes(result['symbol'].values)} were "
        f"scored by {', and by '.join(scores)}."
    )
    if has_rivals(result):
        is_scaled = result.attrs.get("is_scaled", "depth" in result.attrs)
        raw = ", at equal depth, and be higher in raw counts too" if is_scaled else ""
        sentences.append(
            f"A marker had to have a contrast of {LEAST_CONTRAST:g}, {LEAST_CHANGE:g} times the mean of the "
            f"rest, and {LEAST_LEAD:g} times that of each other region (in an ontology, of each "
            f"sibling){raw}."
        )
    return sentences


def _eigen_sentences(result: xr.Dataset) -> list[str]:
    if not np.isfinite(result["eigen_score"].values).any():
        return []
    ridge = result.attrs["options"]["ridge"]
    sentence = "The best-localized weighted sum of all genes was found as the leading generalized eigenvector"
    if ridge == "auto":
        sentence += ", with a ridge chosen inside each training fold"
    elif ridge:
        sentence += f", with a ridge of {ridge}"
    return [f"{sentence}."]


def _lasso_and_panel_sentences(result: xr.Dataset) -> list[str]:
    options = result.attrs["options"]
    scale = "scaled to unit norm" if options["scale"] == "unit" else "on their raw scale"
    sentences = [
        f"Sparse sets were fitted to the indicator by the non-negative lasso, with genes {scale}, at "
        f"Λ = {options['lambda_fraction']:g} Λmax."
    ]
    if options["panel_size"]:
        is_exact = result["panel_is_optimal"].values.all()
        search = "trying every subset" if is_exact else "a search among the subsets of a shortlist"
        sentences.append(
            f"Panels of up to {counted(options['panel_size'], 'gene')} with non-negative weights were chosen "
            f"to maximize the {result.attrs['measure']} score, by {search}."
        )
    if options["force"]:
        sentences.append(f"Every panel had to hold {joined(options['force'])}.")
    if options["exclude"]:
        sentences.append(f"No panel could hold {joined(options['exclude'])}.")
    if result.attrs["measure"] == CONTRAST:
        sentences.append(
            f"Lasso and panels had an intercept, and drew on the {max(SHORTLIST, 2 * options['panel_size'])} "
            "genes of highest contrast, among those that stood out from chance."
        )
    return sentences


def _validation_sentences(result: xr.Dataset) -> list[str]:
    if not result.attrs["options"]["cross_validate"]:
        return ["Scores were not cross-validated, so those of weighted sets are optimistic."]
    sentences = [
        f"Held-out scores come from cross-validation over {result.attrs['folds']}, in up to {FOLDS} folds, "
        "with genes and weights chosen anew in each training fold."
    ]
    if has_contrasts(result):
        sentences.append(
            f"A region had a marker if its held-out contrast was {HELD_OUT_Z:g} standard errors above that "
            f"of shuffled labels, at least {LEAST_KEPT:.0%} of the fitted one, and positive in most "
            "of the region."
        )
    if has_rivals(result):
        sentences.append("Its lead over the runner-up region had to hold on the held-out tissue too.")
    if result.attrs["folds"] == SIDES:
        sentences.append(
            "A region's left and right rows were its two observations. The gene that each side chose had to "
            f"be {HOLDING_Z:g} standard deviations above the mean of the other side, and to lead there too."
        )
    return sentences


def _shared_sentences(result: xr.Dataset) -> list[str]:
    if "shared_members" not in result:
        return []
    opening = f"One shared panel of {counted(result.sizes['shared_member'], 'gene')} was chosen"
    if not has_classifier(result):
        return [f"{opening} to maximize the mean fitting score of the regions."]
    further = []
    if "shared_reason" in result:
        further.append(
            "Once that levelled off, further genes were each class's markers in turn, and then those that "
            "best predicted the principal components of expression."
        )
        if np.isfinite(budget := result["shared_budget"].item()):
            further.append(f"Together they could have {budget:.3g} counts per {place_noun(result.attrs)}.")
    return [
        f"{opening} by forward selection, for class-balanced least squares on the indicators of "
        f"{joined(result['shared_column'].values)}.",
        *further,
        classifier_sentence(result),
        f"Genes and classifier were fitted anew without each fold of {result['shared_held_out'].values[0]}.",
    ]


def classifier_sentence(result: xr.Dataset) -> str:
    """The sentence on a shared panel's classifier, for a result of `markers` or of `label`."""
    pools, noun = result["classifier_pools"].values.tolist(), place_noun(result.attrs)
    around = f", and those pooled over its {joined(map(str, pools))} nearest neighbours" if pools else ""
    if pools and "classifier_is_pooled" in result and not result["classifier_is_pooled"].values.all():
        around += (
            f" (not for {joined(result['shared_column'].values[~result['classifier_is_pooled'].values])})"
        )
    return (
        "The classifier was a regularized linear discriminant, which saw the logarithms "
        f"of the panel's values at each {noun}{around}."
    )
